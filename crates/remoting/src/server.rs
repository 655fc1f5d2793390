//! Listening, and accepting connections.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::Service;
use crate::connection::{Connection, Role};
use crate::outbox::StuckBytes;

const ACCEPT_BACKLOG: i32 = 4096;
/// How long accepting rests when the process is out of descriptors, or the server of places.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; stop what is using it, or choose another port or address")]
pub struct BindError {
    pub address: SocketAddr,
    pub cause: io::Error,
}

/// A bound port. Connections queue up on it until a [`Server`] takes it over.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    /// Port 0 picks a free one. As in Java, `0.0.0.0` takes in IPv6 too, where the machine has it.
    pub fn bind(address: SocketAddr) -> Result<Self, BindError> {
        let bind = || {
            let socket = if address.ip() == Ipv4Addr::UNSPECIFIED {
                listen((Ipv6Addr::UNSPECIFIED, address.port()).into()).or_else(|_| listen(address))?
            } else {
                listen(address)?
            };
            Ok(Self { address: SocketAddr::new(address.ip(), socket.local_addr()?.port()), socket })
        };
        bind().map_err(|cause| BindError { address, cause })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// For serving another protocol.
    pub fn into_socket(self) -> TcpListener {
        self.socket
    }
}

/// Where this process can reach a port that it listens on.
pub fn reachable(listening: SocketAddr) -> SocketAddr {
    match listening.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listening.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listening.port()).into(),
        _ => listening,
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(ACCEPT_BACKLOG)?;
    TcpListener::from_std(socket.into())
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: u32,
    /// Zero keeps idle connections open for ever.
    pub idle_timeout: Duration,
}

/// Serves until it is dropped, which closes its ports and connections.
pub struct Server {
    acceptors: JoinSet<()>,
}

impl Server {
    pub fn start(listeners: impl IntoIterator<Item = Listener>, service: Arc<dyn Service>, limits: Limits) -> Self {
        let places = Arc::new(Semaphore::new(limits.connections as usize));
        let acceptor = Acceptor { service, limits, places, stuck: StuckBytes::default() };
        Self { acceptors: listeners.into_iter().map(|listener| acceptor.clone().run(listener)).collect() }
    }

    /// Like dropping it, but returns only once the ports are free.
    pub async fn stop(mut self) {
        self.acceptors.shutdown().await;
    }
}

#[derive(Clone)]
struct Acceptor {
    service: Arc<dyn Service>,
    limits: Limits,
    places: Arc<Semaphore>,
    stuck: StuckBytes,
}

impl Acceptor {
    async fn run(self, listener: Listener) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.socket.accept() => {
                    if let Err(trouble) = self.admit(accepted, &mut connections) {
                        tracing::warn!("cannot accept a connection on {}: {trouble}", listener.address);
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        }
    }

    fn admit(
        &self,
        accepted: io::Result<(tokio::net::TcpStream, SocketAddr)>,
        connections: &mut JoinSet<()>,
    ) -> Result<(), String> {
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => return Ok(()),
            Err(cause) => return Err(format!("{cause}; if descriptors have run out, raise `ulimit -n`")),
        };
        let full = |_| format!("{} are open already; raise maxConnections", self.limits.connections);
        let place = self.places.clone().try_acquire_owned().map_err(full)?;
        let role = Role::Server { idle_timeout: self.limits.idle_timeout };
        // This fails only for a connection that is gone already.
        if let Ok(connection) = Connection::new(stream, self.service.clone(), role, self.stuck.clone()) {
            connections.spawn(async move {
                connection.run().await;
                drop(place);
            });
        }
        Ok(())
    }
}
