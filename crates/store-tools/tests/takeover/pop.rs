//! What Apache's POP consumers hold at a take-over, and Sprocket's at a hand-back.

use serde_json::{Value, json};
use sprocket_protocol::bodies::{GroupConfig, RequestMode, TopicConfig};
use sprocket_protocol::names::TIMER_TOPIC;
use sprocket_protocol::properties::{REAL_QUEUE, REAL_TOPIC, TAGS, TIMER_DUE};
use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, Millis, Name, QueueOffset};
use sprocket_state::{Change, CommittedOffsets, ReceiptStatus};
use sprocket_store::{Expiry, LeaseReceipt, MasterTables, Pop, QueueChoice, ReadTier, Shortfall, Store, StoreRole};
use sprocket_store_tools::{ApacheVersion, HandBackError};

use crate::fixture::{Fixture, NOW, bodies, change, publish, send};
use crate::handback::{hand_back, obstacle};
use crate::pending::{with_topic, write_wheel};

/// When the leases of `checkpoint` have run out.
const OVERDUE: Millis = NOW + 60_001;

const REVIVE: &str = "rmq_sys_REVIVE_LOG_DefaultCluster";
const REVIVE_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";

pub(crate) fn add_topic(store: &Store, topic: &str) {
    change(store, Change::PutTopic(TopicConfig::new(topic, 1, 6)));
}

fn commit(store: &Store, group: &str, topic: &str, offset: u64) {
    let queues = [(0, QueueOffset(offset))].into_iter().collect();
    change(store, Change::Commit(vec![CommittedOffsets { group: group.into(), topic: topic.into(), queues }]));
}

/// Group `g` has popped the four messages of topic `T`.
pub(crate) fn popped() -> (Fixture, Store) {
    let (fixture, store) = with_topic();
    add_topic(&store, REVIVE);
    change(&store, Change::PutGroup(GroupConfig::new("g")));
    ["0", "1", "2", "3"].iter().for_each(|body| _ = send(&store, "T", body, &[]));
    commit(&store, "g", "T", 4);
    (fixture, store)
}

/// The checkpoint of that pop, and acks for its messages.
fn pop_record(tag: &'static str, own: Value) -> (&'static str, String) {
    let mut body = json!({"t": "T", "c": "g", "q": 0, "so": 0, "pt": NOW, "bn": "a"});
    body.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
    (tag, body.to_string())
}

pub(crate) fn checkpoint() -> (&'static str, String) {
    pop_record("ck", json!({"bm": 1, "n": 4, "d": [0, 1, 2, 3], "it": 60_000, "sp": false}))
}

pub(crate) fn in_revive_queue(store: &Store, (tag, body): (&str, String)) {
    send(store, REVIVE, &body, &[(TAGS, tag)]);
}

fn as_timer(store: &Store, (tag, body): (&str, String)) -> (LogOffset, Millis) {
    let due = NOW + 60_000;
    let properties = [(TAGS, tag), (REAL_TOPIC, REVIVE), (REAL_QUEUE, "0"), (TIMER_DUE, &due.to_string())];
    (send(store, TIMER_TOPIC, &body, &properties).log_offset, due)
}

/// The bodies that group `g` is given.
fn pop(store: &Store, is_ordered: bool, now: Millis) -> Vec<String> {
    let (group, topic) = (Name::from("g"), Name::from("T"));
    let pop = Pop {
        group: &group,
        topic: &topic,
        queues: QueueChoice::Any(0),
        is_ordered,
        starts_at_first: true,
        max_messages: 32,
        max_bytes: 1 << 20,
        filter: None,
        invisible_for: Some(60_000),
        max_pending: 1 << 20,
        max_redeliveries: None,
        repeated: &[],
    };
    let mut attempts = std::iter::repeat_with(|| store.pop(&pop, ReadTier::Disk, now, &mut |_| true).unwrap());
    let popped = attempts.find(|it| !it.messages.is_empty() || !matches!(it.shortfall, Some(Shortfall::Unfinished)));
    publish(store);
    let body = |record| String::from_utf8(Record::parse(record).unwrap().message.body.bytes.to_vec()).unwrap();
    popped.unwrap().messages.iter().map(|message| body(&message.record)).collect()
}

/// With the receipt of a pop at `NOW`.
fn ack(store: &Store, offset: u64) {
    let receipt =
        LeaseReceipt { group: "g".into(), topic: "T".into(), queue: 0, offset: QueueOffset(offset), popped_at: NOW };
    assert!(matches!(store.acknowledge(&[receipt], NOW).unwrap()[..], [ReceiptStatus::Valid(_)]));
    publish(store);
}

/// Takes the store over, and then loses all but the log.
fn reopened(fixture: &Fixture) -> Store {
    fixture.open().close().unwrap();
    fixture.remove("sprocket/snapshot");
    fixture.open()
}

#[test]
fn popped_messages_keep_their_deadline_and_receipt_wherever_their_checkpoint_is() {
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
        let store = reopened(&fixture);
        assert_eq!(store.state().leases.pending(), 2, "{place}");
        assert_eq!(pop(&store, false, NOW), [""; 0], "{place}");
        ack(&store, 3);
        assert_eq!(pop(&store, false, OVERDUE), ["2"], "{place}");
    }
}

#[test]
fn what_is_acknowledged_or_revived_does_not_come_again() {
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
        assert_eq!(pop(&fixture.open(), false, OVERDUE), [""; 0]);
    }
}

#[test]
fn a_second_take_over_does_not_read_the_same_checkpoints_again() {
    let (fixture, store) = popped();
    in_revive_queue(&store, checkpoint());
    fixture.as_if_apache_ran(store, false);
    let store = fixture.open();
    (1..4).for_each(|offset| ack(&store, offset));
    fixture.as_if_apache_ran(store, false);
    assert_eq!(pop(&fixture.open(), false, OVERDUE), [""; 0]);
}

#[test]
fn request_modes_come_from_apaches_file_and_go_back_into_it() {
    let (fixture, store) = popped();
    fixture.as_if_apache_ran(store, false);
    let file = "config/messageRequestMode.json";
    fixture.write(file, br#"{"messageRequestModeMap":{"T":{"g":{"mode":"POP","popShareQueueNum":2}}}}"#);
    let store = reopened(&fixture);
    assert_eq!(
        store.state().modes.value("g", "T").map(|it| (it.mode, it.pop_share_queue_num)),
        Some((RequestMode::Pop, 2))
    );
    store.close().unwrap();
    let written: Value = serde_json::from_slice(&fixture.read(file)).unwrap();
    let expected = json!({"consumerGroup": "g", "mode": "POP", "popShareQueueNum": 2, "topic": "T"});
    assert_eq!(written["messageRequestModeMap"]["T"]["g"], expected);
}

#[test]
fn retries_are_delivered_under_either_name_of_their_topic_even_once_their_file_has_expired() {
    for retries in ["%RETRY%g_T", "%RETRY%g+T"] {
        let (fixture, store) = popped();
        add_topic(&store, retries);
        ["done", "r1", "r2"].iter().for_each(|body| _ = send(&store, retries, body, &[]));
        commit(&store, "g", retries, 1);
        fixture.as_if_apache_ran(store, false);
        let store = reopened(&fixture);
        expire_everything(&store);
        assert_eq!(pop(&store, false, NOW), ["r1", "r2"]);
    }
}

#[test]
fn retries_go_with_their_topic() {
    let (fixture, store) = popped();
    add_topic(&store, "%RETRY%g+T");
    send(&store, "%RETRY%g+T", "retry", &[]);
    fixture.as_if_apache_ran(store, false);
    let store = fixture.open();
    change(&store, Change::DeleteTopic("T".into()));
    add_topic(&store, "T");
    assert_eq!(pop(&store, false, NOW), [""; 0]);
}

#[test]
fn the_retries_of_a_group_whose_name_only_looks_like_that_stay_its_own() {
    let (fixture, store) = popped();
    change(&store, Change::PutGroup(GroupConfig::new("g_T")));
    add_topic(&store, "%RETRY%g_T");
    send(&store, "%RETRY%g_T", "retry", &[]);
    fixture.as_if_apache_ran(store, false);
    let store = fixture.open();
    assert_eq!((bodies(&store, "%RETRY%g_T", 0), pop(&store, false, NOW)), (vec!["retry".into()], vec![]));
}

#[test]
fn an_ordered_batch_blocks_its_queue_until_it_is_acknowledged_or_the_group_has_read_past_it() {
    for (acks, offset, at_once, later) in [(0b10, 0, "", "0"), (0b11, 2, "23", ""), (0b10, 3, "3", "")] {
        let (fixture, store) = popped();
        commit(&store, "g", "T", offset);
        fixture.as_if_apache_ran(store, false);
        let batch = format!(r#"{{"cm":{acks},"o":[0,1],"oc":{{}},"popTime":{NOW},"i":1000}}"#);
        fixture.write("config/consumerOrderInfo.json", format!(r#"{{"table":{{"T@g":{{0:{batch}}}}}}}"#).as_bytes());
        let store = reopened(&fixture);
        assert_eq!([NOW, NOW + 1001].map(|now| pop(&store, true, now).concat()), [at_once, later]);
    }
}

#[test]
fn a_slave_of_apaches_is_promoted_with_its_masters_pops() {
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

    slave.lead(None, NOW).unwrap();
    slave.raise_feature_level(slave.max_feature_level(), NOW).unwrap();
    publish(&slave);
    assert_eq!(pop(&slave, false, OVERDUE), ["1", "2", "3", "retry"]);
}

fn expire_everything(store: &Store) {
    let (end, padding) = (store.marks().written, "x".repeat(40_000));
    add_topic(store, "Padding");
    (0..4).for_each(|_| _ = send(store, "Padding", &padding, &[]));
    store.expire(Expiry { max_bytes: Some(0), ..Expiry::default() }, NOW).unwrap();
    publish(store);
    assert!(store.marks().start >= end);
}

/// Group `g` has popped four messages from Sprocket, and acknowledged the first and the third.
fn leased(is_ordered: bool, has_expired: bool) -> Fixture {
    let (fixture, store) = popped();
    commit(&store, "g", "T", 0);
    pop(&store, is_ordered, NOW);
    [0, 2].into_iter().for_each(|offset| ack(&store, offset));
    if has_expired {
        expire_everything(&store);
    }
    store.close().unwrap();
    fixture
}

#[test]
fn apache_goes_on_from_the_first_message_that_is_not_acknowledged() {
    let fixture = leased(false, false);
    hand_back(&fixture, ApacheVersion::Five).unwrap();
    fixture.write("lock", b"lock");
    assert_eq!(pop(&fixture.open(), false, NOW), ["1", "2", "3"]);
}

#[test]
fn popped_messages_that_have_left_their_queue_go_where_apache_will_read_them() {
    for (apache, retries) in [(ApacheVersion::Four, "%RETRY%g"), (ApacheVersion::Five, "%RETRY%g_T")] {
        let fixture = leased(false, true);
        (0..2).for_each(|_| _ = hand_back(&fixture, apache).unwrap());
        let store = fixture.open();
        assert_eq!(bodies(&store, retries, 0), ["1", "3"]);
        assert_eq!(store.state().offset("g", retries, 0), Some(QueueOffset(0)));
    }
    assert!(matches!(obstacle(&leased(true, true), ApacheVersion::Five), HandBackError::OrderedPops { .. }));
}
