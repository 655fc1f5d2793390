//! An outgoing connection that is made when it is needed, and made again when it has closed.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use sprocket_net::{Stream, Target, Transport};
use tokio::sync::Mutex;

use crate::connection::Connection;
use crate::context::{ConnectionContext, Role};
use crate::{CallError, Peer, Service, proof};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Dropping it closes the connection.
pub struct Link {
    address: String,
    /// Without one, `address` is looked up for each connection.
    target: Option<Box<Target>>,
    service: Arc<dyn Service>,
    transport: Transport,
    peer: Mutex<Option<Arc<Peer>>>,
}

impl Link {
    /// `address` is `host:port`; a host name is resolved again for each connection.
    /// `service` answers the requests that the other end makes.
    pub fn new(address: impl Into<String>, service: Arc<dyn Service>) -> Self {
        Self { address: address.into(), target: None, service, transport: Transport::default(), peer: Mutex::default() }
    }

    /// To one server of a [`ServerList`](crate::ServerList), wherever its name comes to point.
    pub fn to(target: Target, service: Arc<dyn Service>) -> Self {
        let mut link = Self::new(&target.label, service);
        link.target = Some(Box::new(target));
        link
    }

    /// Secures its connections as `transport` says. Otherwise they are plain.
    pub fn over(mut self, transport: &Transport) -> Self {
        self.transport = transport.clone();
        self
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub async fn peer(&self) -> Result<Arc<Peer>, CallError> {
        let connect = async {
            let mut current = self.peer.lock().await;
            match &*current {
                Some(peer) if !peer.is_closed() => Ok(peer.clone()),
                _ => Ok(current.insert(Box::pin(self.connect()).await?).clone()),
            }
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
        let connected = connected.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        connected.map_err(|cause| CallError::Connect { address: self.address.clone(), cause })
    }

    async fn connect(&self) -> io::Result<Arc<Peer>> {
        let Transport { client_tls, cluster, credentials, .. } = self.transport.clone();
        let stream = match &self.target {
            Some(target) => target.connect(client_tls.as_ref()).await?,
            None => Stream::connect(&self.address, client_tls.as_ref()).await?,
        };
        proof::prove(&stream, &cluster).await?;
        let (service, unsent, frame_pools) = (self.service.clone(), Arc::default(), Default::default());
        let context = ConnectionContext { service, role: Role::Client, unsent, frame_pools, cluster, credentials };
        let mut connection = Connection::new(stream, Arc::new(context), None, None)?;
        let peer = connection.peer.clone();
        tokio::spawn(async move { connection.run_until_moved(&[]).await });
        Ok(peer)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(peer) = self.peer.get_mut() {
            peer.close();
        }
    }
}
