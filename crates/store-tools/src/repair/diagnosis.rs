//! The one pass over a store that finds what is wrong with it, and what a repair would make of it.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use sprocket_protocol::bodies::TopicTable;
use sprocket_protocol::record::{Record, RecordCrc};
use sprocket_protocol::{LogOffset, Millis, QueueOffset, names};
use sprocket_state::Image;
use sprocket_store::Result;
use sprocket_store::disk::IfMissing;
use sprocket_store::internals::files::numbered;
use sprocket_store::internals::log::{BadPages, Unchecked, padding_crc};
use sprocket_store::internals::tables::TOPICS_FILE;

use super::base::find_base;
use super::damaged_store::{BaseState, DamagedStore};
use super::derived;
use super::queue_audit::{Fit, QueueAudit, has_queue_entry};
use super::recovered_state::RecoveredState;
use super::report::{Fault, Hole, Report};
use super::scan::{LogScan, ScanItem};

pub(super) struct Diagnosis {
    pub(super) report: Report,
    /// The state at the log's end.
    pub(super) image: Image,
    pub(super) appends_record_crc: bool,
    /// For each hole that a good record follows, when that was stored.
    pub(super) times_after_holes: Vec<Millis>,
    pub(super) waits: BTreeMap<u32, Duration>,
}

struct Verifier<'a> {
    store: &'a DamagedStore<'a>,
    base: Option<&'a BaseState>,
    is_past_base: bool,
    /// In a store that Apache ran on last, the topics that exist.
    listed: Option<TopicTable>,
    audit: QueueAudit<'a>,
    recovered: RecoveredState,
    report: Report,
    times_after_holes: Vec<Millis>,
    /// Beyond the base, where records were found to have no record CRC.
    without_crc: Vec<Range<LogOffset>>,
    padding: Vec<Range<LogOffset>>,
}

pub(super) fn diagnose(store: &DamagedStore<'_>) -> Result<Diagnosis> {
    let base = find_base(store)?;
    let base = base.as_ref();
    let mut verifier = Verifier {
        store,
        base,
        is_past_base: base.is_none(),
        listed: if store.is_ours { None } else { store.read_export(TOPICS_FILE)? },
        audit: QueueAudit::new(store, base),
        recovered: RecoveredState::new(base),
        report: Report { faults: store.faults.clone(), ..Report::default() },
        times_after_holes: Vec::new(),
        without_crc: Vec::new(),
        padding: Vec::new(),
    };
    verifier.check_start();
    let end =
        LogScan::new(store, base)?.run(store.extent.start, |item| verifier.visit(item).map(ControlFlow::Continue))?;
    verifier.finish(end)
}

impl Verifier<'_> {
    /// Retention deletes the oldest files too, but it leaves an image behind, and a clean stop notes the new start.
    fn check_start(&mut self) {
        let DamagedStore { log, extent, snapshot, .. } = self.store;
        let Some(snapshot) = snapshot else { return };
        if self.store.stopped_cleanly || snapshot.state.image_at < Some(extent.start) {
            for start in (snapshot.trimmed_to.0..extent.start.0).step_by(log.file_size as usize).map(LogOffset) {
                let range = start..log.file_end(start);
                self.note_hole(Hole { path: log.path(start), range, cause: "the file is missing".into() });
            }
        }
    }

    fn visit(&mut self, item: ScanItem<'_>) -> Result<()> {
        match item {
            ScanItem::Record(record) => return self.record(record),
            ScanItem::Padding(range) => {
                self.note_if_too_short_for_crc(&range);
                self.padding.push(range);
            }
            ScanItem::Hole(hole) => {
                self.reach(hole.range.start)?;
                self.note_hole(hole);
            }
        }
        Ok(())
    }

    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let (topic, at) = (record.message.topic, record.placement.log_offset);
        self.reach(at)?;
        self.audit.note_gap_until(at);
        let is_kept = match (&self.listed, self.base) {
            (Some(listed), _) => names::is_internal(topic) || listed.topic_config_table.contains_key(topic),
            (None, Some(base)) if at < base.offset => base.state.keeps(topic, at),
            _ => true,
        };
        if is_kept && has_queue_entry(record) {
            match self.audit.fit(record)? {
                Fit::Follows => {}
                Fit::Restarts(from) => {
                    self.audit.forget(topic);
                    self.recovered.restart(topic, from);
                }
                Fit::Impossible => {
                    let cause = "the record's queue offset is out of sequence".into();
                    self.note_hole(Hole { path: self.store.log.path(at), range: at..record.end(), cause });
                    return Ok(());
                }
            }
            self.audit.enter(record)?;
        }
        self.audit.note_record_until(record.end());
        self.report.good_records += 1;
        self.times_after_holes.resize(self.report.holes.len(), record.placement.stored_at);

        if self.store.is_ours && self.is_past_base {
            if record.verify(at, RecordCrc::Present).is_err() {
                self.note_without_crc(at..record.end());
            }
            if let Some(deleted) = self.recovered.apply(record)? {
                self.audit.forget(&deleted);
            }
        }
        Ok(())
    }

    fn reach(&mut self, offset: LogOffset) -> Result<()> {
        if let Some(base) = self.base.filter(|base| !self.is_past_base && offset >= base.offset) {
            self.is_past_base = true;
            self.audit.reach(base)?;
        }
        Ok(())
    }

    fn note_hole(&mut self, hole: Hole) {
        self.audit.note_hole(&hole.range);
        self.note_if_too_short_for_crc(&hole.range);
        self.report.holes.push(hole);
    }

    fn note_if_too_short_for_crc(&mut self, padding: &Range<LogOffset>) {
        if padding_crc(padding.end - padding.start) == RecordCrc::Absent {
            self.note_without_crc(padding.clone());
        }
    }

    fn note_without_crc(&mut self, range: Range<LogOffset>) {
        match self.without_crc.last_mut() {
            Some(last) if last.end == range.start || self.store.log.file_end(last.end) == range.start => {
                last.end = range.end
            }
            _ => self.without_crc.push(range),
        }
    }

    fn finish(mut self, end: LogOffset) -> Result<Diagnosis> {
        let store = self.store;
        self.reach(LogOffset(u64::MAX))?;
        self.report.log = store.extent.start..end;
        let mut walker = store.log.walker(BadPages::Fail);
        self.report.torn_tail = walker.reader.used_until(end..store.extent.end)?.map(|until| end..until);
        self.check_log_files()?;

        let base_offset = self.base.map_or(LogOffset(0), |base| base.offset);
        let late: Vec<_> =
            self.report.holes.iter().map(|hole| &hole.range).filter(|hole| hole.end > base_offset).collect();
        let lacks_early_state = self.base.is_none() && store.extent.start > LogOffset(0);
        let uncertain_from = if lacks_early_state { Some(LogOffset(0)) } else { late.first().map(|hole| hole.start) };
        if let Some(from) = uncertain_from {
            if store.is_ours {
                let last_hole = late.last().map_or(from, |hole| hole.start);
                self.report.restored_topics = self.recovered.fill_in(store, from..=last_hole)?;
                self.report.uncertain_from = Some(from.max(base_offset));
            }
            let mut claims = Vec::new();
            for hole in late {
                if let Some(Record { message, placement, .. }) = walker.record(hole.start, &Unchecked)?
                    && placement.log_offset == hole.start
                {
                    claims.push((message.topic.into(), message.queue, placement.queue_offset, hole.start));
                }
            }
            self.audit.find_lost_ends(&self.recovered.state, &claims)?;
        }
        let mut state = self.recovered.state;
        let has_image = state.image_at >= Some(store.extent.start);
        if store.is_ours && store.extent.start > LogOffset(0) && !has_image && self.report.holes.is_empty() {
            let cause = "earlier files are gone, and the rest hold no copy of the state";
            self.report.faults.push(Fault::new(&store.log.path(store.extent.start), 0, cause));
        }

        let waits = std::mem::take(&mut self.audit.waits);
        let queue_ends = self.audit.close(&mut self.report);
        derived::check(store, &self.padding, &mut self.report)?;

        let holes = &self.report.holes;
        let is_there = |at| at >= store.extent.start && !derived::is_in_a_hole(holes, at);
        state.halves.retain(|_, half| is_there(half.log_offset));
        let end_of = |topic: &str, queue: u32| queue_ends.get(topic).and_then(|ends| ends.get(&queue)).copied();
        state.halves_end = state.halves_end.max(end_of(names::HALF_TOPIC, 0).unwrap_or_default());
        state.decisions_end = state.decisions_end.max(end_of(names::DECISION_TOPIC, 0).unwrap_or_default());
        for (queue, next) in &mut state.delays {
            *next = end_of(names::DELAY_TOPIC, *queue).unwrap_or(QueueOffset(0)).min(*next);
        }
        let appends_record_crc = state.record_crc_at(end) == RecordCrc::Present;
        state.without_record_crc.iter_mut().for_each(|range| range.end = range.end.min(base_offset));
        state.without_record_crc.retain(|range| !range.is_empty());
        state.without_record_crc.extend(self.without_crc);

        // The scan reports each damaged record that it can tell apart from the next.
        let (mut holes, mut times_after_holes) = (Vec::<Hole>::new(), Vec::new());
        for (number, hole) in std::mem::take(&mut self.report.holes).into_iter().enumerate() {
            match holes.last_mut() {
                Some(last) if last.path == hole.path && last.range.end == hole.range.start => {
                    last.range.end = hole.range.end
                }
                _ => {
                    holes.push(hole);
                    times_after_holes.extend(self.times_after_holes.get(number));
                }
            }
        }
        let report = Report { holes, ..self.report };
        Ok(Diagnosis { report, image: Image { state, queue_ends }, appends_record_crc, times_after_holes, waits })
    }

    fn check_log_files(&mut self) -> Result<()> {
        let DamagedStore { files, layout, log, .. } = self.store;
        for start in files.list_numbered(&layout.log)? {
            let path = layout.log.join(numbered(start));
            let size = files.open(&path, IfMissing::Fail)?.size()?;
            // A power cut can catch a new file before it has its size.
            let is_new = LogOffset(start) >= self.store.durable() && !self.store.stopped_cleanly;
            if size > log.file_size || (size < log.file_size && !is_new) {
                self.report.faults.push(Fault::wrong_size(&path, size, log.file_size));
            }
        }
        Ok(())
    }
}
