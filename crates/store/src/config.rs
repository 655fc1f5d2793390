use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::FeatureLevel;

#[derive(Clone, Debug)]
pub struct StoreConfig {
    pub root: PathBuf,
    /// Where the commit log is, if not under the root.
    pub log_directory: Option<PathBuf>,
    pub log_file_size: u64,
    pub geometry: Geometry,
    pub index_keys: bool,
    /// Whether new records end in the whole-record checksum.
    pub append_record_crc: bool,
    /// The wait of each delay level, from level 1. Never empty.
    pub delay_levels: Vec<Duration>,
    /// How much of the log's end is taken to be in the page cache.
    pub recent_bytes: u64,
    pub checkpoint_interval: Duration,
    pub role: StoreRole,
    /// Whether a store that has had replicas takes a bad record beyond the synced mark for damage, and not for a tear,
    /// if whole ones follow it. Its owner then has to repair the log or cut it, with [`crate::Store::open_for_repair`].
    pub repairs_tail_from_replicas: bool,
    /// Keeps the feature level from rising further, so that the release before can still read the log.
    pub max_feature_level: FeatureLevel,
}

/// The role of a store among its replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreRole {
    /// It takes appends from the start.
    Master,
    /// It copies another's log, until it is told to lead.
    Replica,
    /// A replica in a set that elects its masters. A failover may cut off whatever has not been published.
    Candidate,
}

/// The shapes of the derived files. When they change, those files are rebuilt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Geometry {
    pub entries_per_queue_file: u64,
    pub index_slots: u32,
    pub index_entries: u32,
}

impl StoreConfig {
    /// Apache's file sizes, under `root`.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            log_directory: None,
            log_file_size: 1 << 30,
            geometry: Geometry { entries_per_queue_file: 300_000, index_slots: 5_000_000, index_entries: 20_000_000 },
            index_keys: true,
            append_record_crc: true,
            delay_levels: vec![Duration::from_secs(1)],
            recent_bytes: 1 << 30,
            checkpoint_interval: Duration::from_secs(5),
            role: StoreRole::Master,
            repairs_tail_from_replicas: false,
            max_feature_level: FeatureLevel::NEWEST,
        }
    }

    /// How many derived entries gather in memory before maintenance writes them out: never more than a file holds.
    pub(crate) fn flush_threshold(&self) -> usize {
        self.geometry.index_entries.min(128 << 10) as usize
    }

    /// When maintenance is this far behind, senders wait, and background work does its share first.
    pub(crate) fn max_backlog(&self) -> usize {
        8 * self.flush_threshold()
    }

    /// The wait of messages in this queue of the delay topic. Levels beyond the last count as the last.
    pub fn delay_of(&self, queue: u32) -> Duration {
        self.delay_levels.get(queue as usize).or(self.delay_levels.last()).copied().unwrap_or_default()
    }
}
