//! A walk along one slot's entries, newest first. Entries never change once written, so it needs no lock.
//!
//! A file's entries are in order of time, to within its `max_disorder`. So a search for a range of times ends once it
//! is past them, and need not follow a busy key through all that came later: it finds the place by bisection, and
//! rejoins the chain at the slot's first entry below there.

use std::ops::{Range, RangeInclusive};

use sprocket_protocol::{LogOffset, Millis};

use super::checked::CheckedFile;
use super::file::{IndexEntry, IndexHeader};
use crate::Result;

/// A bisection costs about as many reads.
const STEPS_BEFORE_SEEKING: u32 = 24;
/// These cost about as much as two steps along the chain.
const SCANNED_AT_ONCE: u32 = 64;

pub(crate) struct Chain {
    file: CheckedFile,
    header: IndexHeader,
    hash: u32,
    next: u32,
    /// How many entries it has passed that are too new.
    steps: u32,
    /// Once sought: the entries from here on are too new, or belong to other slots.
    skippable_from: Option<u32>,
}

impl Chain {
    pub(super) fn new(file: CheckedFile, header: IndexHeader, hash: u32, next: u32) -> Self {
        Self { file, header, hash, next, steps: 0, skippable_from: None }
    }

    /// The next record that may have the key, and may have been stored within `times`.
    pub(crate) fn next(&mut self, times: &RangeInclusive<Millis>) -> Result<Option<LogOffset>> {
        while let Some(entry) = self.file.entry(self.next)? {
            let stored = self.time_of(self.next, &entry);
            self.next = entry.previous;
            if self.is_past(&stored, times) {
                self.next = 0;
            } else if stored.start > *times.end() {
                self.skip_ahead(times)?;
            } else if entry.hash == self.hash && stored.end > *times.start() {
                return Ok(Some(entry.offset));
            }
        }
        Ok(None)
    }

    /// When an entry's record may have been stored.
    fn time_of(&self, number: u32, entry: &IndexEntry) -> Range<Millis> {
        let second = self.header.first_stored_at.saturating_add(i64::from(entry.seconds) * 1000);
        // 0 also stands for any earlier time. Apache measures a file's first entry against another file.
        match (self.header.max_disorder, entry.seconds) {
            (Some(disorder), 0) => second.saturating_sub(disorder)..second.saturating_add(1000),
            (None, seconds) if seconds == 0 || number == 1 => Millis::MIN..Millis::MAX,
            _ => second..second.saturating_add(1000),
        }
    }

    /// Whether an entry of this time shows that it, and all before it, are too old.
    fn is_past(&self, stored: &Range<Millis>, times: &RangeInclusive<Millis>) -> bool {
        self.header.max_disorder.is_some_and(|disorder| stored.end.saturating_add(disorder) <= *times.start())
    }

    /// Scans a little for a place to rejoin the chain. The walk goes on meanwhile, as it may well get there first.
    fn skip_ahead(&mut self, times: &RangeInclusive<Millis>) -> Result<()> {
        self.steps += 1;
        let Some(disorder) = self.header.max_disorder.filter(|_| self.steps > STEPS_BEFORE_SEEKING) else {
            return Ok(());
        };
        let end = self.skippable_from.map_or_else(|| self.first_after(times.end().saturating_add(disorder)), Ok)?;
        self.skippable_from = Some(end);
        if end > self.next {
            return Ok(());
        }
        let (start, slot) = (end.saturating_sub(SCANNED_AT_ONCE).max(1), self.file.index.slot_of(self.hash));
        let entries = self.file.entries(start..end)?;
        match entries.iter().rposition(|entry| self.file.index.slot_of(entry.hash) == slot) {
            Some(index) => self.next = start + index as u32,
            None if start == 1 || self.is_past(&self.time_of(start, &entries[0]), times) => self.next = 0,
            None => self.skippable_from = Some(start),
        }
        Ok(())
    }

    /// An entry that was stored after `time`, as early as bisection finds one; or else the one after `next`.
    fn first_after(&self, time: Millis) -> Result<u32> {
        let (mut low, mut high) = (1, self.next + 1);
        while low < high {
            let middle = low.midpoint(high);
            let is_after = self.file.entry(middle)?.is_some_and(|entry| self.time_of(middle, &entry).start > time);
            if is_after { high = middle } else { low = middle + 1 }
        }
        Ok(low)
    }
}
