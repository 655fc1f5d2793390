//! The task behind one connection.

use std::cell::RefCell;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use sprocket_access::{Networks, log_refusal};
use sprocket_net::{
    Assignment, Challenge, ConnectionSlot, FramePermit, LargeFrame, MAX_SMALL_FRAME, Overdue, Stream, UNREAD_GRACE,
};
use sprocket_protocol::Refusal;
use sprocket_protocol::frame::{FrameError, Header, take_frame};
use sprocket_protocol::requests::RequestCode;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep, sleep};

use crate::context::{ConnectionContext, Role};
use crate::outbox::Outbox;
use crate::peer::Ends;
use crate::{Call, Peer, proof};

const READ_SIZE: usize = 256 << 10;
/// Under TLS, the start of the read buffer takes what the socket has, and the larger rest its plain text.
const ENCRYPTED_READ_SIZE: usize = 96 << 10;
const MAX_CARRIED: usize = 32 << 10;
/// What a connection from an address that is not allowed may send before it is closed.
const MAX_DISALLOWED_BYTES: usize = 32 << 10;
/// Idleness is sampled this many times per time-out, which spares each request a look at the clock.
const IDLE_CHECKS: u32 = 4;
/// While large frames wait for a permit, so that each of those holds no more than this meanwhile.
const SHORT_READ_SIZE: usize = 16 << 10;

thread_local! {
    /// A thread's connections share these, so an idle one holds no buffer at all.
    static SCRATCH: RefCell<(Box<[u8]>, Header)> = RefCell::new((vec![0; READ_SIZE].into(), Header::default()));
}

#[derive(Debug, thiserror::Error)]
enum CloseReason {
    #[error("the connection closed")]
    Closed,
    #[error("nothing moved for {0:?}")]
    Idle(Duration),
    #[error("it has read nothing for {UNREAD_GRACE:?}, and others need the memory that its replies take")]
    NotReading,
    #[error("its request is slow to arrive, and others need the memory that it takes")]
    NotWriting,
    #[error(transparent)]
    Disallowed(Refusal),
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
}

pub(crate) struct Connection {
    socket: OwnedReadHalf,
    pub(crate) peer: Arc<Peer>,
    shared: Arc<ConnectionContext>,
    /// `None` for a connection that we made.
    slot: Option<ConnectionSlot>,
    /// `None` unless its server has several network threads.
    assignment: Option<Assignment>,
    is_tls: bool,
    challenge: Option<Box<Challenge>>,
    /// Bytes read but not handled: the start of a frame, or with `has_backlog` whole frames that have to wait.
    unhandled: Vec<u8>,
    has_backlog: bool,
    /// What it has sent while its address was not allowed.
    disallowed_bytes: usize,
    /// Set while `unhandled` holds the start of a large frame.
    large_frame: Option<LargeFrame>,
    idle_check: Option<Pin<Box<Sleep>>>,
    quiet_checks: u32,
    /// The outbox's count at the last idle check.
    writes: u64,
    /// While replies are stuck: the end of their grace, and the outbox's count of writes at its start.
    unread_check: Option<(Pin<Box<Sleep>>, u64)>,
}

impl Connection {
    pub(crate) fn new(
        stream: Stream,
        shared: Arc<ConnectionContext>,
        slot: Option<ConnectionSlot>,
        assignment: Option<Assignment>,
    ) -> io::Result<Self> {
        let (ends, (socket, mut tls)) = (Ends::of(&stream)?, stream.into_parts());
        let (socket, writer) = socket.into_split();
        // The first frames may have come with the end of the handshake.
        let mut unhandled = Vec::new();
        tls.iter_mut().for_each(|tls| tls.take_plain(&mut unhandled, usize::MAX));
        let (is_tls, has_backlog) = (tls.is_some(), !unhandled.is_empty());
        let outbox = Outbox::new(writer, tls, shared.unsent.clone());
        let peer = Arc::new(Peer::new(ends, outbox, &shared));
        let (challenge, idle_check) = (None, None);
        Ok(Self {
            socket,
            peer,
            shared,
            slot,
            assignment,
            is_tls,
            challenge,
            unhandled,
            has_backlog,
            idle_check,
            quiet_checks: 0,
            disallowed_bytes: 0,
            large_frame: None,
            writes: 0,
            unread_check: None,
        })
    }

    /// The runtime that it is to run on, unless that is the one that accepted it.
    pub(crate) fn other_runtime(&self) -> Option<Handle> {
        self.assignment.as_ref().filter(|to| to.thread() > 0).map(|to| to.runtime(to.thread()).clone())
    }

    /// `true` if it is to go on, on the thread that it now belongs to. `contexts` has one for each thread.
    pub(crate) async fn run_until_moved(&mut self, contexts: &[Arc<ConnectionContext>]) -> bool {
        let ended = std::future::poll_fn(|context| {
            let began = self.assignment.is_some().then(Instant::now);
            if let Err(reason) = self.poll_traffic(context) {
                return Poll::Ready(Some(reason));
            }
            let to = self.assignment.as_mut().zip(began).and_then(|(on, began)| on.note_work(began.elapsed()));
            match to.is_some_and(|to| self.move_to(to, &contexts[to]).is_some()) {
                true => Poll::Ready(None),
                false => self.poll_idle(context).map(Some),
            }
        });
        ended.await.map(|reason| self.report(reason)).is_none()
    }

    /// `None` if it stays where it is.
    #[cold]
    fn move_to(&mut self, thread: usize, context: &Arc<ConnectionContext>) -> Option<()> {
        let assignment = self.assignment.as_mut()?;
        // Others may be writing to the socket, so the new runtime gets a second descriptor of it.
        let copy = self.socket.as_ref().as_fd().try_clone_to_owned().ok()?;
        let copy = {
            let _entered = assignment.runtime(thread).enter();
            TcpStream::from_std(copy.into()).ok()?
        };
        self.shared.service.let_go(&self.peer, thread).then_some(())?;
        assignment.move_to(thread);
        let (reader, writer) = copy.into_split();
        self.peer.outbox.lock().replace_socket(writer);
        (self.socket, self.shared, self.idle_check) = (reader, context.clone(), None);
        Some(())
    }

    fn report(&self, reason: CloseReason) {
        let address = self.peer.address;
        match (reason, &self.slot) {
            (cause @ (CloseReason::Frame(_) | CloseReason::NotReading | CloseReason::NotWriting), Some(slot)) => {
                slot.warn(format_args!("closing the connection with {address}: {cause}"));
            }
            (CloseReason::Frame(cause), None) => tracing::warn!("closing the connection with {address}: {cause}"),
            // In TLS 1.3, a client learns that its certificate is refused only after its own part of the handshake.
            (CloseReason::Socket(cause), None) if cause.kind() == io::ErrorKind::InvalidData => {
                self.peer.tls_failure.get_or_init(|| cause.to_string());
            }
            (cause, _) => tracing::debug!("the connection with {address} ended: {cause}"),
        }
    }

    /// Moves bytes both ways until each direction waits for a wake-up.
    fn poll_traffic(&mut self, context: &mut Context<'_>) -> Result<(), CloseReason> {
        let mut flow = ControlFlow::Continue(());
        // Both are polled each time, as each has a deadline to watch.
        while self.flush(context)? & self.poll_frame_permit(context)? && flow.is_continue() {
            flow = SCRATCH.with_borrow_mut(|(buffer, header)| self.read(context, buffer, header))?;
        }
        Ok(())
    }

    /// The size of the frame that has begun to arrive, if it needs a permit. A node's never waits behind clients'.
    fn large_frame_size(&self) -> Option<usize> {
        let size = 4 + u32::from_be_bytes(*self.unhandled.first_chunk()?) as usize;
        (size > MAX_SMALL_FRAME && !self.has_backlog && !self.peer.origin().is_node).then_some(size)
    }

    fn poll_frame_permit(&mut self, context: &mut Context<'_>) -> Result<bool, CloseReason> {
        let (Some(size), Some(slot)) = (self.large_frame_size(), &self.slot) else { return Ok(true) };
        if slot.is_disallowed() {
            return Err(CloseReason::Disallowed(self.refuse_address()));
        }
        let frame = self.large_frame.get_or_insert_with(|| self.shared.frame_pools.of(slot).enqueue(size));
        let has_permit = frame.poll_permit(context).map_err(|Overdue| CloseReason::NotWriting)?.is_ready();
        if has_permit {
            // The last read may bring the start of the next frame too.
            self.unhandled.reserve_exact(size + READ_SIZE - self.unhandled.len());
        }
        Ok(has_permit)
    }

    fn read_size(&self) -> usize {
        if !self.slot.as_ref().is_some_and(|slot| self.shared.frame_pools.of(slot).has_waiters()) {
            return READ_SIZE;
        }
        self.large_frame_size().map_or(0, |size| size - self.unhandled.len()).max(SHORT_READ_SIZE)
    }

    /// Writes what it can, and says whether to go on reading.
    fn flush(&mut self, context: &mut Context<'_>) -> Result<bool, CloseReason> {
        let mut outbox = self.peer.outbox.lock();
        outbox.corked = false;
        outbox.flush();
        while outbox.unsent() > 0 && self.socket.as_ref().poll_write_ready(context)?.is_ready() {
            outbox.flush();
        }
        if outbox.is_closed() {
            return Err(CloseReason::Closed);
        }
        if outbox.has_waiters && !outbox.is_backed_up() {
            outbox.has_waiters = false;
            self.peer.drained.notify_waiters();
        }
        outbox.task.get_or_insert_with(|| context.waker().clone());
        let is_server = matches!(self.shared.role, Role::Server { .. });
        outbox.paused = is_server && !outbox.has_capacity();
        self.unread_check.take_if(|(_, writes)| *writes != outbox.writes);
        if is_server && outbox.unsent() > 0 {
            let (check, _) = self.unread_check.get_or_insert_with(|| (Box::pin(sleep(UNREAD_GRACE)), outbox.writes));
            while check.as_mut().poll(context).is_ready() {
                if self.shared.unsent.is_short() {
                    return Err(CloseReason::NotReading);
                }
                check.as_mut().reset(Instant::now() + UNREAD_GRACE);
            }
        }
        Ok(!outbox.paused)
    }

    /// Handles the backlog, or else one read's worth of frames.
    fn read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
        header: &mut Header,
    ) -> Result<ControlFlow<()>, CloseReason> {
        let (buffer, plain) = buffer.split_at_mut(if self.is_tls { ENCRYPTED_READ_SIZE } else { READ_SIZE });
        // Moving the start of a frame here is cheaper than moving all that is read to join it.
        let is_carried = !self.is_tls && self.unhandled.len() <= MAX_CARRIED && self.large_frame.is_none();
        let carried = if is_carried { self.unhandled.len() } else { 0 };
        let end = buffer.len().min(carried + self.read_size());
        let mut fresh = ReadBuf::new(&mut buffer[..end]);
        fresh.put_slice(&self.unhandled[..carried]);
        if !self.has_backlog {
            if Pin::new(&mut self.socket).poll_read(context, &mut fresh)?.is_pending() {
                return Ok(ControlFlow::Break(()));
            }
            if fresh.filled().len() == carried {
                return Err(CloseReason::Closed);
            }
            self.quiet_checks = 0;
        }
        if self.slot.as_ref().is_some_and(ConnectionSlot::is_disallowed) {
            self.disallowed_bytes += fresh.filled().len() - carried;
            if self.disallowed_bytes > MAX_DISALLOWED_BYTES {
                return Err(CloseReason::Disallowed(self.refuse_address()));
            }
        }
        self.unhandled.drain(..carried);
        let mut bytes = fresh.filled();
        if self.is_tls {
            bytes = self.peer.outbox.lock().tls.as_mut().ok_or(CloseReason::Closed)?.decrypt(bytes, plain)?;
        }
        let waiting = self.unhandled.len() + bytes.len();
        if self.unhandled.is_empty() {
            self.unhandled = self.handle_frames(bytes, header)?.to_vec();
        } else {
            let mut input = std::mem::take(&mut self.unhandled);
            input.extend_from_slice(bytes);
            let rest = self.handle_frames(&input, header)?;
            self.unhandled = if rest.len() == input.len() { input } else { rest.to_vec() };
        }
        if let Some(slot) = &mut self.slot {
            if self.unhandled.len() < waiting {
                slot.set_unfinished(0);
            }
            slot.set_unfinished(self.unhandled.len());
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
            let permit = self.large_frame.take().and_then(LargeFrame::into_permit);
            match self.shared.role {
                _ if header.is_response() => self.peer.receive_response(header, body),
                Role::Client if self.peer.is_backed_up() => {}
                Role::Client => self.dispatch(header, body, permit),
                Role::Server { .. } => {
                    self.dispatch(header, body, permit);
                    self.has_backlog = !input.is_empty() && !self.peer.outbox.lock().has_capacity();
                }
            }
        }
        Ok(input)
    }

    fn dispatch(&mut self, header: &Header, body: &[u8], frame_permit: Option<FramePermit>) {
        let (call, ConnectionContext { service, cluster, .. }) =
            (Call { peer: &self.peer, header, body, frame_permit }, &*self.shared);
        let handled = match (header.code, cluster.secret(), &mut self.slot) {
            (proof::GET_CLUSTER_NONCE, Some(secret), Some(_)) => proof::answer(&call, secret, &mut self.challenge),
            (proof::PROVE_CLUSTER_SECRET, Some(secret), Some(slot)) => {
                proof::answer(&call, secret, &mut self.challenge).map(|()| slot.establish())
            }
            (.., Some(slot)) if slot.is_disallowed() => Err(self.refuse_address()),
            (.., slot) => service.handle(&call).map(|()| slot.iter_mut().for_each(ConnectionSlot::establish)),
        };
        if let Err(refusal) = handled {
            tracing::debug!("request {} from {} refused: {refusal}", RequestCode(header.code), self.peer.address);
            call.responder().refuse(&refusal);
        }
    }

    fn refuse_address(&self) -> Refusal {
        let refusal = Networks::refusal(self.peer.address.ip());
        log_refusal(&refusal);
        refusal
    }

    fn poll_idle(&mut self, context: &mut Context<'_>) -> Poll<CloseReason> {
        let Role::Server { idle_timeout } = self.shared.role else { return Poll::Pending };
        if idle_timeout.is_zero() {
            return Poll::Pending;
        }
        let period = idle_timeout / IDLE_CHECKS;
        let check = self.idle_check.get_or_insert_with(|| Box::pin(sleep(period)));
        while self.quiet_checks <= IDLE_CHECKS {
            ready!(check.as_mut().poll(context));
            check.as_mut().reset(Instant::now() + period);
            let writes = self.peer.outbox.lock().writes;
            let progressed = std::mem::replace(&mut self.writes, writes) != writes;
            self.quiet_checks = if progressed { 1 } else { self.quiet_checks + 1 };
        }
        Poll::Ready(CloseReason::Idle(idle_timeout))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Replies to the requests before a bad frame still go out.
        self.peer.send(|outbox| outbox.corked = false);
        self.peer.close();
        self.shared.service.disconnected(&self.peer);
    }
}
