//! When a master is deposed, and who follows it.

use std::cmp::Reverse;
use std::time::Duration;

use sprocket_protocol::bodies::{Origin, ReplicaId};

use super::ReplicaSet;
use super::liveness::{Presence, View};

/// How long a replica set's first election waits for more replicas to report.
const FIRST_GRACE: Duration = Duration::from_secs(1);
/// How long a master may take to resign.
const HANDOVER: Duration = Duration::from_secs(5);

impl View<'_> {
    /// The replica set after whatever silence and the passing of time call for.
    pub(super) fn reviewed(&self) -> ReplicaSet {
        let mut set = self.set.clone();
        set.successor.take_if(|&mut id| self.is_absent(id) || !self.set.trusted().any(|trusted| trusted == id));
        set.successor = set.successor.or_else(|| self.successor_with_room());
        self.bound_absent_logs(&mut set);
        if let Some(winner) = self.winner() {
            set.install(winner, self.greatest_epoch());
        }
        // A broker that was given an empty directory has left its former self behind.
        let is_replaced = |id: ReplicaId, address: &str| {
            self.is_gone(id) && self.set.replicas.range(id + 1..).any(|(_, replica)| replica.address == address)
        };
        let ReplicaSet { replicas, in_sync, .. } = &mut set;
        replicas
            .retain(|id, replica| in_sync.is_empty() || in_sync.contains(id) || !is_replaced(*id, &replica.address));
        set
    }

    /// Why there is no master. `None` if there is one, or the election only needs a moment more.
    pub(super) fn waits_for(&self) -> Option<String> {
        let named = |ids: Vec<ReplicaId>, between| {
            let name = |id: ReplicaId| Some(format!("replica {id} at {}", self.set.replicas.get(&id)?.address));
            ids.iter()
                .any(|&id| self.is_absent(id))
                .then(|| Vec::from_iter(ids.into_iter().filter_map(name)).join(between))
        };
        let cause = match self.set.master {
            Some(master) if !self.is_gone(master) => return None,
            _ if self.set.in_sync.is_empty() => {
                self.liveness.first_report.filter(|&first| self.has_waited(first, 2 * FIRST_GRACE))?;
                "the broker that was master last, as no replica that runs is known to have every acknowledged message"
                    .into()
            }
            _ if self.set.trusted().next().is_some() => {
                format!("{}, known to have every acknowledged message", named(self.set.trusted().collect(), " or ")?)
            }
            _ => {
                let unheard = named(self.unheard_rivals(self.longest(self.contenders())).collect(), " and ")?;
                format!("{unheard}, which may have acknowledged messages that the others lost in an unclean stop")
            }
        };
        Some(format!("{cause}; start it, or run `sprocket cluster transfer --force` and lose what only it has"))
    }

    fn successor_with_room(&self) -> Option<ReplicaId> {
        self.set.master.filter(|&master| self.is_full(master))?;
        self.longest(self.set.trusted().filter(|&id| !self.is_full(id)))
    }

    /// So that no later election waits for a replica that is long gone.
    fn bound_absent_logs(&self, set: &mut ReplicaSet) {
        let masters_log = self.set.master.filter(|&master| self.is_ready(master)).and_then(|master| self.log(master));
        for (&id, replica) in &mut set.replicas {
            if self.is_ready(id) || self.set.in_sync.contains(&id) {
                replica.log_bound = None;
            } else if self.is_absent(id) {
                replica.log_bound = replica.log_bound.or(masters_log);
            }
        }
    }

    fn winner(&self) -> Option<ReplicaId> {
        match self.set.master {
            _ if self.set.in_sync.is_empty() => self.first_master(),
            // With nobody to follow it, it stays, and carries on when it is heard again.
            Some(master) => self.best_trusted(Some(master)).filter(|_| self.is_gone(master) || self.is_overdue()),
            None if self.set.trusted().next().is_none() => self.best_suspect(),
            None => self.best_trusted(self.set.resigned).or_else(|| self.best_trusted(None)),
        }
    }

    fn is_overdue(&self) -> bool {
        self.liveness.handover.is_some_and(|(_, began)| self.has_waited(began, HANDOVER))
    }

    /// Of equal logs, a complete one wins, then one with room on its disk, a member's, and the oldest replica's.
    pub(super) fn longest(&self, candidates: impl Iterator<Item = ReplicaId>) -> Option<ReplicaId> {
        let rank = |&id: &ReplicaId| {
            (self.log(id), self.is_complete(id), !self.is_full(id), self.set.in_sync.contains(&id), Reverse(id))
        };
        candidates.filter(|&id| self.is_ready(id)).max_by_key(rank)
    }

    fn best_trusted(&self, except: Option<ReplicaId>) -> Option<ReplicaId> {
        let candidates = || self.set.trusted().filter(move |&id| Some(id) != except);
        if let Some(successor) = candidates().find(|&id| Some(id) == self.set.successor && self.is_ready(id)) {
            return Some(successor);
        }
        // Under asynchronous replication, the one that is still awaited may have more.
        let is_awaited = |id| self.presence(id) == Presence::Awaited && !self.is_leaving(id);
        self.longest(candidates()).filter(|_| !candidates().any(is_awaited))
    }

    /// Any of them may be the only one that kept a record, so all must be heard.
    fn best_suspect(&self) -> Option<ReplicaId> {
        self.longest(self.contenders()).filter(|&winner| self.unheard_rivals(Some(winner)).next().is_none())
    }

    /// A member that is an older copy can have less than a replica outside the set.
    fn contenders(&self) -> impl Iterator<Item = ReplicaId> {
        self.set.in_sync.iter().copied().chain(self.set.outsiders().filter(|&id| self.may_be_complete(id)))
    }

    fn is_complete(&self, id: ReplicaId) -> bool {
        self.last_report(id).is_none_or(|last_report| !last_report.is_incomplete)
    }

    /// One that has gone may have finished its copy after its last report.
    fn may_be_complete(&self, id: ReplicaId) -> bool {
        self.presence(id) != Presence::Alive || self.is_complete(id)
    }

    /// The contenders whose logs may be longer than the winner's.
    fn unheard_rivals(&self, winner: Option<ReplicaId>) -> impl Iterator<Item = ReplicaId> {
        self.contenders().filter(move |&id| {
            let bound = match self.presence(id) {
                Presence::Alive => self.log(id),
                _ => self.set.replicas.get(&id).and_then(|replica| replica.log_bound),
            };
            bound.is_none() || bound > winner.and_then(|winner| self.log(winner))
        })
    }

    fn first_master(&self) -> Option<ReplicaId> {
        self.liveness.first_report.filter(|&first| self.has_waited(first, FIRST_GRACE))?;
        let of = |origin| self.set.replicas.iter().filter(move |(_, it)| it.origin == origin).map(|(&id, _)| id);
        let with_data = || of(Origin::Master).chain(of(Origin::Slave));
        if with_data().next().is_none() {
            return self.longest(of(Origin::Empty));
        }
        // One store of Apache's may be a slave's that lags. Of two, one is the master's, or both are slaves' that
        // have between them what a double write acknowledged.
        let may_have_led = |&id: &ReplicaId| self.last_report(id).is_some_and(|last_report| last_report.may_have_led);
        let are_all_heard = with_data().all(|id| self.is_ready(id));
        if let Some(longest) = self.longest(with_data()).filter(may_have_led)
            && are_all_heard
            && with_data().count() > 1
            && of(Origin::Master).all(|id| self.log(id) < self.log(longest))
        {
            return Some(longest);
        }
        // A slave with a longer log shows that this master was deposed once, or has lost its tail.
        let winner = self.longest(of(Origin::Master))?;
        let is_outdone = with_data().any(|id| self.log(id) > self.log(winner));
        (!is_outdone && of(Origin::Master).all(|id| self.last_report(id).is_some())).then_some(winner)
    }
}
