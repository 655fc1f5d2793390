//! A replica's role, and what it knows of its slaves while it is a master.

use std::collections::{BTreeMap, BTreeSet};

use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::{Epoch, FeatureLevel, ReplicaId};
use tokio::time::Instant;

use crate::in_sync::InSync;
use crate::readiness::Membership;
use crate::stream::MAX_CONNECTIONS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The controller has not answered yet.
    Undecided,
    /// A `SYNC_MASTER` that may have lost its tail, and waits to hear from a slave.
    AwaitingSlave,
    /// The epoch is 0 where roles are fixed.
    Master {
        epoch: Epoch,
    },
    Slave {
        id: ReplicaId,
    },
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    pub role: Role,
    /// The master that a slave is copying from at the moment.
    pub master: Option<Link>,
    pub slaves: Vec<SlaveStatus>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SlaveStatus {
    pub link: Link,
    /// Apache's slaves do not say.
    pub id: Option<ReplicaId>,
    /// In bytes of the log.
    pub lag: u64,
    /// Whether it is in the in-sync set or, where roles are fixed, near enough to be waited for.
    pub is_in_sync: bool,
}

/// A connection between a master and a slave, as either sees it.
#[derive(Clone, Debug)]
pub struct Link {
    /// The other end.
    pub address: String,
    /// How far the slave says that it has the log.
    pub copied: LogOffset,
    /// Over the last second or so.
    pub bytes_per_second: u64,
    pub heard_at: Instant,
    measured_from: (LogOffset, Instant),
}

impl Link {
    pub(crate) fn new(address: &str, copied: LogOffset, now: Instant) -> Self {
        Self { address: address.into(), copied, bytes_per_second: 0, heard_at: now, measured_from: (copied, now) }
    }

    pub(crate) fn note(&mut self, copied: LogOffset, now: Instant) {
        (self.copied, self.heard_at) = (self.copied.max(copied), now);
        let (from, since) = self.measured_from;
        if let seconds @ 1.0.. = (now - since).as_secs_f64() {
            self.bytes_per_second = ((self.copied - from) as f64 / seconds) as u64;
            self.measured_from = (self.copied, now);
        }
    }
}

#[derive(Default)]
pub(crate) struct ReplicaState {
    /// By a number that each connection has to itself.
    pub(crate) slaves: BTreeMap<u64, Slave>,
    pub(crate) connections: u64,
    /// No Apache slave can rightly have more than this: what the log had at the start, and all shipped since.
    pub(crate) shipped: LogOffset,
    /// No send to a `SYNC_MASTER` waits for anything before this: enough slaves have had it, or it is an earlier run's.
    pub(crate) replicated: LogOffset,
    /// Only while it is an elected master.
    pub(crate) in_sync: Option<InSync>,
    pub(crate) membership: Option<Membership>,
    pub(crate) master: Option<Link>,
    /// Whether it has had a master since the process started.
    pub(crate) has_followed: bool,
    /// Before the feature level may rise.
    pub(crate) awaited_slaves: AwaitedSlaves,
}

pub(crate) struct Slave {
    pub(crate) link: Link,
    /// A Sprocket slave's id and store.
    pub(crate) name: Option<(ReplicaId, String)>,
    /// As much of what it says that it has as we know to be true.
    pub(crate) acked: LogOffset,
    pub(crate) max_feature_level: FeatureLevel,
}

impl Slave {
    pub(crate) fn id(&self) -> Option<ReplicaId> {
        self.name.as_ref().map(|(id, _)| *id)
    }
}

impl ReplicaState {
    /// The greatest offset that `count` slaves have reached, by one of their figures.
    pub(crate) fn reached_by(&self, count: usize, figure: fn(&Slave) -> LogOffset) -> Option<LogOffset> {
        let figures = || self.slaves.values().map(figure);
        figures().filter(|offset| figures().filter(|other| other >= offset).count() >= count).max()
    }
}

/// What slaves have told a master that is [`Role::AwaitingSlave`].
#[derive(Default)]
pub(crate) struct SlaveReports {
    /// The longest log that a slave has reported.
    pub(crate) longest: Option<LogOffset>,
    /// Those that have reported, by store or by address.
    pub(crate) heard: BTreeSet<String>,
    /// Set while the store is in somebody's hands: a slave's that gives its tail back, or finally the master's.
    pub(crate) is_busy: bool,
    pub(crate) is_overridden: bool,
}

impl SlaveReports {
    /// A slave with an empty log is new, and knows nothing of what was acknowledged.
    pub(crate) fn note(&mut self, slave: &str, end: LogOffset) {
        if end > LogOffset(0) {
            self.longest = self.longest.max(Some(end));
            self.heard.extend((self.heard.len() < MAX_CONNECTIONS).then(|| format!("{slave:.128}")));
        }
    }
}

/// Which slaves a master with a fixed role waits for, when they are not connected.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AwaitedSlaves {
    #[default]
    KnownAndUnknown,
    Known,
    /// By an operator's word.
    None,
}
