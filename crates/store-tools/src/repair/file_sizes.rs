//! Finding the sizes of a store's files from the store itself.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use sprocket_protocol::LogOffset;
use sprocket_store::disk::{Disk, IfMissing};
use sprocket_store::internals::files::{Files, Format, Layout, Owner, if_found, numbered};
use sprocket_store::internals::index::{self, IndexFile, IndexHeader};
use sprocket_store::internals::queues::ENTRY_SIZE;
use sprocket_store::{Geometry, Result, StoreConfig};

use super::plan::Plan;
use super::queue_entries::queues_on_disk;
use crate::Error;

/// Enough to outvote files that were cut short.
const QUEUE_FILES_ASKED: usize = 64;

/// Every start asks, so the rest of the snapshot is skipped rather than built twice.
#[derive(Deserialize)]
struct SnapshotGeometry {
    geometry: Geometry,
}

/// `config`, with the file sizes that the store has. Those that it gives no sign of are left as they were.
pub fn with_found_sizes(disk: Arc<dyn Disk>, mut config: StoreConfig) -> Result<StoreConfig, Error> {
    let (files, layout) = (Arc::new(Files::new(disk)), Layout::new(&config));
    let lock = if_found(files.open(&layout.lock, IfMissing::Fail))?;
    let is_ours = Owner::find(&files, &layout, lock.as_ref())? == Owner::Sprocket;
    let (mut format, mut snapshot, mut mark) = (None, None, None);
    if is_ours {
        if let Some(plan) = Plan::unfinished(&files, &layout)? {
            return Ok(plan.settings.applied_to(config));
        }
        format = files.load_if_sound::<Format>(&layout.format)?;
        snapshot = files.load_if_sound::<SnapshotGeometry>(&layout.snapshot)?;
        mark = files.load_if_sound::<LogOffset>(&layout.synced_mark)?;
    }
    config.log_file_size = match format {
        Some(format) => format.log_file_size,
        None => log_file_size(&files, &layout.log, mark)?.unwrap_or(config.log_file_size),
    };
    config.geometry = match snapshot {
        Some(snapshot) => snapshot.geometry,
        None => {
            let entries_per_queue_file =
                queue_file_entries(&files, &layout.queues)?.unwrap_or(config.geometry.entries_per_queue_file);
            index_geometry(&files, &layout.index, Geometry { entries_per_queue_file, ..config.geometry })?
        }
    };
    Ok(config)
}

fn log_file_size(files: &Files, directory: &Path, mark: Option<LogOffset>) -> Result<Option<u64>> {
    let starts = files.list_numbered(directory)?;
    let sizes = starts.iter().map(|start| files.open(&directory.join(numbered(*start)), IfMissing::Fail)?.size());
    let mut sizes = sizes.collect::<Result<Vec<_>>>()?;
    match (&starts[..], mark) {
        // The only file ends before the synced mark, so it was cut short.
        ([0], Some(mark)) if sizes[0] <= mark.0 => Ok(None),
        _ => {
            sizes.extend(starts.windows(2).map(|pair| pair[1] - pair[0]));
            sizes.retain(|size| *size > 0 && starts.iter().all(|start| start % size == 0));
            Ok(commonest(sizes))
        }
    }
}

fn queue_file_entries(files: &Files, root: &Path) -> Result<Option<u64>> {
    let mut sizes = Vec::new();
    for (topic, queue) in queues_on_disk(files, root)?.into_iter().take(QUEUE_FILES_ASKED) {
        let directory = root.join(&*topic).join(queue.to_string());
        if let Some(first) = files.list_numbered(&directory)?.first() {
            sizes.push(files.open(&directory.join(numbered(*first)), IfMissing::Fail)?.size()?);
        }
    }
    sizes.retain(|size| *size > 0 && size % ENTRY_SIZE as u64 == 0);
    Ok(commonest(sizes).map(|size| size / ENTRY_SIZE as u64))
}

/// A file's size allows many splits into slots and entries. The right one finds the last entry where the header says.
fn index_geometry(files: &Files, directory: &Path, expected: Geometry) -> Result<Geometry> {
    let opened = |name: &u64| files.open(&directory.join(name.to_string()), IfMissing::Fail);
    for name in files.list_numbered(directory)? {
        let mut file = IndexFile { file: opened(&name)?, geometry: expected };
        let size = file.file.size()?;
        if size == file.full_size() {
            break;
        }
        let Some(header) = IndexHeader::read(&file.file, name)?.filter(|header| header.next_entry > 1) else {
            continue;
        };
        let last = header.next_entry - 1;
        let max_entries = u32::try_from((size - index::HEADER_SIZE) / index::ENTRY_SIZE as u64).unwrap_or(0);
        for index_entries in header.next_entry..max_entries {
            let slot_bytes = size - index::HEADER_SIZE - u64::from(index_entries) * index::ENTRY_SIZE as u64;
            let index_slots = (slot_bytes / index::SLOT_SIZE as u64) as u32;
            file.geometry = Geometry { index_slots, index_entries, ..expected };
            if file.full_size() == size
                && let Some(entry) = file.entry(last)?.filter(|entry| entry.offset == header.last_offset)
                && file.file.read_array(file.slot_position(file.slot_of(entry.hash)))? == last.to_be_bytes()
            {
                return Ok(file.geometry);
            }
        }
    }
    Ok(expected)
}

/// Of sizes that are as common as each other, the largest: damage mostly shortens a file.
fn commonest(sizes: Vec<u64>) -> Option<u64> {
    let mut counts = BTreeMap::<u64, usize>::new();
    sizes.into_iter().for_each(|size| *counts.entry(size).or_default() += 1);
    counts.into_iter().max_by_key(|(size, count)| (*count, *size)).map(|(size, _)| size)
}
