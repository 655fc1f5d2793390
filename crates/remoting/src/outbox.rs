//! What a connection has yet to send.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::task::Waker;

use bytes::{Buf, Bytes};
use sprocket_net::TlsSession;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;

use sprocket_net::Unsent;

/// Unsent and owed bytes at which a connection stops reading.
const CONNECTION_LIMIT: usize = 4 << 20;
/// An idle connection keeps no more buffer than this.
const KEPT_CAPACITY: usize = 4 << 10;
/// A larger buffer is freed whole. Shrunk in place, it would leave a hole just too small for the next of its size.
const MAX_SHRUNK: usize = 1 << 20;
const SLICES_PER_WRITE: usize = 128;

/// A cheaper way to put a chunk into a socket, such as `sendfile`. Given how many of the chunk's bytes are left, it
/// returns how many of those it sent. After `None` the rest is written as usual.
pub type ZeroCopy = Box<dyn Fn(BorrowedFd<'_>, usize) -> io::Result<Option<usize>> + Send>;

struct Chunk {
    bytes: Bytes,
    zero_copy: Option<ZeroCopy>,
}

pub(crate) struct Outbox {
    /// `None` once the connection is closed.
    socket: Option<OwnedWriteHalf>,
    /// If there is one, nothing may reach the socket but through it.
    pub(crate) tls: Option<Box<TlsSession>>,
    /// Sent first. These are often slices of the log's mapping, which go out without being copied.
    chunks: VecDeque<Chunk>,
    chunk_bytes: usize,
    /// What the socket has taken of the first chunk, whose memory is freed only as a whole.
    sent_of_first: usize,
    /// Sent after the chunks; frames are encoded straight into it.
    pub(crate) tail: Vec<u8>,
    /// The expected size of replies that are owed but not written yet.
    pub(crate) owed: usize,
    /// Set while the connection's task handles a burst of requests, so that their replies share one write.
    pub(crate) corked: bool,
    /// Counts the times that the socket has taken bytes.
    pub(crate) writes: u64,
    /// The connection's task, and whether it has stopped reading until there is capacity.
    pub(crate) task: Option<Waker>,
    pub(crate) paused: bool,
    /// Whether a request is waiting for the outbox to stop being backed up.
    pub(crate) has_waiters: bool,
    /// This connection's part of `all_unsent`.
    stuck: usize,
    all_unsent: Arc<Unsent>,
}

impl Chunk {
    fn send_zero_copy(&mut self, socket: &TcpStream) -> io::Result<Option<usize>> {
        let Some(zero_copy) = &self.zero_copy else { return Ok(None) };
        let sent = socket.try_io(Interest::WRITABLE, || zero_copy(socket.as_fd(), self.bytes.len()))?;
        let sent = sent.filter(|sent| *sent > 0);
        if sent.is_none() {
            self.zero_copy = None;
        }
        Ok(sent)
    }
}

impl Outbox {
    pub(crate) fn new(socket: OwnedWriteHalf, tls: Option<Box<TlsSession>>, all_unsent: Arc<Unsent>) -> Self {
        Self {
            socket: Some(socket),
            tls,
            chunks: VecDeque::new(),
            chunk_bytes: 0,
            sent_of_first: 0,
            tail: Vec::new(),
            owed: 0,
            corked: false,
            writes: 0,
            task: None,
            paused: false,
            has_waiters: false,
            stuck: 0,
            all_unsent,
        }
    }

    /// Takes another descriptor of the same socket, which another task is to watch.
    pub(crate) fn replace_socket(&mut self, same: OwnedWriteHalf) {
        if let Some(socket) = &mut self.socket {
            // Dropping it would shut the socket down.
            std::mem::replace(socket, same).forget();
        }
        self.task = None;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.socket.is_none()
    }

    pub(crate) fn unsent(&self) -> usize {
        self.chunk_bytes + self.tail.len() + self.tls.as_ref().map_or(0, |tls| tls.unsent())
    }

    /// Whether the other end is not keeping up with what it has been sent.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.unsent() >= CONNECTION_LIMIT || (self.stuck > 0 && self.all_unsent.is_full())
    }

    pub(crate) fn has_capacity(&self) -> bool {
        self.unsent() + self.owed < CONNECTION_LIMIT && !self.is_backed_up()
    }

    pub(crate) fn push(&mut self, bytes: Bytes, zero_copy: Option<ZeroCopy>) {
        self.freeze_tail();
        self.chunk_bytes += bytes.len();
        self.chunks.push_back(Chunk { bytes, zero_copy: zero_copy.filter(|_| self.tls.is_none()) });
    }

    /// Writes as much as the socket takes. A socket that fails is closed.
    pub(crate) fn flush(&mut self) {
        match self.write() {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => self.close(),
            _ => self.count_unsent(),
        }
    }

    /// Takes back a frame that is not to be sent after all, and the memory for it.
    pub(crate) fn cut_tail(&mut self, length: usize) {
        self.tail = self.tail[..length].to_vec();
    }

    pub(crate) fn count_unsent(&mut self) {
        let stuck = self.unsent() + self.sent_of_first;
        if stuck != self.stuck {
            self.all_unsent.change(std::mem::replace(&mut self.stuck, stuck), stuck);
        }
    }

    pub(crate) fn close(&mut self) {
        if let (Some(mut tls), Some(socket)) = (self.tls.take(), &self.socket) {
            tls.close(socket.as_ref());
        }
        (self.socket, self.chunks, self.chunk_bytes, self.tail) = (None, VecDeque::new(), 0, Vec::new());
        self.sent_of_first = 0;
        self.count_unsent();
    }

    fn write(&mut self) -> io::Result<()> {
        while self.unsent() > 0 {
            let socket = self.socket.as_ref().ok_or(io::ErrorKind::NotConnected)?;
            let written = if self.chunks.is_empty() && self.tls.is_none() {
                socket.try_write(&self.tail)?
            } else if let Some(first) = self.chunks.front_mut()
                && let Some(sent) = first.send_zero_copy(socket.as_ref())?
            {
                sent
            } else {
                let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
                let chunks = self.chunks.iter().map(|chunk| chunk.zero_copy.is_none().then_some(&chunk.bytes[..]));
                let pieces = chunks.chain([Some(&self.tail[..])]).map_while(|piece| piece);
                let filled = slices.iter_mut().zip(pieces).map(|(slice, piece)| *slice = IoSlice::new(piece)).count();
                match &mut self.tls {
                    Some(tls) => tls.write(socket.as_ref(), &slices[..filled])?,
                    None => socket.try_write_vectored(&slices[..filled])?,
                }
            };
            self.advance(written);
        }
        Ok(())
    }

    fn advance(&mut self, mut written: usize) {
        self.writes += 1;
        if written == self.chunk_bytes + self.tail.len() {
            self.chunks.clear();
            self.chunks.shrink_to(KEPT_CAPACITY / size_of::<Chunk>());
            (self.chunk_bytes, self.sent_of_first) = (0, 0);
            self.tail.clear();
            if self.tail.capacity() > MAX_SHRUNK {
                self.tail = Vec::new();
            }
            self.tail.shrink_to(KEPT_CAPACITY);
            return;
        }
        self.freeze_tail();
        self.chunk_bytes -= written;
        while let Some(sent) = self.chunks.pop_front_if(|chunk| chunk.bytes.len() <= written) {
            written -= sent.bytes.len();
            self.sent_of_first = 0;
        }
        self.sent_of_first += written;
        self.chunks[0].bytes.advance(written);
    }

    fn freeze_tail(&mut self) {
        if !self.tail.is_empty() {
            self.chunk_bytes += self.tail.len();
            self.chunks.push_back(Chunk { bytes: std::mem::take(&mut self.tail).into(), zero_copy: None });
        }
    }
}
