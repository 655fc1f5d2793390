//! Preparing a store for Apache.

use std::sync::Arc;

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::names::{TIMER_TOPIC, retry_topic};
use sprocket_state::Change;
use sprocket_store::Store;
use sprocket_store::disk::OsDisk;
use sprocket_store_tools::{self as tools, ApacheVersion, Error, HandBackError};

use crate::fixture::{Fixture, LATER, NOW, bodies, change, deliver, send};
use crate::pending::{set_timer, with_topic};

pub(crate) fn hand_back(fixture: &Fixture, to: ApacheVersion) -> Result<u64, Error> {
    tools::hand_back(Arc::new(OsDisk), fixture.config.clone(), to, NOW)
}

pub(crate) fn obstacle(fixture: &Fixture, to: ApacheVersion) -> HandBackError {
    match hand_back(fixture, to) {
        Err(Error::HandBack(obstacle)) => obstacle,
        other => panic!("{other:?}"),
    }
}

fn stop(store: Store) {
    store.close().unwrap();
}

/// The timers that Apache 5 would read into its wheel.
fn timers_for_apache(fixture: &Fixture) -> Vec<String> {
    let progress = fixture.read("config/timercheck");
    assert_eq!((progress.len(), &progress[16..24]), (4096, &progress[24..32]));
    let first = u64::from_be_bytes(progress[16..24].try_into().unwrap());
    let store = fixture.open();
    let timers = bodies(&store, TIMER_TOPIC, 0).split_off(first as usize);
    stop(store);
    timers
}

/// The timer "pending" comes after `more` others that are pending too, and before some that are settled.
fn with_mixed_timers(more: usize) -> Fixture {
    let (fixture, store) = with_topic();
    (0..more).for_each(|_| _ = set_timer(&store, "more", 2 * LATER + 1));
    for (body, wait) in [("delivered first", 1), ("pending", 9001), ("delivered", 2), ("recalled", 5001)] {
        set_timer(&store, body, NOW + wait);
    }
    assert!(store.recall("T", NOW + 5001, "recalled", NOW).unwrap());
    deliver(&store, NOW + 2);
    stop(store);
    fixture
}

#[test]
fn after_a_plain_stop_apache_sees_just_the_pending_timers_if_they_are_few() {
    assert_eq!(timers_for_apache(&with_mixed_timers(0)), ["pending"]);
}

#[test]
fn of_many_timers_a_plain_stop_loses_none_and_an_export_leaves_out_the_settled_ones() {
    let fixture = with_mixed_timers(10_000);
    assert_eq!(timers_for_apache(&fixture)[9999..], ["more", "delivered first", "pending", "delivered", "recalled"]);
    assert_eq!(hand_back(&fixture, ApacheVersion::Five).unwrap(), 10_001);
    assert_eq!(timers_for_apache(&fixture), [&["pending"][..], &["more"; 10_000]].concat());
}

#[test]
fn after_an_export_apache_sees_just_the_pending_timers_and_so_does_sprocket() {
    for apache_runs in [false, true] {
        let fixture = with_mixed_timers(0);
        assert_eq!(hand_back(&fixture, ApacheVersion::Five).unwrap(), 1);
        assert_eq!(hand_back(&fixture, ApacheVersion::Five).unwrap(), 1);
        assert_eq!(timers_for_apache(&fixture), ["pending"]);
        if apache_runs {
            fixture.write("lock", b"lock");
        }
        let store = fixture.open();
        deliver(&store, NOW + 9000);
        assert_eq!(bodies(&store, "T", 0), ["delivered first", "delivered"]);
        deliver(&store, NOW + 9001);
        deliver(&store, LATER);
        assert_eq!(bodies(&store, "T", 0), ["delivered first", "delivered", "pending"]);
    }
}

#[test]
fn pending_timers_stand_in_the_way_of_four_until_they_are_delivered() {
    let fixture = with_mixed_timers(0);
    assert_eq!(obstacle(&fixture, ApacheVersion::Four), HandBackError::PendingTimers(1));
    assert!(!fixture.path("abort").exists());
    let store = fixture.open();
    deliver(&store, LATER);
    stop(store);
    assert_eq!(hand_back(&fixture, ApacheVersion::Four).unwrap(), 0);
}

#[test]
fn a_long_topics_records_stand_in_the_way_of_four_even_once_it_is_deleted() {
    let (fixture, store) = with_topic();
    let topic = retry_topic(&"g".repeat(150));
    change(&store, Change::PutTopic(TopicConfig::new(&topic, 1, 6)));
    send(&store, &topic, "retry", &[]);
    change(&store, Change::DeleteTopic(topic.as_str().into()));
    stop(store);
    assert_eq!(obstacle(&fixture, ApacheVersion::Four), HandBackError::LongTopic(topic.into()));
    hand_back(&fixture, ApacheVersion::Five).unwrap();

    let store = fixture.open();
    (0..3).for_each(|_| _ = send(&store, "T", &"x".repeat(65_000), &[]));
    stop(store);
    hand_back(&fixture, ApacheVersion::Four).unwrap();
}

#[test]
fn a_ban_stands_in_the_way_of_four() {
    let (fixture, store) = with_topic();
    change(&store, Change::Ban { group: "g".into(), topic: "T".into(), banned: true });
    stop(store);
    assert_eq!(obstacle(&fixture, ApacheVersion::Four), HandBackError::Ban { group: "g".into(), topic: "T".into() });
}

#[test]
fn only_a_store_that_sprocket_stopped_cleanly_is_handed_back() {
    let fixture = Fixture::unpack();
    assert_eq!(obstacle(&fixture, ApacheVersion::Five), HandBackError::NotOurs);
    drop(fixture.open());
    assert_eq!(obstacle(&fixture, ApacheVersion::Five), HandBackError::UncleanStop);
}

#[test]
fn a_wrong_path_changes_nothing() {
    let nowhere = Fixture::empty();
    assert_eq!(obstacle(&nowhere, ApacheVersion::Five), HandBackError::NotOurs);
    assert!(!nowhere.config.root.exists());

    let mut fixture = with_mixed_timers(0);
    let before = fixture.files("");
    fixture.config.log_directory = Some(fixture.path("elsewhere"));
    assert!(matches!(hand_back(&fixture, ApacheVersion::Five), Err(Error::MissingLog { .. })));
    assert!(fixture.files("") == before);
}

#[test]
fn damage_at_which_apache_would_cut_the_log_is_reported() {
    let (fixture, store) = with_topic();
    let first = send(&store, "T", "first", &[]);
    send(&store, "T", "second", &[]);
    stop(store);
    fixture.patch_log(first.log_offset.0 + 90, b"?");
    assert!(
        matches!(hand_back(&fixture, ApacheVersion::Five), Err(Error::Store(sprocket_store::Error::DamagedLog { offset, .. })) if offset == first.log_offset)
    );
}
