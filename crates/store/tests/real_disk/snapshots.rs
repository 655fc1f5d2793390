//! What a checkpoint writes follows what has changed.

use std::fs;

use sprocket_protocol::QueueOffset;
use sprocket_protocol::bodies::{ConsumerOffsetTable, GroupConfig, TopicConfig, TopicTable};
use sprocket_state::{Change, CommittedOffsets, Reader};

use crate::fixture::Fixture;

const TABLES: &str = "sprocket/snapshot-tables";

/// A store whose `consumerOffset.json` is too large to be written at every checkpoint.
fn large() -> Fixture {
    let store = Fixture::with(|config| config.log_file_size = 4 << 20);
    let mut sequencer = store.sequencer(store.now).unwrap();
    for name in (0..1000).map(|number| format!("{number:0120}")) {
        let (group, queues) = (name.as_str().into(), [(0, QueueOffset(5))].into());
        sequencer.change(&Change::PutTopic(TopicConfig::new(&name, 4, 6))).unwrap();
        sequencer.change(&Change::Commit(vec![CommittedOffsets { group, topic: name.into(), queues }])).unwrap();
    }
    drop(sequencer);
    store.commit("G", 5);
    store.checkpoint().unwrap();
    store
}

fn table_file(store: &Fixture) -> (String, usize) {
    let [name] = &store.names(TABLES)[..] else { panic!("{:?}", store.names(TABLES)) };
    let file = format!("{TABLES}/{name}");
    let length = store.bytes(&file).len();
    (file, length)
}

fn exported_offset(store: &Fixture) -> Option<i64> {
    let table: ConsumerOffsetTable = serde_json::from_slice(&store.bytes("config/consumerOffset.json")).unwrap();
    table.offset_table.get("T@G").map(|queues| queues[&0])
}

fn is_exported(store: &Fixture, topic: &str) -> bool {
    let table: TopicTable = serde_json::from_slice(&store.bytes("config/topics.json")).unwrap();
    table.topic_config_table.contains_key(topic)
}

#[test]
fn a_checkpoint_appends_only_the_rows_that_have_changed() {
    let store = large();
    let (file, length) = table_file(&store);

    store.create("New");
    store.send("T", "one");
    store.commit("G", 6);
    store.checkpoint().unwrap();

    assert_eq!(table_file(&store).0, file);
    // The topic, the offset, and the queues of `T` and of the state's own topic.
    assert_eq!(store.bytes(&file)[length..].iter().filter(|byte| **byte == b'\n').count(), 4);
    assert!(store.bytes("sprocket/snapshot").len() < 2000);
}

#[test]
fn the_tables_are_rewritten_before_they_grow_far_beyond_the_state() {
    let store = Fixture::new();
    store.commit("G", 0);
    store.checkpoint().unwrap();
    let (_, first_length) = table_file(&store);
    for offset in 1..30 {
        store.commit("G", offset);
        store.checkpoint().unwrap();
        assert!(table_file(&store).1 < 3 * first_length);
    }
}

#[test]
fn every_kind_of_row_and_its_removal_comes_back_from_the_snapshot() {
    let mut store = large();
    let commit =
        || vec![CommittedOffsets { group: "G".into(), topic: "T".into(), queues: [(1, QueueOffset(2))].into() }];
    let additions = [
        Change::PutGroup(GroupConfig::new("G")),
        Change::Ban { group: "G".into(), topic: "T".into(), banned: true },
        Change::UncleanRestart(store.marks().written),
        Change::Rejoined(Reader { name: "G".into(), topic: "T".into(), queue: 0 }),
        Change::Reset(commit()),
    ];
    let removals = [Change::DeleteGroup { group: "G".into(), with_offsets: true }, Change::DeleteTopic("T".into())];
    store.send("T", "one");
    store.prepare("half");
    for changes in [&additions[..], &removals] {
        // The first checkpoint of a run writes all rows.
        store.checkpoint().unwrap();
        changes.iter().for_each(|change| store.change(change.clone()));
        store.checkpoint().unwrap();
        let (bounds, state) = (store.bounds("T", 0), store.state().clone());
        store.crash();
        assert_eq!(store.bounds("T", 0), bounds);
        assert!(*store.state() == state);
    }
}

#[test]
fn tables_that_are_damaged_or_missing_are_rebuilt_from_the_log() {
    let mut store = Fixture::new();
    store.commit("G", 7);
    // Still JSON, so only the checksum tells.
    let alter = |path| fs::write(&path, fs::read_to_string(&path).unwrap().replace("\"0\":7", "\"0\":9")).unwrap();
    let harms: [&dyn Fn(std::path::PathBuf); 2] = [&alter, &|path| fs::remove_file(path).unwrap()];
    for harm in harms {
        store.stop();
        harm(store.path(&table_file(&store).0));
        store.open().unwrap();
        assert_eq!(store.state().offset("G", "T", 0), Some(QueueOffset(7)));
    }
}

#[test]
fn offsets_that_only_advance_in_a_large_table_are_exported_after_a_wait_or_at_a_clean_stop() {
    let mut store = large();
    store.commit("G", 6);
    store.checkpoint().unwrap();
    store.maintain(store.now).unwrap();
    store.maintain(store.now + 1000).unwrap();
    assert_eq!(exported_offset(&store), Some(5));

    store.maintain(store.now + 10_000).unwrap();
    assert_eq!(exported_offset(&store), Some(6));

    store.commit("G", 7);
    store.stop();
    assert_eq!(exported_offset(&store), Some(7));
}

#[test]
fn a_new_topic_and_an_offset_that_is_new_lowered_or_removed_are_exported_at_once() {
    let store = large();
    store.create("New");
    store.commit("G", 6);
    store.commit("Other", 0);
    store.checkpoint().unwrap();
    assert_eq!((is_exported(&store, "New"), exported_offset(&store)), (true, Some(6)));

    store.commit("G", 2);
    store.checkpoint().unwrap();
    assert_eq!(exported_offset(&store), Some(2));

    store.change(Change::DeleteTopic("T".into()));
    store.checkpoint().unwrap();
    assert_eq!(exported_offset(&store), None);
}
