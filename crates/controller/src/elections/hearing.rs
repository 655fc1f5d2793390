//! What the leader has heard of a group. This is in its memory only, so that a plain report costs no write.

use std::collections::BTreeMap;
use std::time::Duration;

use sprocket_protocol::bodies::{Epoch, LogEnd, ReplicaId, Run};
use tokio::time::Instant;

use super::Group;

/// A replica that was heard this recently can be elected.
const FRESH: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(2);
/// How long a replica has to come back after its connection closed.
const RECONNECTION: Duration = Duration::from_millis(500);

/// Tells apart the connections on which reports come in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection(pub u64);

#[derive(Clone, Copy)]
pub(super) struct Heard {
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
pub(super) struct Hearing {
    pub(super) replicas: BTreeMap<ReplicaId, Heard>,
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

/// A group, as the leader sees it at one moment.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) group: &'a Group,
    pub(super) hearing: &'a Hearing,
    /// Since when the leader has been listening without a break. Silence before that proves nothing.
    pub(super) since: Instant,
    pub(super) now: Instant,
}

impl<'a> View<'a> {
    /// What the replica's present run said last.
    pub(super) fn heard(&self, id: ReplicaId) -> Option<&'a Heard> {
        let run = self.group.replicas.get(&id)?.run;
        self.hearing.replicas.get(&id).filter(|heard| heard.run == run)
    }

    pub(super) fn has_waited(&self, from: Instant, span: Duration) -> bool {
        self.now >= from.max(self.since) + span
    }

    pub(super) fn presence(&self, id: ReplicaId) -> Presence {
        match self.heard(id).map(|heard| (heard.at, heard.closed_at)) {
            Some((at, None)) if self.now < at + FRESH => Presence::Alive,
            Some((_, Some(closed_at))) if self.has_waited(closed_at, RECONNECTION) => Presence::Gone,
            last if self.has_waited(last.map_or(self.since, |(at, _)| at), SILENCE) => Presence::Gone,
            _ => Presence::Awaited,
        }
    }

    pub(super) fn is_gone(&self, id: ReplicaId) -> bool {
        self.presence(id) == Presence::Gone
    }

    pub(super) fn is_leaving(&self, id: ReplicaId) -> bool {
        self.heard(id).is_some_and(|heard| heard.is_leaving)
    }

    pub(super) fn is_full(&self, id: ReplicaId) -> bool {
        self.heard(id).is_some_and(|heard| heard.is_full)
    }

    pub(super) fn is_absent(&self, id: ReplicaId) -> bool {
        self.is_gone(id) || self.is_leaving(id)
    }

    /// Whether it could be master, if its log allowed.
    pub(super) fn is_ready(&self, id: ReplicaId) -> bool {
        self.presence(id) == Presence::Alive && !self.is_leaving(id)
    }

    pub(super) fn log(&self, id: ReplicaId) -> Option<LogEnd> {
        self.heard(id).map(|heard| heard.log)
    }

    pub(super) fn greatest_epoch(&self) -> Epoch {
        self.hearing.replicas.values().map(|heard| heard.log.epoch).max().unwrap_or(0)
    }
}
