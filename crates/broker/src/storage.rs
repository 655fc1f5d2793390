//! What the settings mean for the store.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use sprocket_protocol::bodies::FeatureLevel;
use sprocket_settings::{BrokerRole, BrokerSettings};
use sprocket_store::disk::Disk;
use sprocket_store::{Geometry, StoreConfig, StoreRole};
use sprocket_store_tools as tools;

use crate::memory;

const QUEUE_ENTRY_SIZE: u64 = 20;

/// What to open the store with. One that exists keeps the sizes of its files, and `settings` are changed to match.
pub fn examine_store(disk: &Arc<dyn Disk>, settings: &mut BrokerSettings) -> Result<StoreConfig, tools::Error> {
    let config = tools::with_found_sizes(disk.clone(), store_config(settings))?;
    let root = std::path::absolute(&config.root).unwrap_or_else(|_| config.root.clone());
    let log = config.log_directory.as_ref().map(|log| format!(", with its commit log in {}", log.display()));
    let has_files = |directory: &PathBuf| disk.list(directory).is_ok_and(|names| !names.is_empty());
    let parts = [config.root.join("config"), config.root.join("commitlog")];
    let is_used = parts.iter().chain(&config.log_directory).any(has_files);
    let action = if is_used { "opening the store" } else { "making a new, empty store" };
    tracing::info!("{action} in {}{}", root.display(), log.unwrap_or_default());

    let Geometry { entries_per_queue_file, index_slots, index_entries } = config.geometry;
    let queue_file_size = entries_per_queue_file * QUEUE_ENTRY_SIZE;
    adopt("mappedFileSizeCommitLog", &mut settings.mapped_file_size_commit_log, config.log_file_size);
    adopt("mappedFileSizeConsumeQueue", &mut settings.mapped_file_size_consume_queue, queue_file_size);
    adopt("maxHashSlotNum", &mut settings.max_hash_slot_num, index_slots);
    adopt("maxIndexNum", &mut settings.max_index_num, index_entries);
    Ok(config)
}

fn adopt<T: Copy + Display + PartialEq>(key: &str, set: &mut T, found: T) {
    if *set != found {
        tracing::warn!(
            "the store was made with {key}={found}, and keeps that rather than {set}; Apache needs that line"
        );
        *set = found;
    }
}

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
        append_record_crc: settings.enabled_append_prop_crc,
        delay_levels: settings.message_delay_level.clone(),
        recent_bytes: recent_bytes(settings),
        checkpoint_interval: settings.flush_consumer_offset_interval,
        repairs_tail_from_replicas: true,
        max_feature_level: settings.max_feature_level.map_or(FeatureLevel::NEWEST, FeatureLevel),
        role: match settings.broker_role {
            _ if settings.enable_controller_mode => StoreRole::Candidate,
            BrokerRole::AsyncMaster => StoreRole::Master,
            BrokerRole::SyncMaster | BrokerRole::Slave => StoreRole::Replica,
        },
    }
}

/// How much of the log's end the page cache is expected to hold.
fn recent_bytes(settings: &BrokerSettings) -> u64 {
    memory::available() / 100 * u64::from(settings.access_message_in_memory_max_ratio)
}
