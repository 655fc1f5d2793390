//! An elected master's view of its in-sync set: what is committed, and who should leave or join.
//!
//! The controller elects only from the set, and changes it only as the present master proposes. So a master that
//! commits nothing until every member has it, and meanwhile waits for the members of a proposed set too, can never
//! commit what its successor lacks. That is all the fencing there is, and no clock has a part in it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::{Assignment, Proposal, ReplicaId, Run};
use sprocket_store::Marks;
use tokio::time::Instant;

/// Shorter than the silence after which the controller deposes a master.
const LEASE: Duration = Duration::from_millis(1500);
/// A member that is only reconnecting is back within this.
const RECONNECTION: Duration = Duration::from_millis(600);

pub(crate) struct InSync {
    assignment: Assignment,
    /// When the report was sent that the controller last answered.
    assigned_at: Instant,
    proposal: Option<Proposal>,
    /// Whether the log has been synced since the proposal was made.
    may_propose: bool,
    slaves: BTreeMap<ReplicaId, SlaveProgress>,
    began_at: Instant,
    /// Earlier masters may have committed anything up to the end of this epoch's first record.
    inherited: LogOffset,
    committed: LogOffset,
}

struct SlaveProgress {
    run: Run,
    acked: LogOffset,
    /// Its state runs ahead of its log until it has this much.
    whole_at: LogOffset,
    heard_at: Instant,
    lost_at: Option<Instant>,
    /// The last time at which the master had no more than the slave has now.
    caught_up_at: Instant,
    /// The master's end at a later time, which the slave has yet to reach.
    target: (LogOffset, Instant),
}

impl InSync {
    pub(crate) fn new(assignment: Assignment, assigned_at: Instant, inherited: LogOffset, now: Instant) -> Self {
        Self {
            assignment,
            assigned_at,
            proposal: None,
            may_propose: false,
            slaves: BTreeMap::new(),
            began_at: now,
            inherited,
            committed: LogOffset(0),
        }
    }

    /// Takes the controller's answer, unless it is about another epoch.
    pub(crate) fn learn(&mut self, assignment: &Assignment, asked_at: Instant) {
        if (assignment.epoch, &assignment.master) == (self.assignment.epoch, &self.assignment.master) {
            self.proposal.take_if(|proposal| proposal.version < assignment.version);
            (self.assignment, self.assigned_at) = (assignment.clone(), asked_at);
        }
    }

    pub(crate) fn connect(&mut self, id: ReplicaId, run: Run, whole_at: LogOffset, end: LogOffset, now: Instant) {
        // Connecting again and again must not keep a slave in the set.
        let caught_up_at = self.slaves.get(&id).map_or(self.began_at, |slave| slave.caught_up_at);
        let (acked, target) = (LogOffset(0), (end, now));
        self.slaves
            .insert(id, SlaveProgress { run, acked, whole_at, heard_at: now, lost_at: None, caught_up_at, target });
    }

    pub(crate) fn disconnect(&mut self, id: ReplicaId, now: Instant) {
        if !self.awaited().any(|awaited| awaited == id) {
            self.slaves.remove(&id);
        } else if let Some(slave) = self.slaves.get_mut(&id) {
            slave.lost_at = Some(now);
        }
    }

    /// `end` is the master's.
    pub(crate) fn acknowledge(&mut self, id: ReplicaId, acked: LogOffset, end: LogOffset, now: Instant) {
        let Some(slave) = self.slaves.get_mut(&id) else { return };
        (slave.acked, slave.heard_at) = (acked, now);
        if acked >= slave.target.0 {
            slave.caught_up_at = if acked >= end { now } else { slave.target.1 };
            slave.target = (end, now);
        }
    }

    /// How far no failover can cut.
    pub(crate) fn commit(&mut self, marks: Marks, always_syncs: bool) -> LogOffset {
        let own = if always_syncs || self.may_be_alone() { marks.synced } else { marks.written };
        let acked = |id| self.slaves.get(&id).map_or(LogOffset(0), |slave| slave.acked);
        self.committed = self.awaited().map(acked).fold(own, Ord::min).max(self.committed);
        self.committed
    }

    /// Makes a proposal if one is due. Returns the version of one that waits for a sync of the log.
    pub(crate) fn review(&mut self, max_lag: Duration, now: Instant) -> Option<u64> {
        if self.proposal.is_none() {
            let dropped: BTreeSet<_> = self.others().filter(|id| self.must_be_dropped(*id, max_lag, now)).collect();
            // A slave is waited for from the proposal on, so none is made that cannot be answered soon. Nor is one
            // joined to a drop, which must not be refused for its sake.
            let may_add = dropped.is_empty() && now < self.assigned_at + LEASE;
            let added =
                self.slaves.iter().filter(|(id, slave)| may_add && self.has_caught_up(**id, slave, max_lag, now));
            let added: BTreeMap<_, _> = added.map(|(id, slave)| (*id, slave.run)).collect();
            if !dropped.is_empty() || !added.is_empty() {
                self.proposal = Some(Proposal { version: self.assignment.version, dropped, added });
                self.may_propose = false;
            }
        }
        self.proposal.as_ref().filter(|_| !self.may_propose).map(|proposal| proposal.version)
    }

    /// What was committed may be safe only thanks to the members that are to go, until this log is synced.
    pub(crate) fn note_synced_for(&mut self, version: u64) {
        self.may_propose |= self.proposal.as_ref().is_some_and(|proposal| proposal.version == version);
    }

    pub(crate) fn proposal(&self) -> Option<Proposal> {
        self.proposal.clone().filter(|_| self.may_propose)
    }

    /// Whether this replica may be the only one that counts, by the present set or the proposed one.
    pub(crate) fn may_be_alone(&self) -> bool {
        let is_going = |id| self.proposal.as_ref().is_some_and(|proposal| proposal.dropped.contains(&id));
        self.trusted_others().all(is_going)
    }

    pub(crate) fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    pub(crate) fn size(&self) -> usize {
        1 + self.trusted_others().count()
    }

    pub(crate) fn has(&self, id: ReplicaId) -> bool {
        self.trusted_others().any(|member| member == id)
    }

    /// Whether somebody has just confirmed that this replica is still the master: the controller, or else everyone
    /// that it could have elected. It bounds what is acknowledged without waiting, and nothing else relies on it.
    pub(crate) fn has_lease(&self, now: Instant) -> bool {
        let is_heard = |id| self.connected(id).is_some_and(|slave| now < slave.heard_at + LEASE);
        now < self.assigned_at + LEASE || self.trusted_others().all(is_heard)
    }

    /// No repair could ask a replica that the controller has not named. And elections take one that is absent, and
    /// outside the set, to have copied no more.
    pub(crate) fn admits(&self, id: ReplicaId) -> bool {
        let Assignment { peers, in_sync, absent, .. } = &self.assignment;
        peers.contains_key(&id) && (in_sync.contains(&id) || !absent.contains(&id))
    }

    fn must_be_dropped(&self, id: ReplicaId, max_lag: Duration, now: Instant) -> bool {
        let (slave, Assignment { suspects, absent, .. }) = (self.slaves.get(&id), &self.assignment);
        let is_gone = match slave.map(|slave| slave.lost_at) {
            Some(None) => false,
            Some(Some(lost_at)) => absent.contains(&id) || now >= lost_at + RECONNECTION,
            None => absent.contains(&id),
        };
        let has_lost_some = slave.is_some_and(|slave| slave.acked < self.committed);
        let lags = now >= slave.map_or(self.began_at, |slave| slave.caught_up_at) + max_lag;
        suspects.contains(&id) || is_gone || has_lost_some || lags
    }

    fn has_caught_up(&self, id: ReplicaId, slave: &SlaveProgress, max_lag: Duration, now: Instant) -> bool {
        let is_eligible = !self.assignment.in_sync.contains(&id) && !self.assignment.absent.contains(&id);
        let keeps_up = slave.lost_at.is_none() && now < slave.caught_up_at + max_lag / 2;
        is_eligible && keeps_up && slave.acked >= self.committed.max(self.inherited).max(slave.whole_at)
    }

    fn connected(&self, id: ReplicaId) -> Option<&SlaveProgress> {
        self.slaves.get(&id).filter(|slave| slave.lost_at.is_none())
    }

    fn others(&self) -> impl Iterator<Item = ReplicaId> {
        self.assignment.in_sync.iter().copied().filter(|id| *id != self.assignment.id)
    }

    fn trusted_others(&self) -> impl Iterator<Item = ReplicaId> {
        self.others().filter(|id| !self.assignment.suspects.contains(id))
    }

    fn awaited(&self) -> impl Iterator<Item = ReplicaId> {
        self.others().chain(self.proposal.iter().flat_map(|proposal| proposal.added.keys().copied()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAG: Duration = Duration::from_secs(2);

    fn assignment(version: u64, in_sync: &[ReplicaId]) -> Assignment {
        Assignment { id: 1, version, epoch: 1, in_sync: in_sync.iter().copied().collect(), ..Assignment::default() }
    }

    fn commit(set: &mut InSync, synced: u64, written: u64) -> u64 {
        let (synced, written) = (LogOffset(synced), LogOffset(written));
        set.commit(Marks { start: LogOffset(0), synced, visible: LogOffset(0), written }, false).0
    }

    /// Replica 1 leads, has 100 bytes, and 2 is connected with all of them.
    fn pair(in_sync: &[ReplicaId], now: Instant) -> InSync {
        let mut set = InSync::new(assignment(1, in_sync), now, LogOffset(50), now);
        set.connect(2, 7, LogOffset(0), LogOffset(100), now);
        set.acknowledge(2, LogOffset(100), LogOffset(100), now);
        set
    }

    #[test]
    fn a_record_is_committed_when_every_member_has_it_or_a_lone_master_has_synced_it() {
        let now = Instant::now();
        assert_eq!(commit(&mut pair(&[1, 2], now), 0, 300), 100);
        assert_eq!(commit(&mut pair(&[1, 2, 3], now), 300, 300), 0);
        assert_eq!(commit(&mut pair(&[1], now), 200, 300), 200);
    }

    #[test]
    fn only_members_and_replicas_that_the_controller_hears_may_copy() {
        let (now, peers) = (Instant::now(), [2, 3, 4].map(|id| (id, Default::default())).into());
        let set =
            InSync::new(Assignment { peers, absent: [2, 3].into(), ..assignment(1, &[1, 2]) }, now, LogOffset(0), now);
        assert_eq!([2, 3, 4, 5].map(|id| set.admits(id)), [true, false, true, false]);
    }

    #[test]
    fn a_member_is_waited_for_until_the_controller_has_let_it_go() {
        let now = Instant::now();
        let mut set = pair(&[1, 2], now);
        assert_eq!(set.review(LAG, now + LAG / 2), None);
        assert_eq!((set.review(LAG, now + LAG), set.proposal()), (Some(1), None));
        set.note_synced_for(1);
        assert_eq!(set.proposal().unwrap().dropped, [2].into());
        assert_eq!(commit(&mut set, 300, 300), 100);
        set.learn(&assignment(2, &[1]), now);
        assert_eq!((commit(&mut set, 300, 400), set.proposal()), (300, None));
    }

    #[test]
    fn a_joining_slave_is_waited_for_from_the_proposal_on() {
        let now = Instant::now();
        let mut set = pair(&[1], now);
        assert_eq!(set.review(LAG, now), Some(1));
        set.note_synced_for(1);
        assert_eq!(set.proposal().unwrap().added, [(2, 7)].into());
        assert_eq!(commit(&mut set, 300, 300), 100);
    }

    #[test]
    fn no_slave_joins_while_the_controller_is_away() {
        let now = Instant::now();
        let mut set = pair(&[1], now);
        set.acknowledge(2, LogOffset(100), LogOffset(100), now + LEASE);
        assert_eq!(set.review(LAG, now + LEASE), None);
    }

    #[test]
    fn a_slave_that_lacks_something_committed_does_not_join() {
        let now = Instant::now();
        let mut set = pair(&[1], now);
        commit(&mut set, 101, 101);
        assert_eq!(set.review(LAG, now), None);
    }

    #[test]
    fn a_master_that_hears_neither_the_controller_nor_its_set_is_not_assured() {
        let now = Instant::now();
        let mut set = pair(&[1, 2], now);
        assert!(!set.has_lease(now + LEASE));
        set.acknowledge(2, LogOffset(100), LogOffset(100), now + LEASE);
        assert!(set.has_lease(now + LEASE));
        assert!(pair(&[1], now).has_lease(now + 100 * LEASE));
    }
}
