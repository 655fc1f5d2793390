//! Coming back after a stop, a kill, damage or a change of settings.

use std::fs;
use std::sync::Arc;

use sprocket_protocol::properties::{CHECKSUM, KEYS, PropertiesBuf};
use sprocket_protocol::record::Message;
use sprocket_protocol::{LogOffset, QueueOffset};
use sprocket_state::Change;
use sprocket_store::disk::OsDisk;
use sprocket_store::{Error, Geometry, ReadTier, Store};

use crate::fixture::{Fixture, START, numbers, pull, query};

/// Where a body starts within its record.
const BODY: u64 = 88;

#[test]
fn a_second_broker_on_the_same_store_is_refused() {
    let store = Fixture::new();
    assert!(matches!(Store::open(Arc::new(OsDisk), store.config.clone(), START), Err(Error::Locked { .. })));
}

#[test]
fn a_closed_store_takes_no_more() {
    let store = Fixture::new();
    store.close().unwrap();
    assert!(matches!(store.sequencer(START), Err(Error::Closed)));
}

#[test]
fn a_kill_loses_only_what_was_not_written() {
    let mut store = Fixture::new();
    store.send("T", "written");
    store.sequencer(START).unwrap().append(&Message::new("T", b"sequenced")).unwrap();
    store.crash();
    assert_eq!(store.bodies("T"), ["written"]);
}

#[test]
fn a_record_torn_inside_its_properties_is_cut_off_and_set_aside() {
    let mut store = Fixture::new();
    store.send("T", "whole");
    let torn = store.send_with("T", "torn", KEYS, "a long list of keys").log_offset;
    let end = store.marks().written;
    store.kill();
    store.overwrite_log(LogOffset(end.0 - 30), &[0; 30]);
    store.open().unwrap();
    assert_eq!((store.bodies("T"), store.marks().written), (vec!["whole".to_owned()], torn));
    let kept = store.bytes(&format!("sprocket/set-aside/{}", store.names("sprocket/set-aside")[0]));
    assert_eq!(&kept[BODY as usize..][..4], b"torn");
}

#[test]
fn a_flipped_bit_costs_one_message_of_a_hundred_and_is_never_skipped() {
    let mut store = Fixture::new();
    let bad = store.send_numbers(0..100)[10].log_offset;
    store.stop();
    store.overwrite_log(bad + BODY, b"0");
    store.open().unwrap();

    assert_eq!(store.read(&pull("T", 0), ReadTier::Disk).unwrap().unwrap().next, QueueOffset(10));
    let error = store.read(&pull("T", 10), ReadTier::Disk).unwrap_err();
    assert!(matches!(error, Error::DamagedLog { offset, .. } if offset == bad), "{error}");
    for other in (0..100).filter(|other| *other != 10) {
        assert!(store.message_from("T", 0, QueueOffset(other)).unwrap().is_some());
    }
}

#[test]
fn a_query_reports_a_record_whose_header_is_damaged() {
    let mut store = Fixture::new();
    let bad = store.send_numbers(0..3)[1].log_offset;
    store.restart();
    store.overwrite_log(bad + 4, b"?");
    assert!(matches!(store.find_by_key(&query("T", "1")), Err(Error::DamagedLog { .. })));
}

#[test]
fn damage_before_the_synced_mark_stops_recovery_and_drops_nothing() {
    let mut store = Fixture::new();
    let bad = store.send_numbers(0..100)[10].log_offset;
    store.sync().unwrap();
    store.maintain(START + 1000).unwrap();
    store.kill();
    store.overwrite_log(bad + BODY, b"0");
    let error = store.open().unwrap_err();
    assert!(matches!(error, Error::DamagedLog { offset, .. } if offset == bad), "{error}");
    assert!(error.to_string().contains("sprocket store repair"));

    store.overwrite_log(bad + BODY, b"1");
    store.open().unwrap();
    assert_eq!(store.bodies("T"), numbers(0..100));
}

#[test]
fn an_unsealed_record_with_a_wild_queue_offset_is_reported() {
    let mut store = Fixture::with(|config| config.append_record_crc = false);
    let bad = store.send_numbers(0..3)[1].log_offset;
    store.kill();
    store.overwrite_log(bad + 21, &[1]);
    assert!(matches!(store.open(), Err(Error::DamagedLog { offset, .. }) if offset == bad));
}

#[test]
fn a_missing_log_file_is_reported() {
    let mut store = Fixture::new();
    store.send_numbers(0..100);
    store.stop();
    fs::remove_file(store.path("commitlog/00000000000000004096")).unwrap();
    assert!(matches!(store.open(), Err(Error::DamagedLog { offset: LogOffset(4096), .. })));
}

#[test]
fn any_derived_file_that_is_missing_is_made_again() {
    for directory in ["consumequeue/T/0", "index", "sprocket/timers"] {
        let mut store = Fixture::new();
        store.send_numbers(0..30);
        store.timer("30", START + 10);
        store.stop();
        fs::remove_file(store.path(directory).join(store.names(directory).last().unwrap())).unwrap();
        store.open().unwrap();
        store.advance_to(START + 10);
        assert_eq!(store.bodies("T"), numbers(0..31), "{directory}");
        assert_eq!(store.find(query("T", "29")), ["29"], "{directory}");
    }
}

#[test]
fn files_of_nul_bytes_cost_no_offset_and_no_delayed_message() {
    let mut store = Fixture::new();
    store.delay("delivered", 1);
    store.advance_to(START + 2000);
    store.delay("pending", 1);
    store.commit("G", 1);
    store.stop();
    let files = ["config/consumerOffset.json", "config/delayOffset.json", "sprocket/snapshot", "sprocket/synced"];
    files.iter().for_each(|file| store.overwrite(file, 0, &vec![0; store.bytes(file).len()]));
    store.open().unwrap();
    store.advance_to(START + 4000);
    assert_eq!(store.bodies("T"), ["delivered", "pending"]);
    assert_eq!(store.state().offset("G", "T", 0), Some(QueueOffset(1)));
    store.stop();
    assert!(files.iter().all(|file| !store.bytes(file).contains(&0)));
}

#[test]
fn a_backlog_is_written_out_by_maintenance_by_deliveries_and_by_a_replay() {
    let is_flushed = |store: &Fixture| store.path("consumequeue/T/0").exists();
    let maintained = Fixture::new();
    maintained.send_numbers(0..10);
    assert!(!is_flushed(&maintained));
    maintained.maintain(START).unwrap();

    let appended = Fixture::new();
    appended.send_numbers(0..90);
    assert!(appended.is_backlogged() && !is_flushed(&appended), "an append waits for no derived file");
    appended.deliver_due(START).unwrap();

    let mut replayed = Fixture::new();
    replayed.send_numbers(0..50);
    assert!(!is_flushed(&replayed));
    replayed.crash();

    for (store, count) in [(maintained, 10), (appended, 90), (replayed, 50)] {
        assert!(is_flushed(&store) && !store.is_backlogged() && !store.path("sprocket/snapshot").exists());
        assert_eq!((store.bodies("T"), store.find(query("T", "0"))), (numbers(0..count), numbers(0..1)));
    }
}

#[test]
fn new_file_sizes_for_queues_and_index_rebuild_them() {
    let mut store = Fixture::new();
    store.send_numbers(0..30);
    store.stop();
    store.config.geometry = Geometry { entries_per_queue_file: 50, index_slots: 3, index_entries: 100 };
    store.open().unwrap();
    store.always(|store| assert_eq!((store.bodies("T"), store.find(query("T", "7"))), (numbers(0..30), numbers(7..8))));
    store.stop();
    assert_eq!((store.names("consumequeue/T/0").len(), store.names("index").len()), (1, 1));
}

#[test]
fn a_new_file_size_for_the_log_is_refused() {
    let mut store = Fixture::new();
    store.stop();
    store.config.log_file_size *= 2;
    assert!(matches!(store.open(), Err(Error::LogFileSize { found: 4096, .. })));
}

#[test]
fn sealing_can_be_switched_off_and_on_again() {
    let mut store = Fixture::new();
    let mut offsets = Vec::new();
    for is_sealing in [true, false, true] {
        store.config.append_record_crc = is_sealing;
        store.crash();
        offsets.push(store.send("T", "a").log_offset);
    }
    store.always(|store| {
        let has_crc = |at| store.message_at(at).unwrap().unwrap().record().message.properties.get(CHECKSUM).is_some();
        assert_eq!(offsets.iter().copied().map(has_crc).collect::<Vec<_>>(), [true, false, true]);
    });
}

#[test]
fn truncating_never_cuts_more_than_it_is_asked_to() {
    let store = Fixture::new();
    let placed = store.send_numbers(0..40);
    store.overwrite_log(placed[5].log_offset + BODY, b"?");
    let error = store.truncate(placed[39].log_offset, START).unwrap_err();
    assert!(error.to_string().contains(&format!("damaged at offset {}", placed[5].log_offset)), "{error}");
}

#[test]
fn truncating_undoes_messages_keys_and_state_on_either_side_of_a_checkpoint() {
    for checkpoints_later in [false, true] {
        let mut store = Fixture::new();
        store.send_numbers(0..10);
        store.commit("G", 3);
        store.checkpoint().unwrap();
        let cut = store.send_numbers(10..100)[10].log_offset;
        store.commit("G", 90);
        store.change(Change::DeleteTopic("T".into()));
        if checkpoints_later {
            store.checkpoint().unwrap();
        }
        assert!(matches!(store.truncate(cut + 1, START), Err(Error::NotABoundary(_))));
        store.truncate(cut, START).unwrap();
        // A record that was left behind could follow on from a new one.
        let [file] = &store.names("commitlog")[..] else { panic!("later files are left") };
        assert!(store.bytes(&format!("commitlog/{file}"))[cut.0 as usize..].iter().all(|byte| *byte == 0));
        assert_eq!(store.marks().written, cut);
        store.send_numbers(20..21);
        store.always(|store| {
            assert_eq!(store.bodies("T"), numbers(0..21));
            assert_eq!(store.state().offset("G", "T", 0), Some(QueueOffset(3)));
            assert_eq!((store.find(query("T", "20")).len(), store.find(query("T", "21")).len()), (1, 0));
        });
    }
}

#[test]
fn entries_spread_over_many_queues_stay_in_memory_until_a_checkpoint_and_survive_a_crash() {
    const QUEUES: u32 = 300;
    let mut store = Fixture::new();
    let properties = PropertiesBuf::default().with(KEYS, "key");
    let mut sequencer = store.sequencer(START).unwrap();
    for queue in 0..QUEUES {
        sequencer.append(&Message { queue, properties: properties.view(), ..Message::new("T", b"x") }).unwrap();
    }
    drop(sequencer);
    store.flush();
    store.maintain(START).unwrap();
    assert!(!store.names("index").is_empty() && !store.path("consumequeue/T").exists());
    store.always(|store| {
        assert!((0..QUEUES).all(|queue| store.entries("T", queue, QueueOffset(0), 2).unwrap().len() == 1));
    });
    store.checkpoint().unwrap();
    assert_eq!(store.names("consumequeue/T").len(), QUEUES as usize);
}
