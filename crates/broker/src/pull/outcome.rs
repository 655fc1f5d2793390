//! What a pull is told, by where its offset lies in the queue.

use sprocket_protocol::{QueueOffset, Status};
use sprocket_store::{Bounds, Found};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Outcome {
    pub(super) status: Status,
    /// Apache's name for the case, which goes in the remark.
    pub(super) name: &'static str,
    pub(super) next: QueueOffset,
}

impl Outcome {
    /// `from` is where the read began: the offset `requested`, or for a held pull as far as it has got since.
    pub(super) fn of(requested: QueueOffset, from: QueueOffset, found: &Found) -> Self {
        let Bounds { start, visible, end } = found.bounds;
        let has_moved_on = found.next > requested;
        let (status, name, next) = if end == QueueOffset(0) {
            (
                if requested == end { Status::PULL_NOT_FOUND } else { Status::PULL_OFFSET_MOVED },
                "NO_MESSAGE_IN_QUEUE",
                end,
            )
        } else if from < start {
            (Status::PULL_OFFSET_MOVED, "OFFSET_TOO_SMALL", start)
        } else if from > end {
            return Self::beyond_end(visible);
        } else if !found.records.is_empty() {
            (Status::SUCCESS, "FOUND", found.next)
        } else if has_moved_on {
            (Status::PULL_RETRY_IMMEDIATELY, "NO_MATCHED_MESSAGE", found.next)
        } else {
            // Between `visible` and `end` too: those messages are there, only not safe yet.
            (Status::PULL_NOT_FOUND, "OFFSET_OVERFLOW_ONE", from)
        };
        Self { status, name, next }
    }

    pub(super) fn beyond_end(next: QueueOffset) -> Self {
        Self { status: Status::PULL_OFFSET_MOVED, name: "OFFSET_OVERFLOW_BADLY", next }
    }

    pub(super) fn before_any(bounds: Bounds) -> Self {
        let name = if bounds.end == QueueOffset(0) { "NO_MESSAGE_IN_QUEUE" } else { "OFFSET_TOO_SMALL" };
        Self { status: Status::PULL_OFFSET_MOVED, name, next: bounds.start }
    }

    pub(super) fn reset_to(next: QueueOffset) -> Self {
        Self { status: Status::PULL_OFFSET_MOVED, name: "OFFSET_RESET", next }
    }

    pub(super) fn try_again_at(next: QueueOffset) -> Self {
        Self { status: Status::PULL_RETRY_IMMEDIATELY, name: "earlier replies are still unread", next }
    }

    pub(super) fn not_here_yet(next: QueueOffset) -> Self {
        Self { status: Status::PULL_NOT_FOUND, name: "this slave has not copied that far yet", next }
    }

    pub(super) fn only_on_master(next: QueueOffset) -> Self {
        Self {
            status: Status::PULL_RETRY_IMMEDIATELY,
            name: "this slave's copy starts later; pull from the master",
            next,
        }
    }

    /// Whether there is nothing for the consumer until another message arrives.
    pub(super) fn is_caught_up(&self, bounds: Bounds) -> bool {
        matches!(self.status, Status::PULL_NOT_FOUND | Status::PULL_RETRY_IMMEDIATELY) && self.next >= bounds.visible
    }
}
