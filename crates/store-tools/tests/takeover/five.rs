//! What Apache 5 keeps that Sprocket does not act on: POP state, and timers and transactions in RocksDB.

use std::sync::Arc;

use serde_json::{Value, json};
use sprocket_protocol::bodies::{GroupConfig, TopicConfig};
use sprocket_protocol::names::TIMER_TOPIC;
use sprocket_protocol::properties::{REAL_QUEUE, REAL_TOPIC, TAGS, TIMER_DUE};
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_state::{Change, CommittedOffsets};
use sprocket_store::disk::OsDisk;
use sprocket_store::{MasterTables, Store, StoreRole};
use sprocket_store_tools::{self as tools, Incompatibility};

use crate::fixture::{Fixture, LATER, NOW, bodies, change, deliver, send};
use crate::pending::{set_timer, with_topic, write_wheel};
use crate::refusals::assert_refused;

const REVIVE: &str = "rmq_sys_REVIVE_LOG_DefaultCluster";
const REVIVE_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";

fn add_topic(store: &Store, topic: &str) {
    change(store, Change::PutTopic(TopicConfig::new(topic, 1, 6)));
}

fn commit(store: &Store, group: &str, topic: &str, offset: u64) {
    let queues = [(0, QueueOffset(offset))].into_iter().collect();
    change(store, Change::Commit(vec![CommittedOffsets { group: group.into(), topic: topic.into(), queues }]));
}

/// Group `g` has popped the four messages of topic `T`.
fn popped() -> (Fixture, Store) {
    let (fixture, store) = with_topic();
    add_topic(&store, REVIVE);
    change(&store, Change::PutGroup(GroupConfig::new("g")));
    (0..4).for_each(|_| _ = send(&store, "T", "popped", &[]));
    commit(&store, "g", "T", 4);
    (fixture, store)
}

/// The checkpoint of that pop, and acks for its messages.
fn pop_record(tag: &'static str, own: Value) -> (&'static str, String) {
    let mut body = json!({"t": "T", "c": "g", "q": 0, "so": 0, "pt": NOW, "bn": "a"});
    body.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
    (tag, body.to_string())
}

fn checkpoint() -> (&'static str, String) {
    pop_record("ck", json!({"bm": 1, "n": 4, "d": [0, 1, 2, 3], "it": 60_000, "sp": false}))
}

fn in_revive_queue(store: &Store, (tag, body): (&str, String)) {
    send(store, REVIVE, &body, &[(TAGS, tag)]);
}

fn as_timer(store: &Store, (tag, body): (&str, String)) -> (LogOffset, Millis) {
    let due = NOW + 60_000;
    let properties = [(TAGS, tag), (REAL_TOPIC, REVIVE), (REAL_QUEUE, "0"), (TIMER_DUE, &due.to_string())];
    (send(store, TIMER_TOPIC, &body, &properties).log_offset, due)
}

#[test]
fn popped_messages_that_are_not_acknowledged_are_counted_wherever_their_checkpoint_is() {
    for (place, is_killed) in ["revive", "wheel", "unread"].into_iter().flat_map(|at| [(at, false), (at, true)]) {
        let (fixture, store) = popped();
        let mut units = Vec::new();
        match place {
            "revive" => in_revive_queue(&store, checkpoint()),
            _ => units.push(as_timer(&store, checkpoint())),
        }
        units.push(as_timer(&store, pop_record("ack", json!({"ao": 1}))));
        // For another pop of the same messages.
        units.push(as_timer(&store, pop_record("ack", json!({"ao": 2, "pt": NOW - 1}))));
        fixture.as_if_apache_ran(store, is_killed);
        write_wheel(&fixture, if place == "unread" { &[] } else { &units }, NOW);
        if is_killed {
            fixture.remove("consumequeue/rmq_sys_wheel_timer");
        }
        assert_refused(&fixture, "group g has popped 2 messages of topic T");
    }
}

#[test]
fn a_store_whose_pops_are_all_acknowledged_or_revived_is_taken_over() {
    for is_revived in [false, true] {
        let (fixture, store) = popped();
        in_revive_queue(&store, checkpoint());
        // Apache's offset never passes the acks that follow the last checkpoint.
        in_revive_queue(&store, pop_record("ack", json!({"ao": 1})));
        if is_revived {
            commit(&store, REVIVE_GROUP, REVIVE, 0);
        } else {
            as_timer(&store, pop_record("bAck", json!({"aol": [2, 3]})));
        }
        fixture.as_if_apache_ran(store, false);
        fixture.write("config/messageRequestMode.json", POP_MODE);
        assert_eq!(bodies(&fixture.open(), "T", 0).len(), 4);
    }
}

const POP_MODE: &[u8] = br#"{"messageRequestModeMap":{"T":{"g":{"mode":"POP"},"h":{"mode":"PULL"}}}}"#;

#[test]
fn retries_that_only_pop_would_deliver_are_counted_under_either_name() {
    for (retries, consumed) in ["%RETRY%g_T", "%RETRY%g+T"].into_iter().flat_map(|name| [(name, 1), (name, 3)]) {
        let (fixture, store) = popped();
        add_topic(&store, retries);
        (0..3).for_each(|_| _ = send(&store, retries, "retry", &[]));
        commit(&store, "g", retries, consumed);
        fixture.as_if_apache_ran(store, false);
        match consumed {
            3 => assert_eq!(bodies(&fixture.open(), retries, 0).len(), 3),
            _ => assert_refused(&fixture, &format!("group g has 2 messages waiting in {retries}")),
        }
    }
}

#[test]
fn the_retries_of_a_group_whose_name_only_looks_like_that_are_no_obstacle() {
    let (fixture, store) = popped();
    change(&store, Change::PutGroup(GroupConfig::new("g_T")));
    add_topic(&store, "%RETRY%g_T");
    send(&store, "%RETRY%g_T", "retry", &[]);
    fixture.as_if_apache_ran(store, false);
    assert_eq!(bodies(&fixture.open(), "%RETRY%g_T", 0), ["retry"]);
}

#[test]
fn an_ordered_pop_counts_until_it_is_acknowledged_or_the_group_has_read_past_it() {
    for (acks, offset, in_flight) in [(0b010, 1, true), (0b111, 1, false), (0b010, 4, false)] {
        let (fixture, store) = popped();
        commit(&store, "g", "T", offset);
        fixture.as_if_apache_ran(store, false);
        let state = format!(r#"{{"table":{{"T@g":{{0:{{"cm":{acks},"o":[1,1,2],"oc":{{}},"popTime":1}}}}}}}}"#);
        fixture.write("config/consumerOrderInfo.json", state.as_bytes());
        match in_flight {
            true => assert_refused(&fixture, "group g has popped 2 messages of topic T"),
            false => drop(fixture.open()),
        }
    }
}

#[test]
fn a_slave_copies_pop_state_but_is_not_promoted_with_it() {
    let (_directory, master) = popped();
    add_topic(&master, "%RETRY%g+T");
    send(&master, "%RETRY%g+T", "retry", &[]);
    in_revive_queue(&master, checkpoint());
    let state = master.state().clone();

    let mut fixture = Fixture::empty();
    fixture.config.role = StoreRole::Replica;
    let slave = fixture.open();
    slave.mirror_afresh(LogOffset(0)).unwrap();
    slave.copy(&master.log_bytes(LogOffset(0)..master.marks().written).unwrap()).unwrap();
    let (topics, groups, offsets) =
        (state.catalog().topic_table(), state.catalog().group_table(), state.offset_table());
    slave.mirror(MasterTables { topics, groups, offsets, ..MasterTables::default() }).unwrap();

    let refusal = slave.lead(None, NOW).unwrap_err().to_string();
    assert!(refusal.contains("popped 3 messages") && refusal.contains("1 messages waiting in"), "{refusal}");
    assert!(!slave.is_leading() && slave.log_summary().own_from.is_none());
    slave.close().unwrap();
}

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
    let (fixture, running) = popped();
    let check = || tools::check_take_over(Arc::new(OsDisk), fixture.config.clone()).unwrap();
    running.checkpoint().unwrap();
    // This one is in the log, and not yet in its queue's file.
    in_revive_queue(&running, checkpoint());
    assert_eq!(check(), []);
    fixture.write("lock", b"lock");
    fixture.write("dledger-n0/data", b"");
    fixture.write("config/messageRequestMode.json", POP_MODE);
    fixture.write("config/subscriptionGroup.json", b"{}");
    let before = fixture.files("");

    let concerns = check();
    assert_eq!(concerns.iter().map(Incompatibility::blocks).collect::<Vec<_>>(), [true, true, false], "{concerns:?}");
    assert_eq!(json!(concerns[1]), json!({"kind": "pop-in-flight", "group": "g", "topic": "T", "messages": 3}));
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
