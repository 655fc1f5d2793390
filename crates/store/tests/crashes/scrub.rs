//! The scrub, where the device and the page cache differ, and as a step of the schedules.

use std::path::Path;
use std::sync::Arc;

use sprocket_protocol::LogOffset;
use sprocket_simulation::disk::SimulatedDisk;
use sprocket_simulation::random::Random;
use sprocket_store::{Result, Store};

use crate::harness::{FILE_SIZE, NOW, audit, config, fill};
use crate::schedule::Schedule;

const SECOND_FILE: &str = "/store/commitlog/00000000000000004096";

impl Schedule {
    /// Whatever has happened between two steps, a store that was not harmed has no findings.
    pub(crate) fn scrub(&mut self, store: &Store) -> Result<()> {
        let mut steps = 0..self.random.one_of(&[1, 3, 40]);
        let scrubbed = steps.try_for_each(|_| store.scrub(self.random.one_of(&[1, 700, 60_000]), self.now).map(drop));
        let mut machine = self.disk.machine();
        if machine.flipped.is_some() {
            // A bit after a blank is cleared in place, which the model does not expect of the log.
            machine.log_writes.retain(|(_, bytes)| bytes.iter().any(|byte| *byte != 0));
        } else if !self.loses_derived_files && !machine.has_lost_pages {
            let (status, holes) = (store.scrub_status(), store.damage().offsets);
            assert_eq!(
                (status.mended, status.damaged_files, holes),
                (0, vec![], vec![]),
                "the scrub raises a false alarm"
            );
        }
        scrubbed
    }
}

fn open(disk: &SimulatedDisk) -> Store {
    Store::open(Arc::new(disk.clone()), config(), NOW).unwrap()
}

/// A running store, and where its messages are.
fn filled(seed: u64) -> (SimulatedDisk, Store, Vec<LogOffset>) {
    let disk = SimulatedDisk::new(seed);
    let offsets = fill(&disk, &mut Random(seed));
    (disk.clone(), open(&disk), offsets)
}

/// Returns how much it has mended.
fn pass(store: &Store, budget: u64) -> u64 {
    let before = store.scrub_status();
    let is_finished = |_| store.scrub(budget, NOW).map(|_| store.scrub_status().passes > before.passes).unwrap();
    assert!((0..10_000).any(is_finished), "the pass does not end");
    store.scrub_status().mended - before.mended
}

#[test]
fn what_only_the_cache_has_whole_is_on_the_device_again_after_a_pass() {
    for seed in 0..100 {
        let ((disk, store, offsets), mut random) = (filled(seed), Random(seed));
        let sound = disk.machine().peek(SECOND_FILE);
        let at = random.below(FILE_SIZE);
        match random.below(3) {
            0 => disk.machine().break_block(SECOND_FILE, at),
            1 => disk.machine().scribble_on_device(SECOND_FILE, at, &[!sound.as_ref().unwrap()[at as usize]]),
            _ => disk.machine().scribble_on_device(SECOND_FILE, at, &vec![b'?'; (FILE_SIZE - at) as usize]),
        }
        assert!(pass(&store, random.one_of(&[1, 1000, 1 << 20])) > 0, "seed {seed}");
        assert_eq!((store.damage().offsets, store.scrub_status().damaged_files), (vec![], vec![]), "seed {seed}");
        assert_eq!(pass(&store, 1 << 20), 0, "seed {seed}");
        disk.machine().cut_power();
        assert!(disk.machine().peek(SECOND_FILE) == sound, "seed {seed}");
        audit(&open(&disk), &offsets, |_| false);
    }
}

#[test]
fn a_block_that_cannot_be_read_is_noted_and_the_walk_goes_on() {
    let (disk, store, offsets) = filled(0);
    disk.machine().break_block(SECOND_FILE, 1024);
    disk.machine().drop_clean_pages();
    let later = *offsets.iter().find(|offset| offset.0 > 2 * FILE_SIZE).unwrap();
    disk.machine().scribble_on_device(format!("/store/commitlog/{:020}", 2 * FILE_SIZE), later.0 % FILE_SIZE, b"?");
    assert_eq!(pass(&store, 1 << 20), 1);
    let [noted] = store.damage().offsets[..] else { panic!("{:?}", store.damage()) };
    assert!((FILE_SIZE..=FILE_SIZE + 1024).contains(&noted.0));
}

#[test]
fn every_other_file_with_a_block_that_cannot_be_read_is_written_again() {
    let areas = [
        "consumequeue",
        "index",
        "sprocket/index-sums",
        "sprocket/snapshot",
        "sprocket/snapshot-tables",
        "sprocket/synced",
        "sprocket/format",
    ];
    for area in areas.map(|area| Path::new("/store").join(area)) {
        let (disk, store, offsets) = filled(0);
        let path = disk.machine().paths(&area).remove(0);
        disk.machine().break_block(&path, 0);
        disk.machine().drop_clean_pages();
        assert_eq!([pass(&store, 1 << 20), pass(&store, 1 << 20)], [1, 0], "{path:?}");
        assert!(store.scrub_status().damaged_files.is_empty());
        drop(store);
        audit(&open(&disk), &offsets, |_| false);
    }
}
