//! Listening, and serving what is accepted.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use sprocket_access::Cluster;
use sprocket_protocol::{Refusal, Status};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::connection::{Connection, Role, Setting};
use crate::places::Place;
use crate::{Call, ServerTls, Service, Stream, Transport, accept};

const ACCEPT_BACKLOG: i32 = 4096;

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

    /// Hands it over to the runtime that has been entered.
    pub fn rehome(self) -> io::Result<Self> {
        Ok(Self { socket: TcpListener::from_std(self.socket.into_std()?)?, ..self })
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
    /// Without TLS, and in no cluster.
    pub fn start(listeners: impl IntoIterator<Item = Listener>, service: Arc<dyn Service>, limits: Limits) -> Self {
        Self::start_over(&Transport::default(), listeners, service, limits)
    }

    pub fn start_over(
        transport: &Transport,
        listeners: impl IntoIterator<Item = Listener>,
        service: Arc<dyn Service>,
        limits: Limits,
    ) -> Self {
        let insists_on_tls = transport.server_tls.as_ref().is_some_and(ServerTls::is_enforced);
        let setting = |service, cluster| {
            let role = Role::Server { idle_timeout: limits.idle_timeout };
            Arc::new(Setting { service, role, unsent: Arc::default(), cluster, credentials: None })
        };
        let usual = setting(service, transport.cluster.clone());
        let plain = if insists_on_tls { setting(Arc::new(TlsOnly), Cluster::default()) } else { usual.clone() };
        let serve = move |stream: Stream, place| {
            let setting = if stream.plain_socket().is_some() { &plain } else { &usual };
            let connection = Connection::new(stream, setting.clone(), Some(place));
            async {
                // It fails only for a connection that is gone already.
                if let Ok(connection) = connection {
                    connection.run().await;
                }
            }
        };
        Self { acceptors: accept::start(listeners, transport, limits, serve) }
    }

    /// For another protocol, in which the caller speaks first. A connection counts as a newcomer while `greet` has it,
    /// and `greet` decides about plain ones even if TLS is enforced, and about those from outside the networks. Its
    /// errors are logged, though not all of many.
    pub fn for_streams<F: Future<Output = io::Result<()>> + Send + 'static>(
        transport: &Transport,
        listener: Listener,
        limits: Limits,
        greet: impl Fn(Stream) -> F + Send + Sync + 'static,
    ) -> Self {
        let serve = move |stream: Stream, place: Place| {
            let (from, greeting) = (stream.address(), greet(stream));
            async move {
                if let Err(cause) = greeting.await {
                    place.warn(format_args!("closing the connection with {from}: {cause}"));
                }
            }
        };
        Self { acceptors: accept::start([listener], transport, limits, serve) }
    }

    /// Like dropping it, but returns only once the ports are free.
    pub async fn stop(mut self) {
        self.acceptors.shutdown().await;
    }
}

pub(crate) const TLS_ONLY: &str = "this port takes only TLS (tls.server.mode=enforcing); turn TLS on in the client";

/// Tells plain clients why they get nothing.
struct TlsOnly;

impl Service for TlsOnly {
    fn handle(&self, _: &Call<'_>) -> Result<(), Refusal> {
        Err(Status::NO_PERMISSION.because(TLS_ONLY))
    }
}
