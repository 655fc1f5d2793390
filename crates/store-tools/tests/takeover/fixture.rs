use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use sprocket_protocol::properties::{KEYS, PropertiesBuf, TAGS};
use sprocket_protocol::record::{Message, Placement, Record};
use sprocket_protocol::{Millis, QueueOffset, tag_code};
use sprocket_state::Change;
use sprocket_store::disk::OsDisk;
use sprocket_store::{Geometry, KeyQuery, Pull, ReadTier, Result, Store, StoreConfig};
use sprocket_store_tools as tools;
use tempfile::TempDir;

/// A whole second, a day after the fixture was written.
pub(crate) const NOW: Millis = 1_798_254_000_000;
pub(crate) const LATER: Millis = NOW + 86_400_000;

/// A message's log offset, tag, keys and body.
pub(crate) type Expected = (u64, Option<String>, Option<String>, String);

#[derive(Default, Deserialize)]
struct Contents {
    queues: BTreeMap<String, Vec<Vec<Expected>>>,
    offsets: BTreeMap<String, BTreeMap<u32, u64>>,
}

pub(crate) struct Fixture {
    directory: TempDir,
    pub(crate) config: StoreConfig,
    contents: Contents,
}

impl Fixture {
    pub(crate) fn empty() -> Self {
        let directory = TempDir::new().unwrap();
        let config = StoreConfig {
            log_file_size: 65536,
            geometry: Geometry { entries_per_queue_file: 100, index_slots: 100, index_entries: 400 },
            delay_levels: [1, 5, 10, 30, 60].map(Duration::from_secs).to_vec(),
            ..StoreConfig::new(directory.path().join("store"))
        };
        Self { directory, config, contents: Contents::default() }
    }

    pub(crate) fn unpack() -> Self {
        let mut fixture = Self::empty();
        let archive = include_bytes!("../fixtures/apache-4.9.8-store.tar.gz");
        tar::Archive::new(flate2::read::GzDecoder::new(&archive[..])).unpack(fixture.directory.path()).unwrap();
        fixture.contents = serde_json::from_slice(&fixture.read("../expected.json")).unwrap();
        fixture
    }

    pub(crate) fn open(&self) -> Store {
        self.open_at(NOW).unwrap()
    }

    pub(crate) fn open_at(&self, now: Millis) -> Result<Store> {
        tools::open(Arc::new(OsDisk), self.config.clone(), now)
    }

    /// Leaves what Apache would, had it written these records.
    pub(crate) fn as_if_apache_ran(&self, store: Store, is_killed: bool) {
        store.close().unwrap();
        drop(store);
        self.write("lock", b"lock");
        if is_killed {
            self.write("abort", b"");
        }
    }

    pub(crate) fn expected(&self, topic: &str, queue: usize) -> &[Expected] {
        &self.contents.queues[topic][queue]
    }

    pub(crate) fn assert_intact(&self, store: &Store) {
        self.assert_messages(store);
        for (queue, offset) in &self.contents.offsets["Orders@billing"] {
            assert_eq!(store.state().offset("billing", "Orders", *queue), Some(QueueOffset(*offset)));
        }
        assert_eq!(store.state().halves.len(), 1);
        assert_eq!(store.state().delays, [(0, QueueOffset(1))].into());
    }

    pub(crate) fn assert_messages(&self, store: &Store) {
        for (topic, queues) in &self.contents.queues {
            for (queue, expected) in (0..).zip(queues) {
                assert_eq!(messages(store, topic, queue)[..expected.len()], expected[..], "{topic} {queue}");
                let entries = store.entries(topic, queue, QueueOffset(0), 1000).unwrap();
                for ((offset, tag, keys, _), entry) in expected.iter().zip(entries) {
                    assert_eq!(entry.tag_code, tag.as_deref().map_or(0, tag_code));
                    if let Some(key) = keys.as_deref().and_then(|keys| keys.split(' ').next()) {
                        assert_eq!(find(store, topic, key).iter().filter(|found| *found == offset).count(), 1, "{key}");
                    }
                }
            }
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.config.root.join(name)
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, bytes: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn patch(&self, name: &str, at: u64, bytes: &[u8]) {
        fs::File::options().write(true).open(self.path(name)).unwrap().write_all_at(bytes, at).unwrap();
    }

    pub(crate) fn patch_log(&self, offset: u64, bytes: &[u8]) {
        self.patch(&format!("commitlog/{:020}", offset - offset % 65536), offset % 65536, bytes);
    }

    pub(crate) fn remove(&self, name: &str) {
        let path = self.path(name);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
    }

    /// Every file under `name`, with its contents.
    pub(crate) fn files(&self, name: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        fn collect(path: &Path, files: &mut BTreeMap<PathBuf, Vec<u8>>) {
            match fs::read_dir(path) {
                Ok(entries) => entries.for_each(|entry| collect(&entry.unwrap().path(), files)),
                Err(_) => _ = files.insert(path.to_owned(), fs::read(path).unwrap()),
            }
        }
        let mut files = BTreeMap::new();
        collect(&self.path(name), &mut files);
        files
    }
}

pub(crate) fn messages(store: &Store, topic: &str, queue: u32) -> Vec<Expected> {
    let from = store.bounds(topic, queue).start;
    let pull = Pull { topic, queue, from, max_messages: 1 << 20, max_bytes: usize::MAX, filter: None };
    let records = store.read(&pull, ReadTier::Disk).unwrap().unwrap().records;
    let describe = |Record { message, placement, .. }: Record<'_>| {
        let [tag, keys] = [TAGS, KEYS].map(|name| message.properties.get(name).map(str::to_owned));
        (placement.log_offset.0, tag, keys, String::from_utf8_lossy(message.body.bytes).into_owned())
    };
    records.iter().map(|bytes| describe(Record::parse(bytes).unwrap())).collect()
}

pub(crate) fn bodies(store: &Store, topic: &str, queue: u32) -> Vec<String> {
    messages(store, topic, queue).into_iter().map(|message| message.3).collect()
}

fn find(store: &Store, topic: &str, key: &str) -> Vec<u64> {
    let query = KeyQuery {
        topic,
        key,
        unique_key_only: false,
        stored_within: 0..=Millis::MAX,
        max_messages: 1000,
        max_bytes: usize::MAX,
    };
    store.find_by_key(&query).unwrap().records.iter().map(|found| found.record().placement.log_offset.0).collect()
}

pub(crate) fn send(store: &Store, topic: &str, body: &str, properties: &[(&str, &str)]) -> Placement {
    let properties = properties.iter().fold(PropertiesBuf::default(), |all, (name, value)| all.with(name, value));
    let message = Message { properties: properties.view(), ..Message::new(topic, body.as_bytes()) };
    let placement = store.sequencer(NOW).unwrap().append(&message).unwrap();
    publish(store);
    placement
}

pub(crate) fn change(store: &Store, change: Change) {
    store.sequencer(NOW).unwrap().change(&change).unwrap();
    publish(store);
}

pub(crate) fn deliver(store: &Store, now: Millis) {
    while store.deliver_due(now).unwrap().settled > 0 {}
    publish(store);
}

pub(crate) fn publish(store: &Store) {
    store.publish(store.close_batch().unwrap().end);
}
