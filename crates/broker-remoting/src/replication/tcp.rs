//! The real network, and who is let in at the replication port.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use sprocket_access::log_refusal;
use sprocket_net::{Acceptor, ConnectionSlot, Limits, Listener, Stream, Transport};
use sprocket_replication::{GREETING, Net, OFFER_OF_PROOF, Wire, refuse_slave, write_copied};
use sprocket_store::LogSlice;
use sprocket_sync::Mutex;
use tokio::io::Interest;
use tokio::sync::mpsc;
use tokio::time::timeout;

/// Below this, copying costs less than sending the header in a packet of its own.
const MIN_SENDFILE_SIZE: usize = 8 << 10;
/// Connections that are not let in yet. They do not count against the limit on slaves.
const MAX_HANDSHAKES: u32 = 256;

const TLS_ONLY: &str = "the master takes only TLS (tls.server.mode=enforcing); set tls.enable=true on the slave, or, \
                        if that is Apache's, list its address in clusterAllowedAddresses";
const APACHE_IS_UNLISTED: &str = "Apache's replication has no TLS and no secret; to follow it all the same, list its \
                                  address in clusterAllowedAddresses";

pub struct Tcp {
    transport: Transport,
    /// `None` on a replica that is never a master.
    _acceptor: Option<Acceptor>,
    admitted: tokio::sync::Mutex<mpsc::Receiver<Connection>>,
}

pub struct Connection {
    stream: Stream,
    /// What was read to admit it, and belongs to the stream.
    opening: Mutex<Option<[u8; 8]>>,
}

impl Tcp {
    /// Call it inside the runtime that is to replicate. `handshake_timeout` is how long a slave may take to introduce itself.
    pub fn start(listener: Option<Listener>, transport: &Transport, handshake_timeout: Duration) -> io::Result<Self> {
        let ((queue, admitted), own) = (mpsc::channel(1), transport.clone());
        // It keeps its slot only until it is in the queue.
        let serve = move |stream: Stream, slot: ConnectionSlot| {
            let (queue, transport, from) = (queue.clone(), own.clone(), stream.address());
            async move {
                let stalled = |_| Err(io::Error::other("it has stalled at the replication port"));
                match timeout(handshake_timeout, admit(stream, &transport)).await.unwrap_or_else(stalled) {
                    // Nobody takes it while this replica is no master.
                    Ok(Some(connection)) => _ = timeout(handshake_timeout, queue.send(connection)).await,
                    Ok(None) => {}
                    Err(cause) => slot.warn(format_args!("closing the connection with {from}: {cause}")),
                }
            }
        };
        let listener = listener.map(Listener::move_to_current_runtime).transpose()?;
        let limits = Limits { connections: MAX_HANDSHAKES, idle_timeout: handshake_timeout };
        let _acceptor = listener.map(|listener| Acceptor::start([listener], transport, limits, serve));
        Ok(Self { transport: transport.clone(), _acceptor, admitted: admitted.into() })
    }
}

/// `None` for a peer that is refused for its address, which has been logged.
async fn admit(stream: Stream, transport: &Transport) -> io::Result<Option<Connection>> {
    let Transport { cluster, networks, .. } = transport;
    let (address, mut opening, mut has_proved) = (stream.address().ip(), stream.read_array().await?, false);
    if opening == OFFER_OF_PROOF.0.to_be_bytes() {
        has_proved = stream.demand_proof(cluster).await?;
        let gave_up = |_| io::Error::other("its cluster secret differs; give every node the same clusterSecret");
        opening = stream.read_array().await.map_err(gave_up)?;
    }
    let lacks_tls = stream.plain_socket().is_some() && transport.enforces_tls();
    let is_sprocket = opening == GREETING.0.to_be_bytes();
    let connection = Connection { stream, opening: Mutex::new(Some(opening)) };
    if lacks_tls && (is_sprocket || !cluster.lists(address)) {
        if is_sprocket {
            connection.explain(TLS_ONLY).await;
        }
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, TLS_ONLY));
    }
    let allowed = if has_proved { Ok(()) } else { cluster.check(address).and_then(|()| networks.check(address)) };
    let Err(refusal) = allowed else { return Ok(Some(connection)) };
    log_refusal(&refusal);
    // Apache's slaves have no way to be told.
    if is_sprocket {
        connection.explain(&refusal.remark).await;
    }
    Ok(None)
}

impl Connection {
    fn new(stream: Stream) -> Self {
        Self { stream, opening: Mutex::default() }
    }

    /// Waits for the slave to hang up, because closing on unread bytes could cost it the explanation.
    async fn explain(&self, refusal: &str) {
        let mut unwanted = Vec::with_capacity(1024);
        let _ = refuse_slave(self, refusal).await;
        while let Ok(1..) = self.stream.read(&mut unwanted).await {
            unwanted.clear();
        }
    }
}

impl Net for Tcp {
    type Wire = Connection;

    async fn connect(&self, address: &str) -> io::Result<Connection> {
        let Transport { client_tls, cluster, .. } = &self.transport;
        let stream = Stream::connect(address, client_tls.as_ref()).await?;
        if let Some(secret) = cluster.secret() {
            stream.write(&OFFER_OF_PROOF.0.to_be_bytes()).await?;
            stream.prove(secret, cluster).await?;
        }
        Ok(Connection::new(stream))
    }

    async fn connect_to_apache(&self, address: &str) -> io::Result<Connection> {
        let Transport { client_tls, cluster, .. } = &self.transport;
        let stream = Stream::connect(address, None).await?;
        let master = stream.address().ip();
        if (client_tls.is_some() && !cluster.lists(master)) || (cluster.secret().is_some() && !cluster.knows(master)) {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, APACHE_IS_UNLISTED));
        }
        Ok(Connection::new(stream))
    }

    async fn accept(&self) -> io::Result<(Connection, String)> {
        let Some(connection) = self.admitted.lock().await.recv().await else { return std::future::pending().await };
        let address = connection.stream.address().to_string();
        Ok((connection, address))
    }
}

impl Wire for Connection {
    async fn read(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        let Some(opening) = self.opening.lock().take() else { return self.stream.read(buffer).await };
        buffer.extend(opening);
        Ok(opening.len())
    }

    async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write(bytes).await
    }

    async fn write_log(&self, header: &[u8], slice: &LogSlice) -> io::Result<()> {
        let Some(socket) = self.stream.plain_socket().filter(|_| slice.length >= MIN_SENDFILE_SIZE) else {
            return write_copied(self, header, slice).await;
        };
        self.write(header).await?;
        let mut sent = 0;
        while sent < slice.length {
            match socket.async_io(Interest::WRITABLE, || slice.send(socket.as_fd(), sent)).await? {
                None if sent == 0 => return write_copied(self, &[], slice).await,
                None | Some(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Some(more) => sent += more,
            }
        }
        Ok(())
    }
}
