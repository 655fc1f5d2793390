//! Accounting for every offset of every queue: it has a good record and the right entry, or it is lost, or it was gone
//! before.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use sprocket_protocol::record::{Record, RecordCrc, flags};
use sprocket_protocol::{LogOffset, Name, QueueOffset, names, properties, tag_code};
use sprocket_state::State;
use sprocket_store::internals::log::MIN_RECORD_SIZE;
use sprocket_store::{Entry, Result};

use super::damaged_store::{BaseState, DamagedStore};
use super::queue_entries::{QueueEntries, queues_on_disk};
use super::report::{Fault, Lost, Report};

/// Apache's tag codes below this are addresses in `consumequeue_ext/`.
const MIN_TAG_CODE: i64 = i32::MIN as i64;

pub(super) struct QueueAudit<'a> {
    evidence: Evidence<'a>,
    topics: BTreeMap<Name, BTreeMap<u32, QueueCursor>>,
    reached: LogOffset,
    /// By queue of the delay topic, the wait that its newest entry was given.
    pub(super) waits: BTreeMap<u32, Duration>,
}

/// What the queues are checked against.
struct Evidence<'a> {
    store: &'a DamagedStore<'a>,
    base: Option<&'a BaseState>,
    is_past_base: bool,
    entries: QueueEntries<'a>,
    holes: Vec<Range<LogOffset>>,
    /// The ranges without a good record, whatever the reason: where each ends, and the bytes of all before it.
    gaps: Vec<(LogOffset, u64)>,
    gap_bytes: u64,
}

#[derive(Default)]
struct QueueCursor {
    /// The offsets before this are accounted for.
    next: QueueOffset,
    /// The queue's later messages lie at or after this.
    since: LogOffset,
    lost: Vec<Range<QueueOffset>>,
    faults: Vec<Fault>,
}

/// How a record's queue offset fits with those before it.
#[derive(PartialEq, Eq)]
pub(super) enum Fit {
    Follows,
    /// It starts again, so its topic must have been deleted and created anew in the hole that starts here.
    Restarts(LogOffset),
    /// Nothing can explain it: it has no record CRC and a damaged header, or it lies within a damaged record's body.
    Impossible,
}

pub(super) fn has_queue_entry(record: &Record<'_>) -> bool {
    !matches!(record.message.system_flags & flags::TRANSACTION, flags::PREPARED | flags::ROLLED_BACK)
}

impl<'a> QueueAudit<'a> {
    pub(super) fn new(store: &'a DamagedStore<'a>, base: Option<&'a BaseState>) -> Self {
        let evidence = Evidence {
            store,
            base,
            is_past_base: false,
            entries: QueueEntries::new(store),
            holes: Vec::new(),
            gaps: Vec::new(),
            gap_bytes: 0,
        };
        Self { evidence, topics: BTreeMap::new(), reached: LogOffset(0), waits: BTreeMap::new() }
    }

    /// No good record lies between the last one and `end`.
    pub(super) fn note_gap_until(&mut self, end: LogOffset) {
        if end > self.reached {
            self.evidence.gaps.push((end, self.evidence.gap_bytes));
            self.evidence.gap_bytes += end - std::mem::replace(&mut self.reached, end);
        }
    }

    pub(super) fn note_record_until(&mut self, end: LogOffset) {
        self.reached = end;
    }

    pub(super) fn note_hole(&mut self, range: &Range<LogOffset>) {
        self.note_gap_until(range.end);
        self.evidence.holes.push(range.clone());
    }

    pub(super) fn forget(&mut self, topic: &str) {
        self.topics.remove(topic);
    }

    pub(super) fn fit(&mut self, record: &Record<'_>) -> Result<Fit> {
        let (at, offset) = (record.placement.log_offset, record.placement.queue_offset);
        let cursor = self.topics.get(record.message.topic).and_then(|queues| queues.get(&record.message.queue));
        let (next, since) = cursor.map(|cursor| (cursor.next, cursor.since)).unwrap_or_default();
        let base = self.evidence.base;
        // Apache does not record deletions in its log, and repeats offsets after a crash.
        let is_apaches = !self.evidence.store.is_ours || base.is_some_and(|base| at < base.state.own_from);
        if offset == next || (offset > next && offset - next <= self.evidence.max_absent_since(since)) {
            return Ok(Fit::Follows);
        }
        let last_hole = self.evidence.holes.last().filter(|hole| hole.end > since).map(|hole| hole.start.max(since));
        let may_restart = base.is_none_or(|base| at >= base.offset) && !names::is_internal(record.message.topic);
        Ok(match last_hole {
            _ if offset < next && !self.evidence.store.is_ours => Fit::Restarts(at),
            _ if is_apaches => Fit::Follows,
            // Only a search past a hole can find a record with a good CRC that no broker wrote.
            _ if self.evidence.holes.is_empty() && record.verify(at, RecordCrc::Present).is_ok() => Fit::Follows,
            Some(hole) if offset < next && may_restart => Fit::Restarts(hole),
            _ if offset > next && self.evidence.entries.points_to(record)? => Fit::Follows,
            _ => Fit::Impossible,
        })
    }

    pub(super) fn enter(&mut self, record: &Record<'_>) -> Result<()> {
        let (topic, queue, offset) = (record.message.topic, record.message.queue, record.placement.queue_offset);
        let cursor = cursor(&mut self.topics, topic, queue);
        if offset < cursor.next {
            return Ok(());
        }
        self.evidence.pass_over(cursor, topic, queue, offset)?;
        (cursor.next, cursor.since) = (offset + 1, record.end());

        let entry = self.evidence.entries.get(topic, queue, offset)?;
        let wrong = entry.map_or(Some("the entry is empty".into()), |entry| self.evidence.mismatch(entry, record));
        if let (Some(entry), None, names::DELAY_TOPIC) = (entry, &wrong, topic)
            && let Some(wait) = wait_of(entry, record)
        {
            self.waits.insert(queue, wait);
        }
        if self.evidence.must_be_flushed(topic, queue, offset, entry) {
            match wrong {
                Some(cause) => cursor.note(self.evidence.entries.fault(topic, queue, offset, cause)?),
                None if offset.0 % self.evidence.entries.per_file() == 0 => {
                    self.evidence
                        .entries
                        .file_fault(topic, queue, offset)?
                        .into_iter()
                        .for_each(|fault| cursor.note(fault));
                }
                None => {}
            }
        }
        Ok(())
    }

    /// The scan has come to the base, which knows where each queue ended then.
    pub(super) fn reach(&mut self, base: &BaseState) -> Result<()> {
        for (topic, queues) in &base.queues {
            for (queue, range) in queues {
                let cursor = cursor(&mut self.topics, topic, *queue);
                self.evidence.pass_over(cursor, topic, *queue, range.end)?;
                cursor.since = base.offset;
                if let (Some(last), Some(_)) = (range.end.0.checked_sub(1), &self.evidence.store.snapshot) {
                    let fault = self.evidence.entries.file_fault(topic, *queue, QueueOffset(last))?;
                    fault.into_iter().for_each(|fault| cursor.note(fault));
                }
            }
        }
        self.evidence.is_past_base = true;
        Ok(())
    }

    /// Looks for signs of messages that came after each queue's last good one, and lay in holes beyond the base.
    /// `claims` are what damaged records say of themselves, in log order.
    pub(super) fn find_lost_ends(
        &mut self,
        state: &State,
        claims: &[(Name, u32, QueueOffset, LogOffset)],
    ) -> Result<()> {
        let Evidence { store, base, .. } = self.evidence;
        let floor = |topic: &str| {
            let created_at = state.topics.get(topic).map(|topic| topic.created_at);
            let exists = created_at.is_some() || names::is_internal(topic) || !store.is_ours;
            exists.then(|| created_at.max(base.map(|base| base.offset)).unwrap_or_default())
        };
        for (topic, queue) in queues_on_disk(&store.files, &store.layout.queues)? {
            let Some(floor) = floor(&topic) else { continue };
            let (mut end, since) = self.position(&topic, queue, floor);
            let mut offset = end.max(self.evidence.entries.slots(&topic, queue)?.start);
            while let Some(entry) = self.evidence.entries.get(&topic, queue, offset)? {
                offset = offset + 1;
                // With neither snapshot nor image, only its file still knows the end of a queue that has expired.
                let is_gone = entry.is_filler() || entry.offset < store.extent.start;
                if (is_gone && base.is_none()) || (entry.offset >= since && self.evidence.is_in_hole(entry.offset)) {
                    end = offset;
                }
            }
            self.raise(&topic, queue, end)?;
        }
        for (topic, queue, offset, at) in claims {
            let has_queue = state.topic(topic).is_none_or(|config| *queue < config.queues());
            if let Some((next, since)) = floor(topic).map(|floor| self.position(topic, *queue, floor))
                && (has_queue
                    && *at >= since
                    && *offset >= next
                    && *offset - next < self.evidence.max_absent_since(since))
            {
                self.raise(topic, *queue, *offset + 1)?;
            }
        }
        let commits = state.offsets.values().flatten().map(|(topic, queues)| (&**topic, queues));
        let halves = BTreeMap::from([(0, state.halves_end)]);
        for (topic, queues) in commits.chain([(names::DELAY_TOPIC, &state.delays), (names::HALF_TOPIC, &halves)]) {
            for (queue, reached) in queues {
                if let Some((next, since)) = floor(topic).map(|floor| self.position(topic, *queue, floor))
                    && (self.evidence.has_hole_since(since) && *reached - next <= self.evidence.max_absent_since(since))
                {
                    self.raise(topic, *queue, *reached)?;
                }
            }
        }
        Ok(())
    }

    /// Adds the findings to the report, and returns each queue's end.
    pub(super) fn close(self, report: &mut Report) -> BTreeMap<Name, BTreeMap<u32, QueueOffset>> {
        let mut ends = BTreeMap::<Name, BTreeMap<_, _>>::new();
        for (topic, queues) in self.topics {
            for (queue, QueueCursor { next, lost, faults, .. }) in queues {
                ends.entry(topic.clone()).or_default().insert(queue, next);
                report.faults.extend(faults);
                for offsets in lost {
                    match &*topic {
                        names::STATE_TOPIC => report.lost_state_changes += offsets.end - offsets.start,
                        _ => report.lost_messages.push(Lost { topic: topic.clone(), queue, offsets }),
                    }
                }
            }
        }
        ends
    }

    fn position(&self, topic: &str, queue: u32, floor: LogOffset) -> (QueueOffset, LogOffset) {
        let cursor = self.topics.get(topic).and_then(|queues| queues.get(&queue));
        cursor.map_or((QueueOffset(0), floor), |cursor| (cursor.next, cursor.since.max(floor)))
    }

    fn raise(&mut self, topic: &str, queue: u32, end: QueueOffset) -> Result<()> {
        if end == QueueOffset(0) {
            return Ok(());
        }
        self.evidence.pass_over(cursor(&mut self.topics, topic, queue), topic, queue, end)
    }
}

fn cursor<'a>(
    topics: &'a mut BTreeMap<Name, BTreeMap<u32, QueueCursor>>,
    topic: &str,
    queue: u32,
) -> &'a mut QueueCursor {
    if !topics.contains_key(topic) {
        topics.insert(topic.into(), BTreeMap::new());
    }
    topics.get_mut(topic).expect("it was just inserted").entry(queue).or_default()
}

impl QueueCursor {
    fn note(&mut self, fault: Fault) {
        if self.faults.last().is_none_or(|last| last.path != fault.path) {
            self.faults.push(fault);
        }
    }
}

impl Evidence<'_> {
    /// Moves a cursor on to `end`, over offsets that have no good record.
    fn pass_over(&mut self, cursor: &mut QueueCursor, topic: &str, queue: u32, end: QueueOffset) -> Result<()> {
        if end <= cursor.next {
            return Ok(());
        }
        let is_leading = cursor.next == QueueOffset(0);
        let mut first = cursor.next;
        if is_leading {
            // The rest has expired, and can be far too much to look through.
            let hole_bytes: u64 = self.holes.iter().map(|hole| hole.end - hole.start).sum();
            let start = self.flushed(topic, queue).map(|range| range.start);
            first = start.unwrap_or(QueueOffset(end.0.saturating_sub(hole_bytes / MIN_RECORD_SIZE)));
        }
        let created_at = self.base.and_then(|base| base.state.topics.get(topic)).map(|topic| topic.created_at);
        let may_have_expired = is_leading && !self.is_past_base && created_at < Some(self.log_start());
        let may_have_expired = may_have_expired && self.log_start() > LogOffset(0);
        let is_trimmed = self.store.snapshot.as_ref().is_some_and(|snapshot| snapshot.trimmed_to >= self.log_start());

        for offset in (first.0..end.0).map(QueueOffset) {
            let entry = self.entries.get(topic, queue, offset)?;
            let must_be_flushed = self.must_be_flushed(topic, queue, offset, entry);
            let is_lost = match entry {
                Some(entry) if entry.is_filler() => false,
                Some(entry) if self.is_in_hole(entry.offset) => true,
                Some(entry) if is_leading && entry.offset < self.log_start() && !is_trimmed => false,
                _ => {
                    if must_be_flushed {
                        cursor.note(self.entries.fault(topic, queue, offset, "the entry points to no message")?);
                    }
                    let has_cause = self.has_hole_since(cursor.since) || (must_be_flushed && entry.is_some());
                    // What expires has been flushed first, so an empty slot in a sound file is of a later message.
                    has_cause
                        && (is_trimmed || !may_have_expired || self.entries.file_fault(topic, queue, offset)?.is_none())
                }
            };
            match cursor.lost.last_mut() {
                Some(run) if is_lost && run.end == offset => run.end = offset + 1,
                _ if is_lost => cursor.lost.push(offset..offset + 1),
                _ => {}
            }
        }
        cursor.next = end;
        Ok(())
    }

    fn mismatch(&self, entry: Entry, record: &Record<'_>) -> Option<String> {
        let (at, size) = (record.placement.log_offset, record.bytes.len());
        let is_apaches = !self.store.is_ours || self.base.is_some_and(|base| at < base.state.own_from);
        let has_tag_code = match record.message.topic {
            _ if is_apaches && entry.tag_code < MIN_TAG_CODE => true,
            names::DELAY_TOPIC => wait_of(entry, record).is_some_and(|wait| {
                // Levels are whole seconds, and may have been set anew since.
                wait.subsec_millis() == 0 || wait == self.store.config.delay_of(record.message.queue)
            }),
            _ => entry.tag_code == record.message.properties.get(properties::TAGS).map_or(0, tag_code),
        };
        if (entry.offset, entry.size as usize) != (at, size) {
            Some(format!("the entry has {} bytes at {}, but its message has {size} at {at}", entry.size, entry.offset))
        } else {
            (!has_tag_code).then(|| format!("the entry has the wrong tag code for its message at {at}"))
        }
    }

    /// Whether the next broker would rely on this entry. It writes the others anew.
    fn must_be_flushed(&self, topic: &str, queue: u32, offset: QueueOffset, entry: Option<Entry>) -> bool {
        match self.store.is_ours {
            true => self.flushed(topic, queue).is_some_and(|range| range.contains(&offset)),
            false => self.store.stopped_cleanly || entry.is_some(),
        }
    }

    fn flushed(&self, topic: &str, queue: u32) -> Option<&Range<QueueOffset>> {
        let snapshot = self.store.snapshot.as_ref()?;
        snapshot.queues.get(topic)?.get(&queue).filter(|_| !self.is_past_base)
    }

    /// Where the log started before any damage.
    fn log_start(&self) -> LogOffset {
        self.holes.first().map_or(self.store.extent.start, |hole| hole.start.min(self.store.extent.start))
    }

    fn is_in_hole(&self, offset: LogOffset) -> bool {
        self.holes.get(self.holes.partition_point(|hole| hole.end <= offset)).is_some_and(|hole| hole.start <= offset)
    }

    fn has_hole_since(&self, offset: LogOffset) -> bool {
        self.holes.last().is_some_and(|hole| hole.end > offset)
    }

    /// The most records that can be absent from the log between `offset` and here.
    fn max_absent_since(&self, offset: LogOffset) -> u64 {
        let first = self.gaps.get(self.gaps.partition_point(|(end, _)| *end <= offset));
        first.map_or(0, |(_, before)| (self.gap_bytes - before) / MIN_RECORD_SIZE)
    }
}

fn wait_of(entry: Entry, record: &Record<'_>) -> Option<Duration> {
    Some(Duration::from_millis(entry.tag_code.checked_sub(record.placement.stored_at)?.try_into().ok()?))
}
