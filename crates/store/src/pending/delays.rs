//! Delay levels. Each level has a queue, in which messages fall due in the order that they came.

use sprocket_protocol::names::{DELAY_TOPIC, TIMER_TOPIC};
use sprocket_protocol::properties::TIMER_DUE;
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_state::Source;

use super::{Delivery, ROUND, unless_damaged};
use crate::{Entry, Result, Store, StoredRecord};

impl Store {
    pub(super) fn deliver_delays(&self, now: Millis) -> Result<Delivery> {
        let mut delivery = Delivery::default();
        for (queue, next) in self.pending_levels() {
            let mut level = Delivery::default();
            for (offset, entry) in self.next_delays(queue, next)? {
                level.next_due = Some(entry.tag_code);
                // Times are rounded down, so only in the millisecond after it is the whole delay sure to be over.
                if entry.tag_code >= now {
                    level.next_due = Some(entry.tag_code.saturating_add(1));
                    break;
                }
                let held = self.read_delayed(queue, offset, entry)?;
                self.sequencer(now)?.release(held.as_ref(), Source::Delay { queue, offset })?;
                level.settled += 1;
            }
            delivery = delivery.and(level);
        }
        Ok(delivery)
    }

    /// A delayed message cannot keep its place in its level's queue, so it goes on as a timer.
    pub(super) fn carry_delays(&self, cut: LogOffset, now: Millis) -> Result<usize> {
        let mut carried = 0;
        loop {
            let (_settling, before) = (self.settling.lock(), carried);
            for (queue, next) in self.pending_levels() {
                for (offset, entry) in self.next_delays(queue, next)?.take_while(|(_, entry)| entry.offset < cut) {
                    let (held, due) = (self.read_delayed(queue, offset, entry)?, entry.tag_code.saturating_add(1));
                    let source = Source::Delay { queue, offset };
                    self.sequencer(now)?.hold_again(held.as_ref(), source, TIMER_TOPIC, (TIMER_DUE, due))?;
                    carried += 1;
                }
            }
            if carried == before {
                return Ok(carried);
            }
        }
    }

    /// The queues that have undelivered messages, each with the first of them.
    fn pending_levels(&self) -> Vec<(u32, QueueOffset)> {
        let tables = &self.head.lock().tables;
        let levels = tables.queues.of_topic(DELAY_TOPIC).filter_map(|(id, queue)| {
            let next = tables.state.delays.get(&id).copied().unwrap_or_default().max(queue.start);
            (next < queue.end()).then_some((id, next))
        });
        levels.collect()
    }

    /// A delivery comes after its source in the log, so the source need not be visible yet.
    fn next_delays(&self, queue: u32, next: QueueOffset) -> Result<impl Iterator<Item = (QueueOffset, Entry)>> {
        let entries = self.entries_from_disk(DELAY_TOPIC, queue, |bounds| next..bounds.end.min(next + ROUND as u64))?;
        Ok((next.0..).map(QueueOffset).zip(entries))
    }

    fn read_delayed(&self, queue: u32, offset: QueueOffset, entry: Entry) -> Result<Option<StoredRecord>> {
        if entry.is_filler() {
            return Ok(None);
        }
        self.write_through(entry.offset)?;
        unless_damaged(self.read_entry(DELAY_TOPIC, queue, offset, entry))
    }
}
