//! Writing the messages of a call, and its end.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Waker};

use bytes::Buf;
use h2::SendStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::PREFIX_SIZE;
use super::connection::{Connection, UnreadBytes};

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// gRPC's own codes. Nearly all failures are a status inside a successful call instead.
#[derive(Clone, Copy)]
pub(crate) enum GrpcCode {
    InvalidArgument = 3,
    PermissionDenied = 7,
    Unimplemented = 12,
    Unavailable = 14,
}

/// It counts as unread until the library has written it, or has given up on that.
pub(crate) struct ReplyBytes {
    bytes: Vec<u8>,
    written: usize,
    _unread: UnreadBytes,
}

/// Messages that are to be sent together.
#[derive(Default)]
pub(crate) struct Messages(Vec<u8>);

/// What is sent after the client has gone is dropped.
pub(crate) struct Replies {
    connection: Arc<Connection>,
    respond: SendResponse<ReplyBytes>,
    /// Set once the headers are sent.
    stream: Option<SendStream<ReplyBytes>>,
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
    pub(crate) fn new(connection: &Arc<Connection>, respond: SendResponse<ReplyBytes>) -> Self {
        Self { connection: connection.clone(), respond, stream: None }
    }

    /// Says whether the client is still there.
    pub(crate) fn send(&mut self, Messages(bytes): Messages) -> bool {
        if self.stream.is_none() {
            self.stream = self.respond.send_response(response(), false).ok();
        }
        let reply = ReplyBytes { _unread: self.connection.note_unread(bytes.capacity()), bytes, written: 0 };
        self.stream.as_mut().is_some_and(|stream| stream.send_data(reply, false).is_ok())
    }

    pub(crate) fn is_gone(&mut self) -> bool {
        let context = &mut Context::from_waker(Waker::noop());
        match &mut self.stream {
            Some(stream) => stream.poll_reset(context).is_ready(),
            None => self.respond.poll_reset(context).is_ready(),
        }
    }

    pub(crate) fn finish(&mut self) {
        self.end(HeaderValue::from_static("0"), None);
    }

    pub(crate) fn fail(&mut self, code: GrpcCode, message: &str) {
        self.end((code as i32).into(), HeaderValue::try_from(utf8_percent_encode(message, ESCAPED).to_string()).ok());
    }

    /// Returns once the client has cancelled the call or disconnected. Nothing must have been sent.
    pub(crate) async fn cancelled(&mut self) {
        _ = poll_fn(|context| self.respond.poll_reset(context)).await;
    }

    fn end(&mut self, code: HeaderValue, message: Option<HeaderValue>) {
        let fill = |headers: &mut HeaderMap| {
            headers.insert(GRPC_STATUS, code);
            headers.extend(message.map(|message| (GRPC_MESSAGE, message)));
        };
        if let Some(stream) = &mut self.stream {
            let mut trailers = HeaderMap::with_capacity(1);
            fill(&mut trailers);
            _ = stream.send_trailers(trailers);
        } else {
            let mut response = response();
            fill(response.headers_mut());
            _ = self.respond.send_response(response, true);
        }
    }
}

fn response() -> Response<()> {
    let mut response = Response::new(());
    *response.headers_mut() = HeaderMap::with_capacity(1);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

impl Buf for ReplyBytes {
    fn remaining(&self) -> usize {
        self.bytes.len() - self.written
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[self.written..]
    }

    fn advance(&mut self, count: usize) {
        self.written += count;
    }
}
