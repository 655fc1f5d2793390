//! A store with tiny files, the means to damage it, and the checks that every repair has to pass.

use std::collections::BTreeMap;
use std::fs;
use std::ops::{Deref, Range};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::properties::{KEYS, PropertiesBuf, REAL_QUEUE, REAL_TOPIC, TAGS};
use sprocket_protocol::record::{Message, Placement, Record};
use sprocket_protocol::{Millis, QueueOffset, checksum};
use sprocket_state::{Change, CommittedOffsets};
use sprocket_store::{Geometry, Pull, ReadTier, Store, StoreConfig};
use sprocket_store_tools::{self as tools, Report};
use tempfile::TempDir;

use crate::disk::FusedDisk;

pub(crate) const FILE_SIZE: u64 = 4096;

/// The log offset and body of each message, by queue offset.
pub(crate) type Served = BTreeMap<u64, (u64, Vec<u8>)>;

pub(crate) struct Fixture {
    store: Option<Store>,
    pub(crate) config: StoreConfig,
    pub(crate) now: Millis,
    _directory: TempDir,
}

/// A record that was appended.
#[derive(Clone, Debug)]
pub(crate) struct Sent {
    pub(crate) at: Range<u64>,
    pub(crate) offset: u64,
    pub(crate) body: Vec<u8>,
}

impl Deref for Fixture {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store.as_ref().expect("the store is open")
    }
}

pub(crate) fn served_but(sent: &[Sent], lost: Range<usize>) -> Served {
    let kept = sent.iter().enumerate().filter(|(number, _)| !lost.contains(number));
    kept.map(|(_, sent)| (sent.offset, (sent.at.start, sent.body.clone()))).collect()
}

pub(crate) fn holes(report: &Report) -> Vec<(u64, u64)> {
    report.holes.iter().map(|hole| (hole.range.start.0, hole.range.end.0)).collect()
}

pub(crate) fn lost(report: &Report) -> Vec<(&str, u32, Range<u64>)> {
    report
        .lost_messages
        .iter()
        .map(|lost| (&*lost.topic, lost.queue, lost.offsets.start.0..lost.offsets.end.0))
        .collect()
}

pub(crate) fn files_under(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(files_under(&path));
        } else if !path.ends_with("reserve") {
            files.insert(path.clone(), fs::read(&path).unwrap());
        }
    }
    files
}

pub(crate) fn flip(path: &Path, byte: u64, bit: u32) {
    let mut contents = fs::read(path).unwrap();
    contents[byte as usize] ^= 1 << bit;
    fs::write(path, contents).unwrap();
}

pub(crate) fn resize(path: &Path, size: u64) {
    fs::File::options().write(true).open(path).unwrap().set_len(size).unwrap();
}

impl Fixture {
    /// A store with the topic `T`.
    pub(crate) fn new() -> Self {
        Self::with(|_| {})
    }

    pub(crate) fn with(adjust: impl FnOnce(&mut StoreConfig)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut config = StoreConfig {
            log_file_size: FILE_SIZE,
            geometry: Geometry { entries_per_queue_file: 16, index_slots: 7, index_entries: 40 },
            delay_levels: vec![Duration::from_secs(1), Duration::from_secs(3600)],
            checkpoint_interval: Duration::MAX,
            ..StoreConfig::new(directory.path().join("store"))
        };
        adjust(&mut config);
        let mut fixture = Self { store: None, config, now: 1_700_000_000_000, _directory: directory };
        fixture.open();
        fixture.create("T");
        fixture
    }

    pub(crate) fn try_open(&mut self) -> sprocket_store::Result<()> {
        tools::open(FusedDisk::sound(), self.config.clone(), self.now).map(|store| self.store = Some(store))
    }

    pub(crate) fn open(&mut self) {
        self.try_open().unwrap();
    }

    pub(crate) fn stop(&mut self) {
        self.store.take().unwrap().close().unwrap();
    }

    /// Moves the synced mark to the log's end, with no checkpoint.
    pub(crate) fn mark_synced(&mut self) {
        self.sync().unwrap();
        self.now += 1000;
        self.maintain(self.now).unwrap();
    }

    pub(crate) fn kill(&mut self) {
        self.store = None;
    }

    /// Returns where the last record appended since `from` lies.
    fn flush(&mut self, from: u64) -> Range<u64> {
        let end = self.close_batch().unwrap().end;
        self.publish(end);
        self.now += 1;
        from.max(end.0 - end.0 % self.config.log_file_size)..end.0
    }

    pub(crate) fn change(&mut self, change: Change) -> Range<u64> {
        let from = self.marks().written.0;
        self.sequencer(self.now).unwrap().change(&change).unwrap();
        self.flush(from)
    }

    pub(crate) fn create(&mut self, topic: &str) -> Range<u64> {
        self.change(Change::PutTopic(TopicConfig::new(topic, 7, 6)))
    }

    pub(crate) fn commit(&mut self, topic: &str, offset: u64) -> Range<u64> {
        let queues = [(0, QueueOffset(offset))].into();
        self.change(Change::Commit(vec![CommittedOffsets { group: "G".into(), topic: topic.into(), queues }]))
    }

    pub(crate) fn append(&mut self, message: Message<'_>) -> Sent {
        let Placement { log_offset, queue_offset, .. } = self.sequencer(self.now).unwrap().append(&message).unwrap();
        Sent { at: self.flush(log_offset.0), offset: queue_offset.0, body: message.body.bytes.to_vec() }
    }

    pub(crate) fn send(&mut self, topic: &str, queue: u32, body: &[u8]) -> Sent {
        let properties = PropertiesBuf::default().with(TAGS, "tag").with(KEYS, checksum(body));
        self.append(Message { queue, properties: properties.view(), ..Message::new(topic, body) })
    }

    /// To queue 0.
    pub(crate) fn send_many(&mut self, topic: &str, count: usize) -> Vec<Sent> {
        (0..count).map(|number| self.send(topic, 0, format!("message {number:04}").as_bytes())).collect()
    }

    /// Appends a message for `T` to an internal topic.
    pub(crate) fn hold(&mut self, topic: &str, queue: u32, body: &str, properties: PropertiesBuf) -> Sent {
        let properties = properties.with(REAL_TOPIC, "T").with(REAL_QUEUE, 0);
        self.append(Message { queue, properties: properties.view(), ..Message::new(topic, body.as_bytes()) })
    }

    pub(crate) fn served(&self, topic: &str, queue: u32) -> Served {
        let (mut served, bounds) = (Served::new(), self.bounds(topic, queue));
        let mut from = bounds.start;
        while from < bounds.visible {
            let pull = Pull { topic, queue, from, max_messages: 32, max_bytes: 1 << 20, filter: None };
            let found = self.read(&pull, ReadTier::Disk).unwrap().unwrap();
            for Record { message, placement, .. } in found.records.iter().map(|bytes| Record::parse(bytes).unwrap()) {
                served.insert(placement.queue_offset.0, (placement.log_offset.0, message.body.bytes.to_vec()));
            }
            from = found.next;
        }
        served
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.config.root.join(name)
    }

    pub(crate) fn log_file(&self, offset: u64) -> PathBuf {
        self.path(&format!("commitlog/{:020}", offset - offset % self.config.log_file_size))
    }

    pub(crate) fn remove(&self, name: &str) {
        let path = self.path(name);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
    }

    pub(crate) fn flip(&self, offset: u64, bit: u32) {
        flip(&self.log_file(offset), offset % self.config.log_file_size, bit);
    }

    pub(crate) fn overwrite(&self, at: u64, bytes: &[u8]) {
        let position = at % self.config.log_file_size;
        let (here, beyond) = bytes.split_at(bytes.len().min((self.config.log_file_size - position) as usize));
        if let Ok(file) = fs::File::options().write(true).open(self.log_file(at)) {
            file.write_all_at(here, position).unwrap();
        }
        if !beyond.is_empty() {
            self.overwrite(at + here.len() as u64, beyond);
        }
    }

    pub(crate) fn zero(&self, range: &Range<u64>) {
        self.overwrite(range.start, &vec![0; (range.end - range.start) as usize]);
    }

    /// What the command line knows, given only the directory.
    pub(crate) fn found_config(&self) -> StoreConfig {
        tools::with_found_sizes(FusedDisk::after(0), StoreConfig::new(&self.config.root)).unwrap()
    }

    /// On a disk that takes no changes.
    pub(crate) fn verify(&self) -> Report {
        tools::verify(FusedDisk::after(0), &self.found_config(), &|_| {}).unwrap()
    }

    pub(crate) fn repair(&mut self) -> Report {
        self.repair_with(&self.found_config())
    }

    /// Repairs and opens the store. It must do what a verification announced, and leave nothing for a second one.
    pub(crate) fn repair_with(&mut self, config: &StoreConfig) -> Report {
        let verify = || tools::verify(FusedDisk::after(0), config, &|_| {}).unwrap();
        let (announced, report) = (verify(), tools::repair(FusedDisk::sound(), config, self.now, &|_| {}).unwrap());
        assert_eq!(report, announced);
        let after = verify();
        assert!(after.is_sound() && after.torn_tail.is_none(), "{after:#?} after {report:#?}");

        let files = files_under(&self.config.root);
        assert_eq!(tools::repair(FusedDisk::sound(), config, self.now + 1, &|_| {}).unwrap(), after);
        assert!(files == files_under(&self.config.root), "a second repair changed something");
        self.open();
        report
    }

    /// The bad files by their paths within the store, each with its byte.
    pub(crate) fn faults(&self, report: &Report) -> Vec<(String, u64)> {
        let name = |path: &Path| path.strip_prefix(&self.config.root).unwrap().display().to_string();
        report.faults.iter().map(|fault| (name(&fault.path), fault.offset)).collect()
    }
}
