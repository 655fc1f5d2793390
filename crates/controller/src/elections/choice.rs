//! When a master is deposed, and who follows it.

use std::cmp::Reverse;
use std::time::Duration;

use sprocket_protocol::bodies::{Origin, ReplicaId};

use super::Group;
use super::hearing::{Presence, View};

/// How long a group's first election waits for more replicas to report.
const FIRST_GRACE: Duration = Duration::from_secs(1);
/// How long a master may take to resign.
const HANDOVER: Duration = Duration::from_secs(5);

impl View<'_> {
    /// The group after whatever silence and the passing of time call for.
    pub(super) fn reviewed(&self) -> Group {
        let mut group = self.group.clone();
        group.successor.take_if(|&mut id| self.is_absent(id) || !self.group.trusted().any(|trusted| trusted == id));
        if let Some(winner) = self.winner() {
            group.install(winner, self.greatest_epoch());
        }
        // A broker that was given an empty directory has left its former self behind.
        let is_replaced = |id: ReplicaId, address: &str| {
            self.is_gone(id) && self.group.replicas.range(id + 1..).any(|(_, replica)| replica.address == address)
        };
        let Group { replicas, in_sync, .. } = &mut group;
        replicas
            .retain(|id, replica| in_sync.is_empty() || in_sync.contains(id) || !is_replaced(*id, &replica.address));
        group
    }

    fn winner(&self) -> Option<ReplicaId> {
        match self.group.master {
            _ if self.group.in_sync.is_empty() => self.first_master(),
            // With nobody to follow it, it stays, and carries on when it is heard again.
            Some(master) => self.best_trusted(Some(master)).filter(|_| self.is_gone(master) || self.is_overdue()),
            None if self.group.trusted().next().is_none() => self.best_suspect(),
            None => self.best_trusted(self.group.resigned).or_else(|| self.best_trusted(None)),
        }
    }

    fn is_overdue(&self) -> bool {
        self.hearing.handover.is_some_and(|(_, began)| self.has_waited(began, HANDOVER))
    }

    /// Of equal logs, the oldest replica's wins.
    pub(super) fn longest(&self, candidates: impl Iterator<Item = ReplicaId>) -> Option<ReplicaId> {
        candidates.filter(|&id| self.is_ready(id)).max_by_key(|&id| (self.log(id), Reverse(id)))
    }

    fn best_trusted(&self, except: Option<ReplicaId>) -> Option<ReplicaId> {
        let candidates = || self.group.trusted().filter(move |&id| Some(id) != except);
        if let Some(successor) = candidates().find(|&id| Some(id) == self.group.successor && self.is_ready(id)) {
            return Some(successor);
        }
        // Under asynchronous replication, the one that is still awaited may have more.
        let is_awaited = |id| self.presence(id) == Presence::Awaited && !self.is_leaving(id);
        self.longest(candidates()).filter(|_| !candidates().any(is_awaited))
    }

    /// Any of them may be the only one that kept a record, so all must be heard.
    fn best_suspect(&self) -> Option<ReplicaId> {
        let members = || self.group.in_sync.iter().copied();
        let winner = self.longest(members())?;
        members().all(|id| self.presence(id) == Presence::Alive && self.log(id) <= self.log(winner)).then_some(winner)
    }

    fn first_master(&self) -> Option<ReplicaId> {
        self.hearing.first_report.filter(|&first| self.has_waited(first, FIRST_GRACE))?;
        let of = |origin| self.group.replicas.iter().filter(move |(_, it)| it.origin == origin).map(|(&id, _)| id);
        let with_data = || of(Origin::Master).chain(of(Origin::Slave));
        if with_data().next().is_none() {
            return self.longest(of(Origin::Empty));
        }
        // A slave with a longer log shows that this master was deposed once, or has lost its tail.
        let winner = self.longest(of(Origin::Master))?;
        let is_outdone = with_data().any(|id| self.log(id) > self.log(winner));
        (!is_outdone && of(Origin::Master).all(|id| self.heard(id).is_some())).then_some(winner)
    }
}
