//! What Apache's broker takes on trust when it finds no `abort` file: it reads the files and repairs nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use sprocket_protocol::JavaHash;
use sprocket_protocol::bodies::{ConsumerOffsetTable, GroupTable, TopicTable};
use sprocket_protocol::names::DELAY_TOPIC;
use sprocket_simulation::disk::Machine;
use sprocket_store::StoreConfig;

use crate::audit::of_consumers;
use crate::model::Model;

pub(crate) struct Stopped<'a> {
    pub(crate) machine: &'a mut Machine,
    pub(crate) config: &'a StoreConfig,
    pub(crate) model: &'a Model,
    pub(crate) unexpired_from: u64,
}

fn number(path: &Path) -> u64 {
    path.file_name().unwrap().to_str().unwrap().parse().unwrap()
}

fn integer(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// Files named after their first byte as one run of bytes, and where that starts.
fn joined(files: &BTreeMap<PathBuf, Vec<u8>>, file_size: u64) -> (u64, Vec<u8>) {
    let (start, mut bytes) = (files.keys().next().map_or(0, |first| number(first)), Vec::new());
    for (path, contents) in files {
        assert_eq!((number(path), contents.len() as u64), (start + bytes.len() as u64, file_size), "{path:?}");
        bytes.extend_from_slice(contents);
    }
    (start, bytes)
}

impl Stopped<'_> {
    pub(crate) fn check(mut self) {
        self.log();
        self.queues();
        self.index();
        let world = &self.model.world;
        let topics = self.table::<TopicTable>("topics").topic_config_table;
        let groups = self.table::<GroupTable>("subscriptionGroup").subscription_group_table;
        assert!(topics.keys().map(|name| &**name).eq(world.topics.keys()), "topics.json");
        assert!(groups.keys().map(|name| &**name).eq(&world.groups), "subscriptionGroup.json");
        assert_eq!(of_consumers(self.table::<ConsumerOffsetTable>("consumerOffset").offset_table), world.offsets);
    }

    fn table<T: DeserializeOwned>(&mut self, name: &str) -> T {
        serde_json::from_slice(&self.machine.peek(self.config.root.join(format!("config/{name}.json"))).unwrap())
            .unwrap()
    }

    fn log(&mut self) {
        let directory = self.config.log_directory.clone().unwrap_or(self.config.root.join("commitlog"));
        let (start, bytes) = joined(&self.machine.peek_all(directory), self.config.log_file_size);
        for record in self.model.history.iter().filter(|record| record.offset >= start) {
            assert!(bytes[(record.offset - start) as usize..].starts_with(&record.bytes), "log at {}", record.offset);
        }
        // The first eight bytes may be a blank.
        let rest = &bytes[self.model.end().saturating_sub(start) as usize..];
        assert!(rest.iter().skip(8).all(|byte| *byte == 0), "the log has a stale tail");
        assert!(rest.len() as u64 <= self.config.log_file_size, "the log has an empty file");
    }

    fn queues(&mut self) {
        let (root, per_file) = (self.config.root.join("consumequeue"), self.config.geometry.entries_per_queue_file);
        let mut unexpected: BTreeSet<_> = self.machine.paths(&root).into_iter().collect();
        for ((topic, queue), records) in &self.model.world.queues {
            let files = self.machine.peek_all(root.join(format!("{topic}/{queue}")));
            files.keys().for_each(|path| _ = unexpected.remove(path));
            let (start, bytes) = joined(&files, 20 * per_file);
            let (first, entries) = (start / 20, bytes.as_chunks::<20>().0);
            let length = entries.iter().take_while(|entry| **entry != [0; 20]).count();
            assert_eq!(first + length as u64, records.len() as u64, "the end of {topic}/{queue}");
            assert!(entries[length..].iter().all(|entry| *entry == [0; 20]), "{topic}/{queue} has a stale tail");
            assert!(((entries.len() - length) as u64) < per_file, "{topic}/{queue} has an empty file");
            for record in records.iter().filter(|record| record.offset >= self.unexpired_from) {
                let entry = entries[(record.number - first) as usize];
                // Apache takes a tag's hash from the lower half, unless the whole is an extension's address.
                let tag_code = integer(&entry[12..]) as i64;
                let is_hash = topic != DELAY_TOPIC && tag_code >= i32::MIN.into();
                let tag_code = if is_hash { (tag_code as i32).into() } else { tag_code };
                let found = (integer(&entry[..8]), integer(&entry[8..12]), tag_code);
                assert_eq!(found, (record.offset, record.bytes.len() as u64, record.tag_code), "{topic}/{queue}");
            }
        }
        assert!(unexpected.is_empty(), "{unexpected:?} belong to no queue");
    }

    fn index(&mut self) {
        let slots = self.config.geometry.index_slots as usize;
        let mut indexed = BTreeSet::new();
        for (path, bytes) in self.machine.peek_all(self.config.root.join("index")) {
            assert_eq!(bytes.len(), 40 + 4 * slots + 20 * self.config.geometry.index_entries as usize, "{path:?}");
            let (count, mut reached) = (integer(&bytes[36..40]), 1);
            for slot in bytes[40..40 + 4 * slots].chunks(4) {
                let mut next = integer(slot);
                while next != 0 {
                    assert!(next < count && reached < count, "{path:?} has a slot ahead of its header");
                    let entry = &bytes[40 + 4 * slots + 20 * next as usize..];
                    indexed.insert((integer(&entry[4..12]), integer(&entry[..4])));
                    (next, reached) = (integer(&entry[16..20]), reached + 1);
                }
            }
            assert_eq!(reached, count, "{path:?} has entries that no slot leads to");
        }
        assert!(indexed.last().is_none_or(|(offset, _)| *offset < self.model.end()), "the index is ahead of the log");
        let records = self.model.world.queues.values().flatten();
        for record in records.filter(|record| record.offset >= self.unexpired_from) {
            for key in &record.keys {
                let hash = JavaHash::of(record.topic()).then("#").then(key).0.unsigned_abs();
                assert!(indexed.contains(&(record.offset, hash.into())), "key {key} is not in the index");
            }
        }
    }
}
