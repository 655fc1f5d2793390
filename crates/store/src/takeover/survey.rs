//! Drawing up the plan of a take-over. Nothing is changed before the last reason to refuse is ruled out.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use sprocket_protocol::bodies::{TopicConfig, permission};
use sprocket_protocol::record::{Placement, Record, flags};
use sprocket_protocol::{LogOffset, Millis, Name, QueueOffset, names};
use sprocket_state::{State, Topic};

use super::layouts::refuse_special_topics;
use super::queues::FoundQueues;
use super::tables::Imported;
use super::tail::Tail;
use super::timers::{POP_TOPIC_PREFIX, warn_of_pop};
use super::{EXTENSIONS, Plan};
use crate::queues::QueueRanges;
use crate::{Error, Result, Store};

/// Apache syncs its queues once a minute, and 5.x notes a time in `checkpoint` before it has done so.
const CHECKPOINT_DOUBT: Millis = 120_000;
const POP_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";

/// How the queues and the log from some offset on fit together.
struct Reading {
    tail: Tail,
    kept: QueueRanges,
    traces: BTreeMap<Name, BTreeMap<u32, Trace>>,
    /// Whether some queue lacks entries for records before that offset.
    has_gap: bool,
}

/// One queue, followed through the log.
#[derive(Default)]
struct Trace {
    /// Its oldest message: what came before under the same name belongs to a topic that was deleted.
    first: Option<LogOffset>,
    next: QueueOffset,
}

impl Store {
    /// Returns the plan, and the files in `config/` that it does without.
    pub(super) fn survey(&self) -> Result<(Plan, Vec<PathBuf>)> {
        let Imported { mut state, transactions, unreadable } = self.import_tables()?;
        refuse_special_topics(&state)?;
        let log_files = self.check_log_files()?;
        let start = log_files.first().copied().unwrap_or_default();
        self.log.start.set(start);
        let queues = self.find_queues()?;
        let all_queues = || queues.values().flat_map(BTreeMap::values);
        let dispatched = all_queues().filter_map(|queue| Some(queue.span?.1)).max();
        if log_files.is_empty() && dispatched.is_some() {
            return Err(Error::MissingLog { path: self.layout.log.clone() });
        }
        self.log.survey(None)?;
        add_unlisted_topics(&mut state, &queues);

        let last_is_there =
            dispatched.map(|offset| self.stored_at(offset, dispatched)).transpose()?.flatten().is_some();
        let is_clean = !self.files.exists(&self.layout.abort)? && (last_is_there || dispatched.is_none());
        let [log_time, queue_time, index_time] = self.checkpoint_times()?;
        let (index, unindexed) = self.find_index((!is_clean).then_some(index_time))?;
        // Entries that name an extension unit have no tag code or due time, so they are all made again.
        let from = if all_queues().any(|queue| queue.is_suspect) || self.has_extensions()? {
            start
        } else if is_clean {
            dispatched.unwrap_or(start)
        } else {
            let synced = self.last_file_from(&log_files, log_time.min(queue_time).saturating_sub(CHECKPOINT_DOUBT))?;
            synced.min(dispatched).unwrap_or(start)
        };
        let mut from = unindexed.map_or(from, |offset| offset.min(from)).max(start);

        let mut reading = self.read_from(from, &queues, dispatched, is_clean)?;
        if reading.has_gap && from > start {
            tracing::warn!("a consume queue lacks entries, so all queues are derived from the log again");
            from = start;
            reading = self.read_from(from, &queues, dispatched, is_clean)?;
        }
        let Reading { tail: Tail { end, damage }, mut kept, traces, .. } = reading;
        for gap in &damage {
            let (path, from, to) = (self.log.path(gap.start), gap.start, gap.end);
            let path = path.display();
            tracing::error!(
                "the messages from offset {from} to {to}, in {path}, are damaged and lost; the rest is kept"
            );
        }

        for (name, topic) in &mut state.topics {
            let firsts = traces.get(name).into_iter().flat_map(BTreeMap::values).filter_map(|trace| trace.first);
            topic.created_at = firsts.min().map_or(end, |first| first.min(end));
        }
        kept.retain(|topic, _| names::is_internal(topic) || state.topics.contains_key(topic));
        state.offsets.retain(|_, topics| {
            topics.retain(|topic, _| state.topics.contains_key(topic));
            !topics.is_empty()
        });
        (state.own_from, state.unsealed) = (end, Vec::from([LogOffset(0)..LogOffset(u64::MAX)]));
        self.check_for_pop(&state, &queues)?;
        let geometry = self.config.geometry;
        Ok((Plan { from, end, damage, geometry, queues: kept, index, state, transactions }, unreadable))
    }

    fn read_from(
        &self,
        from: LogOffset,
        queues: &FoundQueues,
        dispatched: Option<LogOffset>,
        is_clean: bool,
    ) -> Result<Reading> {
        let (mut kept, mut traces) = (QueueRanges::new(), BTreeMap::<Name, BTreeMap<u32, Trace>>::new());
        for (topic, queues) in queues {
            for (id, queue) in queues {
                let (range, next) = self.range_before((topic, *id), queue, from)?;
                kept.entry(topic.clone()).or_default().insert(*id, range);
                traces
                    .entry(topic.clone())
                    .or_default()
                    .insert(*id, Trace { first: queue.span.map(|span| span.0), next });
            }
        }

        let mut has_gap = false;
        let tail = self.read_tail(from, dispatched, |Record { message, placement, .. }| {
            let Placement { log_offset, queue_offset, .. } = *placement;
            let found = queues.get(message.topic).and_then(|queues| queues.get(&message.queue));
            // Apache has had this record in a queue, so if that queue is gone or starts over, it was deleted.
            let was_dispatched = dispatched.is_some_and(|last| is_clean || log_offset <= last);
            let is_deleted = found.map_or(was_dispatched, |queue| {
                queue.span.is_some_and(|(first, _)| log_offset < first) && queue_offset >= queue.live.start
            });
            if is_deleted || matches!(message.system_flags & flags::TRANSACTION, flags::PREPARED | flags::ROLLED_BACK) {
                return;
            }
            if !traces.contains_key(message.topic) {
                traces.insert(message.topic.into(), BTreeMap::new());
            }
            let trace = traces.get_mut(message.topic).expect("it was just inserted").entry(message.queue).or_default();
            let starts_over = queue_offset == QueueOffset(0) && found.is_none_or(|queue| queue.span.is_none());
            if starts_over || trace.first.is_none_or(|first| log_offset < first) {
                trace.first = Some(log_offset);
            }
            has_gap |= queue_offset > trace.next;
            trace.next = queue_offset + 1;
        })?;
        Ok(Reading { tail, kept, traces, has_gap })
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

    fn check_for_pop(&self, state: &State, queues: &FoundQueues) -> Result<()> {
        let mut is_pending = self.has_entries(&self.layout.root.join("kvStore"))?;
        for (topic, queues) in queues.iter().filter(|(topic, _)| topic.starts_with(POP_TOPIC_PREFIX)) {
            // Apache notes the last record that it has dealt with here, not the next.
            let next = |id: u32| state.offset(POP_GROUP, topic, id).map_or(QueueOffset(0), |last| last + 1);
            is_pending |= queues.iter().any(|(id, queue)| next(*id).max(queue.live.start) < queue.live.end);
        }
        if is_pending {
            warn_of_pop();
        }
        Ok(())
    }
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
