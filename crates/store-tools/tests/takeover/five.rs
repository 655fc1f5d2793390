//! What Apache 5 keeps that Sprocket does not act on: timers and transactions in RocksDB.

use std::sync::Arc;

use serde_json::json;
use sprocket_protocol::bodies::FeatureLevel;
use sprocket_store::disk::OsDisk;
use sprocket_store_tools::{self as tools, Incompatibility};

use crate::fixture::{Fixture, LATER, NOW, bodies, deliver, send};
use crate::pending::{set_timer, with_topic, write_wheel};
use crate::pop::{add_topic, checkpoint, in_revive_queue, popped};
use crate::refusals::assert_refused;

#[test]
fn timers_that_rocksdb_has_taken_are_refused_until_the_wheel_accounts_for_all_that_are_pending() {
    for (is_read, read_until, words) in [
        (false, NOW + 5000, Some("the timer wheel has not read 1 timers")),
        (true, NOW + 5000, Some("1 pending timers are not in the timer wheel")),
        (true, NOW + 10_000, None),
    ] {
        let (fixture, store) = with_topic();
        set_timer(&store, "delivered", NOW + 1000);
        set_timer(&store, "pending", NOW + 9000);
        fixture.as_if_apache_ran(store, false);
        let next = if is_read { 2 } else { 0 };
        fixture.write("config/timercheck", &[read_until, 0, next, next].map(i64::to_be_bytes).concat());
        fixture.write("rocksdbstore/000004.log", b"a write");
        match words {
            Some(words) => assert_refused(&fixture, words),
            None => {
                let store = fixture.open();
                deliver(&store, LATER);
                assert!(bodies(&store, "T", 0).is_empty());
            }
        }
    }
}

#[test]
fn a_wheel_that_has_long_stopped_reading_gives_rocksdb_away_without_its_files() {
    let (fixture, store) = with_topic();
    set_timer(&store, "delivered", NOW + 1000);
    fixture.as_if_apache_ran(store, false);
    write_wheel(&fixture, &[], NOW + 600_000);
    assert_refused(&fixture, "timerRocksDBEnable");
}

#[test]
fn transactions_in_rocksdb_are_refused_until_they_are_decided() {
    let [halves, decisions] = ["RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC", "RMQ_SYS_ROCKSDB_TRANS_OP_HALF_TOPIC"];
    for decided in [1, 3] {
        let (fixture, store) = with_topic();
        [halves, decisions].into_iter().for_each(|topic| add_topic(&store, topic));
        for half in [(); 3].map(|()| send(&store, halves, "half", &[])).iter().take(decided) {
            send(&store, decisions, "d", &[("TRANS_OFFSET", &half.log_offset.to_string())]);
        }
        fixture.as_if_apache_ran(store, false);
        if decided == 1 {
            assert_refused(&fixture, "2 transactions are undecided in RocksDB (transRocksDBEnable)");
            fixture.remove(&format!("consumequeue/{halves}"));
        }
        fixture.open();
    }
}

#[test]
fn the_directory_that_apache_always_makes_for_rocksdb_means_nothing() {
    let fixture = Fixture::unpack();
    fixture.write("rocksdbstore/CURRENT", b"MANIFEST-000005\n");
    fixture.write("rocksdbstore/000004.log", b"");
    fixture.assert_intact(&fixture.open());
}

#[test]
fn a_check_lists_everything_at_once_while_the_store_is_locked_and_changes_nothing() {
    let (mut fixture, running) = popped();
    fixture.config.max_feature_level = FeatureLevel::FIRST;
    let check = || tools::check_take_over(Arc::new(OsDisk), fixture.config.clone()).unwrap();
    running.checkpoint().unwrap();
    // This one is in the log, and not yet in its queue's file.
    in_revive_queue(&running, checkpoint());
    assert_eq!(check(), []);
    fixture.write("lock", b"lock");
    fixture.write("dledger-n0/data", b"");
    fixture.write("config/subscriptionGroup.json", b"{}");
    let before = fixture.files("");

    let concerns = check();
    assert!(matches!(concerns[..], [Incompatibility::Layout { .. }, _]), "{concerns:?}");
    assert_eq!(json!(concerns[1]), json!({"kind": "pop-in-flight", "messages": 3}));
    assert!(fixture.files("") == before);

    fixture.write("config/subscriptionGroup.json", b"?");
    assert!(matches!(check()[..2], [Incompatibility::Layout { .. }, Incompatibility::Unreadable { .. }]));
}

#[test]
fn a_check_of_a_path_without_a_store_makes_none() {
    let nowhere = Fixture::empty();
    assert_eq!(tools::check_take_over(Arc::new(OsDisk), nowhere.config.clone()).unwrap(), []);
    assert!(!nowhere.config.root.exists());
}
