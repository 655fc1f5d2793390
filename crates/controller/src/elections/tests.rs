use std::collections::BTreeSet;

use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::{FeatureLevel, LogEnd, Origin, Proposal};

use super::*;

/// A leader and one group. Replica `n` is the store `s{n}`, and has the id `n` if they join in order.
struct Bench {
    groups: Groups,
    elections: Elections,
    now: Instant,
    reports: BTreeMap<u64, Report>,
    writes: usize,
}

impl Bench {
    fn new(origins: &[Origin]) -> Self {
        let report = |(&origin, n)| {
            let (store, address) = (format!("s{n}"), format!("h{n}:1"));
            let replication_address = format!("h{n}:2");
            (n, Report { group: "g".into(), store, run: 1, address, replication_address, origin, ..Report::default() })
        };
        let (now, reports) = (Instant::now(), origins.iter().zip(1..).map(report).collect());
        Self { groups: Groups::default(), elections: Elections::new(now), now, reports, writes: 0 }
    }

    /// Replica 1 is master in epoch 1, and all three are in sync.
    fn trio() -> Self {
        let mut bench = Self::new(&[Origin::Empty; 3]);
        bench.pass(1400, &[1, 2, 3]);
        assert_eq!(bench.propose(1, &[], &[(2, 1), (3, 1)]).in_sync, set(&[1, 2, 3]));
        assert_eq!(bench.master(), (Some(1), 1));
        bench
    }

    fn of(&mut self, n: u64) -> &mut Report {
        self.reports.get_mut(&n).unwrap()
    }

    fn log(&mut self, n: u64, epoch: u64, offset: u64) {
        self.of(n).log = LogEnd { epoch, offset: LogOffset(offset) };
    }

    fn send(&mut self, report: &Report, connection: u64) -> Result<Assignment, Refusal> {
        loop {
            match self.elections.report(&self.groups, report, Connection(connection), self.now)? {
                Step::Answer(assignment) => return Ok(*assignment),
                Step::Commit(change) => assert!(self.groups.apply(*change)),
            }
            self.writes += 1;
        }
    }

    fn report(&mut self, n: u64) -> Assignment {
        self.send(&self.reports[&n].clone(), n).unwrap()
    }

    fn propose(&mut self, n: u64, dropped: &[u64], added: &[(u64, u64)]) -> Assignment {
        let proposal =
            Proposal { version: self.group().version, dropped: set(dropped), added: added.iter().copied().collect() };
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
        let transfer = Transfer { group: "g".into(), epoch: self.group().epoch, to, is_forced };
        let change = self.elections.transfer(&self.groups, &transfer, self.now).map_err(|refusal| refusal.remark)?;
        assert!(self.groups.apply(change));
        Ok(())
    }

    fn forget(&mut self, replica: Option<u64>) -> Result<(), String> {
        let order = Retirement { group: "g".into(), replica };
        let change = self.elections.forget(&self.groups, &order, self.now).map_err(|refusal| refusal.remark)?;
        assert!(self.groups.apply(change));
        Ok(())
    }

    fn group(&self) -> &Group {
        &self.groups.0["g"]
    }

    fn master(&self) -> (Option<u64>, u64) {
        (self.group().master, self.group().epoch)
    }
}

fn set(ids: &[u64]) -> BTreeSet<u64> {
    ids.iter().copied().collect()
}

#[test]
fn plain_reports_cost_no_write() {
    let mut bench = Bench::trio();
    let writes = bench.writes;
    bench.log(1, 1, 500);
    bench.pass(10_000, &[1, 2]);
    assert_eq!((bench.writes, bench.report(1).absent), (writes, set(&[3])));
}

#[test]
fn a_master_that_is_silent_for_two_seconds_is_followed_by_the_longest_log_and_the_set_stays() {
    let mut bench = Bench::trio();
    bench.log(2, 1, 10);
    bench.log(3, 1, 20);
    bench.pass(1800, &[2, 3]);
    assert_eq!(bench.master(), (Some(1), 1));
    bench.pass(200, &[2, 3]);
    assert_eq!((bench.master(), &bench.group().in_sync), ((Some(3), 2), &set(&[1, 2, 3])));
}

#[test]
fn a_master_whose_connection_closed_has_half_a_second_to_come_back() {
    let mut bench = Bench::trio();
    bench.elections.disconnected(Connection(1), bench.now);
    bench.pass(400, &[2, 3]);
    bench.pass(1000, &[1, 2, 3]);
    assert_eq!(bench.master(), (Some(1), 1));
    bench.elections.disconnected(Connection(1), bench.now);
    bench.pass(600, &[2, 3]);
    assert_eq!(bench.master(), (Some(2), 2));
}

#[test]
fn a_silent_master_stays_if_nobody_in_the_set_can_follow_it() {
    let mut bench = Bench::trio();
    bench.propose(1, &[3], &[]);
    bench.restart(2, true);
    bench.pass(10_000, &[2, 3]);
    assert_eq!(bench.master(), (Some(1), 1));
}

#[test]
fn a_new_leader_and_one_that_heard_nobody_give_the_full_time_out() {
    for is_new in [true, false] {
        let mut bench = Bench::trio();
        bench.pass(10_000, &[]);
        if is_new {
            bench.elections = Elections::new(bench.now);
        }
        bench.pass(1800, &[2, 3]);
        assert_eq!((bench.master(), bench.report(2).absent), ((Some(1), 1), set(&[])));
        bench.pass(400, &[2, 3]);
        assert_eq!(bench.master(), (Some(2), 2));
    }
}

#[test]
fn a_restarted_master_never_resumes_its_epoch_and_its_old_run_is_refused() {
    let mut bench = Bench::trio();
    let old_run = bench.of(1).clone();
    let master = bench.restart(1, false).master.unwrap();
    assert_eq!((master.id, master.run, bench.group().epoch), (1, 2, 2));
    assert!(bench.send(&old_run, 9).unwrap_err().remark.contains("stale"));
}

#[test]
fn a_store_from_a_backup_is_suspect_until_it_is_dropped() {
    let mut bench = Bench::trio();
    bench.restart(2, false);
    (bench.of(2).run, bench.of(2).previous_run) = (9, 1);
    assert_eq!(bench.report(2).suspects, set(&[2]));
    assert_eq!(bench.propose(1, &[2], &[]).suspects, set(&[]));
}

#[test]
fn a_copied_directory_is_refused_while_the_original_runs() {
    let mut bench = Bench::trio();
    let copy = Report { address: "copy:1".into(), run: 2, previous_run: 1, ..bench.of(2).clone() };
    assert!(bench.send(&copy, 9).unwrap_err().remark.contains("delete sprocket/replica in the copy"));
    bench.pass(2000, &[1, 3]);
    assert!(bench.send(&Report { run: 1, ..copy.clone() }, 9).is_err(), "two processes would share a run");
    assert_eq!(bench.send(&copy, 9).unwrap().id, 2);
}

#[test]
fn a_wrong_proposal_changes_nothing_but_the_version() {
    let mut bench = Bench::trio();
    bench.propose(1, &[3], &[]);
    bench.restart(3, false);
    let wrong = [(2, &[1][..], &[][..]), (1, &[1], &[]), (1, &[2], &[(3, 1)]), (1, &[], &[(7, 1)])];
    for (from, dropped, added) in wrong {
        let version = bench.group().version;
        let assignment = bench.propose(from, dropped, added);
        assert_eq!((assignment.version, assignment.in_sync), (version + 1, set(&[1, 2])));
    }
    let version = bench.group().version;
    bench.of(1).proposal = Some(Proposal { version: version - 1, dropped: set(&[2]), ..Proposal::default() });
    let assignment = bench.report(1);
    assert_eq!((assignment.version, assignment.in_sync), (version, set(&[1, 2])));
}

#[test]
fn a_change_is_void_if_the_group_has_changed_since_it_was_decided() {
    let mut bench = Bench::trio();
    bench.pass(1800, &[2, 3]);
    bench.now += Duration::from_millis(200);
    let step = bench.elections.report(&bench.groups, &bench.reports[&2], Connection(2), bench.now);
    let Ok(Step::Commit(election)) = step else { panic!("no election") };
    bench.propose(1, &[2, 3], &[]);
    assert!(!bench.groups.apply(*election));
    assert_eq!(bench.master(), (Some(1), 1));
}

#[test]
fn if_all_are_suspect_all_are_awaited_and_the_longest_log_wins() {
    let mut bench = Bench::trio();
    bench.log(3, 1, 30);
    for n in [3, 2, 1] {
        bench.pass(3000, &[]);
        bench.restart(n, true);
    }
    bench.pass(5000, &[1, 2]);
    assert_eq!(bench.master(), (None, 1));
    assert_eq!((bench.report(3).suspects, bench.master()), (set(&[1, 2]), (Some(3), 2)));
}

#[test]
fn a_lone_member_that_is_an_older_copy_waits_for_a_replica_that_may_have_more_and_loses_to_it() {
    let mut bench = Bench::trio();
    [(1, 300), (2, 200), (3, 300)].into_iter().for_each(|(n, end)| bench.log(n, 1, end));
    bench.pass(2400, &[1]);
    bench.propose(1, &[2, 3], &[]);
    bench.log(1, 1, 100);
    bench.restart(1, true);
    bench.pass(5000, &[1, 2]);
    assert!(bench.report(1).waits_for.unwrap().starts_with("replica 3 at h3:1, which may have"));
    bench.report(3);
    assert_eq!((bench.master(), &bench.group().suspects), ((Some(3), 2), &set(&[1])));
}

#[test]
fn a_lone_member_does_not_wait_for_replicas_that_went_when_it_had_no_more() {
    let mut bench = Bench::trio();
    bench.log(1, 1, 300);
    bench.pass(2400, &[1]);
    bench.propose(1, &[2, 3], &[]);
    bench.elections = Elections::new(bench.now);
    bench.restart(1, true);
    assert_eq!(bench.master(), (Some(1), 2));
}

#[test]
fn an_unfinished_copy_is_not_elected_from_outside_the_set() {
    let mut bench = Bench::trio();
    bench.propose(1, &[2, 3], &[]);
    bench.log(2, 1, 300);
    bench.of(2).is_incomplete = true;
    bench.pass(200, &[1, 2, 3]);
    bench.restart(1, true);
    assert_eq!(bench.master(), (Some(1), 2));
}

#[test]
fn of_equal_logs_an_unfinished_copy_is_not_elected() {
    let mut bench = Bench::trio();
    bench.of(1).is_incomplete = true;
    for n in [3, 2, 1] {
        bench.restart(n, true);
    }
    assert_eq!(bench.master().0, Some(2));
}

#[test]
fn a_full_master_hands_over_only_to_a_member_with_room() {
    let mut bench = Bench::trio();
    bench.propose(1, &[3], &[]);
    (bench.of(2).is_full, bench.of(1).is_full) = (true, true);
    bench.pass(1000, &[2, 3, 1]);
    assert_eq!(bench.report(1).successor, None);
    bench.of(2).is_full = false;
    assert_eq!(bench.report(2).successor, Some(2));
}

#[test]
fn an_inquiry_names_the_other_replicas_and_changes_nothing() {
    let mut bench = Bench::trio();
    let (inquiry, writes) = (Report { is_inquiry: true, run: 0, ..bench.of(1).clone() }, bench.writes);
    let peers = bench.send(&inquiry, 9).unwrap().peers;
    assert!(peers.values().map(|peer| &peer.replication_address).eq(["h2:2", "h3:2"]));
    assert_eq!((bench.writes, bench.master()), (writes, (Some(1), 1)));
}

#[test]
fn a_store_of_apaches_that_may_be_a_slaves_is_not_elected_alone_or_over_a_longer_one() {
    for masters_origin in [Origin::Master, Origin::Slave] {
        let mut bench = Bench::new(&[Origin::Slave, Origin::Empty, masters_origin]);
        (bench.of(1).may_have_led, bench.of(3).may_have_led) = (true, masters_origin == Origin::Slave);
        bench.log(1, 0, 100);
        bench.log(3, 0, 150);
        bench.pass(5000, &[1, 2]);
        assert_eq!(bench.master(), (None, 0));
        bench.report(3);
        assert_eq!(bench.master(), (Some(3), 1));
    }
}

#[test]
fn a_master_that_resigns_is_elected_again_only_if_nobody_else_can_be() {
    let mut bench = Bench::trio();
    bench.log(1, 1, 99);
    bench.of(1).resigns = Some(1);
    bench.report(1);
    assert_eq!(bench.master(), (Some(2), 2));
    bench.pass(2000, &[2]);
    bench.of(2).resigns = Some(2);
    bench.report(2);
    assert_eq!(bench.master(), (Some(2), 3));
    (bench.of(2).resigns, bench.of(2).is_leaving) = (Some(3), true);
    bench.report(2);
    assert_eq!(bench.master(), (None, 3));
}

#[test]
fn a_new_leader_hears_the_others_out_before_it_falls_back_on_the_one_that_resigned() {
    let mut bench = Bench::trio();
    bench.elections = Elections::new(bench.now);
    bench.of(1).resigns = Some(1);
    bench.pass(600, &[1]);
    assert_eq!(bench.master(), (None, 1));
    bench.pass(200, &[1, 2, 3]);
    assert_eq!(bench.master(), (Some(2), 2));
}

#[test]
fn a_first_election_prefers_a_former_master_and_counts_on_from_the_logs() {
    let mut bench = Bench::new(&[Origin::Empty, Origin::Slave, Origin::Master]);
    bench.log(2, 7, 10);
    bench.log(3, 7, 10);
    bench.pass(5000, &[1, 2]);
    assert_eq!(bench.master(), (None, 0));
    bench.report(3);
    assert_eq!((bench.master(), &bench.group().in_sync), ((Some(3), 8), &set(&[3])));
}

#[test]
fn a_former_master_that_a_slave_outdoes_is_not_elected() {
    let mut bench = Bench::new(&[Origin::Master, Origin::Slave]);
    bench.log(1, 3, 90);
    bench.log(2, 4, 80);
    bench.pass(5000, &[1, 2]);
    assert_eq!(bench.master(), (None, 0));
    bench.transfer(None, true).unwrap();
    assert_eq!(bench.master(), (Some(2), 5));
}

#[test]
fn a_transfer_waits_five_seconds_for_the_master_to_resign() {
    let mut bench = Bench::trio();
    bench.log(2, 1, 99);
    bench.transfer(Some(3), false).unwrap();
    bench.pass(4800, &[1, 2, 3]);
    assert_eq!((bench.master(), bench.report(1).successor), ((Some(1), 1), Some(3)));
    bench.pass(400, &[1, 2, 3]);
    assert_eq!((bench.master(), bench.report(1).successor), ((Some(3), 2), None));
}

#[test]
fn a_transfer_is_called_off_if_the_successor_goes() {
    let mut bench = Bench::trio();
    bench.transfer(Some(3), false).unwrap();
    bench.pass(10_000, &[1, 2]);
    assert_eq!((bench.master(), bench.report(1).successor), ((Some(1), 1), None));
}

#[test]
fn force_goes_outside_the_set_only_when_all_of_the_set_is_gone() {
    let mut bench = Bench::trio();
    bench.propose(1, &[3], &[]);
    assert!(bench.transfer(Some(3), true).unwrap_err().contains("not in sync"));
    bench.pass(2000, &[3]);
    assert!(bench.transfer(Some(3), false).unwrap_err().contains("--force"));
    assert!(bench.transfer(Some(2), true).unwrap_err().contains("not heard from"));
    bench.transfer(Some(3), true).unwrap();
    assert_eq!((bench.master(), &bench.group().in_sync), ((Some(3), 2), &set(&[3])));
}

#[test]
fn only_a_stopped_replica_outside_the_set_is_forgotten_and_its_id_is_not_given_again() {
    let mut bench = Bench::trio();
    assert!(bench.forget(Some(3)).unwrap_err().contains("may be running"));
    bench.pass(2000, &[1, 2]);
    assert!(bench.forget(Some(3)).unwrap_err().contains("in the in-sync set"));
    assert!(bench.forget(None).unwrap_err().contains("may be running"));
    bench.propose(1, &[3], &[]);
    bench.forget(Some(3)).unwrap();
    assert_eq!(bench.report(3).id, 4);
    bench.pass(2000, &[]);
    bench.forget(None).unwrap();
    assert!(bench.groups.0.is_empty());
}

#[test]
fn a_store_that_was_replaced_at_its_address_is_forgotten_once_it_is_out_of_the_set() {
    let mut bench = Bench::trio();
    bench.of(3).store = "new".into();
    bench.pass(2000, &[1, 2, 3]);
    assert!(bench.group().replicas.keys().eq(&[1, 2, 3, 4]));
    bench.propose(1, &[3], &[]);
    assert!(bench.group().replicas.keys().eq(&[1, 2, 4]));
}

#[test]
fn names_groups_and_replicas_are_bounded() {
    let mut bench = Bench::new(&[Origin::Slave]);
    let report = bench.of(1).clone();
    for group in ["", "a\n", &"g".repeat(128)] {
        assert!(bench.send(&Report { group: group.into(), ..report.clone() }, 1).is_err(), "{group:?}");
    }
    let endless = LogEnd { epoch: u64::MAX, offset: LogOffset(0) };
    assert!(bench.send(&Report { log: endless, ..report.clone() }, 1).is_err());
    let mut joins = |report| bench.send(&report, 1).is_ok();
    assert_eq!((0..20).filter(|n| joins(Report { store: format!("s{n}"), ..report.clone() })).count(), 16);
    assert_eq!((0..1100).filter(|n| joins(Report { group: format!("g{n}").into(), ..report.clone() })).count(), 999);
}

#[test]
fn a_master_is_told_the_feature_level_of_every_replica_even_an_absent_one() {
    let levels = |assignment: Assignment| Vec::from_iter(assignment.peers.values().map(|it| it.max_feature_level.0));
    let mut bench = Bench::trio();
    bench.of(2).max_feature_level = FeatureLevel(2);
    bench.restart(2, false);
    bench.pass(5000, &[1]);
    assert_eq!(levels(bench.report(1)), [2, 1]);

    // As after an older member has dropped the field.
    bench.of(3).max_feature_level = FeatureLevel(2);
    bench.report(3);
    assert_eq!(levels(bench.report(1)), [2, 2]);

    bench.of(2).max_feature_level = FeatureLevel::FIRST;
    bench.restart(2, false);
    assert_eq!(levels(bench.report(1)), [1, 2]);
}
