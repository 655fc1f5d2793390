//! Taking stores over from Apache and handing them back. `interop/run handover` does the same with real brokers.
//!
//! The fixture is a store that Apache 4.9.8 wrote and stopped cleanly, with what it holds in `expected.json`.

mod crashes;
mod faults;
mod five;
mod fixture;
mod handback;
mod owner;
mod pending;
mod pop;
mod refusals;

use sprocket_protocol::QueueOffset;
use sprocket_protocol::bodies::TopicConfig;
use sprocket_state::Change;

use fixture::{Fixture, LATER, bodies, change, send};

#[test]
fn a_stopped_store_keeps_its_messages_keys_topics_groups_and_offsets() {
    let fixture = Fixture::unpack();
    let store = fixture.open();
    fixture.assert_intact(&store);
    assert_eq!(store.state().topic("Orders").unwrap().write_queue_nums, 4);
    assert!(store.state().groups.contains_key("billing"));
}

#[test]
fn a_scrub_finds_nothing_in_apaches_files_and_leaves_what_follows_its_blanks() {
    let fixture = Fixture::unpack();
    let (path, bytes) = fixture.files("commitlog").pop_first().unwrap();
    fixture
        .patch_log(path.file_name().unwrap().to_str().unwrap().parse::<u64>().unwrap() + bytes.len() as u64 - 1, b"?");
    let store = fixture.open();
    store.checkpoint().unwrap();
    let log = fixture.files("commitlog");
    assert!((0..1000).any(|_| store.scrub(1 << 20, LATER).map(|_| store.scrub_status().passes == 1).unwrap()));
    let status = store.scrub_status();
    assert_eq!((status.mended, status.damaged_files, store.damage().offsets), (0, vec![], vec![]));
    assert!(fixture.files("commitlog") == log);
}

#[test]
fn a_killed_store_is_derived_again_from_its_log() {
    let fixture = Fixture::unpack();
    fixture.write("abort", b"");
    fixture.patch("consumequeue/Orders/2/00000000000000002000", 200, &[0; 1800]);
    fixture.assert_intact(&fixture.open());
}

#[test]
fn a_store_that_was_taken_over_carries_on_across_restarts_and_a_rebuild() {
    let fixture = Fixture::unpack();
    let store = fixture.open();
    let end = store.bounds("ns%Audit_log", 0).end;
    assert_eq!(send(&store, "ns%Audit_log", "ours", &[]).queue_offset, end);
    drop(store);
    fixture.open().close().unwrap();
    fixture.remove("sprocket/snapshot");

    let store = fixture.open();
    fixture.assert_intact(&store);
    assert_eq!(bodies(&store, "ns%Audit_log", 0)[end.0 as usize..], ["ours"]);
}

#[test]
fn losing_all_of_sprockets_own_files_loses_none_of_apaches_records() {
    let fixture = Fixture::unpack();
    fixture.open().close().unwrap();
    fixture.remove("sprocket");
    fixture.assert_intact(&fixture.open());
}

#[test]
fn a_clean_take_over_reads_only_the_end_of_the_log() {
    let fixture = Fixture::unpack();
    fixture.write("commitlog/00000000000000065536", &[0xFF; 65536]);
    let store = fixture.open();
    // A scan would have put fillers in the place of that file's messages.
    let entries = store.entries("Orders", 0, QueueOffset(0), 1000).unwrap();
    assert!(entries.iter().any(|entry| (65536..131_072).contains(&entry.offset.0)));
    assert!(!entries.iter().any(|entry| entry.is_filler()));
}

#[test]
fn what_apache_changed_counts_and_sprockets_earlier_state_does_not() {
    let fixture = Fixture::unpack();
    let before = ["config/topics.json", "config/consumerOffset.json"].map(|name| (name, fixture.read(name)));
    let store = fixture.open();
    change(&store, Change::PutTopic(TopicConfig::new("Stale", 1, 6)));
    store.close().unwrap();
    drop(store);
    before.iter().for_each(|(name, json)| fixture.write(name, json));
    fixture.write("lock", b"lock");
    fixture.write("abort", b"");

    let store = fixture.open();
    fixture.assert_intact(&store);
    assert!(store.state().topic("Stale").is_none());
}

#[test]
fn a_topic_that_apache_deleted_and_made_again_does_not_get_its_old_messages_back() {
    for (is_killed, new_messages) in [(false, 0), (false, 2), (true, 0), (true, 2)] {
        let fixture = Fixture::empty();
        let store = fixture.open();
        change(&store, Change::PutTopic(TopicConfig::new("T", 1, 6)));
        (0..3).for_each(|_| _ = send(&store, "T", "old", &[]));
        change(&store, Change::DeleteTopic("T".into()));
        change(&store, Change::PutTopic(TopicConfig::new("T", 1, 6)));
        (0..new_messages).for_each(|_| _ = send(&store, "T", "new", &[]));
        fixture.as_if_apache_ran(store, is_killed);

        let store = fixture.open();
        assert_eq!(bodies(&store, "T", 0), ["new"].repeat(new_messages));
        store.close().unwrap();
        drop(store);
        fixture.remove("sprocket/snapshot");
        assert_eq!(bodies(&fixture.open_at(LATER).unwrap(), "T", 0), ["new"].repeat(new_messages));
    }
}

#[test]
fn a_ban_is_kept() {
    let fixture = Fixture::unpack();
    fixture.write("config/subscriptionGroup.json", br#"{"forbiddenTable":{"billing":{"Orders":4,"Later":0}}}"#);
    let store = fixture.open();
    assert!(store.catalog().is_banned("billing", "Orders"));
    assert!(!store.catalog().is_banned("billing", "Later"));
}
