//! A stream for a protocol library that reads in small pieces, and flushes after each frame.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use sprocket_sync::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::stream::poll_io;
use crate::{Stream, TlsSession};

const READ_SIZE: usize = 96 << 10;
/// With room for a TLS record that began in an earlier read.
const PLAIN_SIZE: usize = READ_SIZE + (32 << 10);
/// More than this is sent without waiting for [`BufferedStream::poll_send`].
const MAX_GATHERED: usize = 64 << 10;
const USUAL_GATHERED: usize = 2 << 10;

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_SIZE + PLAIN_SIZE].into());
}

/// It reads all that the socket has in one system call, and a flush does nothing: its owner keeps a clone, and calls
/// [`Self::poll_send`] once the library has written all that it has. While it is idle it holds no buffer.
#[derive(Clone)]
pub struct BufferedStream(Arc<Mutex<Buffers>>);

struct Buffers {
    socket: TcpStream,
    tls: Option<Box<TlsSession>>,
    received: Pending,
    unsent: Pending,
    has_read: bool,
}

/// Bytes of which the first `done` have been passed on.
#[derive(Default)]
struct Pending {
    bytes: Vec<u8>,
    done: usize,
}

impl Pending {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.done..]
    }

    fn advance(&mut self, count: usize) {
        self.done += count;
        if self.done == self.bytes.len() {
            *self = Self::default();
        }
    }
}

impl BufferedStream {
    pub fn new(stream: Stream) -> Self {
        let ((socket, mut tls), mut received) = (stream.into_parts(), Pending::default());
        tls.iter_mut().for_each(|tls| tls.take_plain(&mut received.bytes, usize::MAX));
        Self(Arc::new(Mutex::new(Buffers { socket, tls, received, unsent: Pending::default(), has_read: true })))
    }

    /// Ready once the socket has taken all that was written.
    pub fn poll_send(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll_send(context)
    }

    /// Whether any bytes have arrived since this was last asked.
    pub fn take_has_read(&self) -> bool {
        std::mem::take(&mut self.0.lock().has_read)
    }
}

impl Buffers {
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, tls, unsent, .. } = self;
        while !unsent.rest().is_empty() || tls.as_ref().is_some_and(|tls| tls.unsent() > 0) {
            let write = || match tls {
                Some(tls) => tls.write(socket, &[IoSlice::new(unsent.rest())]),
                None => socket.try_write(unsent.rest()),
            };
            let written = ready!(poll_io(write, || socket.poll_write_ready(context)))?;
            unsent.advance(written);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut pass_on = |bytes: &[u8]| {
            let count = bytes.len().min(out.remaining());
            out.put_slice(&bytes[..count]);
            count
        };
        if !self.received.rest().is_empty() {
            let count = pass_on(self.received.rest());
            self.received.advance(count);
            return Poll::Ready(Ok(()));
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let (fresh, plain) = scratch.split_at_mut(READ_SIZE);
            loop {
                let mut fresh = ReadBuf::new(fresh);
                ready!(Pin::new(&mut self.socket).poll_read(context, &mut fresh))?;
                self.has_read = true;
                let bytes = match &mut self.tls {
                    Some(tls) if !fresh.filled().is_empty() => tls.decrypt(fresh.filled(), plain)?,
                    _ => fresh.filled(),
                };
                // Part of a TLS record gives nothing yet, which is not the end of the stream.
                if !bytes.is_empty() || fresh.filled().is_empty() {
                    self.received.bytes = bytes[pass_on(bytes)..].to_vec();
                    return Poll::Ready(Ok(()));
                }
            }
        })
    }
}

impl AsyncRead for BufferedStream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll_read(context, out)
    }
}

impl AsyncWrite for BufferedStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut buffers = self.0.lock();
        if buffers.unsent.bytes.len() >= MAX_GATHERED {
            ready!(buffers.poll_send(context))?;
        }
        let gathered = &mut buffers.unsent.bytes;
        let before = gathered.len();
        gathered.reserve(USUAL_GATHERED);
        for slice in slices {
            gathered.extend_from_slice(&slice[..slice.len().min(2 * MAX_GATHERED - gathered.len())]);
        }
        Poll::Ready(Ok(gathered.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(context)
    }
}
