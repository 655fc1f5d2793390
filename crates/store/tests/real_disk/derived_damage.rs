//! Damage to queues and to the key index is noticed, and what it struck is derived again from the log.

use std::fs;

use sprocket_protocol::properties::{KEYS, TAGS};
use sprocket_protocol::record::Record;
use sprocket_protocol::{QueueOffset, tag_code};
use sprocket_store::{Pull, ReadTier};

use crate::fixture::{Fixture, START, numbers, pull, query, text};
use crate::messages::Tag;

const QUEUE_FILE: &str = "consumequeue/T/0/00000000000000000000";

pub(crate) fn flip(store: &Fixture, file: &str, bit: usize) {
    store.overwrite(file, bit as u64 / 8, &[store.bytes(file)[bit / 8] ^ 1 << (bit % 8)]);
}

fn tagged(store: &Fixture, tag: &'static str) -> Vec<String> {
    let found = store.read(&Pull { filter: Some(&Tag(tag)), ..pull("T", 0) }, ReadTier::Disk).unwrap().unwrap();
    found.records.iter().map(|bytes| text(&Record::parse(bytes).unwrap())).collect()
}

/// The hashes of these two tags differ in one bit.
fn store_with_tags() -> Fixture {
    let store = Fixture::new();
    for (body, tag) in [("a", "TagA"), ("b", "TagA"), ("c", "TagC")] {
        store.send_with("T", body, TAGS, tag);
    }
    store.checkpoint().unwrap();
    store
}

#[test]
fn no_flipped_bit_in_a_queue_entry_hides_its_message_from_a_filter() {
    let store = store_with_tags();
    let sound = store.bytes(QUEUE_FILE);
    for bit in (20 * 8..40 * 8).rev() {
        flip(&store, QUEUE_FILE, bit);
        assert_eq!((tagged(&store, "TagA"), tagged(&store, "TagC")), (vec!["a".into(), "b".into()], vec!["c".into()]));
        store.rebuild_queue_files();
        assert_eq!(store.bytes(QUEUE_FILE), sound, "bit {bit} is not mended");
    }
}

#[test]
fn an_entry_without_a_checksum_rules_no_message_out() {
    let store = store_with_tags();
    store.overwrite(QUEUE_FILE, 32, &tag_code("TagC").to_be_bytes());
    assert_eq!(tagged(&store, "TagA"), ["a", "b"]);
    store.overwrite(QUEUE_FILE, 20, &[0; 8]);
    assert_eq!(tagged(&store, "TagA"), ["a", "b"]);
}

#[test]
fn no_flipped_bit_in_the_entry_of_a_delay_makes_it_late() {
    for bit in 0..20 * 8 {
        let mut store = Fixture::new();
        store.delay("d", 2);
        store.checkpoint().unwrap();
        flip(&store, "consumequeue/SCHEDULE_TOPIC_XXXX/1/00000000000000000000", bit);
        store.advance_to(START + 3_600_000);
        assert_eq!(store.bounds("T", 0).end, QueueOffset(0), "bit {bit}");
        store.advance_to(START + 3_600_001);
        assert_eq!(store.bodies("T"), ["d"], "bit {bit}");
    }
}

#[test]
fn no_flipped_bit_in_the_key_index_hides_a_message_from_a_query() {
    let mut store = Fixture::with(|config| config.geometry.index_entries = 6);
    // A record's keys are split between the first file and the second.
    (0..4).for_each(|number| _ = store.send_with("T", &number.to_string(), KEYS, &format!("all {number}")));
    store.restart();
    for name in store.names("index") {
        let file = format!("index/{name}");
        let sound = store.bytes(&file);
        let (slots, entries) = (40..40 + 7 * 4, 40 + 7 * 4 + 20..sound.len() - 2 * 20);
        for byte in slots.chain(entries) {
            flip(&store, &file, byte * 8 + byte % 3);
            assert_eq!(store.find(query("T", "all")), numbers(0..4), "byte {byte} of {file}");
            numbers(0..4).into_iter().for_each(|key| assert_eq!(store.find(query("T", &key)), [key]));
            assert_eq!(store.bytes(&file), sound, "byte {byte} of {file} is not mended");
        }
    }
}

#[test]
fn new_keys_do_not_build_on_a_damaged_slot() {
    let mut store = Fixture::new();
    store.send_with("T", "0", KEYS, "k");
    store.stop();
    store.overwrite(&format!("index/{}", store.names("index")[0]), 40, &[0; 7 * 4]);
    store.open().unwrap();
    store.send_with("T", "1", KEYS, "k");
    store.checkpoint().unwrap();
    store.always(|store| assert_eq!(store.find(query("T", "k")), numbers(0..2)));
}

#[test]
fn queue_and_index_files_that_are_removed_under_the_broker_are_made_again() {
    let mut store = Fixture::new();
    store.send_numbers(0..30);
    store.restart();
    for directory in ["consumequeue/T/0", "index"] {
        store.names(directory).iter().for_each(|name| fs::remove_file(store.path(directory).join(name)).unwrap());
    }
    store.send_numbers(30..40);
    store.checkpoint().unwrap();
    store.always(|store| {
        assert_eq!(store.bodies("T"), numbers(0..40));
        numbers(0..40).into_iter().for_each(|key| assert_eq!(store.find(query("T", &key)), [key]));
    });
}

/// After a crash in the next checkpoint, the snapshot would take the new file for the one that it names.
#[test]
fn the_name_of_a_removed_timer_run_is_not_given_to_another() {
    let store = Fixture::new();
    store.timer("first", START + 100);
    store.checkpoint().unwrap();
    let removed = store.names("sprocket/timers");
    fs::remove_file(store.path("sprocket/timers").join(&removed[0])).unwrap();
    store.timer("second", START + 200);
    store.checkpoint().unwrap();
    assert!(store.names("sprocket/timers") > removed);
}
