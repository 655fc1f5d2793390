//! Stores that are refused, with nothing changed.

use std::sync::Arc;

use sprocket_store::disk::OsDisk;
use sprocket_store::{Store, StoreRole};

use crate::fixture::{Fixture, NOW};

pub(crate) fn assert_refused(fixture: &Fixture, words: &str) {
    let (before, had_own) = (fixture.files(""), fixture.path("sprocket").exists());
    let refusal = fixture.open_at(NOW).err().expect("it is refused").to_string();
    assert!(refusal.contains(words), "{refusal}");
    assert!(fixture.files("") == before && fixture.path("sprocket").exists() == had_own, "{refusal}");
}

#[test]
fn other_layouts_are_refused_by_name() {
    let topic_with = |attribute| format!(r#"{{"topicConfigTable":{{"T":{{"attributes":{{{attribute}}}}}}}}}"#);
    for (path, contents, name) in [
        ("dledger-n0/data/00000000000000000000", "", "DLedger"),
        ("consumequeue/CURRENT", "", "RocksDB"),
        ("config/topics/CURRENT", "", "RocksDB"),
        ("consumequeue_rocksdb/CURRENT", "", "RocksDB"),
        ("config/metadata/CURRENT", "", "RocksDB"),
        ("config/consumerOffsets/CURRENT", "", "RocksDB"),
        ("kvStore/CURRENT", "", "exportPopRecord"),
        ("config/tieredStoreMetadata.json", "{}", "tiered storage"),
        ("config/topics.json", &topic_with(r#""message.type":"LITE""#), "topic T is of type LITE"),
        ("config/rdb/CURRENT", "", "RocksDB"),
        ("batchconsumequeue/T/0/00000000000000000000", "", "batch consume queues"),
        ("config/topics.json", &topic_with(r#""queue.type":"BatchCQ""#), "batch consume queues"),
        ("config/topics.json", &topic_with(r#""cleanup.policy":"COMPACTION""#), "compacted topics"),
        ("consumequeue/%LMQ%a/0/00000000000000000000", "", "LMQ"),
        ("config/lmqConsumerOffset.json", "{}", "LMQ"),
        ("config/topicQueueMapping.json", r#"{"topicQueueMappingInfoMap":{"T":{"epoch":1}}}"#, "static topics"),
    ] {
        let fixture = Fixture::unpack();
        fixture.write(path, contents.as_bytes());
        assert_refused(&fixture, name);
    }
}

#[test]
fn a_topic_that_is_merely_called_like_a_rocksdb_file_is_no_obstacle() {
    let fixture = Fixture::unpack();
    std::fs::create_dir(fixture.path("consumequeue/CURRENT")).unwrap();
    fixture.assert_intact(&fixture.open());
}

#[test]
fn unreadable_topics_or_groups_are_not_taken_as_none() {
    for name in ["config/topics.json", "config/subscriptionGroup.json"] {
        let fixture = Fixture::unpack();
        fixture.write(name, &[0; 100]);
        fixture.write(&format!("{name}.bak"), b"");
        assert_refused(&fixture, name);
    }
}

#[test]
fn a_wrong_file_size_names_the_setting_and_its_right_value() {
    let mut fixture = Fixture::unpack();
    fixture.config.geometry.entries_per_queue_file = 300_000;
    assert_refused(&fixture, "set mappedFileSizeConsumeQueue=2000");
    fixture.config.log_file_size = 1 << 30;
    assert_refused(&fixture, "set mappedFileSizeCommitLog=65536");
}

#[test]
fn a_log_that_is_elsewhere_or_lacks_a_file_is_refused() {
    for missing in ["commitlog", "commitlog/00000000000000065536"] {
        let fixture = Fixture::unpack();
        fixture.remove(missing);
        assert_refused(&fixture, &format!("{missing} is missing"));
    }
}

#[test]
fn the_store_alone_neither_opens_apaches_files_nor_promotes_a_mirror() {
    let mut fixture = Fixture::unpack();
    let open_directly = |fixture: &Fixture| Store::open(Arc::new(OsDisk), fixture.config.clone(), NOW);
    let assert_names_remedy = |refusal: Option<sprocket_store::Error>| {
        let refusal = refusal.expect("it is refused").to_string();
        assert!(refusal.contains("open it with `sprocket_store_tools::open`"), "{refusal}");
    };
    let before = fixture.files("");
    assert_names_remedy(open_directly(&fixture).err());
    assert!(fixture.files("") == before);

    fixture.config.role = StoreRole::Replica;
    fixture.open().close().unwrap();
    let mirror = open_directly(&fixture).unwrap();
    assert_names_remedy(mirror.lead(None, NOW).err());
    assert!(!mirror.is_leading());
    mirror.close().unwrap();
    drop(mirror);

    fixture.config.role = StoreRole::Master;
    assert_names_remedy(open_directly(&fixture).err());
    fixture.assert_intact(&fixture.open());
}
