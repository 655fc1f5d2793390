//! The real network.

use std::io;
use std::os::fd::AsFd;

use sprocket_store::Stretch;
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream};

use crate::seams::write_copied;
use crate::{Net, Wire};

/// Below this, copying costs less than sending the header in a packet of its own.
const SMALLEST_FOR_SENDFILE: usize = 8 << 10;

pub struct Tcp {
    /// `None` on a replica that is never a master.
    pub listener: Option<TcpListener>,
}

impl Net for Tcp {
    type Wire = TcpStream;

    async fn connect(&self, address: &str) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(sprocket_protocol::host_and_port(address)?).await?;
        stream.set_nodelay(true).map(|()| stream)
    }

    async fn accept(&self) -> io::Result<(TcpStream, String)> {
        let Some(listener) = &self.listener else { return std::future::pending().await };
        let (stream, mut address) = listener.accept().await?;
        address.set_ip(address.ip().to_canonical());
        stream.set_nodelay(true).map(|()| (stream, address.to_string()))
    }
}

impl Wire for TcpStream {
    async fn read(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        loop {
            self.readable().await?;
            match self.try_read_buf(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read,
            }
        }
    }

    async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            self.writable().await?;
            match self.try_write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => bytes = &bytes[written?..],
            }
        }
        Ok(())
    }

    async fn write_log(&self, header: &[u8], stretch: &Stretch) -> io::Result<()> {
        if stretch.length < SMALLEST_FOR_SENDFILE {
            return write_copied(self, header, stretch).await;
        }
        self.write(header).await?;
        let mut sent = 0;
        while sent < stretch.length {
            match self.async_io(Interest::WRITABLE, || stretch.send(self.as_fd(), sent)).await? {
                None if sent == 0 => return write_copied(self, &[], stretch).await,
                None | Some(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Some(more) => sent += more,
            }
        }
        Ok(())
    }
}
