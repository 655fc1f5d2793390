//! Finding where a hole starts and ends.
//!
//! A body can hold bytes that pass for a record, position and checksum included. So a walk starts only from a file's
//! start or a record that its queue points to, and after a hole it goes on only from a record that it can believe.

use std::ops::Range;

use sprocket_protocol::LogOffset;
use sprocket_protocol::record::{Record, RecordCrc, RecordError};
use sprocket_state::State;

use crate::log::{BadPages, CHUNK, Item, Policy, Unchecked, Walker, has_trace_of_crc, is_padding};
use crate::lookup::MAX_RECORD_SIZE;
use crate::{ReadTier, Result, Store};

/// How far before an offset a record is looked for, try by try.
const SEARCHES: [u64; 3] = [4 << 10, 256 << 10, MAX_RECORD_SIZE as u64];

/// A range of one file. It starts where a record should.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hole {
    pub range: Range<LogOffset>,
    pub(super) cuts: u64,
}

/// What lies at an offset, with where that starts.
pub(super) enum Place {
    Record(LogOffset),
    Padding(LogOffset),
    Blank(LogOffset),
    Hole(Hole),
    Outside,
}

pub(super) struct Locator<'a> {
    store: &'a Store,
    pub(super) walker: Walker<'a>,
    pub(super) extent: Range<LogOffset>,
    pub(super) policy: ReplicaPolicy,
}

pub(super) struct ReplicaPolicy {
    state: State,
    is_recovered: bool,
}

impl Policy for ReplicaPolicy {
    fn check(&self, record: &Record<'_>, at: LogOffset) -> Result<(), RecordError> {
        match self.state.check(record, at) {
            // Before recovery, the state does not know of every range that was written without record CRCs.
            Err(_) if !self.is_recovered && !has_trace_of_crc(record) => RecordCrc::Absent.check(record, at),
            checked => checked,
        }
    }
}

impl<'a> Locator<'a> {
    pub(super) fn new(store: &'a Store) -> Self {
        let extent = store.log.start.get()..store.log.written.get();
        let policy = ReplicaPolicy { state: store.crc_policy(), is_recovered: store.is_recovered() };
        Self { store, walker: store.log.walker(BadPages::ReadAsZeros), extent, policy }
    }

    /// The good record or blank that starts at `at`, and its end.
    pub(super) fn place_at(&mut self, at: LogOffset) -> Result<Option<(Place, LogOffset)>> {
        Ok(match self.walker.item(at, &self.policy)? {
            Item::Record(record) if is_padding(&record) => Some((Place::Padding(at), record.end())),
            Item::Record(record) => Some((Place::Record(at), record.end())),
            Item::Blank => Some((Place::Blank(at), self.store.log.file_end(at))),
            Item::Bad(_) => None,
        })
    }

    pub(super) fn locate(&mut self, offset: LogOffset) -> Result<Place> {
        self.find(offset..offset + 1, |_| true)
    }

    pub(super) fn first_hole(&mut self, range: Range<LogOffset>) -> Result<Option<Hole>> {
        let found = self.find(range, |place| matches!(place, Place::Hole(_)))?;
        Ok(if let Place::Hole(hole) = found { Some(hole) } else { None })
    }

    /// The whole record or blank at `at`, or else one soon after it, where it is not known how far the log goes.
    pub(super) fn record_from(&mut self, at: LogOffset) -> Result<Option<LogOffset>> {
        if self.place_at(at)?.is_some() {
            return Ok(Some(at));
        }
        let (from, file_end) = (self.after_body(at)?, self.store.log.file_end(at));
        if let Some(found) = self.walker.search(from..file_end.min(from + CHUNK), &self.policy)? {
            return Ok(Some(found));
        }
        Ok(self.place_at(file_end)?.map(|_| file_end))
    }

    fn find(&mut self, range: Range<LogOffset>, is_sought: impl Fn(&Place) -> bool) -> Result<Place> {
        let Range { start, end } = range.start.max(self.extent.start)..range.end.min(self.extent.end);
        let mut at = if start < end { self.boundary_before(start)? } else { end };
        while at < end {
            let (place, next) = match self.place_at(at)? {
                Some(whole) => whole,
                None => self.hole_from(at).map(|hole| (Place::Hole(hole.clone()), hole.range.end))?,
            };
            if next > start && is_sought(&place) {
                // Retention may have deleted the file under this walk.
                return Ok(if at < self.store.log.start.get() { Place::Outside } else { place });
            }
            at = next;
        }
        Ok(Place::Outside)
    }

    /// The start of a record, at `offset` or not far before it.
    fn boundary_before(&mut self, offset: LogOffset) -> Result<LogOffset> {
        let file_start = self.store.log.file_start(offset);
        if let Some(snapshot) = self.store.damage.unrecovered_from {
            // A hole there may have begun before it.
            let is_of_use = (file_start..=offset).contains(&snapshot) && self.place_at(snapshot)?.is_some();
            return Ok(if is_of_use { snapshot } else { file_start });
        }
        for distance in SEARCHES.into_iter().take_while(|distance| *distance < offset - file_start) {
            let mut from = LogOffset(offset.0 - distance);
            while let Some(found) = self.walker.search(from..offset + 1, &self.policy)? {
                if self.is_queued(found)? {
                    return Ok(found);
                }
                from = found + 1;
            }
        }
        Ok(file_start)
    }

    fn hole_from(&mut self, start: LogOffset) -> Result<Hole> {
        let limit = self.store.log.file_end(start).min(self.extent.end);
        let (framing, cuts) = (self.walker.framing(start, limit)?, self.store.damage.cuts());
        if let Some(end) = framing.agreed_end() {
            return Ok(Hole { range: start..end, cuts });
        }
        let (mut from, after_body) = (start + 1, self.after_body(start)?);
        while let Some(found) = self.walker.search(from..limit, &self.policy)? {
            // Records within a body break off before that body's record ends.
            let beyond_any_body = limit.min(start + MAX_RECORD_SIZE as u64).max(found + 1);
            if self.store.log.could_hold(start..found)
                && (framing.ends.contains(&found)
                    // Before recovery there are no queues to ask.
                    || if self.store.is_recovered() { self.is_queued(found)? } else { found >= after_body }
                    || self.walker.run_end(found, beyond_any_body, &self.policy)? >= beyond_any_body)
            {
                return Ok(Hole { range: start..found, cuts });
            }
            from = found + 1;
        }
        Ok(Hole { range: start..limit, cuts })
    }

    /// Where the body of a bad record ends if its header says so, and otherwise just after its start.
    fn after_body(&mut self, at: LogOffset) -> Result<LogOffset> {
        Ok(self.walker.framing(at, self.store.log.file_end(at))?.body_end.unwrap_or(at + 1))
    }

    /// Whether a queue's entry points to the record at `at`.
    fn is_queued(&mut self, at: LogOffset) -> Result<bool> {
        let Some(Record { message, placement, .. }) = self.walker.record(at, &Unchecked)? else { return Ok(false) };
        let (sequencing, own) = (self.store.sequencing.lock(), placement.queue_offset..placement.queue_offset + 1);
        let queue = sequencing.tables.queues.get(message.topic, message.queue);
        let Some(queue) = queue.filter(|queue| (queue.start..queue.end()).contains(&own.start)) else {
            return Ok(false);
        };
        let mut entries = queue.tail(own.clone()).to_vec();
        drop(sequencing);
        if entries.is_empty() {
            self.store.queue_files.read(message.topic, message.queue, own, ReadTier::Disk, &mut entries)?;
        }
        Ok(entries.first().is_some_and(|entry| entry.offset == at && !entry.is_filler()))
    }
}
