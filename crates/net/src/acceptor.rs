//! From a listening port to streams that have begun to speak, in TLS or not.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_access::Networks;
use sprocket_sync::Mutex;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::connection_limits::{ConnectionLimiter, ConnectionSlot};
use crate::disallowed::DisallowedLimiter;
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
        let (tls, networks) = (transport.server_tls.clone(), transport.networks.clone());
        let (handshakes, disallowed) = (HandshakePool::new(tls_threads), Mutex::default());
        let shared = Shared { tls, handshakes, networks, disallowed, idle_timeout, limiter: limiter.clone(), serve };
        let shared = Arc::new(shared);
        Self { listeners: listeners.into_iter().map(|listener| shared.clone().run(listener)).collect(), limiter }
    }

    /// Like dropping it, but returns only once the ports are free and the connections closed.
    pub async fn stop(mut self) {
        self.listeners.shutdown().await;
        self.limiter.until_all_closed().await;
    }
}

impl<F: Future<Output = ()> + Send + 'static, S: Fn(Stream, ConnectionSlot) -> F + Send + Sync + 'static> Shared<S> {
    async fn run(self: Arc<Self>, listener: Listener) {
        let (address, listener, mut connections) = (listener.address(), listener.into_socket(), JoinSet::new());
        loop {
            let accepted = tokio::select! {
                biased;
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((socket, from)) => {
                    self.admit(socket, canonical(from).ip(), address.port(), &mut connections);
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

    fn admit(self: &Arc<Self>, socket: TcpStream, from: IpAddr, port: u16, connections: &mut JoinSet<()>) {
        if self.networks.contains(from) {
            self.limiter.admit(from, port, |slot| connections.spawn(self.clone().receive(socket, slot)));
        } else if !self.limiter.is_full() && self.disallowed.lock().admit(from, Instant::now()) {
            self.limiter.admit(from, port, |slot| {
                let (slot, deadline) = slot.disallow();
                connections.spawn(deadline);
                connections.spawn(self.clone().receive(socket, slot))
            });
        }
    }

    async fn receive(self: Arc<Self>, socket: TcpStream, slot: ConnectionSlot) {
        // Boxed, so that a connection does not carry the state of its opening all its life.
        let Some((stream, slot)) = Box::pin(self.open(socket, slot)).await else { return };
        (self.serve)(stream, slot).await;
    }

    async fn open(&self, socket: TcpStream, mut slot: ConnectionSlot) -> Option<(Stream, ConnectionSlot)> {
        let (mut stream, mut first) = (Stream::plain(socket).ok()?, [0]);
        let idle_timeout = if self.idle_timeout.is_zero() { Duration::MAX } else { self.idle_timeout };
        timeout(idle_timeout, stream.socket.peek(&mut first)).await.ok()?.ok().filter(|count| *count > 0)?;
        if first != [tls::FIRST_BYTE] {
            stream.is_http2 = first == [HTTP2_FIRST_BYTE];
            return Some((stream, slot));
        }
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
