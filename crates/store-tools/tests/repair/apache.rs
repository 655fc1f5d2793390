//! A store that Apache RocketMQ 4.9.8 wrote, before and after it is taken over.

use std::collections::BTreeMap;
use std::fs;

use sprocket_protocol::properties::Properties;
use sprocket_protocol::record::Message;

use crate::fixture::{Fixture, Served, flip, holes, lost};

fn unpacked() -> Fixture {
    let mut store = Fixture::new();
    store.stop();
    store.remove("");
    let archive = include_bytes!("../fixtures/apache-4.9.8-store.tar.gz");
    tar::Archive::new(flate2::read::GzDecoder::new(&archive[..])).unpack(store.config.root.parent().unwrap()).unwrap();
    store.config = store.found_config();
    store
}

fn everything(store: &Fixture) -> BTreeMap<(&'static str, u32), Served> {
    let topics = ["Orders", "ns%Audit_log", "Later", "Tx", "%DLQ%billing"];
    let queues = topics.into_iter().flat_map(|topic| (0..4).map(move |queue| (topic, queue)));
    queues.map(|(topic, queue)| ((topic, queue), store.served(topic, queue))).collect()
}

#[test]
fn apaches_store_is_sound_and_its_damage_is_named() {
    let store = unpacked();
    let report = store.verify();
    assert_eq!((report.is_sound(), report.good_records, report.log.end.0), (true, 715, 238_647));

    let (queue, index) = ("consumequeue/Orders/1/00000000000000002000", "index/20261225031311949");
    store.flip(100, 0);
    flip(&store.path(queue), 45, 0);
    flip(&store.path(index), 440 + 20 * 7 + 2, 0);
    let report = store.verify();

    assert_eq!((holes(&report), lost(&report)), (vec![(0, 350)], vec![("Orders", 0, 0..1)]));
    assert_eq!(store.faults(&report), [(queue.into(), 40), (index.into(), 440 + 20 * 7)]);
}

#[test]
fn zeros_that_start_in_a_records_properties_take_that_record_too() {
    let store = unpacked();
    store.zero(&(340..400));
    let report = store.verify();
    assert_eq!((holes(&report), report.faults), (vec![(0, 754)], vec![]));
}

#[test]
fn a_killed_apaches_bad_record_is_damage_only_if_its_checkpoint_is_past_it() {
    let store = unpacked();
    fs::write(store.path("abort"), "").unwrap();
    store.flip(350 + 100, 0);
    fs::write(store.path("checkpoint"), 1_798_168_392_000_i64.to_be_bytes()).unwrap();
    assert_eq!(holes(&store.verify()), [(350, 754)]);

    fs::write(store.path("checkpoint"), [0; 4096]).unwrap();
    let report = store.verify();
    assert_eq!((holes(&report), report.torn_tail.map(|tail| tail.start.0)), (vec![], Some(350)));
}

#[test]
fn a_store_that_was_taken_over_is_repaired_from_its_snapshot_its_image_or_neither() {
    for (has_snapshot, has_image) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut store = unpacked();
        store.open();
        store.send("Orders", 0, b"ours");
        let (mut expected, before) = (everything(&store), store.state().clone());
        store.stop();
        assert_eq!(store.verify().faults, []);
        store.flip(350 + 100, 0);
        if !has_snapshot {
            store.remove("sprocket/snapshot");
        }
        if !has_image {
            store.flip(before.image_at.unwrap().0 + 200, 0);
        }

        let report = store.repair();

        assert_eq!(lost(&report), [("ns%Audit_log", 0, 0..1)], "{has_snapshot} {has_image}");
        expected.get_mut(&("ns%Audit_log", 0)).unwrap().remove(&0);
        assert!(everything(&store) == expected);
        let after = store.state();
        assert_eq!(after.catalog().topic_table().topic_config_table, before.catalog().topic_table().topic_config_table);
        assert_eq!((&after.groups, &after.offsets), (&before.groups, &before.offsets));
        assert_eq!((&after.delays, after.halves.len()), (&before.delays, before.halves.len()));
    }
}

#[test]
fn the_index_entry_that_apache_5_5_makes_for_a_tag_is_sound() {
    // The key stands for that entry. Once it is turned into a tag, only the entry is left.
    let (key, tag) = (b"KEYS\x01T#tag\x02", b"TAGS\x01tag\x02\x02\x02");
    let mut store = Fixture::with(|config| config.append_record_crc = false);
    store.append(Message { properties: Properties("KEYS\u{1}T#tag\u{2}"), ..Message::new("T", b"body") });
    store.stop();
    let (log, queue) = ("commitlog/00000000000000000000", "consumequeue/T/0/00000000000000000000");
    let (mut records, mut entries) = (fs::read(store.path(log)).unwrap(), fs::read(store.path(queue)).unwrap());
    let at = records.windows(key.len()).position(|bytes| bytes == key).unwrap();
    records[at..at + tag.len()].copy_from_slice(tag);
    entries[12..20].copy_from_slice(&sprocket_protocol::tag_code("tag").to_be_bytes());
    fs::write(store.path(log), records).unwrap();
    fs::write(store.path(queue), entries).unwrap();
    store.remove("sprocket");
    fs::write(store.path("lock"), "lock").unwrap();

    assert_eq!(store.verify().faults, []);
}
