//! A store with tiny files in a temporary directory, and a clock that the test moves.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::names::{DELAY_TOPIC, HALF_TOPIC, TIMER_TOPIC};
use sprocket_protocol::properties::{PropertiesBuf, REAL_QUEUE, REAL_TOPIC, TIMER_DUE, UNIQUE_KEY};
use sprocket_protocol::record::{Message, Placement, Record};
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_state::{Change, CommittedOffsets};
use sprocket_store::disk::OsDisk;
use sprocket_store::{Decision, Expiry, Geometry, KeyQuery, Pull, ReadTier, Result, Store, StoreConfig};
use tempfile::TempDir;

pub(crate) const FILE_SIZE: u64 = 4096;
pub(crate) const START: Millis = 1_700_000_000_000;

pub(crate) struct Fixture {
    store: Option<Store>,
    pub(crate) config: StoreConfig,
    pub(crate) now: Millis,
    /// How much of that is owed to setting the clock.
    stepped: Millis,
    _directory: TempDir,
}

impl Deref for Fixture {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store.as_ref().expect("the store is open")
    }
}

pub(crate) fn text(record: &Record<'_>) -> String {
    String::from_utf8(record.message.body.bytes.to_vec()).unwrap()
}

pub(crate) fn numbers(range: std::ops::Range<u64>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

pub(crate) fn pull(topic: &str, from: u64) -> Pull<'_> {
    Pull { topic, queue: 0, from: QueueOffset(from), max_messages: 32, max_bytes: 1 << 20, filter: None }
}

pub(crate) fn query<'a>(topic: &'a str, key: &'a str) -> KeyQuery<'a> {
    let stored_within = 0..=Millis::MAX;
    KeyQuery { topic, key, unique_key_only: false, stored_within, max_messages: 64, max_bytes: 1 << 20 }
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
            geometry: Geometry { entries_per_queue_file: 8, index_slots: 7, index_entries: 20 },
            delay_levels: vec![Duration::from_secs(1), Duration::from_secs(3600)],
            ..StoreConfig::new(directory.path().join("store"))
        };
        adjust(&mut config);
        let mut fixture = Self { store: None, config, now: START, stepped: 0, _directory: directory };
        fixture.open().unwrap();
        fixture.create("T");
        fixture
    }

    pub(crate) fn open(&mut self) -> Result<()> {
        self.store = Some(Store::open(Arc::new(OsDisk), self.config.clone(), self.now)?);
        Ok(())
    }

    pub(crate) fn stop(&mut self) {
        self.store.take().unwrap().close().unwrap();
    }

    /// Dropping a store writes nothing, so it is as good as killing its process.
    pub(crate) fn kill(&mut self) {
        self.store = None;
    }

    pub(crate) fn restart(&mut self) {
        self.stop();
        self.open().unwrap();
    }

    pub(crate) fn crash(&mut self) {
        self.kill();
        self.open().unwrap();
    }

    pub(crate) fn rebuild(&mut self) {
        self.stop();
        fs::remove_file(self.path("sprocket/snapshot")).unwrap();
        self.open().unwrap();
    }

    /// Runs `check` now, and after each way of coming back.
    pub(crate) fn always(&mut self, check: impl Fn(&Self)) {
        check(self);
        for come_back in [Self::crash, Self::restart, Self::crash, Self::rebuild] {
            come_back(self);
            check(self);
        }
    }

    pub(crate) fn flush(&self) {
        let end = self.close_batch().unwrap().end;
        self.publish(end);
    }

    pub(crate) fn change(&self, change: Change) {
        self.sequencer(self.now).unwrap().change(&change).unwrap();
        self.flush();
    }

    pub(crate) fn create(&self, topic: &str) {
        self.change(Change::PutTopic(TopicConfig::new(topic, 4, 6)));
    }

    pub(crate) fn commit(&self, group: &str, offset: u64) {
        let queues = [(0, QueueOffset(offset))].into();
        self.change(Change::Commit(vec![CommittedOffsets { group: group.into(), topic: "T".into(), queues }]));
    }

    pub(crate) fn append(&self, message: Message<'_>) -> Placement {
        let placement = self.sequencer(self.now).unwrap().append(&message).unwrap();
        self.flush();
        placement
    }

    pub(crate) fn send(&self, topic: &str, body: &str) -> Placement {
        self.append(Message::new(topic, body.as_bytes()))
    }

    pub(crate) fn send_with(&self, topic: &str, body: &str, name: &str, value: &str) -> Placement {
        let properties = PropertiesBuf::default().with(name, value);
        self.append(Message { properties: properties.view(), ..Message::new(topic, body.as_bytes()) })
    }

    /// Sends each number to `T`, as the body and as the unique key.
    pub(crate) fn send_numbers(&self, range: std::ops::Range<u64>) -> Vec<Placement> {
        numbers(range).iter().map(|number| self.send_with("T", number, UNIQUE_KEY, number)).collect()
    }

    pub(crate) fn delay(&self, body: &str, level: u32) {
        self.hold(DELAY_TOPIC, level - 1, body, PropertiesBuf::default());
    }

    pub(crate) fn timer(&self, body: &str, due: Millis) {
        self.hold(TIMER_TOPIC, 0, body, PropertiesBuf::default().with(TIMER_DUE, due));
    }

    pub(crate) fn prepare(&self, body: &str) -> QueueOffset {
        self.hold(HALF_TOPIC, 0, body, PropertiesBuf::default())
    }

    pub(crate) fn settle(&self, half: QueueOffset, decision: Decision) -> bool {
        let is_first = self.half(half).unwrap().is_some_and(|half| self.decide(&half, decision, self.now).unwrap());
        self.flush();
        is_first
    }

    /// Delivers all that is due at `now`.
    pub(crate) fn advance_to(&mut self, now: Millis) {
        self.now = self.read_clocks(|| (now, now - self.stepped));
        while self.deliver_due(now).unwrap().settled > 0 {}
        self.flush();
    }

    /// Sets the wall clock, with no time passing.
    pub(crate) fn step_clock(&mut self, by: Millis) {
        self.advance_to(self.now);
        (self.now, self.stepped) = (self.now + by, self.stepped + by);
    }

    /// Deletes every file that holds anything sent so far.
    pub(crate) fn expire_everything(&self) {
        let end = self.marks().written;
        self.create("Padding");
        (0..2).for_each(|_| _ = self.send("Padding", &"x".repeat(3000)));
        self.expire(Expiry { max_bytes: Some(0), ..Expiry::default() }, self.now).unwrap();
        self.flush();
        assert!(self.marks().start >= end);
    }

    /// The bodies in queue 0.
    pub(crate) fn bodies(&self, topic: &str) -> Vec<String> {
        let (mut bodies, mut from) = (Vec::new(), self.bounds(topic, 0).start);
        while from < self.bounds(topic, 0).visible {
            let found = self.read(&pull(topic, from.0), ReadTier::Disk).unwrap().unwrap();
            bodies.extend(found.records.iter().map(|bytes| text(&Record::parse(bytes).unwrap())));
            from = found.next;
        }
        bodies
    }

    pub(crate) fn find(&self, query: KeyQuery<'_>) -> Vec<String> {
        self.find_by_key(&query).unwrap().records.iter().map(|found| text(&found.record())).collect()
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.config.root.join(relative)
    }

    pub(crate) fn bytes(&self, relative: &str) -> Vec<u8> {
        fs::read(self.path(relative)).unwrap()
    }

    pub(crate) fn names(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(directory)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub(crate) fn overwrite(&self, relative: &str, at: u64, bytes: &[u8]) {
        fs::File::options().write(true).open(self.path(relative)).unwrap().write_all_at(bytes, at).unwrap();
    }

    pub(crate) fn overwrite_log(&self, at: LogOffset, bytes: &[u8]) {
        self.overwrite(&format!("commitlog/{:020}", at.0 - at.0 % FILE_SIZE), at.0 % FILE_SIZE, bytes);
    }

    fn hold(&self, topic: &str, queue: u32, body: &str, properties: PropertiesBuf) -> QueueOffset {
        let properties = properties.with(REAL_TOPIC, "T").with(REAL_QUEUE, 0).with(UNIQUE_KEY, body);
        let message = Message { queue, properties: properties.view(), ..Message::new(topic, body.as_bytes()) };
        self.append(message).queue_offset
    }
}
