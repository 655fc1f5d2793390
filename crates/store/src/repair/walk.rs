//! Going along the log, and finding the way back onto it after damage.
//!
//! A record carries its own position, so the next good one can be searched for. But a body may hold bytes that pass
//! for a record, position and checksum included. A find is therefore believed only if its queue's entry points to it,
//! or if it does not lie within another record, as far as the damaged header and the other entries can tell.

use std::ops::{ControlFlow, Range};

use sprocket_protocol::record::{Record, RecordCrc, RecordError};
use sprocket_protocol::{LogOffset, Millis, names};
use sprocket_state::Change;

use super::entries::Entries;
use super::site::{Base, Site};
use super::{Hole, Progress, Step};
use crate::Result;
use crate::disk::IfMissing;
use crate::files::if_found;
use crate::log::{MIN_RECORD_SIZE, Window, is_padding, shows_remains_of_a_seal};
use crate::recovery::looks_torn;

const PROGRESS_EVERY: u64 = 1 << 20;

pub(super) struct Walk<'a> {
    site: &'a Site<'a>,
    window: Window<'a>,
    entries: Entries<'a>,
    seals: Seals<'a>,
    /// A bad record before this is damage.
    durable: LogOffset,
    /// Without a mark to say where syncing ended, a bad record is damage too if a good one follows it that was stored
    /// by this time.
    synced_by: Option<Millis>,
    stage: &'static str,
}

/// Which records must end in a seal.
pub(super) struct Seals<'a> {
    is_foreign: bool,
    base: Option<&'a Base>,
    /// Beyond the base: what the record before leads us to expect.
    expected: Option<RecordCrc>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(site: &'a Site<'a>, base: Option<&'a Base>) -> Result<Self> {
        let mut entries = Entries::new(site);
        let (durable, synced_by) = match (site.is_ours, site.synced_mark, &site.snapshot) {
            (true, Some(_), _) => (site.durable(), None),
            (true, None, Some(_)) => (site.durable(), Some(Millis::MAX)),
            (true, None, None) => (entries.log_end()?, Some(Millis::MAX)),
            (false, ..) if site.stopped_cleanly => (entries.log_end()?, None),
            (false, ..) => {
                let checkpoint = site.files.read(&site.layout.apache_checkpoint)?.unwrap_or_default();
                (LogOffset(0), checkpoint.first_chunk().copied().map(Millis::from_be_bytes))
            }
        };
        let seals = Seals { is_foreign: !site.is_ours, base, expected: None };
        Ok(Self { site, window: Window::new(&site.log), entries, seals, durable, synced_by, stage: "reading the log" })
    }

    pub(super) fn called(self, stage: &'static str) -> Self {
        Self { stage, ..self }
    }

    /// Starts at the first record of a file, and returns the log's end.
    pub(super) fn run(
        mut self,
        from: LogOffset,
        mut visit: impl FnMut(Step<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<LogOffset> {
        let Site { log, extent, progress, .. } = self.site;
        let limit = if self.synced_by.is_some() { self.durable.max(extent.end) } else { self.durable };
        let total = if self.durable > extent.start { self.durable } else { extent.end } - extent.start;
        // Whether these are damage can depend on what follows them.
        let mut holes: Vec<Hole> = Vec::new();
        let (mut at, mut reported) = (from.max(extent.start), None);
        loop {
            if reported.replace(at.0 / PROGRESS_EVERY) != Some(at.0 / PROGRESS_EVERY) {
                progress(Progress { stage: self.stage, done: total.min(at - extent.start), total });
            }
            if self.window.is_blank(at)? {
                at = log.file_end(at);
                continue;
            }
            let runs_into_zeros = self.window.runs_into_zeros(at, self.durable)?;
            let is_unsynced_copy = at >= self.durable && self.seals.base.is_some_and(|base| at < base.state.own_from);
            let checked = self.window.record(at)?.and_then(|record| match self.seals.check(&record, at)? {
                // No checksum covers these properties, but the zeros that took the next record plainly start in them.
                RecordCrc::Absent if runs_into_zeros && !record.message.properties.0.is_empty() => {
                    Err(RecordError::Text)
                }
                _ if is_unsynced_copy && looks_torn(&record) => Err(RecordError::Text),
                seal => Ok((record, seal)),
            });
            match checked {
                Ok((record, seal)) => {
                    let is_synced = self.synced_by.is_some_and(|time| record.placement.stored_at <= time);
                    if !is_synced && holes.last().is_some_and(|hole| hole.range.start >= self.durable) {
                        break;
                    }
                    let step =
                        if is_padding(&record) { Step::Padding(at..record.end()) } else { Step::Record(&record) };
                    for step in holes.drain(..).map(Step::Hole).chain([step]) {
                        if visit(step)?.is_break() {
                            return Ok(at);
                        }
                    }
                    self.seals.follow(&record, seal);
                    at = record.end();
                }
                Err(_) if at >= limit => break,
                Err(cause) => {
                    self.seals.expected = None;
                    let range = at..self.resynchronise(at, limit)?;
                    at = range.end;
                    holes.push(Hole { path: log.path(range.start), cause: self.explain(&range, cause)?, range });
                }
            }
        }

        for mut hole in holes {
            let Range { start, end } = hole.range;
            if start >= self.durable {
                return Ok(start);
            }
            if end > self.durable && self.window.could_hold(start..self.durable) {
                (hole.range.end, at) = (self.durable, self.durable);
            }
            let is_last = hole.range.end == at;
            if visit(Step::Hole(hole))?.is_break() || is_last {
                break;
            }
        }
        Ok(at)
    }

    /// Where the damage that starts at `bad` ends. It is taken to end with its file at the latest.
    fn resynchronise(&mut self, bad: LogOffset, limit: LogOffset) -> Result<LogOffset> {
        let file_end = self.site.log.file_end(bad);
        let until = if limit < file_end && self.window.could_hold(bad..limit) { limit } else { file_end };
        let framing = self.window.framing(bad)?;
        let mut ends = vec![framing.announced_end, framing.summed_end];
        ends.retain(|end| *end <= until && self.window.could_hold(bad..*end));
        ends.sort_unstable();

        let mut own_end = bad;
        if let [one, other] = ends[..]
            && one == other
        {
            return Ok(one);
        } else if self.window.has_header(bad)? && framing.body_end <= framing.announced_end.min(until) {
            own_end = framing.body_end;
        }
        let mut stop = until;
        for end in ends {
            if end == self.durable || self.window.is_blank(end)? || self.good_end(end)?.is_some() {
                (own_end, stop) = (end, end);
                break;
            }
        }

        let mut from = bad + MIN_RECORD_SIZE;
        while let Some(found) = self.window.next_header(from..stop)? {
            from = found + 1;
            let Ok(record) = self.window.record(found)? else { continue };
            if self.seals.check(&record, found).is_err() {
                continue;
            }
            if self.entries.points_to(&record)? {
                return Ok(found);
            }
            // Records within a body break off before that body's record ends. Real ones do not, so a damaged length
            // that reaches over them does no harm.
            let enclosing_end = own_end.max(self.entries.end_of_record_around(found, bad)?);
            let mut reached = found;
            while reached < enclosing_end
                && let Some(end) = self.good_end(reached)?
            {
                reached = end;
            }
            if reached >= enclosing_end || reached == self.durable || self.window.is_blank(reached)? {
                return Ok(found);
            }
            from = reached;
        }
        Ok(stop)
    }

    fn good_end(&mut self, at: LogOffset) -> Result<Option<LogOffset>> {
        Ok(self
            .window
            .record(at)?
            .ok()
            .filter(|record| self.seals.check(record, at).is_ok())
            .map(|record| record.end()))
    }

    fn explain(&self, range: &Range<LogOffset>, cause: RecordError) -> Result<String> {
        let log = &self.site.log;
        Ok(match if_found(self.site.files.open_cached(&log.path(range.start), IfMissing::Fail))? {
            None => "the file is missing".into(),
            Some(file) if file.size()? < range.end - log.file_start(range.start) => "the file is cut short".into(),
            Some(_) => cause.to_string(),
        })
    }
}

impl Seals<'_> {
    /// Whether this is a record that was written whole at `at`, and if so, how it was checked.
    fn check(&self, record: &Record<'_>, at: LogOffset) -> Result<RecordCrc, RecordError> {
        let seal = match (self.base, self.expected) {
            _ if self.is_foreign => RecordCrc::Absent,
            (Some(base), _) if at < base.offset => base.state.record_crc_at(at),
            _ if record.verify(at, RecordCrc::Present).is_ok() => return Self::check_name(record, RecordCrc::Present),
            (_, Some(expected)) => expected,
            // The record that switched sealing on or off may be among the lost.
            (_, None) if shows_remains_of_a_seal(record) => RecordCrc::Present,
            (_, None) => RecordCrc::Absent,
        };
        record.verify(at, seal)?;
        Self::check_name(record, seal)
    }

    fn check_name(record: &Record<'_>, seal: RecordCrc) -> Result<RecordCrc, RecordError> {
        names::check_topic(record.message.topic).map(|()| seal).map_err(|_| RecordError::Text)
    }

    fn follow(&mut self, record: &Record<'_>, seal: RecordCrc) {
        let switches = record.message.topic == names::STATE_TOPIC
            && matches!(Change::decode(record.message.body.bytes), Ok(Change::Sealing(_)));
        let is_before_base = self.base.is_some_and(|base| record.placement.log_offset < base.offset);
        self.expected = (!switches && !is_before_base && !is_padding(record)).then_some(seal);
    }
}
