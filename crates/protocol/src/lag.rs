//! How far a consumer group is behind in one queue.

use std::ops::Range;

use crate::QueueOffset;

/// A consumer group's position in a queue. Each offset is at or after the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueLag {
    /// The first message that is still stored and not consumed.
    pub consumed: QueueOffset,
    /// The first that no running consumer has been given, or that has never been popped.
    pub pulled: QueueOffset,
    /// The offset that the next message gets.
    pub end: QueueOffset,
    /// How many before `pulled` are not consumed, and how many of those a consumer has now.
    unfinished: u64,
    in_flight: u64,
}

impl QueueLag {
    /// Messages that have expired are not lag, and an offset beyond the end counts as the end.
    /// A range that starts after its end is empty.
    pub fn new(stored: Range<QueueOffset>, committed: QueueOffset, pulled: QueueOffset) -> Self {
        // Not `clamp`, which panics on such a range. A peer may report one.
        let consumed = committed.max(stored.start).min(stored.end);
        let pulled = pulled.max(consumed).min(stored.end);
        Self { consumed, pulled, end: stored.end, unfinished: pulled - consumed, in_flight: pulled - consumed }
    }

    /// For a group that pops, and so consumes in any order. Of the messages that it has popped, `pending` are not
    /// acknowledged, and `invisible` of those are not due again yet.
    pub fn with_leases(self, pending: u64, invisible: u64) -> Self {
        Self { unfinished: pending, in_flight: invisible, ..self }
    }

    /// The number of messages that are stored and not consumed.
    pub fn lag(&self) -> u64 {
        self.end - self.pulled + self.unfinished
    }

    /// How many of those a consumer has pulled or popped.
    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lag_and_in_flight(start: u64, end: u64, committed: u64, pulled: u64) -> (u64, u64) {
        let lag = QueueLag::new(QueueOffset(start)..QueueOffset(end), QueueOffset(committed), QueueOffset(pulled));
        assert!(lag.consumed <= lag.pulled && lag.pulled <= lag.end, "{lag:?}");
        (lag.lag(), lag.in_flight())
    }

    #[test]
    fn only_messages_that_are_stored_count() {
        assert_eq!(lag_and_in_flight(10, 20, 12, 15), (8, 3));
        assert_eq!(lag_and_in_flight(10, 20, 3, 12), (10, 2));
        assert_eq!(lag_and_in_flight(10, 20, 12, 0), (8, 0));
        assert_eq!(lag_and_in_flight(10, 20, 12, 99), (8, 8));
        assert_eq!(lag_and_in_flight(10, 20, u64::MAX, 15), (0, 0));
    }

    #[test]
    fn a_range_that_starts_after_its_end_is_empty() {
        assert_eq!(lag_and_in_flight(20, 10, 5, 15), (0, 0));
    }
}
