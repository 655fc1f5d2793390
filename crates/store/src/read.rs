//! The read path. Records go out as they were stored.
//!
//! What this process wrote recently, and the page cache still has, is handed out as slices of the log's mapping.
//! Anything else is copied out, which may wait for the disk. Either way each record must pass its checksum: the cache
//! may have dropped a page, and read it back damaged.

use std::ops::Range;

use bytes::Bytes;
use sprocket_protocol::properties::Properties;
use sprocket_protocol::record::{RECORD_OVERHEAD, Record};
use sprocket_protocol::{LogOffset, Name, QueueOffset};
use sprocket_state::CowMap;

use crate::disk::{cached_length, prefetch};
use crate::log::is_padding;
use crate::queues::QueueRanges;
use crate::sequencer_lock::SequencerGuard;
use crate::{Bounds, Entry, Error, Result, Store};

/// How many entries one filtered pull looks at before it reports its progress.
const MAX_EXAMINED: u64 = 800;
/// And how many bytes of records it looks into.
const MAX_EXAMINED_BYTES: usize = 8 << 20;

/// This much of the log's end is taken to be cached, so that a consumer that keeps up costs no system call to ask.
const SURELY_CACHED: u64 = 16 << 20;
/// Elsewhere, one call asks about a record and about this much of what follows.
const ASKED_AHEAD: u64 = 512 << 10;

/// How many records ahead of the one being checked the processor is told to fetch.
const RECORDS_AHEAD: usize = 4;

/// How far a read may go for its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadTier {
    /// Only the end of the log, where the consumers are that keep up.
    End,
    /// Gives up rather than wait for the disk, so it suits a network thread.
    Memory,
    Disk,
}

pub trait Filter {
    /// `false` rules a message out without reading it.
    fn may_accept(&self, tag_code: i64) -> bool;

    fn accepts(&self, properties: Properties<'_>) -> bool;
}

#[derive(Clone, Copy)]
pub struct Pull<'a> {
    pub topic: &'a str,
    pub queue: u32,
    pub from: QueueOffset,
    pub max_messages: usize,
    /// The first message is returned whatever its size.
    pub max_bytes: usize,
    pub filter: Option<&'a dyn Filter>,
}

#[derive(Debug, Default)]
pub struct Found {
    pub bounds: Bounds,
    /// The first message that was not looked at.
    pub next: QueueOffset,
    pub records: Vec<Bytes>,
}

/// One record that has passed its checks.
#[derive(Clone, Debug)]
pub struct StoredRecord(pub(crate) Bytes);

impl StoredRecord {
    pub fn record(&self) -> Record<'_> {
        Record::parse(&self.0).expect("it parsed when it was read")
    }

    pub fn into_bytes(self) -> Bytes {
        self.0
    }
}

/// Reads records, holding on to the mapping that it used last.
struct Reader<'a> {
    store: &'a Store,
    recent_from: LogOffset,
    mapping: Option<(LogOffset, Bytes)>,
    /// The records between the last one read and here are in the page cache.
    cached_until: LogOffset,
    last_end: LogOffset,
}

impl Store {
    pub fn bounds(&self, topic: &str, queue: u32) -> Bounds {
        self.sequencing
            .lock()
            .tables
            .queues
            .get(topic, queue)
            .map(|queue| queue.bounds(self.visible.get()))
            .unwrap_or_default()
    }

    /// Those of each of the topic's queues that has been written.
    pub fn topic_bounds(&self, topic: &str) -> Vec<(u32, Bounds)> {
        let (sequencing, visible) = (self.sequencing.lock(), self.visible.get());
        sequencing.tables.queues.of_topic(topic).map(|(id, queue)| (id, queue.bounds(visible))).collect()
    }

    /// For each topic that has been written, how many messages it has ever held.
    pub fn message_counts(&self) -> Vec<(Name, u64)> {
        let count = |queues: &CowMap<u32, Range<QueueOffset>>| queues.values().map(|range| range.end.0).sum();
        self.queue_ranges().iter().map(|(topic, queues)| (topic.clone(), count(queues))).collect()
    }

    /// A copy, to be walked without the lock.
    pub(crate) fn queue_ranges(&self) -> QueueRanges {
        self.lock_for_ranges().tables.queues.ranges()
    }

    /// Takes the sequencer's lock when `Queues::ranges` has little left to do, having done most of that in short holds.
    pub(crate) fn lock_for_ranges(&self) -> SequencerGuard<'_> {
        const AT_ONCE: usize = 256;
        let rounds = self.sequencing.lock().tables.queues.outdated_ranges() / AT_ONCE;
        (0..rounds).for_each(|_| self.sequencing.lock().tables.queues.update_ranges(AT_ONCE));
        self.sequencing.lock()
    }

    /// Reads visible messages from `pull.from` on; none if that is outside the queue. `None` if beyond `max_tier`.
    ///
    /// A damaged record ends the read, and is an error if it comes first: it is neither served nor skipped. Only
    /// one that is lost on every replica is passed over.
    pub fn read(&self, pull: &Pull<'_>, max_tier: ReadTier) -> Result<Option<Found>> {
        self.despite_removals(|| self.read_once(pull, max_tier))
    }

    /// Readers hold no lock, so retention or a topic's deletion can remove a file under one. It then starts again.
    pub(crate) fn despite_removals<T>(&self, read: impl Fn() -> Result<T>) -> Result<T> {
        let mut failed_at = None;
        loop {
            let result = read();
            let removals = || (self.log.start.get(), self.catalog().topics_version);
            if result.is_ok() || failed_at.replace(removals()) == failed_at {
                return result;
            }
        }
    }

    fn read_once(&self, pull: &Pull<'_>, max_tier: ReadTier) -> Result<Option<Found>> {
        let wanted = if pull.filter.is_some() { MAX_EXAMINED } else { pull.max_messages as u64 };
        let range = |bounds: Bounds| pull.from..bounds.visible.min(pull.from + wanted);
        let Some((bounds, entries)) = self.entries_within(pull.topic, pull.queue, range, max_tier)? else {
            return Ok(None);
        };

        let mut found = Found { bounds, next: pull.from, records: Vec::with_capacity(entries.len().min(32)) };
        let mut reader = Reader {
            store: self,
            recent_from: self.recent_from(),
            mapping: None,
            cached_until: LogOffset(0),
            last_end: entries.last().map_or(LogOffset(0), |last| last.offset + u64::from(last.size)),
        };
        let (mut found_bytes, mut examined_bytes) = (0, 0);
        for (index, &entry) in entries.iter().enumerate() {
            let size = entry.size as usize;
            if !entry.is_filler()
                && pull.filter.is_none_or(|filter| !entry.is_checked || filter.may_accept(entry.tag_code))
            {
                let is_full = !found.records.is_empty() && found_bytes + size > pull.max_bytes;
                if is_full || found.records.len() == pull.max_messages || examined_bytes > MAX_EXAMINED_BYTES {
                    break;
                }
                entries.get(index + RECORDS_AHEAD).inspect(|soon| reader.prepare_for(soon));
                let (record, is_wanted) = match reader.read(pull, found.next, entry, max_tier) {
                    Ok(Some(read)) => read,
                    Ok(None) => return Ok(None),
                    Err(Error::LostRecord(_)) => (Bytes::new(), false),
                    Err(error) if found.next == pull.from => return Err(error),
                    Err(_) => break,
                };
                examined_bytes += size;
                if is_wanted {
                    found_bytes += size;
                    found.records.push(record);
                }
            }
            found.next = found.next + 1;
        }
        Ok(Some(found))
    }

    /// Up to `count` visible entries from `from` on; none if that is outside the queue.
    pub fn entries(&self, topic: &str, queue: u32, from: QueueOffset, count: u64) -> Result<Vec<Entry>> {
        self.despite_removals(|| self.entries_from_disk(topic, queue, |bounds| from..bounds.visible.min(from + count)))
    }

    pub(crate) fn entries_from_disk(
        &self,
        topic: &str,
        queue: u32,
        range: impl FnOnce(Bounds) -> Range<QueueOffset>,
    ) -> Result<Vec<Entry>> {
        Ok(self.entries_within(topic, queue, range, ReadTier::Disk)?.unwrap_or_default().1)
    }

    /// An entry that has no checksum is derived again, unless it leads to its record.
    pub(crate) fn confirm_entry(
        &self,
        topic: &str,
        queue: u32,
        offset: QueueOffset,
        mut entry: Entry,
    ) -> Result<Entry> {
        if entry.is_checked || entry.is_filler() {
            return Ok(entry);
        }
        // An entry can be flushed before its record is written. If that fails, no reader ever sees the record.
        let _ = self.write_through(entry.offset);
        if self.leads_to(entry, topic, queue, offset)? {
            return Ok(entry);
        }
        entry.mark_damaged();
        self.rederive_entries((topic, queue), offset, std::slice::from_mut(&mut entry))?;
        self.report_damaged_entry(topic, queue, offset);
        Ok(entry)
    }

    /// The record that a queue's entry points to, checked.
    pub(crate) fn read_entry(
        &self,
        topic: &str,
        queue: u32,
        offset: QueueOffset,
        entry: Entry,
    ) -> Result<StoredRecord> {
        let read = |entry| self.read_at_entry(topic, queue, offset, entry);
        read(entry).or_else(|error| match self.confirm_entry(topic, queue, offset, entry)? {
            confirmed if confirmed == entry => Err(error),
            derived_again if derived_again.is_filler() => Err(Error::LostRecord(entry.offset)),
            derived_again => read(derived_again),
        })
    }

    fn read_at_entry(&self, topic: &str, queue: u32, offset: QueueOffset, entry: Entry) -> Result<StoredRecord> {
        let wrong_entry = || self.queue_files.damaged(topic, queue, offset);
        if !self.could_hold(entry.offset, entry.size as usize) {
            return Err(wrong_entry());
        }
        let stored = self.read_checked(entry.offset, entry.size as usize)?;
        if Record::is_at(&stored.0, topic, queue, offset) { Ok(stored) } else { Err(wrong_entry()) }
    }

    /// Whether an entry points to the record that it should, even if that record fails its checksum.
    pub(crate) fn leads_to(&self, entry: Entry, topic: &str, queue: u32, offset: QueueOffset) -> Result<bool> {
        if entry.offset < self.log.start.get() || !self.could_hold(entry.offset, entry.size as usize) {
            return Ok(false);
        }
        let mut bytes = vec![0; entry.size as usize];
        self.log.read_at(&mut bytes, entry.offset)?;
        Ok(Record::is_at(&bytes, topic, queue, offset))
    }

    /// The record that starts at `offset`, checked.
    pub(crate) fn read_record(&self, offset: LogOffset) -> Result<StoredRecord> {
        let size = self.announced_size(offset).map_err(|error| self.explain(offset, error))?;
        let size = size.ok_or_else(|| self.explain(offset, self.log.damaged(offset, "no record starts here")))?;
        self.read_checked(offset, size)
    }

    /// The size of the record at `offset`, if the bytes there look like the start of one.
    pub(crate) fn announced_size(&self, offset: LogOffset) -> Result<Option<usize>> {
        let mut start = [0; 8];
        if self.could_hold(offset, RECORD_OVERHEAD) {
            self.log.read_at(&mut start, offset)?;
        }
        Ok(Record::announced_size(&start).ok().filter(|size| self.could_hold(offset, *size)))
    }

    /// Whether this is so near the log's end that reading it will not wait for the disk.
    pub fn is_at_end(&self, offset: LogOffset) -> bool {
        self.log.written.get() - offset <= SURELY_CACHED
    }

    /// Whether the page cache can be expected to hold this part of the log.
    pub fn is_recent(&self, offset: LogOffset) -> bool {
        self.log.written.get() - offset <= self.config.recent_bytes
    }

    /// Where the records start that are served from the mapping.
    pub fn recent_from(&self) -> LogOffset {
        LogOffset(self.log.written.get().0.saturating_sub(self.config.recent_bytes)).max(self.log.recovered.get())
    }

    fn could_hold(&self, offset: LogOffset, size: usize) -> bool {
        size >= RECORD_OVERHEAD && offset < self.log.written.get() && offset + size as u64 <= self.log.file_end(offset)
    }

    fn read_checked(&self, offset: LogOffset, size: usize) -> Result<StoredRecord> {
        let mut bytes = vec![0; size];
        let read = self.log.read_at(&mut bytes, offset).and_then(|()| self.check(&bytes, offset));
        read.map(|()| StoredRecord(bytes.into())).map_err(|error| self.explain(offset, error))
    }

    fn check(&self, bytes: &[u8], offset: LogOffset) -> Result<()> {
        let crc = self.state().record_crc_at(offset);
        match Record::parse(bytes).and_then(|record| record.verify(offset, crc).map(|()| record)) {
            Ok(record) if is_padding(&record) => Err(Error::LostRecord(offset)),
            checked => checked.map(drop).map_err(|cause| self.log.damaged(offset, cause)),
        }
    }

    fn entries_within(
        &self,
        topic: &str,
        id: u32,
        range: impl FnOnce(Bounds) -> Range<QueueOffset>,
        max_tier: ReadTier,
    ) -> Result<Option<(Bounds, Vec<Entry>)>> {
        let sequencing = self.sequencing.lock();
        let Some(queue) = sequencing.tables.queues.get(topic, id) else { return Ok(Some(Default::default())) };
        let bounds = queue.bounds(self.visible.get());
        let range = range(bounds);
        if range.start < bounds.start || range.is_empty() {
            return Ok(Some((bounds, Vec::new())));
        }
        let (in_files, in_memory) = (range.start..range.end.min(queue.tail_start), queue.tail(range).to_vec());
        drop(sequencing);
        if in_files.is_empty() {
            return Ok(Some((bounds, in_memory)));
        }
        let mut entries = Vec::new();
        if !self.queue_files.read(topic, id, in_files.clone(), max_tier, &mut entries)? {
            return Ok(None);
        }
        if let Some(damaged) = entries.iter().position(|entry| entry.is_damaged(topic)) {
            if max_tier != ReadTier::Disk {
                return Ok(None);
            }
            self.rederive_entries((topic, id), in_files.start, &mut entries)?;
            self.report_damaged_entry(topic, id, in_files.start + damaged as u64);
        }
        entries.extend(in_memory);
        Ok(Some((bounds, entries)))
    }
}

impl Reader<'_> {
    /// The record, and whether the pull's filter accepts it. `None` if it is beyond `max_tier`.
    fn read(
        &mut self,
        pull: &Pull<'_>,
        offset: QueueOffset,
        entry: Entry,
        max_tier: ReadTier,
    ) -> Result<Option<(Bytes, bool)>> {
        let Pull { topic, queue, filter, .. } = *pull;
        let judge = |bytes: &[u8]| match filter {
            Some(filter) => Record::parse(bytes).ok().map(|record| filter.accepts(record.message.properties)),
            None => Some(true),
        };
        if entry.offset >= self.recent_from
            && self.store.could_hold(entry.offset, entry.size as usize)
            && let Some(bytes) = self.mapped(entry, max_tier)?
            // A stale entry must not serve another queue's record.
            && Record::is_at(&bytes, topic, queue, offset)
            && (Record::has_valid_crc(&bytes) || self.store.check(&bytes, entry.offset).is_ok())
            && let Some(is_wanted) = judge(&bytes)
        {
            return Ok(Some((bytes, is_wanted)));
        }
        if max_tier != ReadTier::Disk {
            return Ok(None);
        }
        let StoredRecord(bytes) = self.store.read_entry(topic, queue, offset, entry)?;
        Ok(judge(&bytes).map(|is_wanted| (bytes, is_wanted)))
    }

    /// The first check reads a record's start and its topic, which lies before the properties. Each would be a cache miss.
    fn prepare_for(&self, entry: &Entry) {
        if let Some((file_start, mapping)) = &self.mapping {
            let start = (entry.offset - *file_start) as usize;
            let end = start.wrapping_add(entry.size as usize);
            [0, 64].into_iter().for_each(|after| prefetch(mapping, start.wrapping_add(after)));
            [256, 192, 128].into_iter().for_each(|before| prefetch(mapping, end.wrapping_sub(before)));
        }
    }

    fn mapped(&mut self, entry: Entry, max_tier: ReadTier) -> Result<Option<Bytes>> {
        let is_at_end = self.store.is_at_end(entry.offset);
        if max_tier == ReadTier::End && !is_at_end {
            return Ok(None);
        }
        let file_start = self.store.log.file_start(entry.offset);
        if self.mapping.as_ref().is_none_or(|(start, _)| *start != file_start) {
            // Each slice counts a reference, and all threads' slices would otherwise share one counter.
            self.mapping = self.store.log.mapping(entry.offset)?.map(|all| (file_start, Bytes::from_owner(all)));
        }
        let Some((_, mapping)) = &self.mapping else { return Ok(None) };
        let (end, position) = (entry.offset + u64::from(entry.size), |at: LogOffset| (at - file_start) as usize);
        // A page that is gone would stall the network thread, and every client with it.
        if end > self.cached_until && !is_at_end {
            let asked_until = position(self.last_end.clamp(end, end + ASKED_AHEAD)).min(mapping.len());
            self.cached_until = entry.offset + cached_length(&mapping[position(entry.offset)..asked_until]) as u64;
            if end > self.cached_until {
                return Ok(None);
            }
        }
        Ok(Some(mapping.slice(position(entry.offset)..position(end))))
    }
}
