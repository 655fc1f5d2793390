use std::collections::BTreeSet;

use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::{FeatureLevel, LogEnd, Origin, Proposal};

use super::*;

/// A leader and one replica set. Replica `n` is the store `s{n}`, and has the id `n` if they join in order.
struct Fixture {
    sets: ReplicaSets,
    elections: Elections,
    now: Instant,
    reports: BTreeMap<u64, Report>,
    writes: usize,
}

impl Fixture {
    fn new(origins: &[Origin]) -> Self {
        let report = |(&origin, n)| {
            let (store, address) = (format!("s{n}"), format!("h{n}:1"));
            let replication_address = format!("h{n}:2");
            (n, Report { group: "g".into(), store, run: 1, address, replication_address, origin, ..Report::default() })
        };
        let (now, reports) = (Instant::now(), origins.iter().zip(1..).map(report).collect());
        Self { sets: ReplicaSets::default(), elections: Elections::new(now), now, reports, writes: 0 }
    }

    /// Replica 1 is master in epoch 1, and all three are in sync.
    fn trio() -> Self {
        let mut fixture = Self::new(&[Origin::Empty; 3]);
        fixture.pass(1400, &[1, 2, 3]);
        assert_eq!(fixture.propose(1, &[], &[(2, 1), (3, 1)]).in_sync, set(&[1, 2, 3]));
        assert_eq!(fixture.master(), (Some(1), 1));
        fixture
    }

    fn of(&mut self, n: u64) -> &mut Report {
        self.reports.get_mut(&n).unwrap()
    }

    fn log(&mut self, n: u64, epoch: u64, offset: u64) {
        self.of(n).log = LogEnd { epoch, offset: LogOffset(offset) };
    }

    fn send(&mut self, report: &Report, connection: u64) -> Result<Assignment, Refusal> {
        loop {
            match self.elections.report(&self.sets, report, Connection(connection), self.now)? {
                Step::Answer(assignment) => return Ok(*assignment),
                Step::Commit(change) => assert!(self.sets.apply(*change)),
            }
            self.writes += 1;
        }
    }

    fn report(&mut self, n: u64) -> Assignment {
        self.send(&self.reports[&n].clone(), n).unwrap()
    }

    fn propose(&mut self, n: u64, dropped: &[u64], added: &[(u64, u64)]) -> Assignment {
        let proposal =
            Proposal { version: self.set().version, dropped: set(dropped), added: added.iter().copied().collect() };
        self.send(&Report { proposal: Some(proposal), ..self.reports[&n].clone() }, n).unwrap()
    }

    fn restart(&mut self, n: u64, is_suspect: bool) -> Assignment {
        let report = self.of(n);
        (report.previous_run, report.run, report.is_suspect) = (report.run, report.run + 1, is_suspect);
        self.report(n)
    }

    /// These replicas report at the end of every 200 ms.
    fn pass(&mut self, millis: u64, reporting: &[u64]) {
        for _ in 0..millis / 200 {
            self.now += Duration::from_millis(200);
            reporting.iter().for_each(|&n| drop(self.report(n)));
        }
    }

    fn transfer(&mut self, to: Option<u64>, is_forced: bool) -> Result<(), String> {
        let transfer = Transfer { group: "g".into(), epoch: self.set().epoch, to, is_forced };
        let change = self.elections.transfer(&self.sets, &transfer, self.now).map_err(|refusal| refusal.remark)?;
        assert!(self.sets.apply(change));
        Ok(())
    }

    fn forget(&mut self, replica: Option<u64>) -> Result<(), String> {
        let retirement = Retirement { group: "g".into(), replica };
        let change = self.elections.forget(&self.sets, &retirement, self.now).map_err(|refusal| refusal.remark)?;
        assert!(self.sets.apply(change));
        Ok(())
    }

    fn set(&self) -> &ReplicaSet {
        &self.sets.0["g"]
    }

    fn master(&self) -> (Option<u64>, u64) {
        (self.set().master, self.set().epoch)
    }
}

fn set(ids: &[u64]) -> BTreeSet<u64> {
    ids.iter().copied().collect()
}

#[test]
fn plain_reports_cost_no_write() {
    let mut fixture = Fixture::trio();
    let writes = fixture.writes;
    fixture.log(1, 1, 500);
    fixture.pass(10_000, &[1, 2]);
    assert_eq!((fixture.writes, fixture.report(1).absent), (writes, set(&[3])));
}

#[test]
fn a_master_that_is_silent_for_two_seconds_is_followed_by_the_longest_log_and_the_set_stays() {
    let mut fixture = Fixture::trio();
    fixture.log(2, 1, 10);
    fixture.log(3, 1, 20);
    fixture.pass(1800, &[2, 3]);
    assert_eq!(fixture.master(), (Some(1), 1));
    fixture.pass(200, &[2, 3]);
    assert_eq!((fixture.master(), &fixture.set().in_sync), ((Some(3), 2), &set(&[1, 2, 3])));
}

#[test]
fn a_master_whose_connection_closed_has_half_a_second_to_come_back() {
    let mut fixture = Fixture::trio();
    fixture.elections.disconnected(Connection(1), fixture.now);
    fixture.pass(400, &[2, 3]);
    fixture.pass(1000, &[1, 2, 3]);
    assert_eq!(fixture.master(), (Some(1), 1));
    fixture.elections.disconnected(Connection(1), fixture.now);
    fixture.pass(600, &[2, 3]);
    assert_eq!(fixture.master(), (Some(2), 2));
}

#[test]
fn a_silent_master_stays_if_nobody_in_the_set_can_follow_it() {
    let mut fixture = Fixture::trio();
    fixture.propose(1, &[3], &[]);
    fixture.restart(2, true);
    fixture.pass(10_000, &[2, 3]);
    assert_eq!(fixture.master(), (Some(1), 1));
}

#[test]
fn a_new_leader_and_one_that_heard_nobody_give_the_full_time_out() {
    for is_new in [true, false] {
        let mut fixture = Fixture::trio();
        fixture.pass(10_000, &[]);
        if is_new {
            fixture.elections = Elections::new(fixture.now);
        }
        fixture.pass(1800, &[2, 3]);
        assert_eq!((fixture.master(), fixture.report(2).absent), ((Some(1), 1), set(&[])));
        fixture.pass(400, &[2, 3]);
        assert_eq!(fixture.master(), (Some(2), 2));
    }
}

#[test]
fn a_restarted_master_never_resumes_its_epoch_and_its_old_run_is_refused() {
    let mut fixture = Fixture::trio();
    let old_run = fixture.of(1).clone();
    let master = fixture.restart(1, false).master.unwrap();
    assert_eq!((master.id, master.run, fixture.set().epoch), (1, 2, 2));
    assert!(fixture.send(&old_run, 9).unwrap_err().remark.contains("stale"));
}

#[test]
fn a_store_from_a_backup_is_suspect_until_it_is_dropped() {
    let mut fixture = Fixture::trio();
    fixture.restart(2, false);
    (fixture.of(2).run, fixture.of(2).previous_run) = (9, 1);
    assert_eq!(fixture.report(2).suspects, set(&[2]));
    assert_eq!(fixture.propose(1, &[2], &[]).suspects, set(&[]));
}

#[test]
fn a_copied_directory_is_refused_while_the_original_runs() {
    let mut fixture = Fixture::trio();
    let copy = Report { address: "copy:1".into(), run: 2, previous_run: 1, ..fixture.of(2).clone() };
    assert!(fixture.send(&copy, 9).unwrap_err().remark.contains("delete sprocket/replica in the copy"));
    fixture.pass(2000, &[1, 3]);
    assert!(fixture.send(&Report { run: 1, ..copy.clone() }, 9).is_err(), "two processes would share a run");
    assert_eq!(fixture.send(&copy, 9).unwrap().id, 2);
}

#[test]
fn a_wrong_proposal_changes_nothing_but_the_version() {
    let mut fixture = Fixture::trio();
    fixture.propose(1, &[3], &[]);
    fixture.restart(3, false);
    let wrong = [(2, &[1][..], &[][..]), (1, &[1], &[]), (1, &[2], &[(3, 1)]), (1, &[], &[(7, 1)])];
    for (from, dropped, added) in wrong {
        let version = fixture.set().version;
        let assignment = fixture.propose(from, dropped, added);
        assert_eq!((assignment.version, assignment.in_sync), (version + 1, set(&[1, 2])));
    }
    let version = fixture.set().version;
    fixture.of(1).proposal = Some(Proposal { version: version - 1, dropped: set(&[2]), ..Proposal::default() });
    let assignment = fixture.report(1);
    assert_eq!((assignment.version, assignment.in_sync), (version, set(&[1, 2])));
}

#[test]
fn a_change_is_void_if_the_group_has_changed_since_it_was_decided() {
    let mut fixture = Fixture::trio();
    fixture.pass(1800, &[2, 3]);
    fixture.now += Duration::from_millis(200);
    let step = fixture.elections.report(&fixture.sets, &fixture.reports[&2], Connection(2), fixture.now);
    let Ok(Step::Commit(election)) = step else { panic!("no election") };
    fixture.propose(1, &[2, 3], &[]);
    assert!(!fixture.sets.apply(*election));
    assert_eq!(fixture.master(), (Some(1), 1));
}

#[test]
fn if_all_are_suspect_all_are_awaited_and_the_longest_log_wins() {
    let mut fixture = Fixture::trio();
    fixture.log(3, 1, 30);
    for n in [3, 2, 1] {
        fixture.pass(3000, &[]);
        fixture.restart(n, true);
    }
    fixture.pass(5000, &[1, 2]);
    assert_eq!(fixture.master(), (None, 1));
    assert_eq!((fixture.report(3).suspects, fixture.master()), (set(&[1, 2]), (Some(3), 2)));
}

#[test]
fn a_lone_member_that_is_an_older_copy_waits_for_a_replica_that_may_have_more_and_loses_to_it() {
    let mut fixture = Fixture::trio();
    [(1, 300), (2, 200), (3, 300)].into_iter().for_each(|(n, end)| fixture.log(n, 1, end));
    fixture.pass(2400, &[1]);
    fixture.propose(1, &[2, 3], &[]);
    fixture.log(1, 1, 100);
    fixture.restart(1, true);
    fixture.pass(5000, &[1, 2]);
    assert!(fixture.report(1).waits_for.unwrap().starts_with("replica 3 at h3:1, which may have"));
    fixture.report(3);
    assert_eq!((fixture.master(), &fixture.set().suspects), ((Some(3), 2), &set(&[1])));
}

#[test]
fn a_lone_member_does_not_wait_for_replicas_that_went_when_it_had_no_more() {
    let mut fixture = Fixture::trio();
    fixture.log(1, 1, 300);
    fixture.pass(2400, &[1]);
    fixture.propose(1, &[2, 3], &[]);
    fixture.elections = Elections::new(fixture.now);
    fixture.restart(1, true);
    assert_eq!(fixture.master(), (Some(1), 2));
}

#[test]
fn an_unfinished_copy_is_not_elected_from_outside_the_set() {
    let mut fixture = Fixture::trio();
    fixture.propose(1, &[2, 3], &[]);
    fixture.log(2, 1, 300);
    fixture.of(2).is_incomplete = true;
    fixture.pass(200, &[1, 2, 3]);
    fixture.restart(1, true);
    assert_eq!(fixture.master(), (Some(1), 2));
}

#[test]
fn a_copy_that_was_unfinished_when_last_heard_is_waited_for_as_it_may_have_finished_since() {
    let mut fixture = Fixture::trio();
    fixture.propose(1, &[2, 3], &[]);
    fixture.of(2).is_incomplete = true;
    fixture.pass(200, &[1, 2, 3]);
    fixture.pass(5000, &[3]);
    fixture.restart(1, true);
    assert_eq!(fixture.master().0, None);

    fixture.log(2, 1, 300);
    fixture.of(2).is_incomplete = false;
    fixture.restart(2, true);
    assert_eq!(fixture.master().0, Some(2));
}

#[test]
fn of_equal_logs_an_unfinished_copy_is_not_elected() {
    let mut fixture = Fixture::trio();
    fixture.of(1).is_incomplete = true;
    for n in [3, 2, 1] {
        fixture.restart(n, true);
    }
    assert_eq!(fixture.master().0, Some(2));
}

#[test]
fn a_full_master_hands_over_only_to_a_member_with_room() {
    let mut fixture = Fixture::trio();
    fixture.propose(1, &[3], &[]);
    (fixture.of(2).is_full, fixture.of(1).is_full) = (true, true);
    fixture.pass(1000, &[2, 3, 1]);
    assert_eq!(fixture.report(1).successor, None);
    fixture.of(2).is_full = false;
    assert_eq!(fixture.report(2).successor, Some(2));
}

#[test]
fn an_inquiry_names_the_other_replicas_and_changes_nothing() {
    let mut fixture = Fixture::trio();
    let (inquiry, writes) = (Report { is_inquiry: true, run: 0, ..fixture.of(1).clone() }, fixture.writes);
    let peers = fixture.send(&inquiry, 9).unwrap().peers;
    assert!(peers.values().map(|peer| &peer.replication_address).eq(["h2:2", "h3:2"]));
    assert_eq!((fixture.writes, fixture.master()), (writes, (Some(1), 1)));
}

#[test]
fn a_store_of_apaches_that_may_be_a_slaves_is_not_elected_alone_or_over_a_longer_one() {
    for masters_origin in [Origin::Master, Origin::Slave] {
        let mut fixture = Fixture::new(&[Origin::Slave, Origin::Empty, masters_origin]);
        (fixture.of(1).may_have_led, fixture.of(3).may_have_led) = (true, masters_origin == Origin::Slave);
        fixture.log(1, 0, 100);
        fixture.log(3, 0, 150);
        fixture.pass(5000, &[1, 2]);
        assert_eq!(fixture.master(), (None, 0));
        fixture.report(3);
        assert_eq!(fixture.master(), (Some(3), 1));
    }
}

#[test]
fn a_master_that_resigns_is_elected_again_only_if_nobody_else_can_be() {
    let mut fixture = Fixture::trio();
    fixture.log(1, 1, 99);
    fixture.of(1).resigns = Some(1);
    fixture.report(1);
    assert_eq!(fixture.master(), (Some(2), 2));
    fixture.pass(2000, &[2]);
    fixture.of(2).resigns = Some(2);
    fixture.report(2);
    assert_eq!(fixture.master(), (Some(2), 3));
    (fixture.of(2).resigns, fixture.of(2).is_leaving) = (Some(3), true);
    fixture.report(2);
    assert_eq!(fixture.master(), (None, 3));
}

#[test]
fn a_new_leader_hears_the_others_out_before_it_falls_back_on_the_one_that_resigned() {
    let mut fixture = Fixture::trio();
    fixture.elections = Elections::new(fixture.now);
    fixture.of(1).resigns = Some(1);
    fixture.pass(600, &[1]);
    assert_eq!(fixture.master(), (None, 1));
    fixture.pass(200, &[1, 2, 3]);
    assert_eq!(fixture.master(), (Some(2), 2));
}

#[test]
fn a_first_election_prefers_a_former_master_and_counts_on_from_the_logs() {
    let mut fixture = Fixture::new(&[Origin::Empty, Origin::Slave, Origin::Master]);
    fixture.log(2, 7, 10);
    fixture.log(3, 7, 10);
    fixture.pass(5000, &[1, 2]);
    assert_eq!(fixture.master(), (None, 0));
    fixture.report(3);
    assert_eq!((fixture.master(), &fixture.set().in_sync), ((Some(3), 8), &set(&[3])));
}

#[test]
fn a_former_master_that_a_slave_outdoes_is_not_elected() {
    let mut fixture = Fixture::new(&[Origin::Master, Origin::Slave]);
    fixture.log(1, 3, 90);
    fixture.log(2, 4, 80);
    fixture.pass(5000, &[1, 2]);
    assert_eq!(fixture.master(), (None, 0));
    fixture.transfer(None, true).unwrap();
    assert_eq!(fixture.master(), (Some(2), 5));
}

#[test]
fn a_transfer_waits_five_seconds_for_the_master_to_resign() {
    let mut fixture = Fixture::trio();
    fixture.log(2, 1, 99);
    fixture.transfer(Some(3), false).unwrap();
    fixture.pass(4800, &[1, 2, 3]);
    assert_eq!((fixture.master(), fixture.report(1).successor), ((Some(1), 1), Some(3)));
    fixture.pass(400, &[1, 2, 3]);
    assert_eq!((fixture.master(), fixture.report(1).successor), ((Some(3), 2), None));
}

#[test]
fn a_transfer_is_called_off_if_the_successor_goes() {
    let mut fixture = Fixture::trio();
    fixture.transfer(Some(3), false).unwrap();
    fixture.pass(10_000, &[1, 2]);
    assert_eq!((fixture.master(), fixture.report(1).successor), ((Some(1), 1), None));
}

#[test]
fn force_goes_outside_the_set_only_when_all_of_the_set_is_gone() {
    let mut fixture = Fixture::trio();
    fixture.propose(1, &[3], &[]);
    assert!(fixture.transfer(Some(3), true).unwrap_err().contains("not in sync"));
    fixture.pass(2000, &[3]);
    assert!(fixture.transfer(Some(3), false).unwrap_err().contains("--force"));
    assert!(fixture.transfer(Some(2), true).unwrap_err().contains("not heard from"));
    fixture.transfer(Some(3), true).unwrap();
    assert_eq!((fixture.master(), &fixture.set().in_sync), ((Some(3), 2), &set(&[3])));
}

#[test]
fn only_a_stopped_replica_outside_the_set_is_forgotten_and_its_id_is_not_given_again() {
    let mut fixture = Fixture::trio();
    assert!(fixture.forget(Some(3)).unwrap_err().contains("may be running"));
    fixture.pass(2000, &[1, 2]);
    assert!(fixture.forget(Some(3)).unwrap_err().contains("in the in-sync set"));
    assert!(fixture.forget(None).unwrap_err().contains("may be running"));
    fixture.propose(1, &[3], &[]);
    fixture.forget(Some(3)).unwrap();
    assert_eq!(fixture.report(3).id, 4);
    fixture.pass(2000, &[]);
    fixture.forget(None).unwrap();
    assert!(fixture.sets.0.is_empty());
}

#[test]
fn a_store_that_was_replaced_at_its_address_is_forgotten_once_it_is_out_of_the_set() {
    let mut fixture = Fixture::trio();
    fixture.of(3).store = "new".into();
    fixture.pass(2000, &[1, 2, 3]);
    assert!(fixture.set().replicas.keys().eq(&[1, 2, 3, 4]));
    fixture.propose(1, &[3], &[]);
    assert!(fixture.set().replicas.keys().eq(&[1, 2, 4]));
}

#[test]
fn names_groups_and_replicas_are_bounded() {
    let mut fixture = Fixture::new(&[Origin::Slave]);
    let report = fixture.of(1).clone();
    for set in ["", "a\n", &"g".repeat(128)] {
        assert!(fixture.send(&Report { group: set.into(), ..report.clone() }, 1).is_err(), "{set:?}");
    }
    let endless = LogEnd { epoch: u64::MAX, offset: LogOffset(0) };
    assert!(fixture.send(&Report { log: endless, ..report.clone() }, 1).is_err());
    let mut joins = |report| fixture.send(&report, 1).is_ok();
    assert_eq!((0..20).filter(|n| joins(Report { store: format!("s{n}"), ..report.clone() })).count(), 16);
    assert_eq!((0..1100).filter(|n| joins(Report { group: format!("g{n}").into(), ..report.clone() })).count(), 999);
}

#[test]
fn a_master_is_told_the_feature_level_of_every_replica_even_an_absent_one() {
    let levels = |assignment: Assignment| Vec::from_iter(assignment.peers.values().map(|it| it.max_feature_level.0));
    let mut fixture = Fixture::trio();
    fixture.of(2).max_feature_level = FeatureLevel(2);
    fixture.restart(2, false);
    fixture.pass(5000, &[1]);
    assert_eq!(levels(fixture.report(1)), [2, 1]);

    // As after an older member has dropped the field.
    fixture.of(3).max_feature_level = FeatureLevel(2);
    fixture.report(3);
    assert_eq!(levels(fixture.report(1)), [2, 2]);

    fixture.of(2).max_feature_level = FeatureLevel::FIRST;
    fixture.restart(2, false);
    assert_eq!(levels(fixture.report(1)), [1, 2]);
}
