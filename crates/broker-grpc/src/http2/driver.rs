//! The task behind one connection. It runs the connection's calls too, so that a turn's replies go out in one write.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sprocket_net::{BufferedStream, UNREAD_GRACE};
use sprocket_remoting::{Http2Connection, Task};
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::frames::{self, CONNECTION, Reason, Violation, kind};
use super::reader::Reader;
use super::replies::Replies;
use super::requests::Requests;
use super::streams::MAX_STREAMS;
use super::unread::UnreadBytes;
use crate::calls;
use crate::front_end::FrontEnd;

/// A call that its client has cancelled may have to run on, and no longer counts as a stream.
const MAX_CALLS: usize = 2 * MAX_STREAMS;
/// Before the thread's other tasks get their turn.
const MAX_READS: usize = 4;
const WRITE_SIZE: usize = 128 << 10;
/// A client that leaves this much of the answers to its pings and the like unread is not read either.
const MAX_CONTROL_BYTES: usize = 16 << 10;

/// Dropping it tells the broker that the connection has closed.
struct Driver<'a> {
    front: &'a FrontEnd,
    connection: &'a Arc<Connection>,
    socket: BufferedStream,
    reader: Reader,
    /// Counts the bytes that the socket has no room for.
    blocked: Option<UnreadBytes>,
}

pub(crate) async fn run(front: Arc<FrontEnd>, accepted: Http2Connection) {
    let Http2Connection { stream, slot, thread, refusal, idle_timeout, unsent, frame_pools } = accepted;
    let Ok(local_address) = stream.local_address() else { return };
    let ends = sprocket_broker::Connection { id: front.new_connection_id(), address: stream.address(), local_address };
    let connection = Arc::new(Connection::new(
        ends,
        stream.trustworthy_ip(),
        thread,
        refusal,
        (slot, unsent, frame_pools),
        front.load.clone(),
    ));
    let (socket, is_stopping) = (BufferedStream::new(stream), AtomicBool::new(false));
    let mut stop_signal = front.stop_signal();

    let mut calls = FuturesUnordered::<Task<'_>>::new();
    // As one of the calls, it is polled only when it has been woken.
    calls.push(Box::pin(async {
        tokio::select! {
            () = watch(&connection, idle_timeout) => {}
            _ = stop_signal.wait_for(|is_stopping| *is_stopping) => is_stopping.store(true, Relaxed),
        }
    }));
    let mut driver = Driver { front: &front, connection: &connection, socket, reader: Reader::new(), blocked: None };
    poll_fn(|context| driver.poll(context, &mut calls, &is_stopping)).await;
    drop(driver);
    // A receive that another broker is still serving has to give back what it gets.
    while calls.len() > 1 && !is_stopping.load(Relaxed) {
        calls.next().await;
    }
}

impl<'a> Driver<'a> {
    /// Ready when the connection is to close.
    fn poll(
        &mut self,
        context: &mut Context<'_>,
        calls: &mut FuturesUnordered<Task<'a>>,
        is_stopping: &AtomicBool,
    ) -> Poll<()> {
        self.connection.streams.lock().set_driver(None);
        let mut reads = 0;
        let is_read_out = loop {
            while let Poll::Ready(Some(())) = calls.poll_next_unpin(context) {}
            if reads == MAX_READS || self.connection.streams.lock().control.len() > MAX_CONTROL_BYTES {
                break false;
            }
            let read = |bytes: &[u8]| self.reader.read(bytes, &mut self.connection.streams.lock());
            match self.socket.poll_receive(context, read) {
                Poll::Ready(Ok(Ok(()))) => self.start_calls(calls),
                Poll::Ready(Ok(Err(Violation(reason, why)))) => return self.go_away(context, reason, why),
                Poll::Ready(Err(_)) => return Poll::Ready(()),
                Poll::Pending => break true,
            }
            reads += 1;
        };
        let written = self.poll_write(context);
        match (written, self.connection.fault.get()) {
            (Poll::Ready(Err(_)), _) => return Poll::Ready(()),
            (_, Some(why)) => return self.go_away(context, Reason::NoError, why),
            (Poll::Ready(_), _) if is_stopping.load(Relaxed) => {
                return self.go_away(context, Reason::NoError, "the broker is stopping");
            }
            (written, _) if !is_read_out && (reads == MAX_READS || written.is_ready()) => context.waker().wake_by_ref(),
            _ => {}
        }
        Poll::Pending
    }

    fn start_calls(&mut self, calls: &FuturesUnordered<Task<'a>>) {
        let connection = self.connection;
        connection.note_activity();
        for (id, metadata) in std::mem::take(&mut self.reader.opened) {
            if calls.len() > MAX_CALLS || connection.unread.is_overflowing() {
                connection.streams.lock().reset(id, Reason::RefusedStream);
            } else {
                let (requests, replies) = (Requests::new(connection, id), Replies::new(connection, id));
                calls.push(calls::start(self.front, connection, &metadata, requests, replies));
            }
        }
    }

    /// Ready once nothing more can be written.
    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            if self.socket.poll_send(context)?.is_pending() {
                self.blocked.get_or_insert_with(|| self.connection.unread.add(self.socket.unsent.capacity()));
                return Poll::Pending;
            }
            self.blocked = None;
            let mut streams = self.connection.streams.lock();
            streams.write(&mut self.socket.unsent, WRITE_SIZE);
            if self.socket.unsent.is_empty() {
                streams.set_driver(Some(context.waker()));
                return Poll::Ready(Ok(()));
            }
        }
    }

    /// Tells the client why the connection closes, if the socket has room for that.
    fn go_away(&mut self, context: &mut Context<'_>, reason: Reason, why: &str) -> Poll<()> {
        tracing::debug!("closing the connection with {}: {why}", self.connection.ends.address);
        let (last_stream, reason) = (self.reader.last_stream.to_be_bytes(), (reason as u32).to_be_bytes());
        self.socket.unsent.append(&mut self.connection.streams.lock().control);
        frames::write(&mut self.socket.unsent, kind::GOAWAY, 0, CONNECTION, &[&last_stream, &reason, why.as_bytes()]);
        _ = self.socket.poll_send(context);
        Poll::Ready(())
    }
}

/// Looks for a reason to close the connection. It never returns.
async fn watch(connection: &Connection, idle_timeout: Duration) {
    let idle_timeout = if idle_timeout.is_zero() { Duration::MAX } else { idle_timeout };
    let mut active_at = Instant::now();
    loop {
        sleep(UNREAD_GRACE.min(idle_timeout / 2)).await;
        if connection.is_active.swap(false, Relaxed) {
            active_at = Instant::now();
        }
        if connection.unread.has_overdue_reply() && connection.unread.all.is_short() {
            connection.fault.get_or_init(|| "it leaves replies unread, and others need the memory that they take");
        } else if active_at.elapsed() >= idle_timeout {
            connection.fault.get_or_init(|| "it has been silent for serverChannelMaxIdleTimeSeconds");
        }
    }
}

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        self.connection.close();
        self.front.host.broker.disconnected(self.connection.ends.id);
    }
}
