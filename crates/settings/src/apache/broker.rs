//! How Apache's broker differs: its defaults, what it keeps, and where.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::differences::{Apache, ApacheDefault, DataPath, has_entry};
use crate::BrokerSettings;

pub(crate) const BROKER: Apache<BrokerSettings> =
    Apache { defaults: DEFAULTS, deletes_sooner, is_take_over, paths: PATHS };

const DEFAULTS: &[ApacheDefault<BrokerSettings>] = &[
    ApacheDefault {
        key: "flushDiskType",
        value: "ASYNC_FLUSH",
        matters: |_| true,
        consequence: "Each send waits for the disk, and survives a power cut.",
    },
    ApacheDefault {
        key: "cleanFileForciblyEnable",
        value: "true",
        matters: |_| true,
        consequence: "A full disk refuses sends, rather than deleting messages before their time.",
    },
    ApacheDefault {
        key: "enabledAppendPropCRC",
        value: "false",
        matters: |_| true,
        consequence: "Each record ends in a checksum, which clients see as a property.",
    },
    ApacheDefault {
        key: "timerMaxDelaySec",
        value: "259200",
        matters: |settings| settings.timer_wheel_enable,
        consequence: "Timers may be set further ahead.",
    },
    ApacheDefault {
        key: "allAckInSyncStateSet",
        value: "false",
        matters: |settings| settings.enable_controller_mode,
        consequence: "Each send waits for the in-sync slaves, and survives a failover.",
    },
    ApacheDefault {
        key: "haMaxTimeSlaveNotCatchup",
        value: "15000",
        matters: |settings| settings.enable_controller_mode,
        consequence: "A slave that lags leaves the in-sync set sooner.",
    },
    ApacheDefault {
        key: "popPollingSize",
        value: "1024",
        matters: |settings| settings.default_message_request_mode == crate::MessageRequestMode::Pop,
        consequence: "More of a group's pops may wait for a message.",
    },
];

const PATHS: &[DataPath<BrokerSettings>] = &[
    DataPath {
        key: "storePathRootDir",
        in_force: |settings| Some(settings.store_path_root_dir.clone()),
        in_home: Some("store"),
        has_data: is_store,
        is_always_used: true,
    },
    DataPath {
        key: "storePathCommitLog",
        in_force: |settings| settings.store_path_commit_log.clone(),
        in_home: None,
        has_data: |log| has_entry(log, |name| name.parse::<u64>().is_ok()),
        is_always_used: true,
    },
];

fn is_store(root: &Path) -> bool {
    ["commitlog", "consumequeue", "config/topics.json"].iter().any(|part| root.join(part).exists())
}

/// Apache writes the word `lock` into the file of that name at every start.
fn is_take_over(settings: &BrokerSettings) -> bool {
    let (root, mut mark) = (&settings.store_path_root_dir, [0; 4]);
    let is_marked = File::open(root.join("lock")).and_then(|mut lock| lock.read_exact(&mut mark)).is_ok();
    is_store(root) && (!root.join("sprocket").exists() || is_marked && mark == *b"lock")
}

fn deletes_sooner(ours: &BrokerSettings, theirs: &BrokerSettings) -> bool {
    let forces_above = |settings: &BrokerSettings| match settings.clean_file_forcibly_enable {
        true => settings.disk_space_clean_forcibly_ratio,
        false => u8::MAX,
    };
    ours.file_reserved_time < theirs.file_reserved_time
        || ours.disk_max_used_space_ratio < theirs.disk_max_used_space_ratio
        || forces_above(ours) < forces_above(theirs)
        || (0..24).any(|hour| ours.delete_when.contains(hour) && !theirs.delete_when.contains(hour))
}
