//! Reading consume queues that may be damaged, as evidence of what the log held.

use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, Name, QueueOffset, names};
use sprocket_store::disk::IfMissing;
use sprocket_store::internals::files::{Files, if_found, numbered};
use sprocket_store::internals::queues::{ENTRY_SIZE, partition_point};
use sprocket_store::{Entry, Result};

use super::damaged_store::DamagedStore;
use super::report::Fault;

/// Few, because every queue keeps as many in memory.
const READ_AT_ONCE: u64 = 64;

pub(super) struct QueueEntries<'a> {
    store: &'a DamagedStore<'a>,
    /// By topic and queue, the entries last read and the offset of the first.
    recent: HashMap<Name, HashMap<u32, (QueueOffset, Vec<Entry>)>>,
}

pub(super) fn queues_on_disk(files: &Files, root: &Path) -> Result<Vec<(Name, u32)>> {
    let mut queues = Vec::new();
    for topic in files.list(root)?.into_iter().filter(|topic| names::check_topic(topic).is_ok()) {
        let (ids, topic) = (files.list_numbered(&root.join(&topic))?, Name::from(topic));
        queues.extend(ids.into_iter().filter_map(|id| Some((topic.clone(), id.try_into().ok()?))));
    }
    Ok(queues)
}

impl<'a> QueueEntries<'a> {
    pub(super) fn new(store: &'a DamagedStore<'a>) -> Self {
        Self { store, recent: HashMap::default() }
    }

    /// `None` if the slot is empty, or not there.
    pub(super) fn get(&mut self, topic: &str, queue: u32, offset: QueueOffset) -> Result<Option<Entry>> {
        let recent = self.recent.get(topic).and_then(|queues| queues.get(&queue));
        let entry = match recent.filter(|(first, entries)| (*first..*first + entries.len() as u64).contains(&offset)) {
            Some((first, entries)) => entries[(offset - *first) as usize],
            None => {
                let entries = self.read(topic, queue, offset)?;
                let entry = entries[0];
                self.recent.entry(topic.into()).or_default().insert(queue, (offset, entries));
                entry
            }
        };
        Ok((entry.size > 0).then_some(entry))
    }

    pub(super) fn points_to(&mut self, Record { message, placement, .. }: &Record<'_>) -> Result<bool> {
        let entry = self.get(message.topic, message.queue, placement.queue_offset)?;
        Ok(entry.is_some_and(|entry| !entry.is_filler() && entry.offset == placement.log_offset))
    }

    /// The end of the last record that any queue points to.
    pub(super) fn log_end(&mut self) -> Result<LogOffset> {
        // The log's last file may be missing.
        self.furthest_end(LogOffset(0)..self.store.extent.end + self.store.log.file_size)
    }

    /// Where the record ends that starts at or after `from` and has `inside` within it. Otherwise at most `inside`.
    pub(super) fn end_of_record_around(&mut self, inside: LogOffset, from: LogOffset) -> Result<LogOffset> {
        self.furthest_end(from..inside)
    }

    /// What is wrong with the file that holds an entry: the file as a whole if it is, and otherwise `cause`.
    pub(super) fn fault(&self, topic: &str, queue: u32, offset: QueueOffset, cause: impl ToString) -> Result<Fault> {
        let (path, position) = self.locate(topic, queue, offset);
        Ok(self.file_fault(topic, queue, offset)?.unwrap_or_else(|| Fault::new(&path, position, cause)))
    }

    pub(super) fn file_fault(&self, topic: &str, queue: u32, offset: QueueOffset) -> Result<Option<Fault>> {
        let (path, expected) = (self.locate(topic, queue, offset).0, self.per_file() * ENTRY_SIZE as u64);
        Ok(
            match if_found(self.store.files.open_cached(&path, IfMissing::Fail))?.map(|file| file.size()).transpose()? {
                None => Some(Fault::missing(&path)),
                Some(size) => (size != expected).then(|| Fault::wrong_size(&path, size, expected)),
            },
        )
    }

    /// The offsets from a queue's first file through its last.
    pub(super) fn slots(&self, topic: &str, queue: u32) -> Result<Range<QueueOffset>> {
        let files = self.store.files.list_numbered(&self.directory(topic, queue))?;
        let offset = |byte: &u64| QueueOffset(byte / ENTRY_SIZE as u64);
        Ok(files
            .first()
            .zip(files.last())
            .map(|(first, last)| offset(first)..offset(last) + self.per_file())
            .unwrap_or_default())
    }

    pub(super) fn per_file(&self) -> u64 {
        self.store.config.geometry.entries_per_queue_file
    }

    /// Of the records that queues point to and that start within `starts`, the furthest end.
    fn furthest_end(&mut self, starts: Range<LogOffset>) -> Result<LogOffset> {
        let mut furthest = LogOffset(0);
        for (topic, queue) in queues_on_disk(&self.store.files, &self.store.layout.queues)? {
            let Range { start: first, end } = self.slots(&topic, queue)?;
            let after = partition_point(first, end, |offset| {
                Ok(self.get(&topic, queue, offset)?.is_some_and(|entry| entry.offset < starts.end))
            })?;
            if after > first
                && let Some(Entry { offset, size, .. }) = self.get(&topic, queue, QueueOffset(after.0 - 1))?
                && starts.contains(&offset)
                && offset + u64::from(size) < self.store.log.file_end(offset)
            {
                furthest = furthest.max(offset + u64::from(size));
            }
        }
        Ok(furthest)
    }

    /// At least one entry.
    fn read(&self, topic: &str, queue: u32, from: QueueOffset) -> Result<Vec<Entry>> {
        let (path, position) = self.locate(topic, queue, from);
        let mut bytes = vec![0; READ_AT_ONCE.min(self.per_file() - from.0 % self.per_file()) as usize * ENTRY_SIZE];
        if let Some(file) = if_found(self.store.files.open_cached(&path, IfMissing::Fail))? {
            let present = bytes.len().min(file.size()?.saturating_sub(position) as usize / ENTRY_SIZE * ENTRY_SIZE);
            file.read_at(&mut bytes[..present], position)?;
        }
        Ok(bytes.as_chunks().0.iter().map(Entry::decode).collect())
    }

    fn locate(&self, topic: &str, queue: u32, offset: QueueOffset) -> (PathBuf, u64) {
        let slot = offset.0 % self.per_file();
        let name = numbered((offset.0 - slot).saturating_mul(ENTRY_SIZE as u64));
        (self.directory(topic, queue).join(name), slot * ENTRY_SIZE as u64)
    }

    fn directory(&self, topic: &str, queue: u32) -> PathBuf {
        self.store.layout.queues.join(topic).join(queue.to_string())
    }
}
