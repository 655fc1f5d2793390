//! Finding where a hole starts and ends.
//!
//! A body can hold bytes that pass for a record, position and checksum included. So a walk starts only from a file's
//! start or a record that its queue points to, and after a hole it goes on only from a record that it can believe.

use std::ops::Range;
use std::sync::atomic::Ordering;

use sprocket_protocol::LogOffset;
use sprocket_protocol::record::{Record, RecordCrc};
use sprocket_state::State;

use crate::log::{CHUNK, Framing, Window, is_padding, shows_remains_of_a_seal};
use crate::lookup::MAX_RECORD_SIZE;
use crate::recovery::check;
use crate::{Reach, Result, Store};

/// How far before an offset a record is looked for, try by try.
const SEARCHES: [u64; 3] = [4 << 10, 256 << 10, MAX_RECORD_SIZE as u64];

/// A stretch of one file. It starts where a record should.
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

pub(super) struct Walk<'a> {
    store: &'a Store,
    pub(super) window: Window<'a>,
    pub(super) extent: Range<LogOffset>,
    seals: State,
}

impl<'a> Walk<'a> {
    pub(super) fn new(store: &'a Store) -> Self {
        let extent = store.log.start.get()..store.log.written.get();
        Self { store, window: Window::forgiving(&store.log), extent, seals: store.seals() }
    }

    pub(super) fn is_whole(&self, record: &Record<'_>, at: LogOffset) -> bool {
        is_whole(self.store, &self.seals, record, at)
    }

    /// The whole record or blank that starts at `at`, and its end.
    pub(super) fn step(&mut self, at: LogOffset) -> Result<Option<(Place, LogOffset)>> {
        if self.window.is_blank(at)? {
            return Ok(Some((Place::Blank(at), self.store.log.file_end(at))));
        }
        let record = self.window.record(at)?.ok().filter(|record| is_whole(self.store, &self.seals, record, at));
        Ok(record.map(|it| (if is_padding(&it) { Place::Padding(at) } else { Place::Record(at) }, it.end())))
    }

    pub(super) fn locate(&mut self, offset: LogOffset) -> Result<Place> {
        self.find(offset..offset + 1, |_| true)
    }

    pub(super) fn first_hole(&mut self, range: Range<LogOffset>) -> Result<Option<Hole>> {
        let found = self.find(range, |place| matches!(place, Place::Hole(_)))?;
        Ok(if let Place::Hole(hole) = found { Some(hole) } else { None })
    }

    /// Where the whole records end that follow each other from `at` on. It stops once it is at `limit` or beyond.
    pub(super) fn run_end(&mut self, mut at: LogOffset, limit: LogOffset) -> Result<LogOffset> {
        while at < limit
            && let Some((_, end)) = self.step(at)?
        {
            at = end;
        }
        Ok(at)
    }

    /// The whole record or blank at `at`, or else one soon after it, where it is not known how far the log goes.
    pub(super) fn record_from(&mut self, at: LogOffset) -> Result<Option<LogOffset>> {
        if self.step(at)?.is_some() {
            return Ok(Some(at));
        }
        let (mut from, file_end) = (self.after_body(at)?, self.store.log.file_end(at));
        let limit = file_end.min(from + CHUNK);
        while let Some(found) = self.window.next_header(from..limit)? {
            if self.step(found)?.is_some() {
                return Ok(Some(found));
            }
            from = found + 1;
        }
        Ok(self.step(file_end)?.map(|_| file_end))
    }

    fn find(&mut self, range: Range<LogOffset>, is_sought: impl Fn(&Place) -> bool) -> Result<Place> {
        let Range { start, end } = range.start.max(self.extent.start)..range.end.min(self.extent.end);
        let mut at = if start < end { self.boundary_before(start)? } else { end };
        while at < end {
            let (place, next) = match self.step(at)? {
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
            let is_of_use = (file_start..=offset).contains(&snapshot) && self.step(snapshot)?.is_some();
            return Ok(if is_of_use { snapshot } else { file_start });
        }
        for distance in SEARCHES.into_iter().take_while(|distance| *distance < offset - file_start) {
            let mut from = LogOffset(offset.0 - distance);
            while let Some(found) = self.window.next_header(from..offset + 1)? {
                if self.step(found)?.is_some() && self.is_queued(found)? {
                    return Ok(found);
                }
                from = found + 1;
            }
        }
        Ok(file_start)
    }

    fn hole_from(&mut self, start: LogOffset) -> Result<Hole> {
        let (limit, framing) = (self.store.log.file_end(start).min(self.extent.end), self.window.framing(start)?);
        let cuts = self.store.damage.cuts.load(Ordering::Relaxed);
        let ends = [framing.announced_end, framing.summed_end];
        if ends[0] == ends[1] && ends[0] <= limit && self.window.could_hold(start..ends[0]) {
            return Ok(Hole { range: start..ends[0], cuts });
        }
        let (mut from, after_body) = (start + 1, self.after_body(start)?);
        while let Some(found) = self.window.next_header(from..limit)? {
            // Records within a body break off before that body's record ends.
            let beyond_any_body = limit.min(start + MAX_RECORD_SIZE as u64).max(found + 1);
            if self.window.could_hold(start..found)
                && self.step(found)?.is_some()
                && (ends.contains(&found)
                    // Before recovery there are no queues to ask.
                    || if self.store.is_recovered() { self.is_queued(found)? } else { found >= after_body }
                    || self.run_end(found, beyond_any_body)? >= beyond_any_body)
            {
                return Ok(Hole { range: start..found, cuts });
            }
            from = found + 1;
        }
        Ok(Hole { range: start..limit, cuts })
    }

    /// Where the body of a bad record ends if its header says so, and otherwise just after its start.
    fn after_body(&mut self, at: LogOffset) -> Result<LogOffset> {
        let Framing { announced_end, body_end, .. } = self.window.framing(at)?;
        let is_told = self.window.has_header(at)? && body_end <= announced_end.min(self.store.log.file_end(at));
        Ok(if is_told { body_end } else { at + 1 })
    }

    /// Whether a queue's entry points to the record at `at`.
    fn is_queued(&mut self, at: LogOffset) -> Result<bool> {
        let Ok(Record { message, placement, .. }) = self.window.record(at)? else { return Ok(false) };
        let (head, own) = (self.store.head.lock(), placement.queue_offset..placement.queue_offset + 1);
        let queue = head.tables.queues.get(message.topic, message.queue);
        let Some(queue) = queue.filter(|queue| (queue.start..queue.end()).contains(&own.start)) else {
            return Ok(false);
        };
        let mut entries = queue.tail(own.clone()).to_vec();
        drop(head);
        if entries.is_empty() {
            self.store.queue_files.read(message.topic, message.queue, own, Reach::Disk, &mut entries)?;
        }
        Ok(entries.first().is_some_and(|entry| entry.offset == at && !entry.is_filler()))
    }
}

fn is_whole(store: &Store, seals: &State, record: &Record<'_>, at: LogOffset) -> bool {
    // Before recovery, the state does not know of every stretch that was written without seals.
    let may_be_unsealed = || !store.is_recovered() && !shows_remains_of_a_seal(record);
    check(record, at, seals).is_ok() || (may_be_unsealed() && record.verify(at, RecordCrc::Absent).is_ok())
}
