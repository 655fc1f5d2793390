//! Reading the messages of a call.

use std::future::poll_fn;
use std::task::Poll;

use bytes::{Buf, Bytes, BytesMut};
use sprocket_net::{FramePermit, LargeFrame, MAX_SMALL_FRAME, Overdue, UNFINISHED_GRACE};
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;

use super::PREFIX_SIZE;
use super::connection::{Connection, OpenBytes};
use crate::failure::{Failure, Result};
use crate::proto::Code;

pub(crate) struct Requests<'a> {
    connection: &'a Connection,
    stream: u32,
}

/// A request counts against the limits until this is dropped.
pub(crate) struct RequestMemory<'a> {
    _open: OpenBytes<'a>,
    _large: Option<(SemaphorePermit<'a>, Option<FramePermit>)>,
}

impl<'a> Requests<'a> {
    pub(super) fn new(connection: &'a Connection, stream: u32) -> Self {
        Self { connection, stream }
    }

    /// The request of a call that has only one.
    pub(crate) async fn only(self, max_size: usize) -> Result<(Bytes, RequestMemory<'a>)> {
        let not_one = || Code::BAD_REQUEST.because("the call takes exactly one request");
        let first = in_time(self.has_more()).await?;
        let request = if first { self.next(max_size).await? } else { None }.ok_or_else(not_one)?;
        if in_time(self.has_more()).await? { Err(not_one()) } else { Ok(request) }
    }

    /// `None` once the client has ended the stream.
    pub(crate) async fn next(&self, max_size: usize) -> Result<Option<(Bytes, RequestMemory<'a>)>> {
        if !self.has_more().await? {
            return Ok(None);
        }
        let prefix = self.read(PREFIX_SIZE, |it| Some((it.try_get_u8().ok()? != 0, it.try_get_u32().ok()? as usize)));
        let (is_compressed, size) = in_time(prefix).await?;
        if is_compressed {
            return Err(Code::UNSUPPORTED.because("gRPC's own compression is not supported; turn it off"));
        }
        if size > max_size {
            return Err(Code::PAYLOAD_TOO_LARGE
                .because(format_args!("the request takes {size} bytes; the limit is {max_size}")));
        }
        // Until a large one has its permit, it can send no more than its window.
        let _open = self.connection.hold(size.min(MAX_SMALL_FRAME))?;
        Ok(Some(match size {
            ..=MAX_SMALL_FRAME => (in_time(self.take(size)).await?, RequestMemory { _open, _large: None }),
            _ => {
                let turn = self.connection.large_requests.acquire().await.map_err(|_| cut_short())?;
                let (bytes, permit) = Box::pin(self.take_large(size)).await?;
                (bytes, RequestMemory { _open, _large: Some((turn, permit)) })
            }
        }))
    }

    /// It takes its turn with the large requests of all connections, and may take long unless others are waiting.
    async fn take_large(&self, size: usize) -> Result<(Bytes, Option<FramePermit>)> {
        let connection = self.connection;
        let mut frame: LargeFrame = connection.enqueue_large(size).ok_or_else(cut_short)?;
        let mut taking = std::pin::pin!(self.take(size));
        let bytes = poll_fn(|context| match frame.poll_permit(context) {
            Poll::Pending => Poll::Pending,
            Poll::Ready(Ok(())) => taking.as_mut().poll(context),
            Poll::Ready(Err(Overdue)) => {
                connection
                    .fault
                    .get_or_init(|| "its request is slow to arrive, and others need the memory that it takes");
                Poll::Ready(Err(cut_short()))
            }
        });
        Ok((bytes.await?, frame.into_permit()))
    }

    async fn take(&self, size: usize) -> Result<Bytes> {
        let take = |received: &mut BytesMut| match received.len().checked_sub(size)? {
            // This leaves no buffer behind.
            0 => Some(std::mem::take(received).freeze()),
            _ => Some(received.copy_to_bytes(size)),
        };
        self.read(size, take).await
    }

    /// Waits until there is something to read. `false` at the end of the stream.
    async fn has_more(&self) -> Result<bool> {
        self.read(1, |received| Some(!received.is_empty())).await
    }

    /// `read` is given at least `size` bytes, unless the stream has ended.
    fn read<T>(&self, size: usize, read: impl Fn(&mut BytesMut) -> Option<T>) -> impl Future<Output = Result<T>> {
        poll_fn(move |context| {
            let mut streams = self.connection.streams.lock();
            streams.poll_received(context, self.stream, size).map(|it| it.and_then(&read).ok_or_else(cut_short))
        })
    }
}

async fn in_time<T>(reading: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(UNFINISHED_GRACE, reading).await.unwrap_or_else(|_| Err(cut_short()))
}

fn cut_short() -> Failure {
    Code::BAD_REQUEST.because("the request was cut short, or is too slow to arrive")
}
