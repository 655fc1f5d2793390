//! Checking the key index, the timer runs and the files in `config/`.

use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::{ConsumerOffsetTable, DelayOffsetTable, GroupTable, TopicTable};
use sprocket_protocol::properties::TAGS;
use sprocket_store::Result;
use sprocket_store::disk::IfMissing;
use sprocket_store::internals::files::{File, if_found, if_readable, numbered};
use sprocket_store::internals::index::{ENTRY_SIZE, IndexEntry, IndexFile, IndexHeader, SLOT_SIZE, key_hasher};
use sprocket_store::internals::log::{BadPages, Unchecked, Walker};
use sprocket_store::internals::tables::{DELAYS_FILE, GROUPS_FILE, OFFSETS_FILE, TOPICS_FILE};
use sprocket_store::internals::timers::{self, RunInfo, are_timers_intact};

use super::damaged_store::DamagedStore;
use super::progress::StageProgress;
use super::report::{Fault, Hole, Report};

const READ_AT_ONCE: u32 = 16 << 10;

pub(super) fn check(store: &DamagedStore<'_>, padding: &[Range<LogOffset>], report: &mut Report) -> Result<()> {
    let mut faults = check_index(store, padding, report)?;
    for info in store.snapshot.iter().flat_map(|snapshot| &snapshot.timers) {
        faults.extend(check_timer_run(store, *info)?);
    }
    faults.extend(check_export::<TopicTable>(store, TOPICS_FILE)?);
    faults.extend(check_export::<GroupTable>(store, GROUPS_FILE)?);
    faults.extend(check_export::<ConsumerOffsetTable>(store, OFFSETS_FILE)?);
    faults.extend(check_export::<DelayOffsetTable>(store, DELAYS_FILE)?);
    report.faults.extend(faults);
    Ok(())
}

pub(super) fn is_in_a_hole(holes: &[Hole], offset: LogOffset) -> bool {
    holes.get(holes.partition_point(|hole| hole.range.end <= offset)).is_some_and(|hole| hole.range.start <= offset)
}

fn check_export<T: DeserializeOwned>(store: &DamagedStore<'_>, name: &str) -> Result<Option<Fault>> {
    let path = store.layout.exports.join(name);
    Ok(match store.files.exists(&path)? {
        true => store.read_export::<T>(name)?.is_none().then(|| Fault::new(&path, 0, "the file cannot be parsed")),
        false => (store.is_ours && store.stopped_cleanly).then(|| Fault::missing(&path)),
    })
}

fn check_timer_run(store: &DamagedStore<'_>, info: RunInfo) -> Result<Option<Fault>> {
    let (path, entry_size) = (store.layout.timers.join(numbered(info.number)), timers::ENTRY_SIZE as u64);
    let file = match open_whole(store, &path, info.length * entry_size)? {
        Ok(file) => file,
        Err(fault) => return Ok(Some(fault)),
    };
    let is_damaged = |first: u64, count: u64| -> Result<bool> {
        let length = count.min(info.length - first) * entry_size;
        let bytes = if_readable(file.read_vec(first * entry_size, length as usize))?;
        Ok(!bytes.is_some_and(|bytes| are_timers_intact(&bytes)))
    };
    for first in (0..info.length).step_by(READ_AT_ONCE as usize) {
        if is_damaged(first, READ_AT_ONCE.into())? {
            for number in first..info.length {
                if is_damaged(number, 1)? {
                    return Ok(Some(Fault::new(&path, number * entry_size, "the timer fails its checksum")));
                }
            }
        }
    }
    Ok(None)
}

fn open_whole(store: &DamagedStore<'_>, path: &Path, expected: u64) -> Result<Result<File, Fault>> {
    let Some(file) = if_found(store.files.open(path, IfMissing::Fail))? else { return Ok(Err(Fault::missing(path))) };
    let size = file.size()?;
    Ok(if size == expected { Ok(file) } else { Err(Fault::wrong_size(path, size, expected)) })
}

/// Checks the files that the next broker would keep. Sprocket keeps those in its snapshot, and Apache all but the one
/// that it was filling when it was killed.
fn check_index(store: &DamagedStore<'_>, padding: &[Range<LogOffset>], report: &Report) -> Result<Vec<Fault>> {
    let files: Vec<_> = match &store.snapshot {
        Some(snapshot) => snapshot.index.iter().map(|header| (header.name, Some(*header))).collect(),
        None if store.is_ours => Vec::new(),
        None => store.files.list_numbered(&store.layout.index)?.into_iter().map(|name| (name, None)).collect(),
    };
    let (mut faults, mut walker) = (Vec::new(), store.log.walker(BadPages::Fail));
    for (number, (name, listed)) in files.iter().enumerate() {
        let is_unfinished = !store.stopped_cleanly && number + 1 == files.len();
        let path = store.layout.index.join(name.to_string());
        let Some(file) = if_found(store.files.open(&path, IfMissing::Fail))? else {
            faults.push(Fault::missing(&path));
            continue;
        };
        let (size, file) = (file.size()?, IndexFile { file, geometry: store.config.geometry });
        let found = IndexHeader::read(&file.file, *name)?;
        faults.extend(match listed.or(found) {
            _ if is_unfinished && !store.is_ours => None,
            Some(header) if size == file.full_size() => {
                let is_as_listed = found.is_some_and(|found| found.encode() == header.encode());
                if (!is_as_listed && !is_unfinished) || header.next_entry > file.geometry.index_entries {
                    Some(Fault::new(&path, 0, "the header is wrong"))
                } else {
                    IndexCheck { store, report, padding, file, header, is_unfinished }.run(&mut walker)?
                }
            }
            _ => Some(Fault::wrong_size(&path, size, file.full_size())),
        });
    }
    Ok(faults)
}

struct IndexCheck<'a> {
    store: &'a DamagedStore<'a>,
    report: &'a Report,
    /// The keys of records that replicas have given up stay in the index.
    padding: &'a [Range<LogOffset>],
    file: IndexFile,
    header: IndexHeader,
    /// Whether the file may have been written to since it had this header.
    is_unfinished: bool,
}

impl IndexCheck<'_> {
    /// Builds the slots again from the entries, each of which must be a key of the record that it points to.
    fn run(&self, walker: &mut Walker<'_>) -> Result<Option<Fault>> {
        let Self { store, file, header, report, .. } = self;
        let fault = |at, cause| Ok(Some(Fault::new(&file.file.path, at, cause)));
        let (mut slots, mut reached) = (vec![0; file.geometry.index_slots as usize], LogOffset(0));
        for Range { start, end } in batches(1..header.next_entry) {
            let (done, total) = (reached - report.log.start, report.log.end - report.log.start);
            (store.progress)(StageProgress { stage: "checking the key index", done: done.min(total), total });
            let bytes = file.file.read_vec(file.entry_position(start), (end - start) as usize * ENTRY_SIZE)?;
            for (number, entry) in (start..).zip(bytes.chunks(ENTRY_SIZE).map(IndexEntry::decode)) {
                if std::mem::replace(&mut slots[file.slot_of(entry.hash)], number) != entry.previous {
                    return fault(file.entry_position(number), "the entry breaks its slot's chain");
                }
                let is_in_order = entry.offset >= std::mem::replace(&mut reached, entry.offset);
                if !is_in_order || !self.is_a_key(&entry, number, walker)? {
                    return fault(file.entry_position(number), "the entry is not that of any message's key");
                }
            }
        }
        for Range { start, end } in batches(0..file.geometry.index_slots) {
            let bytes = file.file.read_vec(file.slot_position(start as usize), (end - start) as usize * SLOT_SIZE)?;
            for (slot, bytes) in (start as usize..).zip(bytes.as_chunks().0) {
                let mut number = u32::from_be_bytes(*bytes);
                while self.is_unfinished
                    && number >= header.next_entry
                    && let Some(entry) = file.entry(number)?
                {
                    number = entry.previous;
                }
                if number != slots[slot] {
                    return fault(file.slot_position(slot), "the slot does not name its newest entry");
                }
            }
        }
        Ok(None)
    }

    fn is_a_key(&self, entry: &IndexEntry, number: u32, walker: &mut Walker<'_>) -> Result<bool> {
        if !(self.header.first_offset..=self.header.last_offset).contains(&entry.offset) {
            return Ok(false);
        }
        let padding = self.padding.get(self.padding.partition_point(|padding| padding.end <= entry.offset));
        let is_lost = padding.is_some_and(|padding| padding.start <= entry.offset);
        if entry.offset < self.report.log.start || is_lost || is_in_a_hole(&self.report.holes, entry.offset) {
            return Ok(true);
        }
        let Some(record) = walker.record(entry.offset, &Unchecked)? else { return Ok(false) };
        let seconds = record.placement.stored_at.saturating_sub(self.header.first_stored_at) / 1000;
        // Apache measures a file's first entry against the file before.
        let is_timely = number == 1 || i64::from(entry.seconds) == seconds.clamp(0, i32::MAX.into());
        let message = record.message;
        // Apache 5.5 indexes the tag too.
        let tag = message.properties.get(TAGS).map(|tag| format!("T#{tag}"));
        let keys = message.properties.lookup_keys().chain(tag.as_deref());
        Ok(is_timely && keys.map(key_hasher(message.topic)).any(|hash| hash == entry.hash))
    }
}

fn batches(Range { start, end }: Range<u32>) -> impl Iterator<Item = Range<u32>> {
    (start..end).step_by(READ_AT_ONCE as usize).map(move |first| first..end.min(first.saturating_add(READ_AT_ONCE)))
}
