//! Writing the messages of a call, and its end.

use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::sync::oneshot;

use super::connection::Connection;
use super::frames::Reason;
use super::streams::Reply;
use super::{PREFIX_SIZE, hpack};

/// Clients take 8 KiB of headers, and escaping makes a byte three.
const MAX_FAILURE_LENGTH: usize = 2 << 10;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// gRPC's own codes. Nearly all failures are a status inside a successful call instead.
#[derive(Clone, Copy)]
pub(crate) enum GrpcCode {
    InvalidArgument = 3,
    PermissionDenied = 7,
    Unimplemented = 12,
    Unavailable = 14,
}

/// Messages that are to be sent together.
#[derive(Default)]
pub(crate) struct Messages(Vec<u8>);

/// What is sent after the client has gone is dropped.
pub(crate) struct Replies {
    connection: Arc<Connection>,
    stream: u32,
    has_ended: bool,
}

/// For asking about a reply after its call has ended.
#[derive(Clone)]
pub(crate) struct SentReply {
    connection: Arc<Connection>,
    stream: u32,
}

impl Messages {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub(crate) fn of(message: &impl prost::Message) -> Self {
        let mut messages = Self::default();
        messages.push(message);
        messages
    }

    pub(crate) fn push(&mut self, message: &impl prost::Message) {
        let size = message.encoded_len();
        self.0.reserve(PREFIX_SIZE + size);
        self.0.push(0);
        self.0.extend((size as u32).to_be_bytes());
        message.encode_raw(&mut self.0);
    }

    pub(crate) fn size(&self) -> usize {
        self.0.len()
    }
}

impl Replies {
    pub(super) fn new(connection: &Arc<Connection>, stream: u32) -> Self {
        Self { connection: connection.clone(), stream, has_ended: false }
    }

    /// Says whether the client is still there.
    pub(crate) fn send(&self, Messages(bytes): Messages) -> bool {
        let reply = Reply { _unread: self.connection.unread.add(bytes.capacity()), bytes, written: 0 };
        self.connection.streams.lock().send(self.stream, reply)
    }

    pub(crate) fn is_gone(&self) -> bool {
        !self.connection.streams.lock().is_open(self.stream)
    }

    pub(crate) fn sent(&self) -> SentReply {
        SentReply { connection: self.connection.clone(), stream: self.stream }
    }

    pub(crate) fn finish(&mut self) {
        self.end(hpack::SUCCESS.into(), None);
    }

    /// Waits until all is written, or the client is gone. Says which.
    pub(crate) async fn finish_and_wait(&mut self) -> bool {
        let (on_written, written) = oneshot::channel();
        self.end(hpack::SUCCESS.into(), Some(on_written));
        written.await.is_ok()
    }

    pub(crate) fn fail(&mut self, code: GrpcCode, message: &str) {
        let (message, mut trailers) = (&message[..message.floor_char_boundary(MAX_FAILURE_LENGTH)], Vec::new());
        hpack::encode("grpc-status", &(code as i32).to_string(), &mut trailers);
        hpack::encode("grpc-message", &utf8_percent_encode(message, ESCAPED).to_string(), &mut trailers);
        self.end(trailers.into(), None);
    }

    /// Returns once the client has cancelled the call or disconnected.
    pub(crate) async fn cancelled(&self) {
        poll_fn(|context| self.connection.streams.lock().poll_removed(context, self.stream)).await;
    }

    fn end(&mut self, trailers: Cow<'static, [u8]>, on_written: Option<oneshot::Sender<()>>) {
        self.has_ended = true;
        self.connection.streams.lock().end(self.stream, trailers, on_written);
    }
}

impl SentReply {
    /// Then it may never have arrived.
    pub(crate) fn has_lost_connection(&self) -> bool {
        self.connection.is_closed()
    }

    /// Whether the client gave up on the call while the reply was on its way.
    pub(crate) fn came_too_late(&self) -> bool {
        self.connection.streams.lock().was_reset_late(self.stream)
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        if !self.has_ended {
            self.connection.streams.lock().reset(self.stream, Reason::Cancel);
        }
    }
}
