//! What these tests share with `power_cuts` in `sprocket-store-tools`, which includes this file.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::properties::{KEYS, PropertiesBuf};
use sprocket_protocol::record::Message;
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_simulation::disk::SimulatedDisk;
use sprocket_simulation::random::Random;
use sprocket_state::Change;
use sprocket_store::{Geometry, KeyQuery, Store, StoreConfig};

pub(crate) const NOW: Millis = 1_700_000_000_000;
pub(crate) const FILE_SIZE: u64 = 4096;
pub(crate) const QUICK_SCHEDULES: u64 = 200;
pub(crate) const SOURCE: &str = "crates/store/src";
/// The parts of the store whose syncs the procedures answer for. The schedules answer for all others.
const PROCEDURAL: [&str; 5] = ["downgrade.rs", "internals", "log/overwrite.rs", "rebuild.rs", "replica"];

pub(crate) fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

pub(crate) fn is_replay() -> bool {
    setting("CRASH_SEED").is_some() && setting("CRASH_SCHEDULES").is_none()
}

pub(crate) fn seeds() -> impl Iterator<Item = u64> {
    let count = setting("CRASH_SCHEDULES").unwrap_or(if is_replay() { 1 } else { QUICK_SCHEDULES });
    (setting("CRASH_SEED").unwrap_or(0)..).take(count as usize)
}

pub(crate) fn survives(run: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(run)).is_ok()
}

pub(crate) fn config() -> StoreConfig {
    let geometry = Geometry { entries_per_queue_file: 16, index_slots: 8, index_entries: 32 };
    StoreConfig { log_file_size: FILE_SIZE, geometry, ..StoreConfig::new("/store") }
}

/// Leaves a cleanly stopped store of a few log files, and returns where its messages are.
pub(crate) fn fill(disk: &SimulatedDisk, random: &mut Random) -> Vec<LogOffset> {
    let store = Store::open(Arc::new(disk.clone()), config(), NOW).unwrap();
    let mut sequencer = store.sequencer(NOW).unwrap();
    sequencer.change(&Change::PutTopic(TopicConfig::new("T", 1, 6))).unwrap();
    let mut send = |number: u64| {
        let (body, properties) = (format!("message {number};").repeat(9), PropertiesBuf::default().with(KEYS, number));
        sequencer.append(&Message { properties: properties.view(), ..Message::new("T", body.as_bytes()) }).unwrap()
    };
    let offsets = (0..50 + random.below(20)).map(|number| send(number).log_offset).collect();
    drop(sequencer);
    store.close().unwrap();
    offsets
}

/// Every message is at its offset and found by its key, unless it is lost.
pub(crate) fn audit(store: &Store, offsets: &[LogOffset], is_lost: impl Fn(LogOffset) -> bool) {
    assert_eq!(store.bounds("T", 0).end.0, offsets.len() as u64);
    for (number, offset) in (0..).zip(offsets).filter(|(_, offset)| !is_lost(**offset)) {
        let message = store.message_from("T", 0, QueueOffset(number)).unwrap().unwrap();
        assert_eq!(message.record().placement.log_offset, *offset);
        let (key, stored_within) = (&number.to_string(), 0..=Millis::MAX);
        let query =
            KeyQuery { topic: "T", key, unique_key_only: false, stored_within, max_messages: 9, max_bytes: 999 };
        assert_eq!(store.find_by_key(&query).unwrap().records.len(), 1, "key {key}");
    }
}

pub(crate) fn is_procedural(file: &str) -> bool {
    PROCEDURAL.iter().any(|part| Path::new(file).starts_with(Path::new(SOURCE).join(part)))
}

/// The lines at or below `name` that call for a sync, leaving out those that only pass their caller's on.
pub(crate) fn lines_that_sync(name: &Path) -> BTreeSet<(String, u32)> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name);
    if let Ok(entries) = path.read_dir() {
        return entries.flat_map(|entry| lines_that_sync(&name.join(entry.unwrap().file_name()))).collect();
    }
    let (mut lines, mut passes_on) = (BTreeSet::new(), false);
    for (number, line) in (1..).zip(std::fs::read_to_string(path).unwrap().lines()) {
        passes_on = line == "    #[track_caller]" || (passes_on && line != "    }");
        if !passes_on && [".sync(", ".sync_directory(", ".sync_volume("].iter().any(|call| line.contains(call)) {
            lines.insert((name.display().to_string(), number));
        }
    }
    lines
}
