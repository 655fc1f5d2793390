//! The connections to a cluster, and taking a snapshot of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use parking_lot::Mutex;
use sprocket_access::{Account, AllowList, Secret};
use sprocket_client::{Endpoint, Error, NameServers, Remote};
use sprocket_controller::Client;
use sprocket_protocol::requests::GetClusterInfo;
use sprocket_remoting::Transport;

use crate::cluster::{Node, registered};
use crate::server::{Kind, Server};
use crate::{Broker, Cluster, NameServer, Result, Roster, controller};

/// Connections to a cluster's servers, which last from one [`Cluster`] to the next.
pub struct Admin {
    endpoint: Endpoint,
    to_controller: Transport,
    user: Option<Arc<Account>>,
    roster: Arc<Roster>,
    name_servers: NameServers,
    brokers: Mutex<BTreeMap<String, Arc<Remote>>>,
}

/// The broker in whose process this runs.
pub struct Host {
    pub broker: Broker,
    /// Where this machine reaches it, which may not be where clients do.
    pub local_address: String,
    /// Requests to it stay on this machine, so they use TLS only if its port demands that.
    pub requires_tls: bool,
}

impl Admin {
    /// Nothing is connected to yet.
    pub fn new(endpoint: impl Into<Endpoint>) -> Result<Self> {
        let endpoint = endpoint.into();
        endpoint.addresses()?;
        Ok(Self::with(endpoint, None, Arc::default()))
    }

    /// For a server that acts in the name of a user who has logged in to it. Each request is checked here too, because
    /// an Apache broker that trusts this machine's address would allow anything. `endpoint` may have no name server.
    pub fn for_user(mut endpoint: Endpoint, user: Option<Arc<Account>>, roster: Arc<Roster>) -> Self {
        endpoint.transport().credentials = user.as_ref().map(|user| user.credentials().relayed());
        Self::with(endpoint, user, roster)
    }

    /// For a controller that admits only nodes. Brokers and name servers are not asked to prove it, as Apache's cannot.
    pub fn with_cluster_secret(mut self, secret: Option<Secret>) -> Self {
        self.to_controller.cluster = sprocket_access::Cluster::new(secret, AllowList::default());
        self
    }

    /// The controller that has these members, whatever the name servers know.
    pub fn controller_at(&self, members: &[String]) -> Client {
        Client::new(members, &self.to_controller)
    }

    /// The brokers that any of the name servers knows now. It fails only if none of them answers.
    pub async fn cluster(&self) -> Result<Cluster> {
        let name_servers = self.ask_name_servers().await;
        match silence(&name_servers) {
            Some(error) => Err(error.into()),
            None => Ok(self.snapshot(name_servers, None).await),
        }
    }

    /// The same with `host` among them, even if it is not registered. If no name server answers, it is the only one,
    /// and [`Cluster::unavailable_masters`] says so.
    pub async fn cluster_around(&self, host: &Host) -> Cluster {
        let name_servers = self.ask_name_servers().await;
        let silence = silence(&name_servers);
        let cluster = self.snapshot(name_servers, Some(host)).await;
        silence.inspect(|error| cluster.note_no_name_server(error));
        cluster
    }

    /// Has the roster learn which brokers are registered, so that it misses those that die while nobody is looking.
    pub async fn update_roster(&self) {
        self.roster.update(&registered(&self.ask_name_servers().await, None), Instant::now());
    }

    fn with(endpoint: Endpoint, user: Option<Arc<Account>>, roster: Arc<Roster>) -> Self {
        let name_servers = NameServers::new(&endpoint);
        let to_controller = endpoint.clone().transport().clone();
        Self { endpoint, to_controller, user, roster, name_servers, brokers: Mutex::default() }
    }

    async fn ask_name_servers(&self) -> Vec<NameServer> {
        let server = |remote| Server::new(Kind::NameServer, remote, None, self.roster.outages.clone());
        let asking: Vec<_> = self.name_servers.all().await.into_iter().map(server).map(ask_name_server).collect();
        let asked = join_all(asking).await;
        if asked.iter().any(|server| server.brokers().is_err()) {
            self.name_servers.note_failure();
        }
        asked
    }

    async fn snapshot(&self, name_servers: Vec<NameServer>, host: Option<&Host>) -> Cluster {
        let transport = self.to_controller.clone();
        // The controller would refuse others, who get what it last told an admin.
        if self.user.as_ref().is_none_or(|user| user.may(sprocket_protocol::Need::Admin)) {
            controller::refresh(&name_servers, &transport, &self.roster).await;
        }
        let mut connections = self.brokers.lock();
        let earlier = std::mem::take(&mut *connections);
        let node = |broker: Broker| {
            let own = host.filter(|host| (&host.broker.name, &host.broker.address) == (&broker.name, &broker.address));
            let address = own.map_or(&broker.address, |host| &host.local_address);
            let remote = earlier.get(address).cloned().unwrap_or_else(|| {
                let mut endpoint = self.endpoint.clone();
                endpoint.transport().client_tls.take_if(|_| own.is_some_and(|host| !host.requires_tls));
                connection(address, &endpoint)
            });
            connections.insert(address.clone(), remote.clone());
            Node { server: Server::new(Kind::Broker, remote, self.user.clone(), self.roster.outages.clone()), broker }
        };
        let nodes = registered(&name_servers, host.map(|host| &host.broker)).into_iter().map(node).collect();
        Cluster::new(name_servers, nodes, transport, self.roster.clone())
    }
}

async fn ask_name_server(server: Server) -> NameServer {
    let known = server.call(&GetClusterInfo {}).await;
    NameServer::new(server, known)
}

/// `None` unless there are name servers, and none of them has answered.
fn silence(name_servers: &[NameServer]) -> Option<Error> {
    let reasons: Option<Vec<_>> = name_servers.iter().map(|server| Some(server.brokers().err()?.to_string())).collect();
    reasons.filter(|reasons| !reasons.is_empty()).map(|reasons| Error::no_name_server(reasons.join("; ")))
}

fn connection(address: &str, endpoint: &Endpoint) -> Arc<Remote> {
    Arc::new(Remote::new(address, endpoint, Arc::new(())))
}
