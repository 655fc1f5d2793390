//! What a pull is told, by where its offset lies in the queue.

use sprocket_protocol::QueueOffset;
use sprocket_store::{Bounds, Found};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullStatus {
    Found,
    /// The consumer is at the end of the queue.
    NoNewMessage,
    /// The same in a queue that has never had a message.
    EmptyQueue,
    /// The filter took none of the messages that were looked at.
    NoMatchedMessage,
    /// The consumer must go to the next offset, for this reason.
    OffsetMoved(OffsetMove),
    /// This slave has not copied that far yet.
    NotCopiedYet,
    /// This slave's copy starts later, so the consumer should pull from the master.
    OnlyOnMaster,
    /// The consumer should make the same pull again, for this reason.
    Repeat(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetMove {
    EmptyQueue,
    BeforeStart,
    BeyondEnd,
    /// An operator has reset the group.
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Outcome {
    pub(super) status: PullStatus,
    pub(super) next: QueueOffset,
}

impl Outcome {
    /// `from` is where the read began: the offset `requested`, or for a long poll as far as it has got since.
    pub(super) fn of(requested: QueueOffset, from: QueueOffset, found: &Found) -> Self {
        let Bounds { start, visible, end } = found.bounds;
        let (status, next) = if end == QueueOffset(0) && requested == end {
            (PullStatus::EmptyQueue, end)
        } else if end == QueueOffset(0) || from < start {
            return Self::before_start(found.bounds);
        } else if from > end {
            return Self::moved(OffsetMove::BeyondEnd, visible);
        } else if !found.records.is_empty() {
            (PullStatus::Found, found.next)
        } else if found.next > requested {
            (PullStatus::NoMatchedMessage, found.next)
        } else {
            // Between `visible` and `end` too: those messages are there, only not safe yet.
            (PullStatus::NoNewMessage, from)
        };
        Self { status, next }
    }

    pub(super) fn moved(reason: OffsetMove, next: QueueOffset) -> Self {
        Self { status: PullStatus::OffsetMoved(reason), next }
    }

    pub(super) fn before_start(Bounds { start, end, .. }: Bounds) -> Self {
        Self::moved(if end == QueueOffset(0) { OffsetMove::EmptyQueue } else { OffsetMove::BeforeStart }, start)
    }

    /// Whether there is nothing for the consumer until another message arrives.
    pub(super) fn is_caught_up(&self, bounds: Bounds) -> bool {
        !matches!(self.status, PullStatus::Found | PullStatus::OffsetMoved(_)) && self.next >= bounds.visible
    }
}
