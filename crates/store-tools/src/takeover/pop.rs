//! Turning what Apache's POP has left into leases.
//!
//! Apache moves a group's offset at the pop, and keeps what it handed out in its [revive log](super::revive). Whatever
//! has no ack in time is copied to a retry topic that only POP reads. Ordered pops have a table of their own instead,
//! and move the offset at the ack.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use sprocket_protocol::names::RETRY_PREFIX;
use sprocket_protocol::properties::ORIGIN_GROUP;
use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, Millis, Name, QueueOffset};
use sprocket_state::{Lease, MessageGroup, PopChange, State};
use sprocket_store::Result;

use super::pending_work::PendingWork;
use super::queue_scan::REVIVE_TOPIC_PREFIX;
use super::revive::{Place, ReviveLog, is_for_revive_log, unacked};

const REVIVE_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";
pub(super) const ORDER_FILE: &str = "consumerOrderInfo.json";
/// Each of Apache's POP retries has this property.
const FIRST_POP_TIME: &str = "1ST_POP_TIME";

/// The last batch, by `topic@group` and queue.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OrderedPops {
    table: BTreeMap<String, BTreeMap<u32, OrderedBatch>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OrderedBatch {
    #[serde(rename = "popTime")]
    popped_at: Millis,
    #[serde(rename = "i")]
    invisible_for: Millis,
    /// The first offset, and then the others' distances from it.
    #[serde(rename = "o")]
    offsets: Vec<u64>,
    #[serde(rename = "cm")]
    ack_bits: i64,
    #[serde(rename = "oc")]
    redeliveries: Option<BTreeMap<u64, u16>>,
    /// Of the messages whose invisibility was changed.
    #[serde(rename = "ot")]
    deadlines: Option<BTreeMap<u64, Millis>>,
}

/// How each group stands in each queue in which that differs from its offset.
#[derive(Default)]
pub(super) struct AdoptedPops(BTreeMap<Place, Progress>);

#[derive(Default)]
struct Progress {
    /// All before this are done with, but for the pending ones.
    next: QueueOffset,
    pending: BTreeMap<QueueOffset, Lease>,
    /// More pending ones, which are due at once.
    waiting: Vec<Range<QueueOffset>>,
}

impl AdoptedPops {
    pub(super) fn count_pending(&self) -> u64 {
        let waiting = self.0.values().flat_map(|progress| &progress.waiting).map(|range| range.end - range.start);
        waiting.chain(self.0.values().map(|progress| progress.pending.len() as u64)).sum()
    }

    pub(super) fn put_into(self, state: &mut State) {
        for ((group, topic, queue), Progress { next, pending, waiting }) in self.0 {
            let waiting = waiting.into_iter().flat_map(|range| range.start.0..range.end.0).map(QueueOffset);
            let waiting = waiting.map(|offset| (offset, Lease::waiting(MessageGroup::UNORDERED, 0)));
            let mut change = PopChange::new(&group, &topic, queue);
            pending.into_iter().chain(waiting).for_each(|(offset, lease)| change.lease(offset, lease));
            state.offsets.get_or_default(&group, &topic).insert(queue, next);
            if !change.steps.is_empty() {
                state.pop(&change);
            }
        }
    }
}

impl PendingWork<'_> {
    pub(super) fn adopt_pops(&self, pending_timers: &[LogOffset]) -> Result<AdoptedPops> {
        let mut adopted = AdoptedPops::default();
        for (place, offset, lease) in self.read_revive_log(pending_timers, &mut adopted)?.into_unacked() {
            // Apache too drops a message whose topic is deleted or which has expired.
            let Some(live) = self.live(&place).filter(|live| live.contains(&offset)) else { continue };
            // After a kill, the saved offset may be from before the pop, or missing. The message then comes as a new one.
            let next = self.committed(&place).unwrap_or(offset).min(live.end);
            let progress = adopted.0.entry(place).or_insert_with(|| Progress { next, ..Progress::default() });
            progress.pending.extend((offset < progress.next).then_some((offset, lease)));
        }
        self.adopt_ordered(&mut adopted)?;
        self.adopt_retries(&mut adopted)?;
        Ok(adopted)
    }

    /// Also notes that all of it is dealt with, so that neither Apache nor a later take-over reads it again.
    fn read_revive_log(&self, pending_timers: &[LogOffset], adopted: &mut AdoptedPops) -> Result<ReviveLog> {
        let mut log = ReviveLog::default();
        self.each_record(pending_timers.iter().copied().map(Ok), |timer| {
            if is_for_revive_log(timer) {
                log.note(timer);
            }
        })?;
        for topic in self.scan.traces.keys().filter(|topic| topic.starts_with(REVIVE_TOPIC_PREFIX)) {
            for (queue, live) in self.queues(topic).filter(|(_, live)| !live.is_empty()) {
                // Apache notes the last record that it has dealt with here, not the next.
                let place = (REVIVE_GROUP.into(), topic.clone(), queue);
                let first = self.committed(&place).map_or(live.start, |last| last + 1);
                self.each_record(self.offsets(topic, queue, first..live.end), |record| log.note(record))?;
                adopted.0.insert(place, Progress { next: QueueOffset(live.end.0 - 1), ..Progress::default() });
            }
        }
        Ok(log)
    }

    fn adopt_ordered(&self, adopted: &mut AdoptedPops) -> Result<()> {
        // Without the table, those messages merely come again at once.
        let OrderedPops { table } = self.apache.store.import_table(ORDER_FILE)?.unwrap_or_default();
        for (key, batches) in table {
            let Some((topic, group)) = key.split_once('@') else { continue };
            for (queue, batch) in batches {
                let (place, Some(last)) = ((group.into(), topic.into(), queue), batch.offsets.len().checked_sub(1))
                else {
                    continue;
                };
                let pending: BTreeMap<_, _> =
                    unacked(last + 1, batch.ack_bits).map(|index| batch.message(index)).collect();
                let (Some(&first), next) = (pending.keys().next(), batch.message(last).0 + 1) else { continue };
                // The entry outlives its use if the group is reset, or goes on in another way.
                let is_current = self.committed(&place).is_none_or(|offset| offset == first);
                if is_current && self.live(&place).is_some_and(|live| live.start <= first && next <= live.end) {
                    adopted.0.entry(place).or_insert(Progress { next, pending, waiting: Vec::new() });
                }
            }
        }
        Ok(())
    }

    /// They stay in their topic, but as pending messages, which retention does not take.
    fn adopt_retries(&self, adopted: &mut AdoptedPops) -> Result<()> {
        for topic in self.scan.traces.keys().filter(|topic| self.state.topics.contains_key(*topic)) {
            let groups: Vec<_> = self.popping_groups(topic).collect();
            let is_ordinary_too =
                topic.strip_prefix(RETRY_PREFIX).is_some_and(|name| self.state.groups.contains_key(name));
            for (&group, (queue, live)) in groups.iter().flat_map(|group| self.queues(topic).map(move |it| (group, it)))
            {
                let place = (group.into(), topic.clone(), queue);
                let from = adopted.0.get(&place).map(|progress| progress.next).or(self.committed(&place));
                let unread = from.unwrap_or_default().max(live.start).min(live.end)..live.end;
                let progress = adopted.0.entry(place).or_default();
                progress.next = live.end;
                if groups.len() == 1 && !is_ordinary_too {
                    progress.waiting.push(unread);
                    continue;
                }
                // Since 5.4 a retry names its group, so at least those go to no other that shares the topic's name.
                self.each_record(self.offsets(topic, queue, unread), |Record { message, placement, .. }| {
                    let is_its = message.properties.get(ORIGIN_GROUP).map(|origin| origin == group);
                    if is_its.unwrap_or_else(|| message.properties.get(FIRST_POP_TIME).is_some()) {
                        progress.waiting.push(placement.queue_offset..placement.queue_offset + 1);
                    }
                })?;
            }
        }
        Ok(())
    }

    /// The groups whose POP retries this topic holds. `%RETRY%a_b` may instead be the ordinary one of a group `a_b`.
    fn popping_groups<'t>(&self, retries: &'t Name) -> impl Iterator<Item = &'t str> {
        let name = retries.strip_prefix(RETRY_PREFIX).unwrap_or_default();
        let splits = name.match_indices(['_', '+']).map(|(at, _)| (&name[..at], &name[at + 1..]));
        let is_group = |group: &str| self.state.groups.contains_key(group);
        splits.filter_map(move |(group, topic)| {
            let has_offset = self.committed(&(group.into(), retries.clone(), 0)).is_some();
            ((has_offset || (is_group(group) && !is_group(name))) && self.state.topics.contains_key(topic))
                .then_some(group)
        })
    }

    fn live(&self, (_, topic, queue): &Place) -> Option<Range<QueueOffset>> {
        self.queues(topic).find(|(id, _)| id == queue && self.state.topics.contains_key(topic)).map(|(_, live)| live)
    }

    /// A group whose offsets are lost has 0, and so gets everything again.
    fn committed(&self, (group, topic, queue): &Place) -> Option<QueueOffset> {
        let saved = self.state.offsets.value(group, topic).and_then(|queues| queues.get(queue)).copied();
        saved.or(self
            .state
            .offsets_lost
            .contains(group)
            .then_some(QueueOffset(0))
            .filter(|_| !topic.starts_with(RETRY_PREFIX)))
    }
}

impl OrderedBatch {
    /// Apache blocks the whole queue, and so does this lease.
    fn message(&self, index: usize) -> (QueueOffset, Lease) {
        let offset = self.offsets[0].saturating_add(if index == 0 { 0 } else { self.offsets[index] });
        let changed = self.deadlines.as_ref().and_then(|deadlines| deadlines.get(&offset).copied());
        let redeliveries = self.redeliveries.as_ref().and_then(|counts| counts.get(&offset).copied());
        let lease = Lease {
            popped_at: self.popped_at,
            deadline: changed.unwrap_or(self.popped_at.saturating_add(self.invisible_for)),
            message_group: MessageGroup::WHOLE_QUEUE,
            deliveries: redeliveries.unwrap_or(0).saturating_add(1),
            is_suspended: false,
        };
        (QueueOffset(offset), lease)
    }
}
