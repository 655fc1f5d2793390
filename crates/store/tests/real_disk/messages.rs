//! Appending, and every way of reading back.

use sprocket_protocol::names::STATE_TOPIC;
use sprocket_protocol::properties::{KEYS, Properties, TAGS, UNIQUE_KEY};
use sprocket_protocol::record::{Message, Record, flags};
use sprocket_protocol::{LogOffset, QueueOffset, tag_code};
use sprocket_state::Change;
use sprocket_store::{Error, Filter, KeyQuery, Pull, QueueId, ReadTier};

use crate::fixture::{FILE_SIZE, Fixture, START, numbers, pull, query, text};
use crate::stages::stage;

pub(crate) struct Tag(pub(crate) &'static str);

impl Filter for Tag {
    fn may_accept(&self, code: i64) -> bool {
        code == tag_code(self.0)
    }

    fn accepts(&self, properties: Properties<'_>) -> bool {
        properties.get(TAGS) == Some(self.0)
    }
}

#[test]
fn messages_come_back_in_order_across_log_and_queue_files() {
    let mut store = Fixture::new();
    let placements = store.send_numbers(0..100);
    assert!(placements.iter().map(|placement| placement.queue_offset.0).eq(0..100));
    assert!(store.marks().written.0 > 2 * FILE_SIZE);
    store.always(|store| assert_eq!(store.bodies("T"), numbers(0..100)));
    assert_eq!(store.send("T", "next").queue_offset, QueueOffset(100));
}

#[test]
fn a_message_is_hidden_until_it_is_published() {
    let store = Fixture::new();
    let placement = store.sequencer(START).unwrap().append(&Message::new("T", b"a")).unwrap();
    let written = store.close_batch().unwrap();
    assert_eq!(written.arrivals, [QueueId { topic: "T".into(), queue: 0 }]);
    store.checkpoint().unwrap();
    assert!(store.bodies("T").is_empty() && store.message_at(placement.log_offset).unwrap().is_none());
    store.publish(written.end);
    assert_eq!(store.bodies("T"), ["a"]);
}

#[test]
fn queues_that_are_first_written_out_of_order_keep_their_own_offsets() {
    let mut store = Fixture::new();
    store.create("U");
    for (topic, queue) in [("U", 1), ("T", 3), ("T", 1), ("U", 1), ("T", 3), ("T", 0), ("T", 3)] {
        store.append(Message { queue, ..Message::new(topic, b"x") });
    }
    store.change(Change::DeleteTopic("U".into()));
    store.append(Message { queue: 1, ..Message::new("T", b"x") });
    store.always(|store| assert_eq!([0, 1, 2, 3].map(|queue| store.bounds("T", queue).end.0), [1, 2, 0, 3]));
}

#[test]
fn only_what_this_process_wrote_is_read_without_the_disk() {
    let mut store = Fixture::new();
    store.send("T", "old");
    store.restart();
    store.send("T", "new");
    assert!(store.read(&pull("T", 0), ReadTier::Memory).unwrap().is_none());
    assert_eq!(store.read(&pull("T", 1), ReadTier::Memory).unwrap().unwrap().records.len(), 1);
}

#[test]
#[cfg(target_os = "linux")]
fn a_recent_record_that_has_left_the_page_cache_is_left_to_a_thread_that_may_wait() {
    let store = Fixture::with(|config| (config.log_file_size, config.recent_bytes) = (64 << 20, 64 << 20));
    store.send("T", "first");
    (0..20).for_each(|_| _ = store.send("T", &"x".repeat(1 << 20)));
    store.sync().unwrap();
    let log = std::fs::File::open(store.path("commitlog/00000000000000000000")).unwrap();
    rustix::fs::fadvise(&log, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    let has_no_disk = rustix::fs::fstatfs(&log).unwrap().f_type == libc::TMPFS_MAGIC;

    let read = |reach| store.read(&Pull { max_messages: 1, ..pull("T", 0) }, reach).unwrap().map(|found| found.records);
    assert_eq!(read(ReadTier::Memory).is_some(), has_no_disk);
    let from_disk = read(ReadTier::Disk).unwrap();
    assert_eq!(text(&Record::parse(&from_disk[0]).unwrap()), "first");
    assert_eq!(read(ReadTier::Memory), Some(from_disk));
    assert_eq!(read(ReadTier::End), None, "it is cached, but 20 MiB back");
    assert_eq!(store.read(&pull("T", 20), ReadTier::End).unwrap().unwrap().records.len(), 1);
}

#[test]
#[cfg(target_os = "linux")]
fn a_large_sync_takes_the_next_files_space_and_a_crash_then_loses_nothing() {
    use std::os::unix::fs::MetadataExt;
    let mut store = Fixture::with(|config| config.log_file_size = 8 << 20);
    let body = "x".repeat(1 << 20);
    (0..5).for_each(|_| _ = store.sequencer(START).unwrap().append(&Message::new("T", body.as_bytes())).unwrap());
    let end = store.close_batch().unwrap().end;
    assert_eq!(store.names("commitlog").len(), 1);
    store.sync().unwrap();
    assert!(store.path("commitlog/00000000000008388608").metadata().unwrap().blocks() * 512 >= 5 << 20);
    store.crash();
    assert_eq!((store.marks().written, store.bodies("T").len()), (end, 5));
    store.send("T", "next");
    let restart = store.message_at(end).unwrap().unwrap();
    assert_eq!(Change::decode(restart.record().message.body.bytes).unwrap(), Change::UncleanRestart(end));
}

#[test]
fn a_filter_that_meets_properties_which_are_not_text_reports_the_damage() {
    let store = Fixture::new();
    store.send_with("T", "a", TAGS, "red");
    store.overwrite_log(LogOffset(store.marks().written.0 - 2), &[0xFF]);
    let read = store.read(&Pull { filter: Some(&Tag("red")), ..pull("T", 0) }, ReadTier::Disk);
    assert!(matches!(read, Err(Error::DamagedLog { .. })), "{read:?}");
}

#[test]
fn a_damaged_record_is_not_served_from_the_page_cache_either() {
    for has_crc in [true, false] {
        let store = Fixture::with(|config| config.append_record_crc = has_crc);
        store.overwrite_log(store.send("T", "abc").log_offset + 88, b"x");
        assert!(store.read(&pull("T", 0), ReadTier::End).unwrap().is_none());
        assert!(matches!(store.read(&pull("T", 0), ReadTier::Disk), Err(Error::DamagedLog { .. })));
    }
}

#[test]
fn a_pull_keeps_to_its_limits_but_always_gets_one_message() {
    let store = Fixture::new();
    store.send_numbers(0..10);
    let next = |pull| store.read(&pull, ReadTier::Disk).unwrap().unwrap().next.0;
    assert_eq!(next(Pull { max_messages: 3, ..pull("T", 2) }), 5);
    assert_eq!(next(Pull { max_bytes: 1, ..pull("T", 2) }), 3);
}

#[test]
fn a_pull_beyond_the_end_gets_nothing_and_learns_where_the_end_is() {
    let store = Fixture::new();
    store.send_numbers(0..3);
    let found = store.read(&pull("T", 10), ReadTier::Disk).unwrap().unwrap();
    assert_eq!((found.records.len(), found.bounds.visible), (0, QueueOffset(3)));
}

#[test]
fn a_filter_tells_tags_with_equal_hashes_apart() {
    let mut store = Fixture::new();
    ["Aa", "BB", "other", "Aa"].iter().for_each(|tag| _ = store.send_with("T", tag, TAGS, tag));
    store.always(|store| {
        let found = store.read(&Pull { filter: Some(&Tag("BB")), ..pull("T", 0) }, ReadTier::Disk).unwrap().unwrap();
        let bodies: Vec<_> = found.records.iter().map(|bytes| text(&Record::parse(bytes).unwrap())).collect();
        assert_eq!((bodies, found.next), (vec!["BB".to_owned()], QueueOffset(4)));
    });
}

#[test]
fn a_tag_without_its_terminator_arrives_unchanged() {
    let store = Fixture::new();
    let placement = store.append(Message { properties: Properties("TAGS\u{1}red"), ..Message::new("T", b"a") });
    let stored = store.message_at(placement.log_offset).unwrap().unwrap();
    assert_eq!(stored.record().message.properties.get(TAGS), Some("red"));
}

#[test]
fn a_message_cannot_pose_as_a_change_of_state() {
    let mut store = Fixture::new();
    for body in [b"not JSON".to_vec(), Change::DeleteTopic("T".into()).encode()] {
        assert!(store.sequencer(START).unwrap().append(&Message::new(STATE_TOPIC, &body)).is_err());
    }
    store.send("T", "a");
    store.always(|store| assert_eq!(store.bodies("T"), ["a"]));
}

#[test]
fn transaction_flags_cannot_keep_a_message_out_of_its_queue() {
    let mut store = Fixture::new();
    for system_flags in [flags::PREPARED, flags::ROLLED_BACK] {
        store.append(Message { system_flags, ..Message::new("T", b"a") });
    }
    store.always(|store| assert_eq!(store.bodies("T"), ["a", "a"]));
}

#[test]
fn deleting_a_topic_cannot_reach_other_directories_or_the_brokers_own_queues() {
    let mut store = Fixture::new();
    store.send("T", "a");
    store.checkpoint().unwrap();
    for name in ["", "..", "T/0"] {
        let refused = store.sequencer(START).unwrap().change(&Change::DeleteTopic(name.into()));
        assert!(matches!(refused, Err(Error::Name(_))), "{name:?}");
    }
    store.change(Change::DeleteTopic(STATE_TOPIC.into()));
    store.always(|store| assert_eq!((store.bodies("T").len(), store.bodies(STATE_TOPIC).len()), (1, 3)));
}

#[test]
fn every_key_finds_its_message_across_index_files() {
    let mut store = Fixture::new();
    store.send_numbers(0..30);
    store.checkpoint().unwrap();
    store.send_numbers(30..70);
    store.always(|store| numbers(0..70).iter().for_each(|key| assert_eq!(store.find(query("T", key)), [key.as_str()])));
}

#[test]
fn a_query_keeps_to_its_times_its_count_and_its_kind_of_key() {
    let mut store = Fixture::new();
    for second in 0..5 {
        store.now = START + 1500 * second;
        store.send_with("T", &second.to_string(), KEYS, "other k k");
    }
    store.send_with("T", "unique", UNIQUE_KEY, "k");
    store.always(|store| {
        assert_eq!(store.find(KeyQuery { stored_within: START + 1500..=START + 4499, ..query("T", "k") }), ["1", "2"]);
        assert_eq!(store.find(KeyQuery { max_messages: 2, ..query("T", "k") }), ["4", "unique"]);
        assert_eq!(store.find(KeyQuery { unique_key_only: true, ..query("T", "k") }), ["unique"]);
    });
}

#[test]
fn keys_whose_hashes_collide_are_told_apart() {
    let store = Fixture::new();
    for (topic, key) in [("AaTopic", "Aa"), ("BBTopic", "BB")] {
        store.create(topic);
        store.send_with(topic, key, KEYS, key);
    }
    assert!(store.find(query("AaTopic", "BB")).is_empty());
    assert_eq!(store.find(query("AaTopic", "Aa")), ["Aa"]);
}

#[test]
fn a_seek_finds_the_first_of_a_batch_or_the_end() {
    let store = Fixture::new();
    store.append_staged(&mut stage(&store, &[&[Message::new("T", b"a"); 9]]), || START).unwrap();
    store.flush();
    let seek = |time| store.offset_at("T", 0, time).unwrap().0;
    assert_eq!([seek(0), seek(START), seek(START + 3_600_000)], [0, 0, 9]);
}

#[test]
fn only_the_start_of_a_real_message_is_found_by_offset() {
    let store = Fixture::new();
    let first = store.send("T", "a").log_offset;
    let lookalike = store.message_at(first).unwrap().unwrap().into_bytes();
    let second = store.append(Message::new("T", &lookalike)).log_offset;
    let offsets = (first.0..store.marks().written.0 + 10).chain([u64::MAX]).map(LogOffset);
    let found: Vec<_> = offsets.filter(|offset| store.message_at(*offset).unwrap().is_some()).collect();
    assert_eq!(found, [first, second]);
}

#[test]
fn a_topic_made_again_has_only_its_new_messages() {
    let mut store = Fixture::new();
    let old = store.send_numbers(0..20);
    store.commit("G", 20);
    store.checkpoint().unwrap();
    store.change(Change::DeleteTopic("T".into()));
    store.create("T");
    assert_eq!(store.send("T", "new").queue_offset, QueueOffset(0));
    store.always(|store| {
        assert_eq!(store.bodies("T"), ["new"]);
        assert_eq!(store.state().offset("G", "T", 0), None);
        assert!(store.find(query("T", "0")).is_empty() && store.message_at(old[0].log_offset).unwrap().is_none());
    });
}
