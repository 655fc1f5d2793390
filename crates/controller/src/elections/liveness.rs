//! Which replicas are alive, by their last reports. This is only in the leader's memory, so a plain report costs no write.

use std::collections::BTreeMap;
use std::time::Duration;

use sprocket_protocol::bodies::{Epoch, LogEnd, ReplicaId, Run};
use tokio::time::Instant;

use super::ReplicaSet;

/// A replica that was heard this recently can be elected.
const FRESH: Duration = Duration::from_secs(1);
const MAX_REPLICA_SILENCE: Duration = Duration::from_secs(2);
/// How long a replica has to come back after its connection closed.
const RECONNECTION: Duration = Duration::from_millis(500);

/// Tells apart the connections on which reports come in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection(pub u64);

#[derive(Clone, Copy)]
pub(super) struct LastReport {
    pub(super) run: Run,
    pub(super) log: LogEnd,
    pub(super) is_leaving: bool,
    pub(super) is_full: bool,
    pub(super) is_incomplete: bool,
    pub(super) may_have_led: bool,
    pub(super) at: Instant,
    pub(super) connection: Connection,
    pub(super) closed_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Liveness {
    pub(super) replicas: BTreeMap<ReplicaId, LastReport>,
    pub(super) first_report: Option<Instant>,
    /// Since when the master of that epoch has been expected to resign.
    pub(super) handover: Option<(Epoch, Instant)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Alive,
    /// Not heard of late, but its time is not up.
    Awaited,
    Gone,
}

/// A replica set, as the leader sees it at one moment.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) set: &'a ReplicaSet,
    pub(super) liveness: &'a Liveness,
    /// Since when the leader has been listening without a break. Silence before that proves nothing.
    pub(super) since: Instant,
    pub(super) now: Instant,
}

impl<'a> View<'a> {
    /// What the replica's present run said last.
    pub(super) fn last_report(&self, id: ReplicaId) -> Option<&'a LastReport> {
        let run = self.set.replicas.get(&id)?.run;
        self.liveness.replicas.get(&id).filter(|last_report| last_report.run == run)
    }

    pub(super) fn has_waited(&self, from: Instant, span: Duration) -> bool {
        self.now >= from.max(self.since) + span
    }

    pub(super) fn presence(&self, id: ReplicaId) -> Presence {
        match self.last_report(id).map(|last_report| (last_report.at, last_report.closed_at)) {
            Some((at, None)) if self.now < at + FRESH => Presence::Alive,
            Some((_, Some(closed_at))) if self.has_waited(closed_at, RECONNECTION) => Presence::Gone,
            last if self.has_waited(last.map_or(self.since, |(at, _)| at), MAX_REPLICA_SILENCE) => Presence::Gone,
            _ => Presence::Awaited,
        }
    }

    pub(super) fn is_gone(&self, id: ReplicaId) -> bool {
        self.presence(id) == Presence::Gone
    }

    pub(super) fn is_leaving(&self, id: ReplicaId) -> bool {
        self.last_report(id).is_some_and(|last_report| last_report.is_leaving)
    }

    pub(super) fn is_full(&self, id: ReplicaId) -> bool {
        self.last_report(id).is_some_and(|last_report| last_report.is_full)
    }

    pub(super) fn is_absent(&self, id: ReplicaId) -> bool {
        self.is_gone(id) || self.is_leaving(id)
    }

    /// Whether it could be master, if its log allowed.
    pub(super) fn is_ready(&self, id: ReplicaId) -> bool {
        self.presence(id) == Presence::Alive && !self.is_leaving(id)
    }

    pub(super) fn log(&self, id: ReplicaId) -> Option<LogEnd> {
        self.last_report(id).map(|last_report| last_report.log)
    }

    pub(super) fn greatest_epoch(&self) -> Epoch {
        self.liveness.replicas.values().map(|last_report| last_report.log.epoch).max().unwrap_or(0)
    }
}
