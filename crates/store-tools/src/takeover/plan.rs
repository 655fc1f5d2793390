//! Making the plan of a take-over. Nothing is changed before the last reason to refuse is ruled out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::{TopicConfig, permission};
use sprocket_protocol::record::{Message, Placement, flags};
use sprocket_protocol::{LogOffset, Millis, Name, QueueOffset, names};
use sprocket_state::{State, Topic};
use sprocket_store::internals::index::IndexHeader;
use sprocket_store::internals::queues::QueueRanges;
use sprocket_store::internals::tables::{ImportedTables, TransactionOffsets};
use sprocket_store::{Geometry, Result};

use super::apache_store::{ApacheStore, EXTENSIONS};
use super::incompatibility::{Incompatibility, refuse};
use super::layouts::special_topics;
use super::pending_work::PendingWork;
use super::queue_scan::{QueueScan, QueueTrace, may_be_pending};
use super::queues::FoundQueues;
use super::tail::Tail;
use crate::Error;

/// Apache syncs its queues once a minute, and 5.x notes a time in `checkpoint` before it has done so.
const CHECKPOINT_MARGIN: Millis = 120_000;

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    /// Apache's queues and index are kept as far as they point before this. The rest is derived again.
    pub(super) from: LogOffset,
    /// The end of Apache's last good record.
    pub(super) end: LogOffset,
    /// The ranges in between that hold no good record.
    pub(super) damage: Vec<Range<LogOffset>>,
    pub(super) geometry: Geometry,
    pub(super) queues: QueueRanges,
    pub(super) index: Vec<IndexHeader>,
    /// As of `end`, but for the undecided transactions.
    pub(super) state: State,
    pub(super) transactions: TransactionOffsets,
}

/// Apache's files, as they are before its log is read.
struct FoundFiles {
    log_files: Vec<LogOffset>,
    queues: FoundQueues,
    /// The last record that a queue points to.
    dispatched: Option<LogOffset>,
    /// Whether this is a store of Apache 5, which deletes a topic's offsets with it. Apache 4 keeps them.
    is_five: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ApacheState {
    Stopped,
    Killed,
    MayBeRunning,
}

impl ApacheStore<'_> {
    /// Returns the plan, and the files in `config/` that it does without.
    pub(super) fn make_plan(&self) -> Result<(Plan, Vec<PathBuf>), Error> {
        let ImportedTables { mut state, transactions, unreadable } = self.store.import_tables()?;
        refuse(special_topics(&state))?;
        let found = self.find_files(&mut state)?;
        let (FoundFiles { log_files, queues, dispatched, .. }, start) = (&found, self.log.start());
        let dispatched = *dispatched;
        self.log.check_files(None)?;

        let last_is_there =
            dispatched.map(|offset| self.stored_at(offset, dispatched)).transpose()?.flatten().is_some();
        let is_clean = !self.files.exists(&self.layout.abort)? && (last_is_there || dispatched.is_none());
        let [log_time, queue_time, index_time] = self.checkpoint_times()?;
        let (index, unindexed) = self.find_index((!is_clean).then_some(index_time))?;
        // Entries that name an extension unit have no tag code or due time, so they are all made again.
        let is_suspect = queues.values().flat_map(BTreeMap::values).any(|queue| queue.is_suspect);
        let from = if is_suspect || consumed_queues(&state).any(|queue| !found.has(queue)) || self.has_extensions()? {
            start
        } else if is_clean {
            dispatched.unwrap_or(start)
        } else {
            let synced = self.last_file_from(log_files, log_time.min(queue_time).saturating_sub(CHECKPOINT_MARGIN))?;
            synced.min(dispatched).unwrap_or(start)
        };
        let mut from = unindexed.map_or(from, |offset| offset.min(from)).max(start);

        let broker = if is_clean { ApacheState::Stopped } else { ApacheState::Killed };
        let mut scan = self.scan_queues(from, &found, &state, broker)?;
        if scan.traces.values().flat_map(BTreeMap::values).any(|trace| trace.has_gap) && from > start {
            tracing::warn!("a consume queue lacks entries, so all queues are derived from the log again");
            from = start;
            scan = self.scan_queues(from, &found, &state, broker)?;
        }
        // A slave only copies, and its master goes on with that work.
        if self.store.is_leading() {
            let (pops, unserved) = PendingWork { apache: self, state: &state, scan: &scan }.read()?;
            refuse(unserved)?;
            pops.put_into(&mut state);
        }
        let QueueScan { tail: Tail { end, damage }, mut kept, traces } = scan;
        for gap in &damage {
            let (path, from, to) = (self.log.path(gap.start), gap.start, gap.end);
            let path = path.display();
            tracing::error!(
                "the messages from offset {from} to {to}, in {path}, are damaged and lost; the rest is kept"
            );
        }

        for name in state.topics.clone().keys() {
            let firsts = traces.get(name).into_iter().flat_map(BTreeMap::values).filter_map(|trace| trace.first);
            state.topics.update(name, |topic| topic.created_at = firsts.min().map_or(end, |first| first.min(end)));
        }
        kept.retain(|topic, _| names::is_internal(topic) || state.topics.contains_key(topic));
        state.offsets.retain(|topic, _| state.topics.contains_key(topic));
        (state.own_from, state.without_record_crc) = (end, Vec::from([LogOffset(0)..LogOffset(u64::MAX)]));
        let geometry = self.config.geometry;
        Ok((Plan { from, end, damage, geometry, queues: kept, index, state, transactions }, unreadable))
    }

    /// What planning would find pending and unserved, from only the end of the log.
    pub(super) fn check_pending_work(&self, state: &mut State) -> Result<Vec<Incompatibility>, Error> {
        let found = self.find_files(state)?;
        let from = found.dispatched.unwrap_or(self.log.start());
        let scan = self.scan_queues(from, &found, state, ApacheState::MayBeRunning)?;
        Ok(PendingWork { apache: self, state, scan: &scan }.read()?.1)
    }

    fn find_files(&self, state: &mut State) -> Result<FoundFiles, Error> {
        let log_files = self.check_log_files()?;
        self.log.set_start(log_files.first().copied().unwrap_or_default());
        let queues = self.find_queues()?;
        let dispatched = queues.values().flat_map(BTreeMap::values).filter_map(|queue| Some(queue.span?.1)).max();
        if log_files.is_empty() && dispatched.is_some() {
            return Err(Error::MissingLog { path: self.layout.log.clone() });
        }
        add_unlisted_topics(state, &queues);
        Ok(FoundFiles { log_files, queues, dispatched, is_five: self.store.import_timer_checkpoint()?.is_some() })
    }

    fn scan_queues(
        &self,
        from: LogOffset,
        found: &FoundFiles,
        state: &State,
        broker: ApacheState,
    ) -> Result<QueueScan> {
        let FoundFiles { queues, dispatched, .. } = found;
        let (mut kept, mut traces) = (QueueRanges::new(), BTreeMap::<Name, BTreeMap<u32, QueueTrace>>::new());
        for (topic, queues) in queues {
            for (id, queue) in queues {
                let (range, next) = self.range_before((topic, *id), queue, from)?;
                kept.get_or_default(topic).insert(*id, range);
                let (first, start) = (queue.span.map(|span| span.0), queue.live.start);
                traces
                    .entry(topic.clone())
                    .or_default()
                    .insert(*id, QueueTrace { first, start, next, ..QueueTrace::default() });
            }
        }

        let consumed = BTreeSet::from_iter(consumed_queues(state).filter(|_| found.is_five));
        let tail = self.read_tail(from, *dispatched, broker == ApacheState::MayBeRunning, |record| {
            let (Message { topic, queue: id, system_flags, .. }, placement) = (record.message, record.placement);
            let Placement { log_offset, queue_offset, .. } = placement;
            let queue = queues.get(topic).and_then(|queues| queues.get(&id));
            // Apache has had this record in a queue, so if that queue is gone or starts over, it may have been deleted.
            let was_dispatched = dispatched.is_some_and(|last| broker == ApacheState::Stopped || log_offset <= last);
            let is_deleted = queue.map_or(was_dispatched && !state.keeps(topic, log_offset), |queue| {
                queue.span.is_some_and(|(first, _)| log_offset < first) && queue_offset >= queue.live.start
            });
            if is_deleted || matches!(system_flags & flags::TRANSACTION, flags::PREPARED | flags::ROLLED_BACK) {
                return;
            }
            if !traces.contains_key(topic) {
                traces.insert(topic.into(), BTreeMap::new());
            }
            let trace = traces.get_mut(topic).expect("it was just inserted").entry(id).or_default();
            let starts_over = queue_offset == QueueOffset(0) && queue.is_none_or(|queue| queue.span.is_none());
            if starts_over || trace.first.is_none_or(|first| log_offset < first) {
                (trace.first, trace.start) = (Some(log_offset), queue_offset);
            }
            trace.is_deleted = queue.is_none()
                && was_dispatched
                && !names::is_internal(topic)
                && !consumed.contains(&(topic, id))
                && !found.has_older_message(topic, log_offset);
            trace.has_gap |= queue_offset > trace.next;
            trace.next = queue_offset + 1;
            trace.records.extend(may_be_pending(topic).then_some((queue_offset, log_offset)));
        })?;
        traces.values_mut().for_each(|queues| queues.retain(|_, trace| !trace.is_deleted));
        Ok(QueueScan { tail, kept, traces })
    }

    /// The times up to which Apache says that the log, the queues and the index are on the disk.
    fn checkpoint_times(&self) -> Result<[Millis; 3]> {
        let bytes = self.files.read(&self.layout.apache_checkpoint)?.unwrap_or_default();
        Ok(std::array::from_fn(|field| bytes.as_chunks().0.get(field).copied().map_or(0, Millis::from_be_bytes)))
    }

    /// The newest log file that was begun by `time`.
    fn last_file_from(&self, log_files: &[LogOffset], time: Millis) -> Result<Option<LogOffset>> {
        for start in log_files.iter().rev() {
            if self.stored_at(*start, None)?.is_some_and(|stored_at| stored_at <= time) {
                return Ok(Some(*start));
            }
        }
        Ok(None)
    }

    fn has_extensions(&self) -> Result<bool> {
        self.has_entries(&self.layout.root.join(EXTENSIONS))
    }
}

impl FoundFiles {
    fn has(&self, (topic, queue): (&str, u32)) -> bool {
        self.queues.get(topic).is_some_and(|queues| queues.contains_key(&queue))
    }

    /// Deleting a topic takes all of its queues, so a message that is left shows that it was not deleted since.
    fn has_older_message(&self, topic: &str, than: LogOffset) -> bool {
        let queues = self.queues.get(topic).into_iter().flat_map(BTreeMap::values);
        queues.filter_map(|queue| queue.span).any(|(first, _)| first < than)
    }
}

/// The queues of listed topics in which some group has read a message.
fn consumed_queues(state: &State) -> impl Iterator<Item = (&str, u32)> {
    let listed = state.offsets.values().flatten().filter(|(topic, _)| state.topics.contains_key(*topic));
    listed.flat_map(|(topic, offsets)| offsets.iter().filter(|(_, offset)| offset.0 > 0).map(|(id, _)| (&**topic, *id)))
}

/// Apache never syncs `topics.json`, so a power cut can leave messages whose topic it does not list.
fn add_unlisted_topics(state: &mut State, queues: &FoundQueues) {
    for (name, queues) in queues {
        if names::is_internal(name) || state.topics.contains_key(name) {
            continue;
        }
        if let Some(last) = queues.keys().last().filter(|_| queues.values().any(|queue| queue.span.is_some())) {
            tracing::warn!(
                "topic {name} has messages but is not in topics.json; it is made again, delete it if unwanted"
            );
            let config = Arc::new(TopicConfig::new(name, last.saturating_add(1), permission::READ_WRITE));
            state.topics.insert(name.clone(), Topic { config, created_at: LogOffset(0) });
        }
    }
}
