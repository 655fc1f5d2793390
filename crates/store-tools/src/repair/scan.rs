//! The walk along the log as verify, repair and dump need it: what is damage, and where records go on after it.
//!
//! A record carries its own position, so the next good one can be searched for. But a body may hold bytes that pass
//! for a record, position and checksum included. A find is therefore believed only if its queue's entry points to it,
//! or if it does not lie within another record, as far as the damaged header and the other entries can tell.

use std::ops::{ControlFlow, Range};

use sprocket_protocol::record::{Record, RecordCrc, RecordError};
use sprocket_protocol::{LogOffset, Millis, names};
use sprocket_state::Change;
use sprocket_store::Result;
use sprocket_store::disk::IfMissing;
use sprocket_store::internals::files::if_found;
use sprocket_store::internals::log::{
    BLANK_SIZE, BadPages, Item, MIN_RECORD_SIZE, Policy, Unchecked, Walker, has_trace_of_crc, is_padding, is_zero,
    looks_torn,
};

use super::damaged_store::{BaseState, DamagedStore};
use super::progress::StageProgress;
use super::queue_entries::QueueEntries;
use super::report::Hole;

const PROGRESS_EVERY: u64 = 1 << 20;

/// What a scan of the log finds.
pub enum ScanItem<'a> {
    Record(&'a Record<'a>),
    /// Where an earlier repair covered a hole.
    Padding(Range<LogOffset>),
    Hole(Hole),
}

pub(super) struct LogScan<'a> {
    store: &'a DamagedStore<'a>,
    walker: Walker<'a>,
    entries: QueueEntries<'a>,
    policy: RepairPolicy<'a>,
    /// A bad record before this is damage.
    durable: LogOffset,
    /// Without a mark to say where syncing ended, a bad record is damage too if a good one follows it that was stored
    /// by this time.
    synced_by: Option<Millis>,
    stage: &'static str,
}

/// Which records must end in a record CRC.
pub(super) struct RepairPolicy<'a> {
    is_foreign: bool,
    base: Option<&'a BaseState>,
    /// Beyond the base: what the record before leads us to expect.
    expected: Option<RecordCrc>,
}

impl<'a> LogScan<'a> {
    pub(super) fn new(store: &'a DamagedStore<'a>, base: Option<&'a BaseState>) -> Result<Self> {
        let mut entries = QueueEntries::new(store);
        let (durable, synced_by) = match (store.is_ours, store.synced_mark, &store.snapshot) {
            (true, Some(_), _) => (store.durable(), None),
            (true, None, Some(_)) => (store.durable(), Some(Millis::MAX)),
            (true, None, None) => (entries.log_end()?, Some(Millis::MAX)),
            (false, ..) if store.stopped_cleanly => (entries.log_end()?, None),
            (false, ..) => {
                let checkpoint = store.files.read(&store.layout.apache_checkpoint)?.unwrap_or_default();
                (LogOffset(0), checkpoint.first_chunk().copied().map(Millis::from_be_bytes))
            }
        };
        let policy = RepairPolicy { is_foreign: !store.is_ours, base, expected: None };
        Ok(Self {
            store,
            walker: store.log.walker(BadPages::Fail),
            entries,
            policy,
            durable,
            synced_by,
            stage: "reading the log",
        })
    }

    pub(super) fn with_stage(self, stage: &'static str) -> Self {
        Self { stage, ..self }
    }

    /// Starts at the first record of a file, and returns the log's end.
    pub(super) fn run(
        mut self,
        from: LogOffset,
        mut visit: impl FnMut(ScanItem<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<LogOffset> {
        let DamagedStore { log, extent, progress, .. } = self.store;
        let limit = if self.synced_by.is_some() { self.durable.max(extent.end) } else { self.durable };
        let total = if self.durable > extent.start { self.durable } else { extent.end } - extent.start;
        // Whether these are damage can depend on what follows them.
        let mut holes: Vec<Hole> = Vec::new();
        let (mut at, mut reported) = (from.max(extent.start), None);
        loop {
            if reported.replace(at.0 / PROGRESS_EVERY) != Some(at.0 / PROGRESS_EVERY) {
                progress(StageProgress { stage: self.stage, done: total.min(at - extent.start), total });
            }
            let runs_into_zeros = self.runs_into_zeros(at)?;
            let is_unsynced_copy = at >= self.durable && self.policy.base.is_some_and(|base| at < base.state.own_from);
            let record = match self.walker.item(at, &Unchecked)? {
                Item::Record(record) => Ok(record),
                Item::Bad(cause) => Err(cause),
                Item::Blank => {
                    at = log.file_end(at);
                    continue;
                }
            };
            let checked = record.and_then(|record| match self.policy.passed_crc(&record, at)? {
                // No checksum covers these properties, but the zeros that took the next record plainly start in them.
                RecordCrc::Absent if runs_into_zeros && !record.message.properties.0.is_empty() => {
                    Err(RecordError::Text)
                }
                _ if is_unsynced_copy && looks_torn(&record) => Err(RecordError::Text),
                crc => Ok((record, crc)),
            });
            match checked {
                Ok((record, crc)) => {
                    let is_synced = self.synced_by.is_some_and(|time| record.placement.stored_at <= time);
                    if !is_synced && holes.last().is_some_and(|hole| hole.range.start >= self.durable) {
                        break;
                    }
                    let item = if is_padding(&record) {
                        ScanItem::Padding(at..record.end())
                    } else {
                        ScanItem::Record(&record)
                    };
                    for item in holes.drain(..).map(ScanItem::Hole).chain([item]) {
                        if visit(item)?.is_break() {
                            return Ok(at);
                        }
                    }
                    self.policy.follow(&record, crc);
                    at = record.end();
                }
                Err(_) if at >= limit => break,
                Err(cause) => {
                    self.policy.expected = None;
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
            if end > self.durable && self.store.log.could_hold(start..self.durable) {
                (hole.range.end, at) = (self.durable, self.durable);
            }
            let is_last = hole.range.end == at;
            if visit(ScanItem::Hole(hole))?.is_break() || is_last {
                break;
            }
        }
        Ok(at)
    }

    /// Where the damage that starts at `bad` ends. It is taken to end with its file at the latest.
    fn resynchronise(&mut self, bad: LogOffset, limit: LogOffset) -> Result<LogOffset> {
        let file_end = self.store.log.file_end(bad);
        let until = if limit < file_end && self.store.log.could_hold(bad..limit) { limit } else { file_end };
        let framing = self.walker.framing(bad, until)?;
        if let Some(end) = framing.agreed_end() {
            return Ok(end);
        }
        let (mut own_end, mut stop) = (framing.body_end.unwrap_or(bad), until);
        for end in framing.ends {
            if end == self.durable || self.walker.end_of(end, &self.policy)?.is_some() {
                (own_end, stop) = (end, end);
                break;
            }
        }

        let mut from = bad + MIN_RECORD_SIZE;
        while let Some(found) = self.walker.search(from..stop, &self.policy)? {
            if let Some(record) = self.walker.record(found, &Unchecked)?
                && self.entries.points_to(&record)?
            {
                return Ok(found);
            }
            // Records within a body break off before that body's record ends. Real ones do not, so a damaged length
            // that reaches over them does no harm.
            let enclosing_end = own_end.max(self.entries.end_of_record_around(found, bad)?);
            let reached = self.walker.run_end(found, enclosing_end, &self.policy)?;
            if reached >= enclosing_end || reached == self.durable {
                return Ok(found);
            }
            from = reached;
        }
        Ok(stop)
    }

    /// Whether the record at `at` ends in a zero, and zeros follow it where a synced record or blank was due.
    fn runs_into_zeros(&mut self, at: LogOffset) -> Result<bool> {
        let end = at + self.walker.reader.number(at, 4)?;
        Ok(end < self.durable
            && self.store.log.could_hold(at..end)
            && is_zero(self.walker.reader.bytes(LogOffset(end.0 - 1), 1 + BLANK_SIZE)?))
    }

    fn explain(&self, range: &Range<LogOffset>, cause: RecordError) -> Result<String> {
        let log = &self.store.log;
        Ok(match if_found(self.store.files.open_cached(&log.path(range.start), IfMissing::Fail))? {
            None => "the file is missing".into(),
            Some(file) if file.size()? < range.end - log.file_start(range.start) => "the file is cut short".into(),
            Some(_) => cause.to_string(),
        })
    }
}

impl Policy for RepairPolicy<'_> {
    fn check(&self, record: &Record<'_>, at: LogOffset) -> Result<(), RecordError> {
        self.passed_crc(record, at).map(drop)
    }
}

impl RepairPolicy<'_> {
    /// Whether this is a record that was written whole at `at`, and if so, how it was checked.
    fn passed_crc(&self, record: &Record<'_>, at: LogOffset) -> Result<RecordCrc, RecordError> {
        let crc = match (self.base, self.expected) {
            _ if self.is_foreign => RecordCrc::Absent,
            (Some(base), _) if at < base.offset => base.state.record_crc_at(at),
            _ if RecordCrc::Present.check(record, at).is_ok() => return Ok(RecordCrc::Present),
            (_, Some(expected)) => expected,
            // The record that switched record CRCs on or off may be among the lost.
            (_, None) if has_trace_of_crc(record) => RecordCrc::Present,
            (_, None) => RecordCrc::Absent,
        };
        crc.check(record, at).map(|()| crc)
    }

    fn follow(&mut self, record: &Record<'_>, crc: RecordCrc) {
        let switches = record.message.topic == names::STATE_TOPIC
            && matches!(Change::decode(record.message.body.bytes), Ok(Change::AppendRecordCrc(_)));
        let is_before_base = self.base.is_some_and(|base| record.placement.log_offset < base.offset);
        self.expected = (!switches && !is_before_base && !is_padding(record)).then_some(crc);
    }
}
