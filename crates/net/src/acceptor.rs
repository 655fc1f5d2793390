//! From a listening port to streams that have begun to speak, in TLS or not.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_access::{AllowList, Networks};
use sprocket_protocol::Name;
use sprocket_sync::Mutex;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::connection_limits::{ConnectionLimiter, ConnectionSlot};
use crate::disallowed::DisallowedLimiter;
use crate::proxy_protocol::{self, Version};
use crate::stream::canonical;
use crate::tls::{self, HandshakePool};
use crate::{Listener, ServerTls, Stream, Transport, run_on};

/// How long accepting pauses when the process is out of descriptors, and no pending connection has one to give back.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Of `PRI * HTTP/2.0`. No remoting frame begins with it, as it would be longer than 16 MiB.
const HTTP2_FIRST_BYTE: u8 = b'P';
/// What rustls keeps for a handshake, beside the bytes that it is sent.
const HANDSHAKE_STATE: usize = 12 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: u32,
    /// Zero keeps idle connections open for ever.
    pub idle_timeout: Duration,
}

/// Accepts until it is dropped, which closes its ports and connections.
pub struct Acceptor {
    listeners: JoinSet<()>,
    limiter: Arc<ConnectionLimiter>,
}

struct Shared<S> {
    tls: Option<ServerTls>,
    handshakes: HandshakePool,
    networks: Networks,
    proxies: AllowList,
    disallowed: Mutex<DisallowedLimiter>,
    idle_timeout: Duration,
    limiter: Arc<ConnectionLimiter>,
    serve: S,
}

impl Acceptor {
    /// Runs `serve` in a task for each connection that has sent its first byte. The listeners share their limits.
    ///
    /// It is for `serve` to refuse a plain connection where TLS is enforced, and one that
    /// [is disallowed](ConnectionSlot::is_disallowed), because only it knows how to say why.
    pub fn start<F: Future<Output = ()> + Send + 'static>(
        listeners: impl IntoIterator<Item = Listener>,
        transport: &Transport,
        limits: Limits,
        serve: impl Fn(Stream, ConnectionSlot) -> F + Send + Sync + 'static,
    ) -> Self {
        Self::with_tls_threads(listeners, transport, limits, 1, serve)
    }

    /// The same with more threads for handshakes than one.
    pub fn with_tls_threads<F: Future<Output = ()> + Send + 'static>(
        listeners: impl IntoIterator<Item = Listener>,
        transport: &Transport,
        Limits { connections, idle_timeout }: Limits,
        tls_threads: usize,
        serve: impl Fn(Stream, ConnectionSlot) -> F + Send + Sync + 'static,
    ) -> Self {
        let limiter = Arc::new(ConnectionLimiter::new(connections as usize));
        let Transport { server_tls: tls, networks, proxies, .. } = transport.clone();
        let (handshakes, disallowed) = (HandshakePool::new(tls_threads), Mutex::default());
        let shared =
            Shared { tls, handshakes, networks, proxies, disallowed, idle_timeout, limiter: limiter.clone(), serve };
        let shared = Arc::new(shared);
        Self { listeners: listeners.into_iter().map(|listener| shared.clone().run(listener)).collect(), limiter }
    }

    /// Counts the open connections, from any thread.
    pub fn connections(&self) -> impl Fn() -> usize + Send + Sync + use<> {
        let limiter = self.limiter.clone();
        move || limiter.open()
    }

    /// Like dropping it, but returns only once the ports are free and the connections closed.
    pub async fn stop(mut self) {
        self.listeners.shutdown().await;
        self.limiter.until_all_closed().await;
    }
}

impl<F: Future<Output = ()> + Send + 'static, S: Fn(Stream, ConnectionSlot) -> F + Send + Sync + 'static> Shared<S> {
    async fn run(self: Arc<Self>, listener: Listener) {
        let (address, (listener, name), mut connections) = (listener.address(), listener.into_parts(), JoinSet::new());
        loop {
            let accepted = tokio::select! {
                biased;
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((socket, from)) => {
                    let receive = |slot| connections.spawn(self.clone().receive(socket, name.clone(), slot));
                    self.admit(canonical(from).ip(), address.port(), receive);
                    if self.limiter.is_full() {
                        self.limiter.until_evicted_are_closed().await;
                    }
                }
                Err(cause) if cause.kind() == ErrorKind::ConnectionAborted => {}
                Err(cause) => {
                    let remedy = "if descriptors have run out, raise `ulimit -n`";
                    self.limiter.warn(format_args!("cannot accept a connection on {address}: {cause}; {remedy}"));
                    if self.limiter.evict_pending() {
                        self.limiter.until_evicted_are_closed().await;
                    } else {
                        sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        }
    }

    fn admit(&self, from: IpAddr, port: u16, receive: impl FnOnce(ConnectionSlot) -> AbortHandle) {
        // A proxy's connection is judged once it is known whose it is.
        if self.proxies.contains(from) || self.networks.contains(from) {
            self.limiter.admit(from, port, receive);
        } else if !self.limiter.is_full() && self.may_be_told_why(from) {
            self.limiter.admit(from, port, |slot| receive(slot.disallow()));
        }
    }

    fn may_be_told_why(&self, disallowed: IpAddr) -> bool {
        self.disallowed.lock().admit(disallowed, Instant::now())
    }

    async fn receive(self: Arc<Self>, socket: TcpStream, listener: Option<Name>, slot: ConnectionSlot) {
        // Boxed, so that a connection does not carry the state of its opening all its life.
        let Some((stream, slot)) = Box::pin(self.open(socket, listener, slot)).await else { return };
        (self.serve)(stream, slot).await;
    }

    async fn open(
        &self,
        socket: TcpStream,
        listener: Option<Name>,
        mut slot: ConnectionSlot,
    ) -> Option<(Stream, ConnectionSlot)> {
        let mut stream = Stream::plain(socket).ok()?;
        stream.listener = listener;
        let is_proxy = self.proxies.contains(stream.address().ip());
        let mut start = self.peek(&stream).await?;
        if let Some(version) = Version::of(&start) {
            self.read_proxy_header(&mut stream, version, is_proxy).await?;
            start.clear();
        }
        if is_proxy {
            slot = self.admit_client_of_proxy(stream.address().ip(), slot)?;
        }
        let start = if start.is_empty() { self.peek(&stream).await? } else { start };
        if start[0] == tls::FIRST_BYTE {
            return self.accept_tls(stream, slot).await;
        }
        stream.is_http2 = start[0] == HTTP2_FIRST_BYTE;
        Some((stream, slot))
    }

    /// At least one of the next bytes, which stay unread.
    async fn peek(&self, stream: &Stream) -> Option<Vec<u8>> {
        let mut start = [0; proxy_protocol::PREFIX_LENGTH];
        let idle_timeout = if self.idle_timeout.is_zero() { Duration::MAX } else { self.idle_timeout };
        let count = timeout(idle_timeout, stream.socket.peek(&mut start)).await.ok()?.ok()?;
        (count > 0).then(|| start[..count].into())
    }

    async fn read_proxy_header(&self, stream: &mut Stream, version: Version, is_proxy: bool) -> Option<()> {
        let from = stream.address();
        if !is_proxy {
            self.limiter.warn(format_args!(
                "closing the connection with {from}: it speaks the PROXY protocol, but is not in \
                 proxyProtocolAddresses; list it there if it is your proxy"
            ));
            return None;
        }
        match timeout(HANDSHAKE_TIMEOUT, version.read(stream)).await.ok()? {
            Ok(ends) => ends.into_iter().for_each(|ends| stream.set_ends(ends.client, ends.dialled)),
            Err(cause) if cause.kind() == ErrorKind::InvalidData => {
                self.limiter
                    .warn(format_args!("closing the connection with {from}, whose PROXY header is bad: {cause}"));
                return None;
            }
            Err(_) => return None,
        }
        Some(())
    }

    fn admit_client_of_proxy(&self, client: IpAddr, mut slot: ConnectionSlot) -> Option<ConnectionSlot> {
        slot.set_origin(client);
        if self.networks.contains(client) { Some(slot) } else { self.may_be_told_why(client).then(|| slot.disallow()) }
    }

    async fn accept_tls(&self, stream: Stream, mut slot: ConnectionSlot) -> Option<(Stream, ConnectionSlot)> {
        let from = stream.address();
        let warn = |cause: io::Error| self.limiter.warn(format_args!("closing the connection with {from}: {cause}"));
        let disabled = || io::Error::other("it speaks TLS, but tls.server.mode is disabled");
        let tls = self.tls.clone().ok_or_else(disabled).map_err(warn).ok()?;
        let pool = self.handshakes.next().map_err(warn).ok()?;
        let stream = stream.move_to(&pool).ok()?;
        let handshake = run_on(&pool, async move {
            let stream = stream.accept_tls(&tls, |received| slot.set_unfinished(HANDSHAKE_STATE + received)).await?;
            slot.set_unfinished(0);
            Ok((stream, slot))
        });
        // The time includes the wait for the pool, which so drops what it could no longer serve in time.
        let stalled = |_| Some(Err(io::Error::other("its TLS handshake has stalled")));
        let (stream, slot) = timeout(HANDSHAKE_TIMEOUT, handshake).await.unwrap_or_else(stalled)?.map_err(warn).ok()?;
        Some((stream.move_to(&Handle::current()).ok()?, slot))
    }
}
