//! The task behind one connection.

use std::cell::RefCell;
use std::io;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use sprocket_protocol::frame::{FrameError, Header, take_frame};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::time::{Instant, Sleep};

use crate::outbox::{Outbox, StuckBytes};
use crate::{Call, Peer, Service};

const READ_SIZE: usize = 256 << 10;
/// Idleness is sampled this many times per time-out, which spares each request a look at the clock.
const IDLE_CHECKS: u32 = 4;

thread_local! {
    /// Connections share these, so an idle one holds no buffer at all.
    static SCRATCH: RefCell<(Box<[u8]>, Header)> = RefCell::new((vec![0; READ_SIZE].into(), Header::default()));
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// Stops reading when its replies pile up, and closes when nothing has moved for this long.
    Server { idle_timeout: Duration },
    /// Always reads: if both ends waited for the other to read, neither would.
    Client,
}

#[derive(Debug, thiserror::Error)]
enum Hangup {
    #[error("the connection closed")]
    Closed,
    #[error("nothing moved for {0:?}")]
    Idle(Duration),
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
}

pub(crate) struct Connection {
    socket: OwnedReadHalf,
    pub(crate) peer: Arc<Peer>,
    service: Arc<dyn Service>,
    role: Role,
    /// Bytes read but not handled: the start of a frame, or with `has_backlog` whole frames that found no room.
    unhandled: Vec<u8>,
    has_backlog: bool,
    idle_check: Option<Pin<Box<Sleep>>>,
    quiet_checks: u32,
}

impl Connection {
    pub(crate) fn new(stream: TcpStream, service: Arc<dyn Service>, role: Role, stuck: StuckBytes) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let (address, local_address) = (stream.peer_addr()?, stream.local_addr()?);
        let (socket, writer) = stream.into_split();
        let peer = Arc::new(Peer::new(address, local_address, Outbox::new(writer, stuck), Arc::downgrade(&service)));
        let unhandled = Vec::new();
        Ok(Self { socket, peer, service, role, unhandled, has_backlog: false, idle_check: None, quiet_checks: 0 })
    }

    pub(crate) async fn run(mut self) {
        let hangup = std::future::poll_fn(|context| match self.poll_traffic(context) {
            Err(hangup) => Poll::Ready(hangup),
            Ok(()) => self.poll_idle(context),
        });
        match hangup.await {
            Hangup::Frame(cause) => tracing::warn!("closing the connection with {}: {cause}", self.peer.address),
            cause => tracing::debug!("the connection with {} ended: {cause}", self.peer.address),
        }
    }

    /// Moves bytes both ways until each direction waits for a wake-up.
    fn poll_traffic(&mut self, context: &mut Context<'_>) -> Result<(), Hangup> {
        let mut flow = ControlFlow::Continue(());
        while self.flush(context)? && flow.is_continue() {
            flow = SCRATCH.with_borrow_mut(|(buffer, header)| self.read(context, buffer, header))?;
        }
        Ok(())
    }

    /// Writes what it can, and says whether to go on reading.
    fn flush(&mut self, context: &mut Context<'_>) -> Result<bool, Hangup> {
        let mut outbox = self.peer.outbox.lock();
        outbox.corked = false;
        outbox.flush();
        while outbox.unsent() > 0 && self.socket.as_ref().poll_write_ready(context)?.is_ready() {
            outbox.flush();
        }
        if outbox.is_closed() {
            return Err(Hangup::Closed);
        }
        if outbox.has_waiters && !outbox.is_backed_up() {
            outbox.has_waiters = false;
            self.peer.drained.notify_waiters();
        }
        outbox.task.get_or_insert_with(|| context.waker().clone());
        outbox.paused = matches!(self.role, Role::Server { .. }) && !outbox.has_room();
        Ok(!outbox.paused)
    }

    /// Handles the backlog, or else one read's worth of frames.
    fn read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
        header: &mut Header,
    ) -> Result<ControlFlow<()>, Hangup> {
        let mut fresh = ReadBuf::new(buffer);
        if !self.has_backlog {
            if Pin::new(&mut self.socket).poll_read(context, &mut fresh)?.is_pending() {
                return Ok(ControlFlow::Break(()));
            }
            if fresh.filled().is_empty() {
                return Err(Hangup::Closed);
            }
            self.quiet_checks = 0;
        }
        if self.unhandled.is_empty() {
            self.unhandled = self.handle_frames(fresh.filled(), header)?.to_vec();
        } else {
            let mut input = std::mem::take(&mut self.unhandled);
            input.extend_from_slice(fresh.filled());
            let rest = self.handle_frames(&input, header)?;
            self.unhandled = if rest.len() == input.len() { input } else { rest.to_vec() };
        }
        if fresh.remaining() > 0 {
            return Ok(ControlFlow::Continue(()));
        }
        // The socket has more, but other connections get their turn first.
        context.waker().wake_by_ref();
        Ok(ControlFlow::Break(()))
    }

    /// Returns the bytes that it did not get to.
    fn handle_frames<'a>(&mut self, mut input: &'a [u8], header: &mut Header) -> Result<&'a [u8], FrameError> {
        self.peer.outbox.lock().corked = true;
        self.has_backlog = false;
        while !self.has_backlog
            && let Some(body) = take_frame(&mut input, header)?
        {
            let call = Call { peer: &self.peer, header, body };
            match self.role {
                _ if header.is_response() => self.peer.receive_response(header, body),
                Role::Client if self.peer.is_backed_up() => {}
                Role::Client => self.dispatch(&call),
                Role::Server { .. } => {
                    self.dispatch(&call);
                    self.has_backlog = !input.is_empty() && !self.peer.outbox.lock().has_room();
                }
            }
        }
        Ok(input)
    }

    fn dispatch(&self, call: &Call<'_>) {
        if let Err(refusal) = self.service.handle(call) {
            tracing::debug!("request {} from {} refused: {refusal}", call.header.code, self.peer.address);
            call.responder().refuse(&refusal);
        }
    }

    fn poll_idle(&mut self, context: &mut Context<'_>) -> Poll<Hangup> {
        let Role::Server { idle_timeout } = self.role else { return Poll::Pending };
        if idle_timeout.is_zero() {
            return Poll::Pending;
        }
        let period = idle_timeout / IDLE_CHECKS;
        let check = self.idle_check.get_or_insert_with(|| Box::pin(tokio::time::sleep(period)));
        while self.quiet_checks <= IDLE_CHECKS {
            ready!(check.as_mut().poll(context));
            check.as_mut().reset(Instant::now() + period);
            let progressed = std::mem::take(&mut self.peer.outbox.lock().progressed);
            self.quiet_checks = if progressed { 1 } else { self.quiet_checks + 1 };
        }
        Poll::Ready(Hangup::Idle(idle_timeout))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Replies to the requests before a bad frame still go out.
        self.peer.send(|outbox| outbox.corked = false);
        self.peer.close();
        self.service.disconnected(&self.peer);
    }
}
