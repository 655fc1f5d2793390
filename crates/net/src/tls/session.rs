//! One connection's TLS state, driven over a socket that never blocks.

use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};

use rustls::{AlertDescription, CertificateError, Error};
use tokio::io::Interest;
use tokio::net::TcpStream;

/// For an owner that does its own reads and writes: see [`Stream::into_parts`](crate::Stream::into_parts).
pub struct TlsSession {
    tls: rustls::Connection,
    /// About how many bytes were last encrypted. They count until the socket has taken them all.
    encrypted: usize,
}

impl TlsSession {
    pub(crate) fn new(tls: impl Into<rustls::Connection>) -> Box<Self> {
        Box::new(Self { tls: tls.into(), encrypted: 0 })
    }

    /// `on_read` is told how many bytes have come so far.
    pub(crate) async fn handshake(&mut self, socket: &TcpStream, mut on_read: impl FnMut(usize)) -> io::Result<()> {
        let mut received = 0;
        loop {
            socket.async_io(Interest::WRITABLE, || self.flush(socket)).await?;
            if !self.tls.is_handshaking() {
                return Ok(());
            }
            let read = socket.async_io(Interest::READABLE, || self.receive(socket)).await;
            // The alert tells the other end why.
            match read.inspect_err(|_| _ = self.flush(socket))? {
                0 => return Err(io::Error::new(ErrorKind::UnexpectedEof, "it hung up in the TLS handshake")),
                count => received += count,
            }
            on_read(received);
        }
    }

    /// A value that only the two ends of this very session share.
    pub fn channel_binding(&self) -> io::Result<[u8; 32]> {
        self.tls.export_keying_material([0; 32], b"EXPORTER-sprocket-node", None).map_err(explain)
    }

    pub(crate) fn is_http2(&self) -> bool {
        self.tls.alpn_protocol() == Some(super::HTTP2)
    }

    pub fn unsent(&self) -> usize {
        if self.tls.wants_write() { self.encrypted.max(1) } else { 0 }
    }

    /// Encrypts some of `slices`, once all earlier bytes have gone. What the socket leaves stays [`Self::unsent`].
    pub fn write(&mut self, socket: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush(socket)?;
        self.encrypted = self.tls.writer().write_vectored(slices)?;
        match self.flush(socket) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(self.encrypted),
        }
    }

    /// Tells the other end, if the socket has room for that.
    pub fn close(&mut self, socket: &TcpStream) {
        self.tls.send_close_notify();
        let _ = self.flush(socket);
    }

    /// Decrypts into `plain`, which must have room for all of `encrypted` and for one record that began before it.
    pub fn decrypt<'a>(&mut self, mut encrypted: &[u8], plain: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let mut filled = 0;
        while !encrypted.is_empty() && self.tls.read_tls(&mut encrypted)? > 0 {
            let length = self.tls.process_new_packets().map_err(explain)?.plaintext_bytes_to_read();
            self.tls.reader().read_exact(plain.get_mut(filled..filled + length).ok_or(ErrorKind::OutOfMemory)?)?;
            filled += length;
        }
        // rustls gives back the room that a large record took only when it is next asked to read.
        match self.tls.read_tls(&mut Drained) {
            Ok(_) if filled == 0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(&plain[..filled]),
        }
    }

    /// Appends what has arrived, within the buffer's capacity. 0 once the other end has closed.
    pub(crate) fn read(&mut self, socket: &TcpStream, buffer: &mut Vec<u8>) -> io::Result<usize> {
        let before = buffer.len();
        loop {
            self.take_plain(buffer, buffer.capacity() - buffer.len());
            match (buffer.len() < buffer.capacity()).then(|| self.receive(socket)) {
                Some(Ok(1..)) => {}
                Some(Err(error)) if buffer.len() == before => return Err(error),
                _ => return Ok(buffer.len() - before),
            }
        }
    }

    /// As [`Read::read`].
    pub(crate) fn read_into(&mut self, socket: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => _ = self.receive(socket)?,
                read => return read,
            }
        }
    }

    /// Moves at most `limit` bytes that are decrypted already.
    pub fn take_plain(&mut self, buffer: &mut Vec<u8>, mut limit: usize) {
        let mut reader = self.tls.reader();
        while let Ok(chunk) = reader.fill_buf()
            && let length @ 1.. = chunk.len().min(limit)
        {
            buffer.extend_from_slice(&chunk[..length]);
            reader.consume(length);
            limit -= length;
        }
    }

    fn receive(&mut self, socket: &TcpStream) -> io::Result<usize> {
        let count = self.tls.read_tls(&mut Socket(socket))?;
        self.tls.process_new_packets().map_err(explain)?;
        Ok(count)
    }

    pub(crate) fn flush(&mut self, socket: &TcpStream) -> io::Result<()> {
        while self.tls.wants_write() {
            self.tls.write_tls(&mut Socket(socket))?;
        }
        Ok(())
    }
}

fn explain(error: Error) -> io::Error {
    let remedy = match &error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "; no trusted authority has signed it"
        }
        Error::InvalidCertificate(cause) if format!("{cause:?}").contains("UnsupportedCertVersion") => {
            "; issue it again as X.509 version 3"
        }
        Error::AlertReceived(AlertDescription::CertificateRequired) => "; it wants a client certificate",
        Error::AlertReceived(AlertDescription::UnknownCA | AlertDescription::BadCertificate) => {
            "; it does not trust our certificate"
        }
        _ => "",
    };
    io::Error::new(ErrorKind::InvalidData, format!("TLS failed: {error}{remedy}"))
}

struct Socket<'a>(&'a TcpStream);

impl Read for Socket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.try_read(buffer)
    }
}

impl Write for Socket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.try_write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Drained;

impl Read for Drained {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::WouldBlock.into())
    }
}
