//! The other end of a connection, as the rest of the program holds it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use sprocket_access::{Credentials, Origin};
use sprocket_net::{MAX_SMALL_REPLY, Stream, Unsent};
use sprocket_protocol::escape::EscapeControls;
use sprocket_protocol::frame::{Envelope, Header, MAX_FRAME_SIZE};
use sprocket_protocol::{Content, DecodeError, Name, Refusal, Request, Status};
use sprocket_sync::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::Service;
use crate::context::ConnectionContext;
use crate::outbox::Outbox;

/// Tells connections apart. Never reused within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(u64);

impl From<PeerId> for u64 {
    fn from(id: PeerId) -> Self {
        id.0
    }
}

pub struct Peer {
    pub id: PeerId,
    pub address: SocketAddr,
    /// The address on which the peer reached us.
    pub local_address: SocketAddr,
    /// The named listener that it came in on, if any.
    pub listener: Option<Name>,
    trustworthy_address: Option<IpAddr>,
    pub(crate) outbox: Mutex<Outbox>,
    pub(crate) all_unsent: Arc<Unsent>,
    /// Signalled when the outbox stops being backed up, or closes.
    pub(crate) drained: Notify,
    /// The bytes of its requests that wait for another peer's answer.
    relayed: AtomicUsize,
    next_opaque: AtomicI32,
    awaited: Mutex<HashMap<i32, oneshot::Sender<Response>>>,
    service: Weak<dyn Service>,
    /// It has proved the cluster's secret to our server, or its address is listed.
    is_node: AtomicBool,
    credentials: Option<Credentials>,
    pub(crate) tls_failure: OnceLock<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("cannot connect to {}: {cause}", .address.escape_controls())]
    Connect { address: String, cause: io::Error },
    #[error("the connection to {0} closed")]
    Closed(SocketAddr),
    #[error("{0} did not answer within {1:?}")]
    TimedOut(SocketAddr, Duration),
    #[error("{0} is not reading what it is sent")]
    BackedUp(SocketAddr),
    #[error("too much is waiting to be sent to clients that read slowly; try again")]
    SendMemoryFull,
    #[error("the request takes {0} bytes, but a frame holds at most 16 MiB")]
    TooLarge(usize),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the reply cannot be read: {0}")]
    Malformed(#[from] DecodeError),
}

/// A reply as it came, whatever its status.
#[derive(Clone, Debug)]
pub struct Response {
    pub header: Header,
    pub body: Bytes,
}

impl Response {
    /// The reply's content, whatever the status.
    pub fn read<'a, T: Content<'a>>(&'a self) -> Result<T, DecodeError> {
        T::read(&self.header, &self.body)
    }

    pub fn refusal(&self) -> Refusal {
        self.header.status().because(self.header.remark())
    }

    /// The content of a successful reply. Any other status is an error.
    pub fn success<'a, T: Content<'a>>(&'a self) -> Result<T, CallError> {
        if self.header.status() == Status::SUCCESS { Ok(self.read()?) } else { Err(self.refusal().into()) }
    }
}

/// What a stream says of its two ends.
pub(crate) struct Ends {
    address: SocketAddr,
    trustworthy_address: Option<IpAddr>,
    local_address: SocketAddr,
    listener: Option<Name>,
}

impl Ends {
    pub(crate) fn of(stream: &Stream) -> io::Result<Self> {
        Ok(Self {
            address: stream.address(),
            trustworthy_address: stream.trustworthy_ip(),
            local_address: stream.local_address()?,
            listener: stream.listener().cloned(),
        })
    }
}

impl Peer {
    pub(crate) fn new(ends: Ends, outbox: Outbox, context: &ConnectionContext) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let Ends { address, trustworthy_address, local_address, listener } = ends;
        let is_listed = listener.is_none() && context.cluster.lists(address.ip());
        Self {
            id: PeerId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            address,
            local_address,
            listener,
            trustworthy_address,
            outbox: Mutex::new(outbox),
            all_unsent: context.unsent.clone(),
            drained: Notify::new(),
            relayed: AtomicUsize::new(0),
            next_opaque: AtomicI32::new(0),
            awaited: Mutex::default(),
            service: Arc::downgrade(&context.service),
            is_node: is_listed.into(),
            credentials: context.credentials.clone(),
            tls_failure: OnceLock::new(),
        }
    }

    /// What a [`Gate`](sprocket_access::Gate) needs to know of this connection.
    pub fn origin(&self) -> Origin {
        let (is_node, is_on_named_listener) = (self.is_node.load(Ordering::Relaxed), self.listener.is_some());
        Origin {
            address: self.address.ip(),
            trustworthy_address: self.trustworthy_address,
            is_node,
            is_on_named_listener,
        }
    }

    pub(crate) fn promote_to_node(&self) {
        self.is_node.store(true, Ordering::Relaxed);
    }

    fn closed(&self) -> CallError {
        match self.tls_failure.get() {
            Some(cause) => CallError::Connect { address: self.address.to_string(), cause: io::Error::other(&**cause) },
            None => CallError::Closed(self.address),
        }
    }

    /// Sends a request, and returns the content of a successful reply.
    pub fn call<'a, R, Reply>(
        &self,
        request: &R,
        timeout: Duration,
    ) -> impl Future<Output = Result<Reply, CallError>> + Send
    where
        R: Request<'a, Reply = Reply> + Sync,
        Reply: for<'r> Content<'r>,
    {
        // As an `async fn`, this could not be shown to be `Send` for a request that borrows.
        let exchange = self.exchange(R::CODE, request, timeout);
        async { exchange.await?.success() }
    }

    /// Sends a request under any code, and returns whatever comes back.
    pub async fn exchange<'a>(
        &self,
        code: i32,
        request: &impl Content<'a>,
        timeout: Duration,
    ) -> Result<Response, CallError> {
        self.exchange_as(self.credentials.as_ref(), code, request, timeout).await
    }

    /// The same in the name of this account, or of none.
    pub async fn exchange_as<'a>(
        &self,
        credentials: Option<&Credentials>,
        code: i32,
        request: &impl Content<'a>,
        timeout: Duration,
    ) -> Result<Response, CallError> {
        let exchange = async {
            self.wait_until_drained().await;
            let opaque = self.next_opaque.fetch_add(1, Ordering::Relaxed);
            let (sender, response) = oneshot::channel();
            self.awaited.lock().insert(opaque, sender);
            let _forget_if_cancelled = Awaiting { peer: self, opaque };
            self.send_request(credentials, Envelope::request(code, opaque), request)?;
            response.await.map_err(|_| self.closed())
        };
        tokio::time::timeout(timeout, exchange).await.unwrap_or(Err(CallError::TimedOut(self.address, timeout)))
    }

    /// Sends a request that gets no reply, unless the peer is backed up.
    pub fn notify<'a, R: Request<'a>>(&self, request: &R) -> Result<(), CallError> {
        if self.is_backed_up() {
            return Err(CallError::BackedUp(self.address));
        }
        let envelope = Envelope::one_way(R::CODE, self.next_opaque.fetch_add(1, Ordering::Relaxed));
        self.send_request(self.credentials.as_ref(), envelope, request)
    }

    /// Counts work in flight against the connection's limit, at which it stops reading.
    pub fn track_in_flight(self: &Arc<Self>, bytes: usize) -> InFlight {
        self.outbox.lock().owed += bytes;
        InFlight { peer: self.clone(), bytes, is_relay: false }
    }

    pub(crate) fn track_relay(self: &Arc<Self>, bytes: usize) -> Option<InFlight> {
        const RELAY_LIMIT: usize = 64 << 20;
        let add = |relayed: usize| (relayed < RELAY_LIMIT).then_some(relayed + bytes);
        self.relayed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(InFlight { peer: self.clone(), bytes, is_relay: true })
    }

    /// Sends encoded replies in place of `owed` bytes.
    pub fn send_encoded(&self, owed: usize, frames: &[u8]) {
        self.send(|outbox| {
            outbox.owed -= owed;
            outbox.tail.extend_from_slice(frames);
        });
    }

    /// Whether the peer is failing to read what it has been sent already.
    pub fn is_backed_up(&self) -> bool {
        self.outbox.lock().is_backed_up()
    }

    /// Tells [`Service::refused`]. A [`Responder`](crate::Responder) does so itself; [`Self::send_encoded`] does not.
    pub fn note_refusal(&self, status: Status) {
        if let Some(service) = self.service.upgrade() {
            service.refused(status);
        }
    }

    pub fn is_closed(&self) -> bool {
        self.outbox.lock().is_closed()
    }

    pub fn close(&self) {
        self.send(Outbox::close);
        self.awaited.lock().clear();
        self.drained.notify_waiters();
    }

    /// Changes the outbox, writes, and wakes the connection's task if that leaves it something to do.
    pub(crate) fn send<T>(&self, fill: impl FnOnce(&mut Outbox) -> T) -> T {
        let mut outbox = self.outbox.lock();
        let result = fill(&mut outbox);
        if !outbox.corked {
            outbox.flush();
            let has_work = outbox.paused || outbox.has_waiters || outbox.unsent() > 0 || outbox.is_closed();
            if let Some(task) = outbox.task.take_if(|_| has_work) {
                task.wake();
            }
        }
        result
    }

    pub(crate) fn receive_response(&self, header: &Header, body: &[u8]) {
        if let Some(caller) = self.awaited.lock().remove(&header.opaque) {
            // The caller may have given up in this very moment, which is no fault.
            let _ = caller.send(Response { header: header.clone(), body: Bytes::copy_from_slice(body) });
        }
    }

    fn send_request<'a>(
        &self,
        credentials: Option<&Credentials>,
        envelope: Envelope<'_>,
        request: &impl Content<'a>,
    ) -> Result<(), CallError> {
        self.send(|outbox| {
            if outbox.is_closed() {
                return Err(self.closed());
            }
            let start = outbox.tail.len();
            match credentials {
                Some(credentials) => credentials.write(&envelope, request, &mut outbox.tail),
                None => envelope.write(request, &mut outbox.tail),
            }
            let size = outbox.tail.len() - start;
            if size > MAX_FRAME_SIZE {
                outbox.cut_tail(start);
                return Err(CallError::TooLarge(size));
            }
            if size > MAX_SMALL_REPLY {
                let Some(_reservation) = self.all_unsent.reserve(size) else {
                    outbox.cut_tail(start);
                    return Err(CallError::SendMemoryFull);
                };
                outbox.count_unsent();
            }
            Ok(())
        })
    }

    /// Returns once the peer is not backed up.
    pub async fn wait_until_drained(&self) {
        loop {
            let drained = self.drained.notified();
            {
                let mut outbox = self.outbox.lock();
                if !outbox.is_backed_up() {
                    return;
                }
                outbox.has_waiters = true;
            }
            drained.await;
        }
    }
}

/// Work that counts against its connection's limit until this is dropped.
pub struct InFlight {
    peer: Arc<Peer>,
    bytes: usize,
    is_relay: bool,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if self.is_relay {
            self.peer.relayed.fetch_sub(self.bytes, Ordering::Relaxed);
        } else {
            self.peer.send_encoded(self.bytes, &[]);
        }
    }
}

struct Awaiting<'a> {
    peer: &'a Peer,
    opaque: i32,
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.peer.awaited.lock().remove(&self.opaque);
    }
}
