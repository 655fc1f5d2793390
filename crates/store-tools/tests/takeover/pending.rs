//! Delays, timers and transactions that are under way at the take-over.

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::names::{DECISION_TOPIC, DELAY_TOPIC, HALF_TOPIC, TIMER_TOPIC};
use sprocket_protocol::properties::{REAL_QUEUE, REAL_TOPIC, TIMER_CANCELS, TIMER_DUE, UNIQUE_KEY};
use sprocket_protocol::record::Placement;
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_state::Change;
use sprocket_store::{Decision, Delivery, Store};

use crate::fixture::{Fixture, LATER, NOW, bodies, change, deliver, publish, send};

pub(crate) fn with_topic() -> (Fixture, Store) {
    let fixture = Fixture::empty();
    let store = fixture.open();
    change(&store, Change::PutTopic(TopicConfig::new("T", 1, 6)));
    (fixture, store)
}

/// Holds a message for topic `T`, with its body as its unique key.
fn hold(store: &Store, topic: &str, body: &str, more: &[(&str, &str)]) -> Placement {
    send(store, topic, body, &[&[(REAL_TOPIC, "T"), (REAL_QUEUE, "0"), (UNIQUE_KEY, body)], more].concat())
}

pub(crate) fn set_timer(store: &Store, body: &str, due: Millis) -> Placement {
    hold(store, TIMER_TOPIC, body, &[(TIMER_DUE, &due.to_string())])
}

/// A store as Apache 5 leaves it, with the timers "rolled", "waiting" and "unread" pending.
pub(crate) fn with_apaches_timers() -> Fixture {
    let (fixture, store) = with_topic();
    let recall = [(TIMER_DUE, &*(NOW + 5000).to_string()), (TIMER_CANCELS, "T+recalled")];
    let roll = |times| {
        hold(&store, TIMER_TOPIC, "rolled", &[(TIMER_DUE, &(NOW + 9000).to_string()), ("TIMER_ROLL_TIMES", times)])
    };
    let units = [
        (set_timer(&store, "delivered", NOW - 1000), NOW - 1000),
        (set_timer(&store, "rolled", NOW + 9000), NOW - 1000),
        (roll("1"), NOW),
        (roll("2"), NOW + 9000),
        (set_timer(&store, "recalled", NOW + 5000), NOW + 5000),
        (hold(&store, TIMER_TOPIC, "recall", &recall), NOW + 5000),
        (set_timer(&store, "waiting", NOW), NOW),
    ];
    set_timer(&store, "unread", NOW - 3000);
    fixture.as_if_apache_ran(store, false);

    write_wheel(&fixture, &units.map(|(placement, time)| (placement.log_offset, time)), NOW);
    fixture.write("config/delayOffset.json", b"{\n\t\"offsetTable\":{}\n}");
    fixture
}

/// Apache's wheel, which has read the first records of the timer topic into these units.
pub(crate) fn write_wheel(fixture: &Fixture, units: &[(LogOffset, Millis)], read_until: Millis) {
    let written_at = NOW - 60_000;
    let mut log = Vec::new();
    for (offset, time) in units {
        let delay = (time - written_at) as i32;
        let head = [&52_i32.to_be_bytes()[..], &[0xFF; 8], &1_i32.to_be_bytes(), &written_at.to_be_bytes()];
        log.extend([&head.concat()[..], &delay.to_be_bytes(), &offset.0.to_be_bytes(), &[0; 16]].concat());
    }
    let (length, next) = (log.len() as i64, units.len() as i64);
    log.resize(4096, 0);
    fixture.write("timerlog/00000000000000000000", &log);
    fixture.write("timerwheel", &[0; 64]);
    fixture.write("config/timercheck", &[read_until, length, next, next].map(i64::to_be_bytes).concat());
}

#[test]
fn the_fixtures_pending_delay_is_delivered_once_and_its_transaction_can_be_committed() {
    let fixture = Fixture::unpack();
    let store = fixture.open();
    let number = *store.state().halves.keys().next().unwrap();
    assert!(store.decide(&store.half(number).unwrap().unwrap(), Decision::Commit, NOW).unwrap());
    deliver(&store, LATER);
    assert_eq!(bodies(&store, "Later", 0)[1..], ["pending at the stop"]);
    assert_eq!(bodies(&store, "Tx", 0)[fixture.expected("Tx", 0).len()..], ["undecided"]);
}

#[test]
fn apaches_pending_timers_fire_once_and_never_early_and_no_others_do() {
    let fixture = with_apaches_timers();
    let store = fixture.open();
    // Apache has rounded their times down, by up to a second.
    deliver(&store, NOW + 999);
    assert_eq!(bodies(&store, "T", 0), ["unread"]);
    deliver(&store, LATER);
    assert_eq!(bodies(&store, "T", 0), ["unread", "waiting", "rolled"]);
    assert!(!fixture.path("timerwheel").exists() && !fixture.path("timerlog").exists());
}

#[test]
fn no_snapshot_of_apaches_wheel_is_left_to_fire_a_timer_early() {
    let fixture = with_apaches_timers();
    let snapshots = ["timerwheel.364", "timerwheel.0", "timerwheel.416.tmp"];
    snapshots.iter().for_each(|name| fixture.write(name, &[0; 64]));
    fixture.open().close().unwrap();
    assert!(!snapshots.iter().any(|name| fixture.path(name).exists()));
}

#[test]
fn a_recall_counts_whether_or_not_it_names_the_topic() {
    let (fixture, store) = with_topic();
    for (body, marker) in [("bare", "bare"), ("with topic", "T+with topic"), ("kept", "Other+kept")] {
        set_timer(&store, body, NOW + 5000);
        hold(&store, TIMER_TOPIC, "recall", &[(TIMER_DUE, &(NOW + 5000).to_string()), (TIMER_CANCELS, marker)]);
    }
    fixture.as_if_apache_ran(store, false);
    let store = fixture.open();
    deliver(&store, LATER);
    assert_eq!(bodies(&store, "T", 0), ["kept"]);
}

/// Apache looks for a recalled timer only in the second that the handle names.
#[test]
fn apaches_timer_stays_in_its_second_however_often_the_store_changes_hands() {
    let (fixture, mut store) = with_topic();
    set_timer(&store, "timer", NOW + 5000);
    for _ in 0..2 {
        fixture.as_if_apache_ran(store, false);
        store = fixture.open();
        assert_eq!(store.count_timers().unwrap(), (1, Some(NOW + 5999)));
    }
    assert_eq!(store.deliver_due(NOW + 5999).unwrap(), Delivery { settled: 0, next_due: Some(NOW + 6000) });
    deliver(&store, NOW + 6000);
    assert_eq!(bodies(&store, "T", 0), ["timer"]);
}

#[test]
fn a_handle_that_apache_gave_out_still_recalls_its_timer() {
    let fixture = with_apaches_timers();
    let store = fixture.open();
    assert!(store.recall("T", NOW + 9000, "rolled", NOW).unwrap());
    deliver(&store, LATER);
    assert_eq!(bodies(&store, "T", 0), ["unread", "waiting"]);
}

#[test]
fn a_message_held_for_a_topic_that_has_none_yet_still_arrives() {
    let (fixture, store) = with_topic();
    hold(&store, HALF_TOPIC, "half", &[]);
    hold(&store, DELAY_TOPIC, "delayed", &[]);
    fixture.as_if_apache_ran(store, false);

    let store = fixture.open();
    deliver(&store, LATER);
    store.decide(&store.half(QueueOffset(0)).unwrap().unwrap(), Decision::Commit, LATER).unwrap();
    publish(&store);
    assert_eq!(bodies(&store, "T", 0), ["delayed", "half"]);
}

#[test]
fn a_transaction_is_undecided_once_however_often_apache_wrote_it_again() {
    let (fixture, store) = with_topic();
    for body in ["a", "b", "c", "checked", "decided on check", "checked", "decided on check", "immune"] {
        hold(&store, HALF_TOPIC, body, &[]);
    }
    hold(&store, HALF_TOPIC, "immune", &[("TRAN_PREPARED_QUEUE_OFFSET", "7")]);
    for note in ["0", "1,2,", "6,7,"] {
        send(&store, DECISION_TOPIC, note, &[]);
    }
    fixture.as_if_apache_ran(store, true);

    let store = fixture.open();
    assert_eq!(store.state().halves.keys().collect::<Vec<_>>(), [&QueueOffset(5)]);
    // Apache, given the store back, must not ask about the others either.
    assert_eq!(bodies(&store, DECISION_TOPIC, 0)[3..], ["3", "4", "8"]);
}
