//! A stream that reads all that the socket has at once, writes from one buffer, and holds no buffer while it is idle.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;

use crate::stream::poll_io;
use crate::{Stream, TlsSession};

const READ_SIZE: usize = 96 << 10;
/// With room for a TLS record that began in an earlier read.
const PLAIN_SIZE: usize = READ_SIZE + (32 << 10);

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_SIZE + PLAIN_SIZE].into());
}

pub struct BufferedStream {
    socket: TcpStream,
    tls: Option<Box<TlsSession>>,
    /// What came with the end of the TLS handshake.
    early: Vec<u8>,
    /// Append to it, and call [`Self::poll_send`].
    pub unsent: Vec<u8>,
    sent: usize,
}

impl BufferedStream {
    pub fn new(stream: Stream) -> Self {
        let ((socket, mut tls), mut early) = (stream.into_parts(), Vec::new());
        tls.iter_mut().for_each(|tls| tls.take_plain(&mut early, usize::MAX));
        Self { socket, tls, early, unsent: Vec::new(), sent: 0 }
    }

    /// Reads once, and lends the bytes to `take`. Part of a TLS record gives none. The stream's end is an error.
    pub fn poll_receive<T>(&mut self, context: &mut Context<'_>, take: impl FnOnce(&[u8]) -> T) -> Poll<io::Result<T>> {
        if !self.early.is_empty() {
            return Poll::Ready(Ok(take(&std::mem::take(&mut self.early))));
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let (fresh, plain) = scratch.split_at_mut(READ_SIZE);
            let mut fresh = ReadBuf::new(fresh);
            ready!(Pin::new(&mut self.socket).poll_read(context, &mut fresh))?;
            Poll::Ready(match (&mut self.tls, fresh.filled()) {
                (_, []) => Err(ErrorKind::UnexpectedEof.into()),
                (Some(tls), encrypted) => tls.decrypt(encrypted, plain).map(take),
                (None, bytes) => Ok(take(bytes)),
            })
        })
    }

    /// Ready once the socket has taken all of [`Self::unsent`].
    pub fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, tls, unsent, sent, .. } = self;
        while *sent < unsent.len() || tls.as_ref().is_some_and(|tls| tls.unsent() > 0) {
            let write = || match tls {
                Some(tls) => tls.write(socket, &[IoSlice::new(&unsent[*sent..])]),
                None => socket.try_write(&unsent[*sent..]),
            };
            *sent += ready!(poll_io(write, || socket.poll_write_ready(context)))?;
        }
        (*unsent, *sent) = (Vec::new(), 0);
        Poll::Ready(Ok(()))
    }
}
