//! Power cuts during and after a take-over, a repair, a rebuild and a downgrade.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sprocket_protocol::QueueOffset;
use sprocket_protocol::bodies::{FeatureLevel, TopicConfig};
use sprocket_protocol::record::Message;
use sprocket_simulation::disk::{Fault, ScheduledFault, SimulatedDisk};
use sprocket_simulation::random::Random;
use sprocket_state::Change;
use sprocket_store::disk::{Disk, IfMissing};
use sprocket_store::{Geometry, Store, StoreConfig};
use sprocket_store_tools as tools;

use crate::harness::{FILE_SIZE, NOW, audit, config, fill};

fn open(disk: &SimulatedDisk) -> sprocket_store::Result<Store> {
    tools::open(Arc::new(disk.clone()), config(), NOW)
}

/// Has the process die at some call of `work`, or not at all, and then cuts the power. Says whether it finished.
pub(crate) fn until_power_cut(disk: &SimulatedDisk, random: &mut Random, work: impl FnOnce() -> bool) -> bool {
    let death =
        ScheduledFault { fault: Fault::Death, calls_spared: random.below(60), counts_only_syncs: true, strikes: 1 };
    disk.machine().scheduled_fault = random.percent(70).then_some(death);
    let is_finished = work();
    let mut machine = disk.machine();
    machine.scheduled_fault = None;
    machine.cut_power();
    is_finished
}

/// Writes files as Apache does, which syncs no directory and may leave anything in the page cache.
fn write_unsynced(disk: &SimulatedDisk, files: &BTreeMap<PathBuf, Vec<u8>>) {
    for (path, bytes) in files {
        let directories: Vec<_> = path.ancestors().skip(1).filter(|directory| directory.parent().is_some()).collect();
        for directory in directories.into_iter().rev().filter(|directory| disk.list(directory).is_err()) {
            disk.create_directory(directory).unwrap();
        }
        disk.open(path, IfMissing::Create).unwrap().write_at(bytes, 0).unwrap();
    }
}

pub(crate) fn take_over(disk: &SimulatedDisk, seed: u64) {
    let (mut random, source) = (Random(seed), SimulatedDisk::new(seed));
    let offsets = fill(&source, &mut random);
    let mut apaches = source.machine().peek_all("/store");
    apaches.retain(|path, _| !path.starts_with("/store/sprocket"));
    apaches.insert("/store/lock".into(), b"lock".into());
    write_unsynced(disk, &apaches);
    disk.sync_directory(Path::new("/")).unwrap();

    let is_finished = until_power_cut(disk, &mut random, || open(disk).is_ok());
    let owner = disk.machine().peek("/store/lock");
    // Until the take-over has begun, what a power cut loses is what Apache had not synced.
    if !matches!(owner.as_deref(), Some(b"take" | b"sprk")) {
        return assert!(!is_finished);
    }
    let after = disk.machine().peek_all("/store");
    // Apache goes by `checkpoint` only when `abort` is there, and may have left it unsynced itself.
    apaches.retain(|path, _| !path.ends_with("lock") && !path.ends_with("checkpoint"));
    let changed: Vec<_> = apaches.keys().filter(|path| after.get(*path) != apaches.get(*path)).collect();
    assert!(changed.is_empty() || after.contains_key(Path::new("/store/abort")), "Apache would trust {changed:?}");
    audit(&open(disk).unwrap(), &offsets, |_| false);
}

pub(crate) fn repair(disk: &SimulatedDisk, seed: u64) {
    let mut random = Random(seed);
    let offsets = fill(disk, &mut random);
    // All of this is in the second file, which nothing but the repair has a reason to sync.
    let (second, path) = (FILE_SIZE..2 * FILE_SIZE, PathBuf::from(format!("/store/commitlog/{FILE_SIZE:020}")));
    let victim = *offsets.iter().filter(|offset| second.contains(&offset.0)).nth(3).unwrap();
    let scribble_at = |position| {
        let file = disk.open(&path, IfMissing::Fail).unwrap();
        file.write_at(b"scribble", position).and_then(|()| file.sync()).unwrap();
    };
    let (lost, scribbled_at) = match random.below(3) {
        0 => (victim.0..victim.0 + 1, Some(victim.0 - FILE_SIZE + 100)),
        1 => (0..0, Some(FILE_SIZE)),
        _ => (second, None),
    };
    scribbled_at.map_or_else(|| disk.machine().lose(&path), scribble_at);

    let repair = || tools::repair(Arc::new(disk.clone()), &config(), NOW, &|_| {});
    if !until_power_cut(disk, &mut random, || repair().is_ok()) {
        repair().unwrap();
        disk.machine().cut_power();
    }
    assert!(tools::verify(Arc::new(disk.clone()), &config(), &|_| {}).unwrap().is_sound());
    let set_aside = disk.machine().peek_all("/store/sprocket/set-aside");
    let is_kept = set_aside.values().any(|bytes| bytes.windows(8).any(|window| window == b"scribble"));
    assert_eq!(is_kept, scribbled_at.is_some());
    audit(&open(disk).unwrap(), &offsets, |offset| lost.contains(&offset.0));
}

/// A power cut must not bring the old snapshot back to vouch for queue files that are new and unsynced.
///
/// The messages have no keys, because the loss of its key index would give such a snapshot away.
pub(crate) fn rebuild(disk: &SimulatedDisk, seed: u64) {
    let mut random = Random(seed);
    let geometry = Geometry { entries_per_queue_file: 100, ..config().geometry };
    let open = || Store::open(Arc::new(disk.clone()), StoreConfig { geometry, ..config() }, NOW);
    let store = open().unwrap();
    let mut sequencer = store.sequencer(NOW).unwrap();
    sequencer.change(&Change::PutTopic(TopicConfig::new("T", 1, 6))).unwrap();
    let send = |_| sequencer.append(&Message::new("T", b"keyless")).unwrap().log_offset;
    let offsets: Vec<_> = (0..60 + random.below(40)).map(send).collect();
    drop(sequencer);
    store.close().unwrap();
    drop(store);

    let queue = Path::new("/store/consumequeue/T/0");
    disk.machine().lose(&queue.join(format!("{:020}", 0)));
    until_power_cut(disk, &mut random, || {
        let is_rebuilt = open().and_then(|store| store.maintain(NOW)).is_ok();
        // The kernel may write the new file's directories back at any time.
        is_rebuilt && queue.ancestors().take(3).all(|directory| disk.sync_directory(directory).is_ok())
    });
    let store = open().unwrap();
    let entries = store.entries("T", 0, QueueOffset(0), 100).unwrap();
    assert_eq!(store.derived_damage_count(), 0, "the old snapshot vouches for a file with holes");
    assert_eq!(Vec::from_iter(entries.iter().map(|entry| entry.offset)), offsets);
}

/// The first release knows only `abort`, so that must tell it of a kill before the format lets it in.
pub(crate) fn downgrade(disk: &SimulatedDisk, seed: u64) {
    let config = StoreConfig { max_feature_level: FeatureLevel::FIRST, ..config() };
    drop(Store::open(Arc::new(disk.clone()), config.clone(), NOW).unwrap());
    // An Apache that was started by mistake has removed it.
    disk.machine().lose(Path::new("/store/abort"));

    let is_finished =
        until_power_cut(disk, &mut Random(seed), || Store::downgrade(Arc::new(disk.clone()), config, NOW).is_ok());
    let file = |name: &str| disk.machine().peek(Path::new("/store").join(name));
    if file("sprocket/format").unwrap().starts_with(br#"{"version":1,"#) {
        assert!(file("abort").is_some() && file("sprocket.running").is_none());
    } else {
        assert!(!is_finished);
    }
}
