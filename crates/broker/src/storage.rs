//! What the settings mean for the store.

use sprocket_settings::{BrokerRole, BrokerSettings};
use sprocket_store::{Geometry, Part, StoreConfig};

const QUEUE_ENTRY_SIZE: u64 = 20;

pub fn store_config(settings: &BrokerSettings) -> StoreConfig {
    StoreConfig {
        root: settings.store_path_root_dir.clone(),
        log_directory: settings.store_path_commit_log.clone(),
        log_file_size: settings.mapped_file_size_commit_log,
        geometry: Geometry {
            entries_per_queue_file: settings.mapped_file_size_consume_queue / QUEUE_ENTRY_SIZE,
            index_slots: settings.max_hash_slot_num,
            index_entries: settings.max_index_num,
        },
        index_keys: settings.message_index_enable,
        seal_records: settings.enabled_append_prop_crc,
        delay_levels: settings.message_delay_level.clone(),
        recent_bytes: recent_bytes(settings),
        checkpoint_interval: settings.flush_consumer_offset_interval,
        part: match settings.broker_role {
            _ if settings.enable_controller_mode => Part::Candidate,
            BrokerRole::AsyncMaster => Part::Master,
            BrokerRole::SyncMaster | BrokerRole::Slave => Part::Replica,
        },
    }
}

/// How much of the log's end the page cache is expected to hold.
fn recent_bytes(settings: &BrokerSettings) -> u64 {
    memory() / 100 * u64::from(settings.access_message_in_memory_max_ratio)
}

/// The machine's memory, or the container's if that is less.
fn memory() -> u64 {
    const IF_UNKNOWN: u64 = 2 << 30;
    let first_number =
        |path: &str| std::fs::read_to_string(path).ok()?.split_whitespace().find_map(|word| word.parse::<u64>().ok());
    let limits = [
        first_number("/proc/meminfo").map(|kibibytes| kibibytes << 10),
        first_number("/sys/fs/cgroup/memory.max"),
        first_number("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
    ];
    limits.into_iter().flatten().min().unwrap_or(IF_UNKNOWN)
}
