//! The scrub finds damage that no reader has met, and mends what one store can.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use sprocket_protocol::LogOffset;
use sprocket_protocol::record::MAGIC_BLANK;
use sprocket_state::Change;
use sprocket_store::{Error, Expiry, Store};

use crate::derived_damage::flip;
use crate::fixture::{FILE_SIZE, Fixture, START, numbers, query};

const FIRST_FILE: &str = "commitlog/00000000000000000000";

/// Finishes the pass that is under way, or makes a whole one. Returns how much that mended.
fn pass(store: &Store, budget: u64) -> u64 {
    let before = store.scrub_status();
    let is_finished = |_| store.scrub(budget, START).map(|_| store.scrub_status().passes > before.passes).unwrap();
    assert!((0..100_000).any(is_finished), "the pass does not end");
    store.scrub_status().mended - before.mended
}

#[track_caller]
fn assert_no_findings(store: &Store) {
    let status = store.scrub_status();
    assert_eq!((status.mended, status.damaged_files, store.damage().offsets), (0, vec![], vec![]));
}

/// With a few files of each kind. Returns where the messages are.
fn filled() -> (Fixture, Vec<LogOffset>) {
    let store = Fixture::new();
    let offsets = store.send_numbers(0..100).iter().map(|placement| placement.log_offset).collect();
    (0..5).for_each(|number| store.timer(&format!("t{number}"), START + 1000 + number));
    store.checkpoint().unwrap();
    (store, offsets)
}

fn first_in(store: &Fixture, directory: &str) -> String {
    format!("{directory}/{}", store.names(directory)[0])
}

#[test]
fn a_sound_store_is_read_in_bounded_steps_and_has_no_findings() {
    let (mut store, _) = filled();
    store.always(|store| {
        store.checkpoint().unwrap();
        let largest_step = ["sprocket/snapshot".into(), first_in(store, "sprocket/snapshot-tables")]
            .map(|file| store.bytes(&file).len() as u64)
            .into_iter()
            .fold(1000, u64::max);
        let (before, mut done) = (store.scrub_status(), Vec::new());
        while store.scrub_status().passes == before.passes {
            let read = store.scrub_status().bytes_read;
            store.scrub(500, START).unwrap();
            assert!(store.scrub_status().bytes_read - read <= largest_step);
            done.extend(store.scrub_status().progress);
        }
        assert!(done.is_sorted() && done[0] < 0.1 && (0.9..=1.0).contains(done.last().unwrap()), "{done:?}");
        assert!(store.scrub_status().bytes_read - before.bytes_read > store.marks().written.0);
        assert_no_findings(store);
    });
}

#[test]
fn damaged_records_and_a_missing_file_are_each_noted() {
    let (mut store, offsets) = filled();
    store.send_numbers(100..300);
    store.restart();
    // A size, a body and a seal.
    let victims = [offsets[3], offsets[10], offsets[15]];
    [victims[0], victims[1] + 88, LogOffset(offsets[16].0 - 3)].iter().for_each(|at| store.overwrite_log(*at, b"?"));
    fs::remove_file(store.path(&format!("commitlog/{:020}", 2 * FILE_SIZE))).unwrap();
    for budget in [1 << 20, 1] {
        assert_eq!(pass(&store, budget), 0);
        assert_eq!(store.damage().offsets, [&victims[..], &[LogOffset(2 * FILE_SIZE)]].concat());
    }
}

#[test]
fn bytes_after_a_blank_are_cleared() {
    let store = Fixture::new();
    (0..2).for_each(|_| _ = store.send("T", &"x".repeat(2500)));
    store.checkpoint().unwrap();
    let sound = store.bytes(FIRST_FILE);
    for (at, budget) in [(FILE_SIZE - 1, 1 << 20), (FILE_SIZE - 700, 100)] {
        store.overwrite(FIRST_FILE, at, b"?");
        assert_eq!(pass(&store, budget), 1);
        assert!(store.bytes(FIRST_FILE) == sound);
    }
}

#[test]
fn records_after_a_blank_that_is_itself_damage_are_kept() {
    let (store, offsets) = filled();
    let blank = [(FILE_SIZE - offsets[3].0) as u32, MAGIC_BLANK].map(u32::to_be_bytes);
    store.overwrite_log(offsets[3], blank.as_flattened());
    let before = store.bytes(FIRST_FILE);
    for budget in [1 << 20, 16] {
        assert_eq!(pass(&store, budget), 0);
        assert!(store.bytes(FIRST_FILE) == before);
        assert_eq!(store.scrub_status().damaged_files, [store.path(FIRST_FILE)]);
    }
}

#[test]
fn a_derived_file_that_is_damaged_cut_short_or_missing_comes_back_as_it_was() {
    let (store, _) = filled();
    let [queue, index, sums] = ["consumequeue/T/0", "index", "sprocket/index-sums"].map(|it| first_in(&store, it));
    let own = ["format", "synced", "snapshot"].map(|name| format!("sprocket/{name}"));
    // In an index file: the header, a slot and an entry. In its checksums: a page's and an entry's.
    let places = [(&queue, 45), (&index, 3), (&index, 45), (&index, 150), (&sums, 1), (&sums, 20)];
    for (file, byte) in places.into_iter().chain(own.iter().map(|file| (file, 1))) {
        let (path, sound) = (store.path(file), store.bytes(file));
        let harms: [&dyn Fn(); 3] =
            [&|| flip(&store, file, byte * 8), &|| fs::write(&path, &sound[..sound.len() - 1]).unwrap(), &|| {
                fs::remove_file(&path).unwrap()
            }];
        for (number, harm) in harms.iter().enumerate() {
            harm();
            assert_eq!(pass(&store, [1, 100, 1 << 20][number]), 1, "harm {number} to {file}");
            assert!(store.bytes(file) == sound, "harm {number} to {file}");
        }
    }
    assert!(store.scrub_status().damaged_files.is_empty());
}

#[test]
fn an_index_file_is_left_as_it_is_until_the_log_that_it_covers_is_whole() {
    let (store, offsets) = filled();
    let (index, log) = (first_in(&store, "index"), store.bytes(FIRST_FILE));
    store.overwrite_log(offsets[3] + 88, b"?");
    flip(&store, &index, 3 * 8);
    assert_eq!((pass(&store, 1 << 20), store.scrub_status().damaged_files), (0, vec![store.path(&index)]));
    assert_eq!(store.find(query("T", "10")), ["10"]);

    store.overwrite(FIRST_FILE, 0, &log);
    assert_eq!(store.confirm_hole(store.suspected_holes().remove(0)).unwrap(), None);
    assert_eq!((pass(&store, 1 << 20), store.scrub_status().damaged_files), (1, vec![]));
}

/// Timers 0 to 59 in a damaged run. Those up to 9 are delivered, and 20 is recalled.
fn with_damaged_timers() -> Fixture {
    let mut store = Fixture::new();
    (0..60).for_each(|number| store.timer(&number.to_string(), START + 100 + number));
    store.checkpoint().unwrap();
    store.advance_to(START + 109);
    assert!(store.recall("T", START + 120, "20", store.now).unwrap());
    store.checkpoint().unwrap();
    flip(&store, &first_in(&store, "sprocket/timers"), 30 * 24 * 8);
    store
}

fn assert_each_timer_fires_once(store: &mut Fixture, count: u64) {
    store.crash();
    store.advance_to(START + 900);
    store.always(|store| assert_eq!(store.bodies("T"), [numbers(0..20), numbers(21..count)].concat()));
    assert!(!store.path("sprocket/timers-draft").exists());
}

#[test]
fn the_scrub_derives_a_damaged_timer_index_again() {
    let mut store = with_damaged_timers();
    assert_eq!([pass(&store, 1 << 20), pass(&store, 1 << 20)], [1, 0]);
    assert_each_timer_fires_once(&mut store, 60);
}

#[test]
fn timers_that_delivery_finds_damaged_go_on_with_those_set_meanwhile() {
    let mut store = with_damaged_timers();
    assert!(matches!(store.deliver_due(START + 200), Err(Error::DamagedTimers { .. })));
    assert_eq!(store.scrub_status().damaged_files, [store.path(&first_in(&store, "sprocket/timers"))]);
    // So many that a checkpoint would merge them with the damaged run.
    for number in 60..120 {
        assert!(store.rebuild_timer_index());
        store.timer(&number.to_string(), START + 100 + number);
        store.checkpoint().unwrap();
    }
    while store.rebuild_timer_index() {}
    assert_eq!((store.count_timers().unwrap().0, store.scrub_status().damaged_files), (109, vec![]));
    assert_each_timer_fires_once(&mut store, 120);
}

#[test]
fn the_timer_index_waits_for_a_record_that_may_have_settled_a_timer() {
    let mut store = with_damaged_timers();
    let (last, recall) = (format!("commitlog/{}", store.names("commitlog").pop().unwrap()), store.marks().written);
    let sound = store.bytes(&last);
    store.overwrite_log(LogOffset(recall.0 - 30), b"?");
    assert_eq!((pass(&store, 1 << 20), store.scrub_status().damaged_files.len()), (0, 1));
    store.overwrite(&last, 0, &sound);
    while store.rebuild_timer_index() {}
    assert_each_timer_fires_once(&mut store, 60);
}

#[test]
fn a_restart_keeps_the_place_and_the_time_of_the_last_pass() {
    let (mut store, _) = filled();
    pass(&store, 1 << 20);
    let mut now = START;
    while store.scrub_status().progress < Some(0.5) {
        now += 3_600_000;
        store.scrub(500, now).unwrap();
    }
    let before = store.scrub_status();
    store.crash();
    let after = store.scrub_status();
    assert_eq!((after.progress, after.finished_at), (before.progress, Some(START)));
    assert_eq!((pass(&store, 500), store.scrub_status().started_at), (0, Some(START + 3_600_000)));
    assert!(store.scrub_status().bytes_read < store.marks().written.0);

    flip(&store, "sprocket/scrub", 9);
    store.crash();
    assert_eq!(store.scrub_status(), Default::default());
    assert_eq!(pass(&store, 500), 0);
}

#[test]
fn a_restart_with_damage_left_asks_for_a_pass() {
    let (mut store, offsets) = filled();
    store.overwrite_log(offsets[3] + 88, b"?");
    pass(&store, 1 << 20);
    assert_eq!(store.scrub_status().started_at, Some(START));
    store.restart();
    assert_eq!((store.scrub_status().started_at, store.scrub_status().finished_at), (None, Some(START)));
}

#[test]
fn a_log_that_is_cut_and_grows_again_under_a_pass_has_no_findings() {
    let (store, offsets) = filled();
    (0..10).for_each(|_| _ = store.scrub(1, START).unwrap());
    store.truncate(offsets[1], START).unwrap();
    store.send("T", &"x".repeat(3000));
    store.checkpoint().unwrap();
    pass(&store, 1);
    assert_no_findings(&store);
}

#[test]
fn passes_beside_sends_checkpoints_deletions_and_retention_have_no_findings() {
    let (store, is_done) = (Fixture::new(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let scrub = scope.spawn(|| (0..).find(|_| pass(&store, 1 << 20) > 0 || is_done.load(Ordering::Relaxed)));
        let work = scope.spawn(|| {
            for round in 0..60 {
                store.create("U");
                (0..10).for_each(|_| _ = store.send("U", "brief"));
                store.send_numbers(0..10);
                store.timer("t", START + 1_000_000 + round);
                store.checkpoint().unwrap();
                store.change(Change::DeleteTopic("U".into()));
                store.expire(Expiry { max_bytes: Some(8 * FILE_SIZE), ..Expiry::default() }, START).unwrap();
            }
        });
        let worked = work.join();
        is_done.store(true, Ordering::Relaxed);
        assert!(worked.is_ok() && scrub.join().is_ok());
    });
    assert!(store.marks().start > LogOffset(0));
    assert_no_findings(&store);
}
