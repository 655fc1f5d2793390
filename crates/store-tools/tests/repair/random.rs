//! Random histories and random damage, against a model.
//!
//! `REPAIR_SEEDS=0..10000` runs more of them, and `REPAIR_SEEDS=7..8` replays one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;

use sprocket_state::Change;
use sprocket_store::Expiry;

use crate::fixture::{FILE_SIZE, Fixture, Sent, files_under, flip, lost, resize, served_but};

const TOPICS: [&str; 3] = ["T", "U", "V"];
const SEEDS_THAT_FOUND_FAULTS: [u64; 8] = [84, 88, 404, 422, 427, 1556, 1718, 1876];

/// SplitMix64, so that a seed means the same for good.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        (mixed ^ mixed >> 31) % bound
    }

    fn within(&mut self, range: &Range<u64>) -> u64 {
        range.start + self.below(range.end - range.start)
    }

    fn bytes(&mut self, most: u64) -> Vec<u8> {
        (0..=self.below(most)).map(|_| self.below(256) as u8).collect()
    }
}

#[derive(Default)]
struct Queue {
    /// Neither expired, nor lost before.
    messages: Vec<Sent>,
    lost_before: Vec<u64>,
    end: u64,
    /// The end that the last checkpoint put into both the snapshot and the queue's files.
    checkpointed: u64,
}

struct Trial {
    store: Fixture,
    random: Random,
    queues: BTreeMap<(&'static str, u32), Queue>,
    /// Without a snapshot, a lost deletion cannot always be told from lost messages, so a trial has one or the other.
    deletes_topics: bool,
}

impl Trial {
    fn note_checkpoint(&mut self) {
        self.queues.values_mut().for_each(|queue| queue.checkpointed = queue.end);
    }

    fn live(&mut self) {
        for _ in 0..20 + self.random.below(80) {
            let topic = TOPICS[self.random.below(3) as usize];
            if self.store.state().topic(topic).is_none() {
                self.store.create(topic);
            }
            match self.random.below(60) {
                0 if self.deletes_topics => {
                    self.store.change(Change::DeleteTopic(topic.into()));
                    self.queues.retain(|(name, _), _| *name != topic);
                    self.store.checkpoint().unwrap();
                    self.note_checkpoint();
                }
                1 => {
                    self.store.checkpoint().unwrap();
                    self.note_checkpoint();
                }
                2 => {
                    let expiry = Expiry { max_bytes: Some(3 * FILE_SIZE), ..Expiry::default() };
                    self.store.expire(expiry, self.store.now).unwrap();
                    self.store.checkpoint().unwrap();
                    self.note_checkpoint();
                    let start = self.store.marks().start.0;
                    self.queues.values_mut().for_each(|queue| queue.messages.retain(|sent| sent.at.start >= start));
                }
                3..8 => _ = self.store.commit(topic, self.queues.get(&(topic, 0)).map_or(0, |queue| queue.end)),
                _ => {
                    let (id, body) = (self.random.below(3) as u32, self.body());
                    let (sent, queue) =
                        (self.store.send(topic, id, &body), self.queues.entry((topic, id)).or_default());
                    assert_eq!(sent.offset, queue.end);
                    queue.end += 1;
                    queue.messages.push(sent);
                }
            }
        }
    }

    /// Some bodies are stretches of the log itself.
    fn body(&mut self) -> Vec<u8> {
        match self.random.below(8) {
            0 => fs::read(self.store.log_file(self.store.marks().start.0)).unwrap()[..700].to_vec(),
            _ => self.random.bytes(200),
        }
    }

    fn damage_log(&mut self, log: &Range<u64>) {
        let at = self.random.within(log);
        let (file, most) = (self.store.log_file(at), [20, 400, 6000][self.random.below(3) as usize]);
        let is_there = fs::metadata(&file).is_ok_and(|file| file.len() > at % FILE_SIZE);
        match self.random.below(10) {
            0..4 if is_there => self.store.flip(at, self.random.below(8) as u32),
            4..6 => self.store.zero(&(at..at + self.random.within(&(1..most)))),
            6..8 => self.store.overwrite(at, &self.random.bytes(most)),
            8 if is_there => resize(&file, at % FILE_SIZE),
            // With the first file, an unclean stop leaves no telling loss from expiry.
            9 if is_there && at >= log.start + FILE_SIZE => fs::remove_file(file).unwrap(),
            _ => {}
        }
    }

    fn damage_one_under(&mut self, name: &str) {
        let path = self.store.path(name);
        let files: Vec<_> = if path.is_dir() { files_under(&path).into_keys().collect() } else { vec![path] };
        let file = files.get(self.random.below(files.len().max(1) as u64) as usize);
        let Some((file, size)) = file.and_then(|file| Some((file, fs::metadata(file).ok()?.len()))) else { return };
        match self.random.below(3) {
            0 => fs::remove_file(file).unwrap(),
            1 => resize(file, self.random.below(size)),
            _ => flip(file, self.random.below(size), self.random.below(8) as u32),
        }
    }

    fn damage_and_repair(&mut self) {
        self.store.mark_synced();
        let (marks, state) = (self.store.marks(), self.store.state().clone());
        if self.random.below(2) == 0 {
            self.store.stop();
            self.note_checkpoint();
        } else {
            self.store.kill();
        }
        let before = self.store.verify();
        assert!(before.is_sound(), "{before:#?}");

        let intact = files_under(&self.store.path("commitlog"));
        (0..self.random.below(5)).for_each(|_| self.damage_log(&(marks.start.0..marks.written.0)));
        // One witness of the queues' ends is always left.
        let witness =
            if self.deletes_topics || self.random.below(2) == 0 { "consumequeue" } else { "sprocket/snapshot" };
        let queue_files = files_under(&self.store.path("consumequeue"));
        for name in [witness, "index", "sprocket/format", "sprocket/synced", "config"] {
            if self.random.below(3) == 0 {
                self.damage_one_under(name);
            }
        }
        let has_damaged_queues = queue_files != files_under(&self.store.path("consumequeue"));
        let damaged = files_under(&self.store.path("commitlog"));
        let is_intact = |store: &Fixture, sent: &Sent| {
            let (file, start) = (store.log_file(sent.at.start), (sent.at.start % FILE_SIZE) as usize);
            let range = start..start + (sent.at.end - sent.at.start) as usize;
            damaged.get(&file).and_then(|bytes| bytes.get(range.clone())) == Some(&intact[&file][range])
        };

        let report = self.store.repair_with(&self.store.config.clone());

        let each_lost =
            lost(&report).into_iter().flat_map(|(topic, id, offsets)| offsets.map(move |at| (topic, id, at)));
        let mut listed: BTreeSet<_> = each_lost.collect();
        for ((topic, id), queue) in &mut self.queues {
            let (kept, gone): (Vec<_>, Vec<_>) =
                queue.messages.drain(..).partition(|sent| is_intact(&self.store, sent));
            assert!(self.store.served(topic, *id) == served_but(&kept, 0..0), "{topic} {id} {report:#?}");

            let end = self.store.bounds(topic, *id).end.0;
            assert!((queue.checkpointed..=queue.end).contains(&end), "{topic} {id} ends at {end}: {report:#?}");
            // Only its filler tells an old loss from a new one next to it.
            for offset in queue.lost_before.iter().filter(|_| has_damaged_queues) {
                listed.remove(&(*topic, *id, *offset));
            }
            queue.lost_before.extend(gone.iter().map(|sent| sent.offset).filter(|offset| *offset < end));
            for sent in gone {
                let is_listed = listed.remove(&(*topic, *id, sent.offset));
                // What cannot be named must at least be warned of, or lie beyond the last sign of a sync.
                let is_excused = report.uncertain_from.is_some_and(|from| from.0 <= sent.at.start)
                    || sent.at.start >= report.log.end.0;
                assert!(if sent.offset < end { is_listed } else { is_excused }, "{topic} {id} {sent:?} {report:#?}");
            }
            assert!(kept.is_empty() || self.store.state().topic(topic).is_some());
            (queue.messages, queue.end, queue.checkpointed) = (kept, end, end);
        }
        assert!(listed.is_empty(), "{listed:?} were not lost: {report:#?}");
        if report.uncertain_from.is_none() && report.log.end == marks.written {
            let repaired = self.store.state();
            assert_eq!((&repaired.topics, &repaired.offsets), (&state.topics, &state.offsets));
        }
    }
}

#[test]
fn every_intact_message_is_served_and_every_other_is_listed() {
    let seeds: Vec<u64> = match std::env::var("REPAIR_SEEDS") {
        Ok(range) => {
            let (first, end) = range.split_once("..").expect("REPAIR_SEEDS is FIRST..END");
            (first.parse().unwrap()..end.parse().unwrap()).collect()
        }
        Err(_) => (0..40).chain(SEEDS_THAT_FOUND_FAULTS).collect(),
    };
    let fails = |seed: &u64| {
        let trial = || {
            let store = Fixture::new();
            let mut trial =
                Trial { store, random: Random(*seed), queues: BTreeMap::new(), deletes_topics: seed.is_multiple_of(3) };
            for _ in 0..3 {
                trial.live();
                trial.damage_and_repair();
            }
        };
        std::panic::catch_unwind(trial).is_err()
    };
    let failed: Vec<u64> = seeds.into_iter().filter(fails).take(10).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}
