//! A view of a running broker, for its metrics and its console. Nothing here changes the broker.
//!
//! The locks that the network thread needs are held only to copy out one topic's or group's figures, or a list of
//! names. Calls that read messages wait for the disk, so they belong on a thread that may block.

mod backlogs;
mod dead_letters;
mod figures;
mod groups;
mod histogram;
mod history;
mod messages;
mod topics;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use sprocket_access::Accounts;
use sprocket_protocol::{Millis, Name, Refusal};
use sprocket_replication::WriteRejection;
use sprocket_settings::BrokerSettings;
use sprocket_store::{Error, Store};

pub use backlogs::{Backlog, QueueBacklog};
pub use figures::{Counts, Flow, Pending, Pulse, Storage, Subject};
pub use groups::{Conflict, Connection, GroupSummary, Member, Membership};
pub use histogram::{Histogram, Latencies, Sizes};
pub use history::{Fate, Happening, History, Step, origin_of};
pub use messages::{Found, Window};
pub use sprocket_replication::{Link, Role, SlaveStatus, Status as Replication};
pub use sprocket_store::StoredRecord;
pub use topics::{QueueSummary, TopicSummary};

pub use crate::traffic::{Event, MessageKind};

use crate::capabilities::Capabilities;
use crate::refusals::{OrRefuse, not_readable};

/// Far longer than any request should hold the network thread, even on a struggling disk.
const MAX_STALL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Inspector {
    broker: Arc<Capabilities>,
}

#[non_exhaustive]
pub struct About {
    pub cluster: Name,
    pub name: Name,
    /// As clients are told it.
    pub address: String,
    pub listening: SocketAddr,
    pub started_at: Millis,
}

#[non_exhaustive]
pub struct NameServer {
    pub address: String,
    /// Whether the last registration with it succeeded.
    pub knows_broker: bool,
}

impl Inspector {
    pub(crate) fn new(broker: Arc<Capabilities>) -> Self {
        Self { broker }
    }

    /// `None` if access control is off.
    pub fn accounts(&self) -> Option<Arc<Accounts>> {
        self.broker.gate.accounts.clone()
    }

    pub fn about(&self) -> About {
        let (identity, settings) = (&self.broker.identity, self.settings());
        About {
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
        let standing = self.broker.registrar.standing();
        standing.map(|(address, knows_broker)| NameServer { address, knows_broker }).collect()
    }

    pub fn replication(&self) -> Replication {
        self.broker.replica.status()
    }

    /// Why a master takes no sends, if its replicas or the controller are the reason.
    pub fn why_no_sends(&self) -> Option<String> {
        let unwilling = self.broker.replica.admit().err();
        unwilling.filter(|cause| *cause != WriteRejection::NotMaster).map(|cause| cause.to_string())
    }

    /// What is wrong that only a restart can mend. This never waits.
    pub fn fault(&self) -> Option<String> {
        let stall = self.broker.meters.since_last_tick();
        match self.broker.store.check_writable() {
            Err(halted @ Error::Halted(_)) => Some(halted.to_string()),
            _ if stall > MAX_STALL => Some(format!("no request has been handled for {} s", stall.as_secs())),
            _ => None,
        }
    }

    /// Why clients cannot use this broker now, or a slave lags. A full disk is no such reason: consumers are what empties it.
    pub fn why_not_ready(&self) -> Option<String> {
        let name_servers = self.name_servers();
        let is_in_line = self.broker.is_readable() && self.broker.replica.role() != Role::Undecided;
        let out_of_line = (!is_in_line).then(|| match self.broker.replica.admit() {
            Err(held @ WriteRejection::AwaitingSlave) => held.to_string(),
            _ => "the broker has yet to hear from the controller, or to catch up with its master".into(),
        });
        let lagging =
            || self.broker.replica.why_not_in_sync().map(Into::into).or(self.broker.slave_lag.why_not_ready());
        let unregistered = || match &name_servers[..] {
            [] => Some("no name server is set, so clients cannot find this broker; set namesrvAddr".into()),
            all if all.iter().any(|name_server| name_server.knows_broker) => None,
            _ => Some("the broker is not registered with any name server; check namesrvAddr, and see the log".into()),
        };
        self.fault().or(out_of_line).or_else(unregistered).or_else(lagging)
    }

    /// For whatever reaches the store's files. Replication waits for it before it cuts the log back, so it must be
    /// short, and must not call this again.
    fn reading<T>(&self, read: impl FnOnce(&Store) -> T) -> T {
        let _share = self.broker.turns.share();
        read(&self.broker.store)
    }

    /// The same for messages, which are refused like a consumer's request while the queues cannot be trusted.
    fn reading_messages<T>(&self, read: impl FnOnce(&Store) -> Result<T, Error>) -> Result<T, Refusal> {
        self.reading(|store| if self.broker.is_readable() { read(store).or_refuse() } else { Err(not_readable()) })
    }
}
