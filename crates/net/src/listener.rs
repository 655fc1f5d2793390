//! Binding a port.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::{Domain, Socket, Type};
use sprocket_protocol::Name;
use tokio::net::TcpListener;

const ACCEPT_BACKLOG: i32 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; stop what is using it, or choose another port or address")]
pub struct BindError {
    pub address: SocketAddr,
    pub cause: io::Error,
}

/// A bound port. Connections queue up on it until an [`Acceptor`](crate::Acceptor) takes it over.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    name: Option<Name>,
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
            Ok(Self { address: SocketAddr::new(address.ip(), socket.local_addr()?.port()), socket, name: None })
        };
        bind().map_err(|cause| BindError { address, cause })
    }

    /// Its streams will [carry the name](crate::Stream::listener).
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    pub fn name(&self) -> Option<&Name> {
        self.name.as_ref()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Hands it over to the runtime that has been entered.
    pub fn move_to_current_runtime(self) -> io::Result<Self> {
        Ok(Self { socket: TcpListener::from_std(self.socket.into_std()?)?, ..self })
    }

    pub(crate) fn into_parts(self) -> (TcpListener, Option<Name>) {
        (self.socket, self.name)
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
