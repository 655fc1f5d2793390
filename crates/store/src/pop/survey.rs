//! Which of a topic's queues have something for a group. It needs only memory.

use std::ops::Bound;

use sprocket_protocol::names::RETRY_PREFIX;
use sprocket_protocol::pop::main_topic;
use sprocket_protocol::{LogOffset, Millis, Name, QueueOffset};
use sprocket_state::{QueueLeases, State};

use crate::Store;
use crate::sequencer_state::SequencerState;

/// If two are equal, a pop that got nothing after the first would get nothing after the second.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// The queues with messages to deliver again, and those with new ones. Retry topics' come last in each.
    pub(super) due: Vec<PopQueue>,
    pub(super) new: Vec<(PopQueue, NewMessages)>,
    /// The queues in which the group has no offset, or one beyond the end.
    pub(super) unstarted: Vec<PopQueue>,
    next_due: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NewMessages {
    /// The group's, which may lie before the queue's start.
    pub(super) next: QueueOffset,
    pub(super) first: QueueOffset,
    pub(super) end: QueueOffset,
    /// An ordered pop may be waiting for these.
    pub(super) pending: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PopQueue {
    /// Apache's second topic for messages that came back. It has one queue, which every pop reads.
    pub(super) retry_topic: Option<Name>,
    pub(super) id: u32,
}

impl PopQueue {
    pub(super) fn topic<'a>(&'a self, popped: &'a Name) -> &'a Name {
        self.retry_topic.as_ref().unwrap_or(popped)
    }
}

impl Survey {
    /// The queues that seem to have a message, some perhaps twice. `None` stands for a retry topic's.
    pub fn ready(&self) -> impl Iterator<Item = Option<u32>> {
        let queues = self.due.iter().chain(self.new.iter().map(|(queue, _)| queue));
        queues.map(|queue| queue.retry_topic.is_none().then_some(queue.id))
    }

    /// When a further message falls due, by the wall clock.
    pub fn next_due(&self) -> Option<Millis> {
        self.next_due
    }
}

impl Store {
    /// Of one queue, or of all. For an ordered pop, it leaves out the new messages of queues that are blocked.
    pub fn survey(&self, group: &str, topic: &str, only: Option<u32>, is_ordered: bool, now: Millis) -> Survey {
        self.sequencing.lock().survey((group, topic), only, is_ordered, (now, self.visible.get()))
    }
}

impl SequencerState {
    pub(super) fn survey(
        &self,
        (group, topic): (&str, &str),
        only: Option<u32>,
        is_ordered: bool,
        (now, visible): (Millis, LogOffset),
    ) -> Survey {
        let (state, skew, mut survey) = (&self.tables.state, self.skew(), Survey::default());
        for retry_topic in [None].into_iter().chain(retry_topics(state, group, topic).map(Some)) {
            let (name, only) = retry_topic.map_or((topic, only), |retry_topic| (retry_topic, None));
            let Some(readable) = state.topic(name).map(|config| config.read_queue_nums) else { continue };
            let (offsets, leases) = (state.offsets.value(group, name), state.leases.of(group, name));
            let queue = |id| PopQueue { retry_topic: retry_topic.cloned(), id };

            for (&id, leases) in leases.into_iter().flatten().filter(|(id, _)| only.is_none_or(|only| only == **id)) {
                survey
                    .due
                    .extend(leases.first_due_from(Millis::MIN).filter(|due| *due <= now - skew).map(|_| queue(id)));
                let later = leases.first_due_from(now - skew + 1).map(|due| due.saturating_add(skew));
                survey.next_due = survey.next_due.into_iter().chain(later).min();
            }
            // `%RETRY%a_b` is also the ordinary retry topic of a group `a_b`, whose messages are not for us.
            if retry_topic.is_some() && (is_ordered || state.groups.contains_key(&name[RETRY_PREFIX.len()..])) {
                continue;
            }
            for id in only.map_or(0..readable, |only| only..only.saturating_add(1)) {
                let (offset, leases) = (offsets.and_then(|all| all.get(&id)), leases.and_then(|all| all.get(&id)));
                let next = leases.map_or(offset.copied().unwrap_or_default(), QueueLeases::next);
                let bounds = self.tables.queues.get(name, id).map(|queue| queue.bounds(visible)).unwrap_or_default();
                let (first, end, pending) =
                    (next.max(bounds.start), bounds.visible, leases.map_or(0, QueueLeases::pending));
                if first < end && !(is_ordered && leases.is_some_and(QueueLeases::is_blocked)) {
                    survey.new.push((queue(id), NewMessages { next, first, end, pending }));
                }
                if offset.is_none() || next > bounds.end {
                    survey.unstarted.push(queue(id));
                }
            }
        }
        survey
    }
}

/// Those that Apache made for this group and topic.
fn retry_topics<'a>(state: &'a State, group: &'a str, topic: &'a str) -> impl Iterator<Item = &'a Name> {
    let topics = state.offsets.get(group).into_iter();
    let names = topics.flat_map(|topics| topics.range::<str, _>((Bound::Included(RETRY_PREFIX), Bound::Unbounded)));
    let retry_topics = names.map(|(name, _)| name).take_while(|name| name.starts_with(RETRY_PREFIX));
    retry_topics.filter(move |name| ***name != *topic && main_topic(name, group) == topic)
}
