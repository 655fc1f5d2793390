//! The inspector itself: who the broker is, and whether it is healthy and ready.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use sprocket_access::Accounts;
use sprocket_protocol::{Millis, Name};
use sprocket_replication::{Role, Status as Replication, WriteRejection};
use sprocket_settings::BrokerSettings;
use sprocket_store::Store;

use crate::broker::Broker;
use crate::consume::lag::Backlog;

/// Far longer than any request should hold a network thread, even on a struggling disk.
const MAX_STALL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Inspector {
    pub(super) broker: Arc<Broker>,
    pub(super) front_end: Arc<dyn FrontEndStatus>,
}

/// What only those know who talk to clients and other nodes for the broker.
pub trait FrontEndStatus: Send + Sync {
    fn name_servers(&self) -> Vec<NameServer>;

    /// For a slave with a fixed role that is too far behind its master to be ready.
    fn why_slave_lags(&self) -> Option<String>;

    /// How many requests were refused, by the code that they were given.
    fn refused_requests(&self) -> BTreeMap<i32, u64>;
}

#[non_exhaustive]
pub struct BrokerInfo {
    pub cluster: Name,
    pub name: Name,
    /// As clients are told it.
    pub address: String,
    pub listening: SocketAddr,
    pub started_at: Millis,
}

pub struct NameServer {
    pub address: String,
    /// Whether the last registration with it succeeded.
    pub knows_broker: bool,
}

impl Inspector {
    pub fn new(broker: Arc<Broker>, front_end: Arc<dyn FrontEndStatus>) -> Self {
        Self { broker, front_end }
    }

    /// `None` if access control is off.
    pub fn accounts(&self) -> Option<Arc<Accounts>> {
        self.broker.gate.accounts.clone()
    }

    pub fn info(&self) -> BrokerInfo {
        let (identity, settings) = (&self.broker.identity, self.settings());
        BrokerInfo {
            cluster: identity.cluster.clone(),
            name: identity.name.clone(),
            address: identity.address.clone(),
            listening: SocketAddr::new(settings.bind_address, settings.listen_port),
            started_at: self.broker.meters.started_at,
        }
    }

    pub fn settings(&self) -> Arc<BrokerSettings> {
        self.broker.settings.get()
    }

    pub fn name_servers(&self) -> Vec<NameServer> {
        self.front_end.name_servers()
    }

    /// By group and topic.
    pub fn backlogs(&self) -> Vec<Backlog> {
        self.broker.backlogs.groups().iter().flat_map(|group| self.backlogs_of_group(group)).collect()
    }

    pub fn backlogs_of_group(&self, group: &Name) -> Vec<Backlog> {
        self.broker.backlogs.of_group(group)
    }

    pub fn replication(&self) -> Replication {
        self.broker.replica.status()
    }

    /// Why a master takes no sends, if its replicas or the controller are the reason.
    pub fn why_no_sends(&self) -> Option<String> {
        let rejection = self.broker.replica.admit().err();
        rejection.filter(|cause| *cause != WriteRejection::NotMaster).map(|cause| cause.to_string())
    }

    /// What is wrong that only a restart can mend. This never waits.
    pub fn fault(&self) -> Option<String> {
        let stall = self.broker.network_delays.longest_stall();
        match self.broker.store.check_writable() {
            Err(halted @ sprocket_store::Error::Halted(_)) => Some(halted.to_string()),
            _ if stall > MAX_STALL => Some(format!("no request has been handled for {} s", stall.as_secs())),
            _ => None,
        }
    }

    /// Why clients cannot use this broker now, or a slave lags. A full disk is no such reason: consumers are what empties it.
    pub fn why_not_ready(&self) -> Option<String> {
        let unregistered = || match &self.name_servers()[..] {
            [] => Some("no name server is set, so clients cannot find this broker; set namesrvAddr".into()),
            all if all.iter().any(|name_server| name_server.knows_broker) => None,
            _ => Some("the broker is not registered with any name server; check namesrvAddr, and see the log".into()),
        };
        self.why_not_serving().or_else(unregistered).or_else(|| self.why_not_in_sync())
    }

    /// Clients that have its route use a broker whether or not the name servers are up.
    pub fn why_not_ready_apart_from_name_servers(&self) -> Option<String> {
        self.why_not_serving().or_else(|| self.why_not_in_sync())
    }

    fn why_not_serving(&self) -> Option<String> {
        let is_in_line = self.broker.is_readable() && self.broker.replica.role() != Role::Undecided;
        let out_of_line = (!is_in_line).then(|| match self.broker.replica.admit() {
            Err(awaiting @ WriteRejection::AwaitingSlave) => awaiting.to_string(),
            _ => "the broker has yet to hear from the controller, or to catch up with its master".into(),
        });
        self.fault().or(out_of_line)
    }

    fn why_not_in_sync(&self) -> Option<String> {
        self.broker.replica.why_not_in_sync().or_else(|| self.front_end.why_slave_lags())
    }

    /// For whatever reaches the store's files. Replication waits for it before it cuts the log back, so it must be
    /// short, and must not call this again.
    pub(super) fn reading<T>(&self, read: impl FnOnce(&Store) -> T) -> T {
        let _share = self.broker.quiesce.share();
        read(&self.broker.store)
    }
}
