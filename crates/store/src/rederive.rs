//! Deriving queue entries and index files again from the log, when they are found damaged or missing.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use sprocket_protocol::record::{Record, RecordError};
use sprocket_protocol::{LogOffset, QueueOffset};
use sprocket_state::IndexedProperties;
use sprocket_sync::Mutex;

use crate::keys::Key;
use crate::log::Policy;
use crate::{Entry, Error, QueueId, ReadTier, Result, Store};

const MAX_REPORTED: usize = 1024;
const KEYS_AT_ONCE: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Damage {
    /// Entries that readers have found damaged. Readers change no files, so these are written again later.
    entries: Mutex<BTreeSet<(QueueId, QueueOffset)>>,
    /// Those whose search met a damaged record, and would again.
    underivable: Mutex<BTreeSet<(QueueId, QueueOffset)>>,
    count: AtomicU64,
}

/// Takes the state's lock for each check, so that none is held across a read.
struct CurrentState<'a>(&'a Store);

impl Policy for CurrentState<'_> {
    fn check(&self, record: &Record<'_>, at: LogOffset) -> Result<(), RecordError> {
        let crc = self.0.state().record_crc_at(at);
        crc.check(record, at)
    }
}

impl Store {
    /// How often damage to a queue or the key index has been found, since the store was opened.
    pub fn derived_damage_count(&self) -> u64 {
        self.queue_files.damage.count.load(Ordering::Relaxed)
    }

    pub(crate) fn report_damaged_entry(&self, topic: &str, queue: u32, offset: QueueOffset) {
        let (damage, id) = (&self.queue_files.damage, QueueId { topic: topic.into(), queue });
        damage.count.fetch_add(1, Ordering::Relaxed);
        let mut entries = damage.entries.lock();
        if entries.len() < MAX_REPORTED {
            entries.insert((id, offset));
        }
    }

    /// Replaces the damaged ones among a queue's `entries`, which are those from `first` on.
    pub(crate) fn rederive_entries(
        &self,
        (topic, queue): (&str, u32),
        first: QueueOffset,
        entries: &mut [Entry],
    ) -> Result<()> {
        // An entry can be flushed before its record is written. If that fails, no reader ever sees the record.
        let _ = self.write();
        let mut index = 0;
        while let Some(damaged) = entries[index..].iter().position(|entry| entry.is_damaged(topic)) {
            index += damaged;
            let bounds = self.bounds(topic, queue);
            let (underivable, sought) = (&self.queue_files.damage.underivable, first + index as u64);
            let sought_in_queue = (QueueId { topic: topic.into(), queue }, sought);
            // If it has expired or been deleted under the reader, that tries again.
            if !(bounds.start..bounds.end).contains(&sought) || underivable.lock().contains(&sought_in_queue) {
                return Err(self.queue_files.damaged(topic, queue, sought));
            }
            let from = self.find_search_start((topic, queue), sought, entries[index])?;
            let mut previous = from.unwrap_or_default();
            let is_left = |entries: &[Entry], index| entries.get(index).is_some_and(|it: &Entry| it.is_damaged(topic));
            self.scan(from.unwrap_or(self.log.start.get()), |record| {
                let Record { message, placement, .. } = record;
                if (message.topic, message.queue) == (topic, queue)
                    && self.state().keeps(topic, placement.log_offset)
                    && let Some(entry) = Entry::of(record, &IndexedProperties::of(message.properties), &self.config)
                {
                    // The messages that the log passes over have expired, or were lost to a repair.
                    while is_left(entries, index) && first + index as u64 <= placement.queue_offset {
                        let is_its_own = first + index as u64 == placement.queue_offset;
                        entries[index] = if is_its_own { entry } else { Entry::filler(previous) };
                        index += 1;
                    }
                    previous = entry.offset;
                }
                Ok(is_left(entries, index))
            })
            .inspect_err(|error| {
                let mut underivable = underivable.lock();
                if matches!(error, Error::DamagedLog { .. }) && underivable.len() < MAX_REPORTED {
                    underivable.insert(sought_in_queue);
                }
            })?;
            while is_left(entries, index) {
                entries[index] = Entry::filler(previous);
                index += 1;
            }
        }
        Ok(())
    }

    /// Writes the queue files again in which damage was found. That can read much of the log, so call it now and then
    /// from a thread that nothing waits for. A failure costs only the next reader a search.
    pub fn rebuild_queue_files(&self) {
        let (reported, mut last) = (std::mem::take(&mut *self.queue_files.damage.entries.lock()), None);
        for (id, offset) in reported {
            let path = self.queue_files.path_of(&id.topic, id.queue, offset);
            if last.replace(path.clone()).as_ref() != Some(&path) {
                self.rebuild_entries(&id, offset..offset + 1);
            }
        }
    }

    /// Writes each file once, and logs how that went.
    pub(crate) fn rebuild_entries(&self, id: &QueueId, Range { mut start, end }: Range<QueueOffset>) {
        while start < end {
            let path = self.queue_files.path_of(&id.topic, id.queue, start);
            match self.rebuild_queue_file(id, start..end) {
                Ok(true) => tracing::warn!("{} was damaged or missing, and is derived again", path.display()),
                Ok(false) => {}
                Err(error) => tracing::error!("{} is damaged, and cannot be derived again: {error}", path.display()),
            }
            start = self.queue_files.span_of(start).end;
        }
    }

    /// The file that holds the first of these entries. `false` if that has expired or been deleted.
    pub(crate) fn rebuild_queue_file(&self, id: &QueueId, damaged: Range<QueueOffset>) -> Result<bool> {
        let offset = damaged.start;
        let span = self.queue_files.span_of(offset);
        let flushed = || {
            let tables = &mut self.sequencing.lock().tables;
            let range = tables.queues.flushed_range(id).filter(|range| range.contains(&offset))?;
            Some((range, tables.state.topics.get(&id.topic).map(|topic| topic.created_at)))
        };
        let Some((range, created_at)) = flushed() else { return Ok(false) };
        let (range, mut entries) = (range.start.max(span.start)..range.end.min(span.end), Vec::new());
        self.queue_files.read(&id.topic, id.queue, range.clone(), ReadTier::Disk, &mut entries)?;
        let [first, end] = [offset, damaged.end.min(range.end)].map(|offset| (offset - range.start) as usize);
        entries[first..end].iter_mut().for_each(Entry::mark_damaged);
        self.rederive_entries((&id.topic, id.queue), range.start, &mut entries)?;

        let mut derived = self.derived.lock();
        if flushed().is_none_or(|(_, now_created_at)| now_created_at != created_at) {
            return Ok(false);
        }
        self.queue_files.write_again(id, range.start, &entries, &mut derived.unsynced).map(|()| true)
    }

    /// Reads the part of the log that the file covers. Queries are refused meanwhile, and all else goes on.
    pub(crate) fn rederive_index_file(&self, name: u64) -> Result<()> {
        let _alone = self.keys.searches.write();
        let Some(header) = self.keys.close(name, &self.derived.lock())? else { return Ok(()) };
        self.queue_files.damage.count.fetch_add(1, Ordering::Relaxed);
        self.write_through(header.last_offset)?;
        let mut in_earlier_files = self.keys.count_before(&header)?;
        let (mut file, mut keys) = (self.keys.begin_again(&header)?, VecDeque::new());
        self.scan(header.first_offset.max(self.log.start.get()), |record| {
            let offset = record.placement.log_offset;
            if offset <= header.last_offset && self.state().keeps(record.message.topic, offset) {
                let skipped = if offset == header.first_offset { std::mem::take(&mut in_earlier_files) } else { 0 };
                keys.extend(Key::each_of(record, &IndexedProperties::of(record.message.properties)).skip(skipped));
            }
            if keys.len() >= KEYS_AT_ONCE {
                file.fill_from(&mut keys)?;
            }
            Ok(offset < header.last_offset)
        })?;
        file.fill_from(&mut keys)?;
        let saved = file.finish()?;
        let mut derived = self.derived.lock();
        self.keys.replace(saved, &derived);
        derived.uncommitted = None;
        tracing::warn!("{} was damaged or missing, and is derived again", self.keys.path(name).display());
        Ok(())
    }

    /// The message itself if its entry still leads there, or else the nearest before it whose entry does.
    fn find_search_start(
        &self,
        (topic, queue): (&str, u32),
        offset: QueueOffset,
        damaged: Entry,
    ) -> Result<Option<LogOffset>> {
        const AT_ONCE: u64 = 1024;
        let leads_there = |entry: &Entry, at| {
            let is_in_log = (self.log.start.get()..self.log.written.get()).contains(&entry.offset);
            let size = is_in_log.then(|| self.announced_size(entry.offset)).transpose()?.flatten();
            size.map_or(Ok(false), |size| self.leads_to(Entry { size: size as u32, ..*entry }, topic, queue, at))
        };
        let is_kept = |entry: &Entry| self.state().keeps(topic, entry.offset);
        if is_kept(&damaged) && leads_there(&damaged, offset)? {
            return Ok(Some(damaged.offset));
        }
        let (start, mut end) = (self.bounds(topic, queue).start, offset);
        while start < end {
            let (first, mut entries) = (QueueOffset(end.0.saturating_sub(AT_ONCE)).max(start), Vec::new());
            self.queue_files.read(topic, queue, first..end, ReadTier::Disk, &mut entries)?;
            for (index, entry) in entries.iter().enumerate().rev() {
                if !entry.is_damaged(topic) && is_kept(entry) && leads_there(entry, first + index as u64)? {
                    return Ok(Some(entry.offset));
                }
            }
            end = first;
        }
        Ok(None)
    }

    /// Visits the records from `from` on, for as long as `visit` says so.
    pub(crate) fn scan(&self, from: LogOffset, mut visit: impl FnMut(&Record<'_>) -> Result<bool>) -> Result<()> {
        let (mut walker, end) = (self.log.walk_from(from), self.log.written.get());
        let explained = |error| match error {
            Error::DamagedLog { offset, .. } => self.explain(offset, error),
            error => error,
        };
        while let (at, record) = walker.next(&CurrentState(self)).map_err(explained)?
            && at < end
        {
            if !visit(&record.map_err(|cause| explained(self.log.damaged(at, cause)))?)? {
                break;
            }
        }
        Ok(())
    }
}
