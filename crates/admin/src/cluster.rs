//! Which brokers there are.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;
use sprocket_protocol::bodies::{BrokerData, ClusterInfo, MASTER_ID};
use sprocket_protocol::escape::EscapeControls;
use sprocket_protocol::{Name, Need};
use sprocket_remoting::Transport;
use utoipa::ToSchema;

use crate::roster::Sighting;
use crate::server::Server;
use crate::table_cache::TableCache;
use crate::{AdminError, Result, Roster, UnavailableMaster};
use sprocket_client::Error;

/// One broker process, as it has registered.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Broker {
    pub cluster: String,
    /// A master and its slaves share this.
    pub name: String,
    pub id: u64,
    /// The one that clients are given.
    pub address: String,
}

impl Broker {
    pub fn new(cluster: &str, name: &str, id: u64, address: &str) -> Self {
        Self { cluster: cluster.to_owned(), name: name.to_owned(), id, address: address.to_owned() }
    }

    pub fn is_master(&self) -> bool {
        self.id == MASTER_ID
    }
}

/// The name, and for a slave `/` and its id.
impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.escape_controls();
        if self.is_master() { write!(f, "{name}") } else { write!(f, "{name}/{}", self.id) }
    }
}

/// One name server, and what it knew.
#[derive(Clone)]
pub struct NameServer {
    pub(crate) server: Server,
    brokers: Result<Vec<Broker>, Error>,
    listener: Option<Name>,
}

impl NameServer {
    pub(crate) fn new(server: Server, known: Result<ClusterInfo, Error>) -> Self {
        let members = |BrokerData { broker_addrs, broker_name, cluster, .. }| {
            broker_addrs.into_iter().map(move |(id, address)| Broker::new(&cluster, &broker_name, id, &address))
        };
        let listener = known.as_ref().ok().and_then(|known| known.listener.clone());
        Self {
            server,
            listener,
            brokers: known.map(|known| known.broker_addr_table.into_values().flat_map(members).collect()),
        }
    }

    pub fn address(&self) -> &str {
        self.server.address()
    }

    /// The named listener on which it was reached, if any. The brokers' addresses are those for that listener.
    pub fn listener(&self) -> Option<&str> {
        self.listener.as_deref()
    }

    /// The error says why it did not answer.
    pub fn brokers(&self) -> Result<&[Broker], &Error> {
        self.brokers.as_deref()
    }
}

pub(crate) struct Node {
    pub(crate) broker: Broker,
    pub(crate) server: Server,
}

/// A snapshot of a cluster. It never learns of new groups, or of brokers that come or come back, so take a new one for
/// each task.
pub struct Cluster {
    name_servers: Vec<NameServer>,
    /// Sorted by name and id, so that each master comes just before its slaves.
    pub(crate) nodes: Vec<Node>,
    /// The brokers that were registered earlier, and are not now.
    pub(crate) missing: Vec<Sighting>,
    /// For the controller.
    pub(crate) transport: Transport,
    pub(crate) roster: Arc<Roster>,
    pub(crate) unavailable_masters: Mutex<BTreeMap<String, UnavailableMaster>>,
    pub(crate) table_cache: TableCache,
}

impl Cluster {
    pub(crate) fn new(
        name_servers: Vec<NameServer>,
        nodes: Vec<Node>,
        transport: Transport,
        roster: Arc<Roster>,
    ) -> Self {
        let brokers: Vec<_> = nodes.iter().map(|node| node.broker.clone()).collect();
        let missing = roster.update(&brokers, Instant::now());
        let elected = roster.elections();
        let known = missing.iter().map(|old| &*old.broker.name).chain(elected.groups.iter().map(|set| &*set.name));
        let gone = known.filter(|name| brokers.iter().all(|broker| broker.name != *name));
        let unavailable_masters =
            Mutex::new(gone.map(|name| (name.to_owned(), UnavailableMaster::gone(name))).collect());
        Self { name_servers, nodes, missing, transport, roster, unavailable_masters, table_cache: Default::default() }
    }

    pub fn name_servers(&self) -> &[NameServer] {
        &self.name_servers
    }

    /// Those that are registered: by name, each master before its slaves.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> + Clone {
        self.nodes.iter().map(|node| &node.broker)
    }

    /// Fails if this is in the name of a user who is no admin.
    pub fn require_admin(&self) -> Result<()> {
        Ok(self.nodes.first().map_or(Ok(()), |node| node.server.require(Need::Admin))?)
    }

    pub(crate) fn node(&self, broker: &Broker) -> Result<&Node> {
        let found = self.nodes.iter().find(|node| node.broker == *broker);
        found.ok_or_else(|| AdminError::not_found("broker", broker))
    }
}

/// Sorted by name and id. Where name servers differ, the first has its way.
pub(crate) fn registered(name_servers: &[NameServer], host: Option<&Broker>) -> Vec<Broker> {
    let known = name_servers.iter().filter_map(|server| server.brokers().ok()).flatten();
    let (mut brokers, mut addresses) = (BTreeMap::new(), BTreeSet::new());
    for broker in known.chain(host) {
        // During a failover, one name server may have a broker as the master and another as a slave.
        if !brokers.contains_key(&(&broker.name, broker.id)) && addresses.insert((&broker.name, &broker.address)) {
            brokers.insert((&broker.name, broker.id), broker);
        }
    }
    brokers.into_values().cloned().collect()
}
