//! Damage to the log.

use std::fs;
use std::ops::ControlFlow;
use std::sync::Arc;

use sprocket_protocol::record::{Message, Placement, RecordCrc};
use sprocket_protocol::{LogOffset, Millis, QueueOffset, checksum};
use sprocket_store::disk::OsDisk;
use sprocket_store::{Expiry, KeyQuery};
use sprocket_store_tools::{self as tools, ApacheVersion, ScanItem};

use crate::disk::FusedDisk;
use crate::fixture::{FILE_SIZE, Fixture, Sent, files_under, holes, lost, resize, served_but};

fn stopped_with(count: usize) -> (Fixture, Vec<Sent>) {
    let mut store = Fixture::new();
    let sent = store.send_many("T", count);
    store.stop();
    (store, sent)
}

/// The numbers of the messages that have a byte in `range`.
fn touched(sent: &[Sent], range: std::ops::Range<u64>) -> std::ops::Range<usize> {
    sent.partition_point(|sent| sent.at.end <= range.start)..sent.partition_point(|sent| sent.at.start < range.end)
}

#[test]
fn one_bit_flipped_in_the_11th_of_100_synced_records_loses_only_that_one() {
    let (mut store, sent) = stopped_with(100);
    let bad = sent[10].at.clone();
    store.flip(bad.start + 90, 3);
    let damaged = fs::read(store.log_file(0)).unwrap()[bad.start as usize..bad.end as usize].to_vec();

    let report = store.repair();

    assert_eq!(holes(&report), [(bad.start, bad.end)]);
    assert_eq!(report.holes[0].path, store.log_file(0));
    assert_eq!(lost(&report), [("T", 0, 10..11)]);
    assert_eq!((report.faults.len(), report.uncertain_from), (0, None));
    assert_eq!(store.served("T", 0), served_but(&sent, 10..11));
    assert!(store.message_at(LogOffset(bad.start)).unwrap().is_none());
    for (number, sent) in sent.iter().enumerate() {
        let (key, stored_within) = (&checksum(&sent.body).to_string(), 0..=Millis::MAX);
        let query =
            KeyQuery { topic: "T", key, unique_key_only: false, stored_within, max_messages: 9, max_bytes: 999 };
        assert_eq!(store.find_by_key(&query).unwrap().records.len(), usize::from(number != 10));
    }
    assert!(files_under(&store.path("sprocket/set-aside")).values().any(|bytes| *bytes == damaged));
}

#[test]
fn a_store_with_a_lost_message_is_not_handed_to_apache() {
    let (mut store, sent) = stopped_with(20);
    store.flip(sent[10].at.start + 90, 3);
    store.repair();
    store.stop();
    let refusal = tools::hand_back(Arc::new(OsDisk), store.found_config(), ApacheVersion::Five, 0).unwrap_err();
    assert!(refusal.to_string().contains("queue 0 of topic T has no message at offset 10"), "{refusal}");
}

#[test]
fn a_rebuild_that_meets_damage_leaves_the_snapshot_for_the_repair() {
    let (mut store, sent) = stopped_with(20);
    store.flip(sent[19].at.start + 90, 3);
    store.remove("consumequeue");
    assert!(store.try_open().is_err());
    assert!(store.path("sprocket/snapshot").exists());
    assert_eq!(lost(&store.repair()), [("T", 0, 19..20)]);
}

#[test]
fn any_bit_flipped_in_a_record_is_found_and_costs_no_other_record() {
    let (store, sent) = stopped_with(12);
    // With no queues to go by.
    store.remove("consumequeue");
    let bad = sent[1].at.clone();
    for (byte, bit) in bad.clone().flat_map(|byte| (0..8).map(move |bit| (byte, bit))) {
        store.flip(byte, bit);
        let report = store.verify();
        assert_eq!((holes(&report), lost(&report)), (vec![(bad.start, bad.end)], vec![("T", 0, 1..2)]), "{byte} {bit}");
        store.flip(byte, bit);
    }
}

#[test]
fn garbage_across_two_file_boundaries_loses_only_the_records_that_it_touches() {
    let (mut store, sent) = stopped_with(100);
    let garbage = FILE_SIZE - 500..2 * FILE_SIZE + 500;
    store.overwrite(garbage.start, &garbage.clone().map(|at| (at * at / 8) as u8).collect::<Vec<_>>());

    let report = store.repair();

    let gone = touched(&sent, garbage);
    let (start, end) = (sent[gone.start].at.start, sent[gone.end].at.start);
    assert_eq!(holes(&report), [(start, FILE_SIZE), (FILE_SIZE, 2 * FILE_SIZE), (2 * FILE_SIZE, end)]);
    assert_eq!(lost(&report), [("T", 0, gone.start as u64..gone.end as u64)]);
    assert_eq!(store.served("T", 0), served_but(&sent, gone));
}

#[test]
fn any_one_log_file_may_be_missing_or_cut_short() {
    for (file, kept) in (0..4).flat_map(|file| [None, Some(0), Some(1000)].map(|kept| (file * FILE_SIZE, kept))) {
        let (mut store, sent) = stopped_with(100);
        match kept {
            None => fs::remove_file(store.log_file(file)).unwrap(),
            Some(size) => resize(&store.log_file(file), size),
        }

        let report = store.repair();

        let gone = touched(&sent, file + kept.unwrap_or(0)..file + FILE_SIZE);
        assert_eq!(lost(&report), [("T", 0, gone.start as u64..gone.end as u64)], "{file} {kept:?}");
        assert_eq!(report.holes[0].path, store.log_file(file));
        assert_eq!(store.served("T", 0), served_but(&sent, gone));
        let next = store.send("T", 0, b"next");
        assert!(next.offset == 100 && next.at.start >= sent[99].at.end);
    }
}

#[test]
fn a_log_that_is_wholly_gone_keeps_its_topics_and_offsets() {
    let (mut store, _) = stopped_with(100);
    files_under(&store.path("commitlog")).keys().for_each(|file| fs::remove_file(file).unwrap());

    assert_eq!(lost(&store.repair()), [("T", 0, 0..100)]);
    assert_eq!(store.send("T", 0, b"next").offset, 100);
}

#[test]
fn a_damaged_blank_loses_nothing() {
    let (mut store, sent) = stopped_with(40);
    let blank = sent[touched(&sent, 0..FILE_SIZE).end - 1].at.end;
    store.flip(blank + 5, 0);

    let report = store.repair();

    assert_eq!((holes(&report), lost(&report)), (vec![(blank, FILE_SIZE)], vec![]));
    assert_eq!(store.served("T", 0), served_but(&sent, 0..0));
}

#[test]
fn a_hole_of_several_megabytes_is_covered() {
    let mut store = Fixture::with(|config| config.log_file_size = 8 << 20);
    let sent: Vec<_> = (0..5).map(|_| store.send("T", 0, &[7; 1 << 20])).collect();
    store.stop();
    store.zero(&(sent[1].at.start..sent[3].at.end));

    assert_eq!(lost(&store.repair()), [("T", 0, 1..4)]);
    assert!(store.served("T", 0) == served_but(&sent, 1..4));
}

#[test]
fn the_offset_of_a_queues_last_message_is_not_reused_whichever_evidence_is_left() {
    type Case = fn(&mut Fixture, &Sent);
    let from_the_snapshot: Case = |store, last| {
        store.stop();
        store.remove("consumequeue");
        store.zero(&last.at);
    };
    let from_its_entry: Case = |store, last| {
        store.stop();
        store.remove("sprocket/snapshot");
        store.zero(&last.at);
    };
    let from_its_entry_without_a_mark: Case = |store, last| {
        store.stop();
        store.remove("sprocket/snapshot");
        store.remove("sprocket/synced");
        store.zero(&last.at);
    };
    let from_its_header: Case = |store, last| {
        store.mark_synced();
        store.kill();
        store.flip(last.at.start + 90, 0);
    };
    let from_a_consumer: Case = |store, last| {
        store.commit("T", 5);
        store.mark_synced();
        store.kill();
        store.zero(&last.at);
    };
    for case in [from_the_snapshot, from_its_entry, from_its_entry_without_a_mark, from_its_header, from_a_consumer] {
        let mut store = Fixture::new();
        let sent = store.send_many("T", 5);
        case(&mut store, &sent[4]);

        assert_eq!(lost(&store.repair()), [("T", 0, 4..5)]);
        assert_eq!(store.served("T", 0), served_but(&sent, 4..5));

        // The log alone now knows.
        store.stop();
        store.remove("sprocket/snapshot");
        store.remove("consumequeue");
        store.open();
        assert_eq!(store.send("T", 0, b"next").offset, 5);
    }
}

#[test]
fn a_hole_that_leaves_no_trace_of_its_contents_is_reported_as_uncertain() {
    let mut store = Fixture::new();
    store.checkpoint().unwrap();
    let sent = store.send_many("T", 5);
    store.mark_synced();
    store.kill();
    store.zero(&sent[4].at);

    assert_eq!(store.repair().uncertain_from, Some(LogOffset(sent[4].at.start)));
}

#[test]
fn a_record_inside_a_damaged_records_body_never_becomes_a_message() {
    const BODY_AT: u64 = 88;
    type Case = fn(&Fixture, &Sent);
    let size_flipped: Case = |store, outer| {
        store.remove("consumequeue");
        store.flip(outer.at.start + 3, 6);
    };
    let seal_and_next_header_zeroed: Case = |store, outer| {
        store.remove("consumequeue");
        store.zero(&(outer.at.end - 40..outer.at.end + 40));
    };
    let header_zeroed: Case = |store, outer| store.zero(&(outer.at.start..outer.at.start + BODY_AT + 8));
    for (case, gone) in [(size_flipped, 3..4), (seal_and_next_header_zeroed, 3..5), (header_zeroed, 3..4)] {
        let mut store = Fixture::new();
        let mut sent = store.send_many("T", 3);
        // Everything about it is right, even its position and its seal.
        let (mut body, log_offset) = (vec![b'x'; 16], LogOffset(sent[2].at.end + BODY_AT + 16));
        let placement = Placement { log_offset, queue_offset: QueueOffset(3), stored_at: store.now };
        Message::new("T", b"forged").encode(placement, RecordCrc::Present, &mut body);
        body.extend([b'x'; 200]);
        sent.push(store.send("T", 0, &body));
        sent.extend(store.send_many("T", 3));
        store.stop();
        case(&store, &sent[3]);

        store.repair();

        assert_eq!(store.served("T", 0), served_but(&sent, gone));
    }
}

#[test]
fn a_torn_tail_is_not_damage_but_the_same_bytes_before_the_mark_are() {
    for is_synced in [false, true] {
        let mut store = Fixture::new();
        store.mark_synced();
        let sent = store.send_many("T", 5);
        if is_synced {
            store.mark_synced();
        }
        store.kill();
        store.zero(&(sent[2].at.end - 30..sent[2].at.end));

        let report = store.repair();

        let tail = LogOffset(sent[2].at.start)..LogOffset(sent[4].at.end);
        assert_eq!((report.is_sound(), report.torn_tail), (!is_synced, (!is_synced).then_some(tail)));
        assert_eq!(store.served("T", 0), served_but(&sent, if is_synced { 2..3 } else { 2..5 }));
    }
}

#[test]
fn without_the_synced_mark_nothing_after_a_hole_is_cut() {
    let mut store = Fixture::new();
    let sent = store.send_many("T", 60);
    store.mark_synced();
    store.kill();
    store.remove("sprocket/synced");
    store.zero(&sent[7].at);

    assert_eq!(lost(&store.repair()), [("T", 0, 7..8)]);
    assert_eq!(store.served("T", 0), served_but(&sent, 7..8));
}

#[test]
fn records_without_seals_are_kept_even_if_the_record_that_said_so_is_lost() {
    let mut store = Fixture::with(|config| config.append_record_crc = false);
    let sent: Vec<_> = (0..60).map(|_| store.append(Message::new("T", b""))).collect();
    store.stop();
    store.remove("sprocket/snapshot");
    store.flip(100, 0);
    // Smaller than any padding with a seal.
    store.flip(sent[5].at.start + 5, 0);
    // The queue offset, which no checksum covers here.
    store.flip(sent[20].at.start + 27, 5);

    assert_eq!(lost(&store.repair()), [("T", 0, 5..6), ("T", 0, 20..21)]);
    let mut kept = served_but(&sent, 5..6);
    kept.remove(&20);
    assert_eq!(store.served("T", 0), kept);
}

#[test]
fn a_second_repair_lists_only_what_has_been_lost_since_the_first() {
    let (mut store, sent) = stopped_with(20);
    store.zero(&sent[5].at);
    store.repair();
    store.stop();
    store.zero(&sent[6].at);

    assert_eq!(lost(&store.repair()), [("T", 0, 6..7)]);
    assert_eq!(store.served("T", 0), served_but(&sent, 5..7));
}

#[test]
fn expired_files_are_not_damage_and_covered_ones_expire() {
    let mut store = Fixture::new();
    let sent = store.send_many("T", 100);
    assert_eq!(store.expire(Expiry { max_bytes: Some(3 * FILE_SIZE), ..Expiry::default() }, store.now).unwrap(), 1);
    store.kill();
    assert!(store.verify().is_sound());
    fs::remove_file(store.log_file(2 * FILE_SIZE)).unwrap();

    let gone = touched(&sent, 2 * FILE_SIZE..3 * FILE_SIZE);
    assert_eq!(lost(&store.repair()), [("T", 0, gone.start as u64..gone.end as u64)]);
    assert_eq!(store.expire(Expiry { stored_before: Some(store.now), ..Expiry::default() }, store.now).unwrap(), 2);
    assert_eq!(store.served("T", 0), served_but(&sent, 0..gone.end));
}

#[test]
fn a_repair_that_is_killed_at_any_step_can_be_finished_and_reports_the_same() {
    for changes in 0.. {
        let (mut store, sent) = stopped_with(60);
        store.remove("sprocket/snapshot");
        fs::remove_file(store.log_file(FILE_SIZE)).unwrap();
        store.zero(&sent[59].at);
        let announced = store.verify();

        if tools::repair(FusedDisk::after(changes), &store.found_config(), store.now, &|_| {}).is_ok() {
            assert!(changes > 50);
            return;
        }
        assert!(!store.verify().is_sound());
        if store.verify().faults[0].cause == "a repair was interrupted" {
            assert!(store.try_open().unwrap_err().to_string().contains("sprocket store repair"));
        }

        let report = tools::repair(FusedDisk::sound(), &store.found_config(), store.now + 1, &|_| {}).unwrap();
        assert_eq!(report, announced, "after {changes} changes");
        assert!(store.verify().is_sound());
        store.open();
        assert_eq!(store.served("T", 0), served_but(&sent[..59], touched(&sent, FILE_SIZE..2 * FILE_SIZE)));
        assert_eq!(store.send("T", 0, b"next").offset, 60);
    }
}

#[test]
fn a_dump_goes_on_past_a_hole_and_tells_padding_from_records() {
    let (mut store, sent) = stopped_with(3);
    let dump = |store: &Fixture| {
        let mut steps = Vec::new();
        let visit = |step: ScanItem<'_>| {
            steps.push(match step {
                ScanItem::Record(record) => ("record", record.placement.log_offset.0),
                ScanItem::Padding(range) => ("padding", range.start.0),
                ScanItem::Hole(hole) => ("hole", hole.range.start.0),
            });
            ControlFlow::Continue(())
        };
        tools::dump(FusedDisk::after(0), &store.found_config(), LogOffset(0), &|_| {}, visit).unwrap();
        steps[2..5].to_vec()
    };
    let with = |middle| [("record", sent[0].at.start), (middle, sent[1].at.start), ("record", sent[2].at.start)];
    store.zero(&sent[1].at);
    assert_eq!(dump(&store), with("hole"));
    store.repair();
    assert_eq!(dump(&store), with("padding"));
}
