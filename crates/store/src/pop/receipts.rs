//! What consumers do with their receipts. Each is checked and acted on under one hold of the sequencer.

use sprocket_protocol::{Millis, Name, QueueOffset};
use sprocket_state::{Change, Lease, PopChange, ReceiptStatus, State};

use super::PendingMessage;
use crate::{Result, Store};

/// Keeps a record well within the smallest log file that anyone uses.
const BYTES_PER_RECORD: usize = 2048;
/// More than a step takes.
const STEP_SIZE: usize = 24;

/// Names one lease of one message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseReceipt {
    pub group: Name,
    /// The one that the message is stored in.
    pub topic: Name,
    pub queue: u32,
    pub offset: QueueOffset,
    pub popped_at: Millis,
}

/// A lease as a change of invisibility has left it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extension {
    /// The time that its receipt bears from now on.
    pub popped_at: Millis,
    /// From `popped_at`.
    pub invisible_for: Millis,
}

#[derive(Clone, Copy, PartialEq)]
enum Receipt {
    Kept,
    Replaced { is_suspended: bool },
}

impl LeaseReceipt {
    fn place(&self) -> (u32, &Name, &Name) {
        (self.queue, &self.topic, &self.group)
    }

    fn status(&self, state: &State) -> ReceiptStatus {
        let leases = state.leases_in(&self.group, &self.topic, self.queue);
        leases.map_or(ReceiptStatus::Stale, |leases| leases.status(self.offset, self.popped_at))
    }
}

impl Store {
    /// Ends the leases whose receipts are valid, in as few records as it can. Says of each what it was before.
    pub fn acknowledge(&self, receipts: &[LeaseReceipt], now: Millis) -> Result<Vec<ReceiptStatus>> {
        let mut sorted: Vec<_> = receipts.iter().enumerate().collect();
        sorted.sort_unstable_by_key(|(_, receipt)| (receipt.place(), receipt.offset));
        let (mut statuses, mut changes, mut size) = (vec![ReceiptStatus::Stale; receipts.len()], Vec::new(), 0);

        let mut sequencer = self.sequencer(now)?;
        let by_queue = sorted.chunk_by(|(_, one), (_, other)| one.place() == other.place());
        for of_queue in by_queue.flat_map(|of_queue| of_queue.chunks(BYTES_PER_RECORD / STEP_SIZE / 2)) {
            let LeaseReceipt { group, topic, queue, .. } = of_queue[0].1;
            let Some(leases) = sequencer.state().leases_in(group, topic, *queue) else { continue };
            let mut change = PopChange::new(group, topic, *queue);
            for &(index, receipt) in of_queue {
                statuses[index] = leases.status(receipt.offset, receipt.popped_at);
                if let ReceiptStatus::Valid(_) = statuses[index] {
                    change.finish(receipt.offset);
                }
            }
            if !change.steps.is_empty() {
                size += group.len() + topic.len() + STEP_SIZE * change.steps.len();
                changes.push(change);
            }
            if size >= BYTES_PER_RECORD / 2 {
                sequencer.change(&Change::Pop(std::mem::take(&mut changes)))?;
                size = 0;
            }
        }
        if !changes.is_empty() {
            sequencer.change(&Change::Pop(changes))?;
        }
        Ok(statuses)
    }

    /// Ends these leases, whatever their receipts.
    pub fn give_up(&self, messages: &[PendingMessage], now: Millis) -> Result<()> {
        let by_queue = messages
            .chunk_by(|one, other| (&one.group, &one.topic, one.queue) == (&other.group, &other.topic, other.queue));
        by_queue.flat_map(|of_queue| of_queue.chunks(BYTES_PER_RECORD / STEP_SIZE)).try_for_each(|of_queue| {
            let mut change = PopChange::new(&of_queue[0].group, &of_queue[0].topic, of_queue[0].queue);
            of_queue.iter().for_each(|message| change.finish(message.offset));
            self.sequencer(now)?.change(&Change::Pop(vec![change]))
        })
    }

    /// Hides a message for this long from now. As in Apache, it gets a new receipt unless it was popped in order.
    /// `None` if the receipt is not valid.
    pub fn extend(
        &self,
        receipt: &LeaseReceipt,
        invisible_for: Millis,
        is_suspended: bool,
        now: Millis,
    ) -> Result<Option<Extension>> {
        self.change_lease(receipt, invisible_for, Receipt::Replaced { is_suspended }, now)
    }

    /// The same for whoever renews a lease in its consumer's place. The receipt that the consumer has stays valid.
    pub fn renew(&self, receipt: &LeaseReceipt, invisible_for: Millis, now: Millis) -> Result<Option<Extension>> {
        self.change_lease(receipt, invisible_for, Receipt::Kept, now)
    }

    fn change_lease(
        &self,
        receipt: &LeaseReceipt,
        invisible_for: Millis,
        then: Receipt,
        now: Millis,
    ) -> Result<Option<Extension>> {
        let (mut sequencer, LeaseReceipt { group, topic, queue, offset, .. }) = (self.sequencer(now)?, receipt);
        let (state, skew) = (sequencer.state(), sequencer.sequencing.skew());
        let ReceiptStatus::Valid(lease) = receipt.status(state) else { return Ok(None) };
        let leases = state.leases.get(group, topic, *queue);
        let Some(leases) = leases.filter(|leases| !leases.is_overtaken(lease)) else { return Ok(None) };
        // Renewing a lease is no sign that the consumer has got to the message.
        let is_suspended = then == (Receipt::Replaced { is_suspended: true })
            || (lease.is_suspended && leases.is_behind(*offset, lease.message_group));
        let extension = match lease.message_group.is_ordered() || then == Receipt::Kept {
            true => Extension {
                popped_at: lease.popped_at,
                invisible_for: invisible_for.saturating_add(now - lease.popped_at),
            },
            false => Extension { popped_at: now.max(lease.popped_at + 1), invisible_for },
        };
        let (mut change, deadline) = (PopChange::new(group, topic, *queue), deadline(now - skew, invisible_for));
        change.lease(*offset, Lease { popped_at: extension.popped_at, deadline, is_suspended, ..lease });
        sequencer.change(&Change::Pop(vec![change])).map(|()| Some(extension))
    }
}

/// Times are rounded down, so only in the millisecond after is the whole span sure to be over.
pub(super) fn deadline(now: Millis, invisible_for: Millis) -> Millis {
    if invisible_for > 0 { now.saturating_add(invisible_for).saturating_add(1) } else { now }
}
