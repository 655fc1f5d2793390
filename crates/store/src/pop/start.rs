//! Where a group begins to pop a queue.

use sprocket_protocol::{Millis, QueueOffset};
use sprocket_state::{Change, CommittedOffsets};

use super::Pop;
use super::survey::PopQueue;
use crate::{Result, Store};

/// Keeps a record well within the smallest log file that anyone uses.
const QUEUES_PER_RECORD: usize = 64;

impl Store {
    /// Whether the queue has all its messages, and they are recent. A new group reads such a one from its start, so that
    /// it misses nothing that was sent while it was starting. May wait for the disk.
    pub fn is_young(&self, topic: &str, queue: u32) -> Result<bool> {
        let first = self.entries(topic, queue, QueueOffset(0), 1)?.pop();
        let is_recent = first.is_none_or(|first| self.is_recent(first.offset));
        Ok(is_recent && self.bounds(topic, queue).start == QueueOffset(0))
    }

    /// Gives the group an offset in each of these queues. It is a reset, so that pops can tell until when a crash could
    /// undo it: the group would then begin anew, after messages that it has been given.
    pub(super) fn start_popping(&self, pop: &Pop<'_>, queues: &[PopQueue], now: Millis) -> Result<()> {
        for queues in queues.chunk_by(|one, other| one.retry_topic == other.retry_topic) {
            let (group, topic) = (pop.group, queues[0].topic(pop.topic));
            let starts_at_first = pop.starts_at_first || queues[0].retry_topic.is_some();
            for queues in queues.chunks(QUEUES_PER_RECORD) {
                let mut starts = Vec::new();
                for &PopQueue { id, .. } in queues {
                    let next = self.state().leases_in(group, topic, id).map(|leases| leases.next());
                    starts.push((id, next, self.start_in(topic, id, next, starts_at_first)?));
                }
                let mut sequencer = self.sequencer(now)?;
                // Another pop may have been quicker.
                let (state, ends) = (sequencer.state(), &sequencer.sequencing.tables.queues);
                starts.retain(|(id, next, _)| {
                    let has_offset = state.offsets.value(group, topic).is_some_and(|offsets| offsets.contains_key(id));
                    state.leases_in(group, topic, *id).map(|leases| leases.next()) == *next
                        && (!has_offset || *next > Some(ends.end(topic, *id)))
                });
                if !starts.is_empty() {
                    let queues = starts.into_iter().map(|(id, _, start)| (id, start)).collect();
                    let offsets = CommittedOffsets { group: group.clone(), topic: topic.clone(), queues };
                    sequencer.change(&Change::Reset(vec![offsets]))?;
                }
            }
        }
        Ok(())
    }

    fn start_in(&self, topic: &str, queue: u32, next: Option<QueueOffset>, at_first: bool) -> Result<QueueOffset> {
        let bounds = self.bounds(topic, queue);
        match next {
            Some(next) if next > bounds.end => self.first_of_term(topic, queue),
            Some(next) => Ok(next),
            None if at_first || self.is_young(topic, queue)? => Ok(bounds.start),
            None => Ok(QueueOffset(bounds.visible.0.saturating_sub(1)).max(bounds.start)),
        }
    }
}
