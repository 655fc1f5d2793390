//! From a listening port to streams that have begun to speak, in TLS or not.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sprocket_access::Networks;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::places::{Place, Places};
use crate::stream::canonical;
use crate::{Limits, Listener, Outsiders, ServerTls, Stream, Transport, tls};

/// How long accepting rests when the process is out of descriptors, and no newcomer has one to give back.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// What rustls keeps for a handshake, beside the bytes that it is sent.
const HANDSHAKE_STATE: usize = 12 << 10;

struct Acceptor<S> {
    tls: Option<ServerTls>,
    networks: Networks,
    outsiders: Mutex<Outsiders>,
    idle_timeout: Duration,
    places: Arc<Places>,
    serve: S,
}

/// One task for each listener. They share their limits.
pub(crate) fn start<F: Future<Output = ()> + Send + 'static>(
    listeners: impl IntoIterator<Item = Listener>,
    transport: &Transport,
    Limits { connections, idle_timeout }: Limits,
    serve: impl Fn(Stream, Place) -> F + Send + Sync + 'static,
) -> JoinSet<()> {
    let places = Arc::new(Places::new(connections as usize));
    let (tls, networks) = (transport.server_tls.clone(), transport.networks.clone());
    let acceptor = Arc::new(Acceptor { tls, networks, outsiders: Mutex::default(), idle_timeout, places, serve });
    listeners.into_iter().map(|listener| acceptor.clone().run(listener)).collect()
}

impl<F: Future<Output = ()> + Send + 'static, S: Fn(Stream, Place) -> F + Send + Sync + 'static> Acceptor<S> {
    async fn run(self: Arc<Self>, listener: Listener) {
        let (port, listener, mut connections) = (listener.address(), listener.into_socket(), JoinSet::new());
        loop {
            let accepted = tokio::select! {
                biased;
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((socket, from)) => {
                    self.admit(socket, canonical(from).ip(), &mut connections);
                    if self.places.is_full() {
                        // A connection that had to make way keeps its descriptor until its task has run.
                        tokio::task::yield_now().await;
                    }
                }
                Err(cause) if cause.kind() == ErrorKind::ConnectionAborted => {}
                Err(cause) => {
                    let remedy = "if descriptors have run out, raise `ulimit -n`";
                    self.places.warn(format_args!("cannot accept a connection on {port}: {cause}; {remedy}"));
                    if self.places.evict_a_newcomer() {
                        tokio::task::yield_now().await;
                    } else {
                        sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        }
    }

    fn admit(self: &Arc<Self>, socket: TcpStream, from: IpAddr, connections: &mut JoinSet<()>) {
        if self.networks.contains(from) {
            self.places.admit(from, |place| connections.spawn(self.clone().receive(socket, place)));
        } else if !self.places.is_full() && self.outsiders.lock().admit(from, Instant::now()) {
            self.places.admit(from, |place| {
                let (place, dismissal) = place.for_outsider();
                connections.spawn(dismissal);
                connections.spawn(self.clone().receive(socket, place))
            });
        }
    }

    async fn receive(self: Arc<Self>, socket: TcpStream, mut place: Place) {
        // Boxed, so that a connection does not carry the room for its handshake all its life.
        let Some(stream) = Box::pin(self.open(socket, &mut place)).await else { return };
        (self.serve)(stream, place).await;
    }

    async fn open(&self, socket: TcpStream, place: &mut Place) -> Option<Stream> {
        let (stream, mut first) = (Stream::plain(socket).ok()?, [0]);
        let patience = if self.idle_timeout.is_zero() { Duration::MAX } else { self.idle_timeout };
        timeout(patience, stream.socket.peek(&mut first)).await.ok()?.ok().filter(|count| *count > 0)?;
        if first != [tls::FIRST_BYTE] {
            return Some(stream);
        }
        let from = stream.address();
        let secured = self.secure(stream, place).await;
        place.hold(0);
        secured.inspect_err(|cause| place.warn(format_args!("closing the connection with {from}: {cause}"))).ok()
    }

    async fn secure(&self, stream: Stream, place: &mut Place) -> io::Result<Stream> {
        let disabled = || io::Error::other("it speaks TLS, but tls.server.mode is disabled");
        let tls = self.tls.as_ref().ok_or_else(disabled)?;
        let handshake = stream.accept_tls(tls, |received| place.hold(HANDSHAKE_STATE + received));
        timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(|_| io::Error::other("its TLS handshake has stalled"))?
    }
}
