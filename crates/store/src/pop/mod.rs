//! POP: leasing messages to consumers, and ending those leases. [`sprocket_state::QueueLeases`] has the rules.
//!
//! A pop [surveys](survey) the group's queues, and then [takes](take) from one after the other. It reads with no lock
//! held, and under the sequencer leases what is still to be had. A message is delivered again from where it lies. It
//! is [copied](copies) only to become a dead letter, or before its log file expires.

mod copies;
mod pending;
mod receipts;
mod start;
mod survey;
mod take;

use bytes::Bytes;
use sprocket_protocol::{Millis, Name, QueueOffset};

pub use copies::original_of_copy;
pub use pending::PendingMessage;
pub use receipts::{Extension, LeaseReceipt};
pub use survey::Survey;

use crate::Filter;

/// How many messages may be popped and not acknowledged, by all groups together.
pub const MAX_PENDING: u64 = 1 << 23;

#[derive(Clone, Copy)]
pub struct Pop<'a> {
    pub group: &'a Name,
    pub topic: &'a Name,
    pub queues: QueueChoice,
    pub is_ordered: bool,
    /// Where the group begins if it has no offset. Otherwise that is the last message, unless the queue is young.
    pub starts_at_first: bool,
    pub max_messages: usize,
    /// The last message may go over this.
    pub max_bytes: usize,
    /// What it rejects is done with for the whole group.
    pub filter: Option<&'a dyn Filter>,
    /// With `None` the pop only looks, and changes nothing.
    pub invisible_for: Option<Millis>,
    /// In any one queue.
    pub max_pending: u64,
    /// A message that would be delivered again more often becomes a dead letter.
    pub max_redeliveries: Option<u32>,
    /// Those of an earlier pop whose reply was lost. If any is still valid, just those messages are delivered, uncounted.
    pub repeated: &'a [LeaseReceipt],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueChoice {
    Only(u32),
    /// What is due again comes first, and then new messages. The number picks the queue to begin with.
    Any(usize),
    HighestFirst,
    LowestFirst,
}

#[derive(Debug, Default)]
pub struct Popped {
    pub messages: Vec<PoppedMessage>,
    /// The time that their receipts bear.
    pub popped_at: Millis,
    /// Whether they must not be handed out before the log is committed. Losing any other lease only repeats a message.
    pub needs_verdict: bool,
    pub dead_letters: u64,
    /// Why there may be more to have than this.
    pub shortfall: Option<Shortfall>,
    /// How the queues stood before.
    pub survey: Survey,
    /// How many messages the group has now looked at for the first time.
    advanced: u64,
}

#[derive(Clone, Debug)]
pub struct PoppedMessage {
    pub record: Bytes,
    /// Whether the log has just these bytes. Otherwise they are taken out of a copy.
    pub is_as_stored: bool,
    /// The topic that it is stored in: the popped one, or a retry topic that Apache left.
    pub topic: Name,
    pub queue: u32,
    pub offset: QueueOffset,
    pub redeliveries: u16,
}

/// The later ones tell more, and so win over the earlier.
#[derive(Debug)]
pub enum Shortfall {
    /// As many messages are pending as may be.
    TooManyPending,
    /// The caller declined some.
    Declined,
    /// One queue could not be read, or the log not written.
    Failed(crate::Error),
    /// It has passed over messages, or another pop was quicker. The same pop would get further.
    Unfinished,
    /// It takes a [`ReadTier::Disk`](crate::ReadTier::Disk) to get further.
    OutOfReach,
    LacksDeadLetterTopic,
}

impl Popped {
    /// How many messages the group has yet to look at.
    pub fn unseen(&self) -> u64 {
        self.survey.new.iter().map(|(_, new)| new.end - new.first).sum::<u64>().saturating_sub(self.advanced)
    }

    pub fn receipts(&self, group: &Name) -> impl Iterator<Item = LeaseReceipt> {
        self.messages.iter().map(move |PoppedMessage { topic, queue, offset, .. }| LeaseReceipt {
            group: group.clone(),
            topic: topic.clone(),
            queue: *queue,
            offset: *offset,
            popped_at: self.popped_at,
        })
    }

    fn fall_short(&mut self, cause: Shortfall) {
        let rank = |cause: &Shortfall| match cause {
            Shortfall::TooManyPending => 0,
            Shortfall::Declined => 1,
            Shortfall::Failed(_) => 2,
            Shortfall::Unfinished => 3,
            Shortfall::OutOfReach => 4,
            Shortfall::LacksDeadLetterTopic => 5,
        };
        if self.shortfall.as_ref().is_none_or(|earlier| rank(earlier) < rank(&cause)) {
            self.shortfall = Some(cause);
        }
    }
}
