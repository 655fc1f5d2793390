//! The task behind one connection. It runs the connection's calls too, so that a turn's replies go out in one write.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use h2::Reason;
use sprocket_net::{BufferedStream, MAX_SMALL_FRAME, UNFINISHED_GRACE, UNREAD_GRACE};
use sprocket_remoting::{Http2Connection, Task};
use tokio::time::{Instant, sleep, timeout};

use super::connection::Connection;
use super::replies::ReplyBytes;
use crate::calls;
use crate::front_end::FrontEnd;

const MAX_STREAMS: u32 = 4096;
/// A call that its client has cancelled may have to run on, and no longer counts as a stream.
const MAX_CALLS: usize = 2 * MAX_STREAMS as usize;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// What a stream may send before the broker has the memory for all of its request.
const STREAM_WINDOW: u32 = MAX_SMALL_FRAME as u32;
/// For the overhead of data that arrives in very small frames.
const SMALL_FRAME_BYTES: usize = 2 << 20;

struct Driver<'a> {
    front: &'a FrontEnd,
    connection: &'a Arc<Connection>,
    socket: BufferedStream,
    h2: h2::server::Connection<BufferedStream, ReplyBytes>,
}

/// Tells the broker when the connection has closed, even if its task is dropped.
struct Open<'a>(&'a FrontEnd, &'a Connection);

pub(crate) async fn run(front: Arc<FrontEnd>, accepted: Http2Connection) {
    let Http2Connection { stream, slot, thread, refusal, idle_timeout, unsent, frame_pools } = accepted;
    let Ok(local_address) = stream.local_address() else { return };
    let ends = sprocket_broker::Connection { id: front.new_connection_id(), address: stream.address(), local_address };
    let connection = Arc::new(Connection::new(ends, thread, refusal, (slot, unsent, frame_pools), front.load.clone()));
    let (open, socket, is_stopping) = (Open(&front, &connection), BufferedStream::new(stream), AtomicBool::new(false));
    let Ok(Ok(h2)) = Box::pin(timeout(UNFINISHED_GRACE, builder().handshake(socket.clone()))).await else { return };

    let mut calls = FuturesUnordered::<Task<'_>>::new();
    // As one of the calls, it is polled only when it has been woken.
    calls.push(Box::pin(async {
        tokio::select! {
            () = watch(&connection, idle_timeout) => {}
            () = front.until_stopping() => is_stopping.store(true, Relaxed),
        }
    }));
    let mut driver = Driver { front: &front, connection: &connection, socket, h2 };
    poll_fn(|context| driver.poll(context, &mut calls, &is_stopping)).await;
    drop((driver, open));
    // A receive that another broker is still serving has to give back what it gets.
    while calls.len() > 1 && !is_stopping.load(Relaxed) {
        calls.next().await;
    }
}

fn builder() -> h2::server::Builder {
    let mut builder = h2::server::Builder::new();
    builder.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES);
    // The connection's window never fills, or requests that wait for memory would hold up those that have it.
    builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW);
    // A client that times out cancels all its calls at once.
    builder.max_pending_accept_reset_streams(MAX_STREAMS as usize).data_frame_budget(SMALL_FRAME_BYTES);
    builder
}

impl<'a> Driver<'a> {
    /// Ready when the connection is to close.
    fn poll(
        &mut self,
        context: &mut Context<'_>,
        calls: &mut FuturesUnordered<Task<'a>>,
        is_stopping: &AtomicBool,
    ) -> Poll<()> {
        loop {
            while let Poll::Ready(Some(())) = calls.poll_next_unpin(context) {}
            let before = calls.len();
            let is_closed = self.accept(context, calls).is_ready();
            if !is_closed && calls.len() > before {
                continue;
            }
            self.connection.has_read.fetch_or(self.socket.take_has_read(), Relaxed);
            return match self.socket.poll_send(context) {
                Poll::Ready(Err(_)) => Poll::Ready(()),
                _ if is_closed || self.connection.fault.get().is_some() => Poll::Ready(()),
                Poll::Ready(Ok(())) if is_stopping.load(Relaxed) => Poll::Ready(()),
                _ => Poll::Pending,
            };
        }
    }

    /// Has the library read frames and write those that are queued, and starts the new calls.
    fn accept(&mut self, context: &mut Context<'_>, calls: &FuturesUnordered<Task<'a>>) -> Poll<()> {
        loop {
            match std::task::ready!(self.h2.poll_accept(context)) {
                Some(Ok((_, mut respond))) if calls.len() > MAX_CALLS || self.connection.is_overflowing() => {
                    respond.send_reset(Reason::REFUSED_STREAM);
                }
                Some(Ok((request, respond))) => calls.push(calls::start(self.front, self.connection, request, respond)),
                Some(Err(cause)) => {
                    tracing::debug!("the connection with {} ended: {cause}", self.connection.ends.address);
                    return Poll::Ready(());
                }
                None => return Poll::Ready(()),
            }
        }
    }
}

/// Looks for a reason to close the connection. It never returns.
async fn watch(connection: &Connection, idle_timeout: Duration) {
    let idle_timeout = if idle_timeout.is_zero() { Duration::MAX } else { idle_timeout };
    let mut read_at = Instant::now();
    loop {
        sleep(UNREAD_GRACE.min(idle_timeout / 2)).await;
        if connection.has_read.swap(false, Relaxed) {
            read_at = Instant::now();
        }
        if connection.has_overdue_reply() && connection.unsent.is_short() {
            connection.fault.get_or_init(|| "it leaves replies unread, and others need the memory that they take");
        } else if read_at.elapsed() >= idle_timeout {
            connection.fault.get_or_init(|| "it has been silent for serverChannelMaxIdleTimeSeconds");
        }
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.1.close();
        self.0.host.broker.disconnected(self.1.ends.id);
    }
}
