//! How far one queue has been pulled, delivered, acknowledged and committed. This touches no socket and no clock.

use std::collections::{BTreeMap, VecDeque};

use sprocket_protocol::QueueOffset;

/// While there are messages to deliver, a pull waits until it can ask for this many.
const MIN_PULL_SIZE: usize = 32;

/// Bounds what is unacknowledged in one queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Prefetch {
    pub(super) messages: usize,
    pub(super) bytes: usize,
}

/// Stands for one delivered message until the application is done with it.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeliveryToken {
    offset: QueueOffset,
    generation: u64,
}

pub(super) struct OffsetTracker<M> {
    prefetch: Prefetch,
    is_ordered: bool,
    /// Where the next pull starts.
    next: QueueOffset,
    /// With their sizes.
    unacknowledged: BTreeMap<QueueOffset, usize>,
    bytes: usize,
    waiting: VecDeque<(QueueOffset, M)>,
    /// How many tokens are out, void ones too.
    outstanding: usize,
    /// What the broker or the offsets file is known to have.
    pub(super) committed: Option<QueueOffset>,
    /// Goes up when the messages pulled so far stop counting.
    generation: u64,
    is_closed: bool,
}

impl<M> OffsetTracker<M> {
    pub(super) fn new(start: QueueOffset, prefetch: Prefetch, is_ordered: bool) -> Self {
        Self {
            prefetch,
            is_ordered,
            next: start,
            unacknowledged: BTreeMap::new(),
            bytes: 0,
            waiting: VecDeque::new(),
            outstanding: 0,
            committed: None,
            generation: 0,
            is_closed: false,
        }
    }

    /// Where to pull from, as a token that a restart voids.
    pub(super) fn next(&self) -> (QueueOffset, DeliveryToken) {
        (self.next, DeliveryToken { offset: self.next, generation: self.generation })
    }

    /// How many messages to pull now, if any.
    pub(super) fn room(&self) -> Option<usize> {
        let room = self.prefetch.messages.saturating_sub(self.unacknowledged.len());
        let least = if self.waiting.is_empty() { 1 } else { MIN_PULL_SIZE };
        (room >= least && self.bytes < self.prefetch.bytes).then_some(room)
    }

    pub(super) fn pulled(&mut self, offset: QueueOffset, size: usize, message: M) {
        if offset >= self.next {
            self.unacknowledged.insert(offset, size);
            self.bytes += size;
            self.waiting.push_back((offset, message));
            self.next = offset + 1;
        }
    }

    /// There is nothing more for us before `offset`.
    pub(super) fn skip_to(&mut self, offset: QueueOffset) {
        self.next = self.next.max(offset);
    }

    /// Goes on from `offset`, and voids every token.
    pub(super) fn restart_at(&mut self, offset: QueueOffset) {
        let (generation, outstanding, is_closed) = (self.generation + 1, self.outstanding, self.is_closed);
        *self = Self { generation, outstanding, is_closed, ..Self::new(offset, self.prefetch, self.is_ordered) };
    }

    /// Delivers no more. What has been delivered can still be acknowledged.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.waiting.clear();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Whether messages may come in on this token.
    pub(super) fn admits(&self, token: DeliveryToken) -> bool {
        token.generation == self.generation && !self.is_closed
    }

    pub(super) fn can_deliver(&self) -> bool {
        let is_its_turn = |offset| !self.is_ordered || (self.outstanding == 0 && offset == self.position());
        self.waiting.front().is_some_and(|(offset, _)| is_its_turn(*offset))
    }

    pub(super) fn deliver(&mut self) -> Option<(DeliveryToken, M)> {
        let (offset, message) = self.can_deliver().then(|| self.waiting.pop_front())??;
        self.outstanding += 1;
        Some((DeliveryToken { offset, generation: self.generation }, message))
    }

    /// The application is done with a delivery, one way or the other.
    pub(super) fn settle(&mut self, token: DeliveryToken, is_acknowledged: bool) {
        self.outstanding -= 1;
        if is_acknowledged && token.generation == self.generation {
            self.bytes -= self.unacknowledged.remove(&token.offset).unwrap_or(0);
        }
    }

    /// Has a message that was settled but not acknowledged delivered next.
    pub(super) fn put_back(&mut self, token: DeliveryToken, message: M) {
        if self.admits(token) {
            self.waiting.push_front((token.offset, message));
        }
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.outstanding > 0
    }

    /// How many messages are unacknowledged, and their bytes.
    pub(super) fn held(&self) -> (usize, usize) {
        (self.unacknowledged.len(), self.bytes)
    }

    /// The position, unless that is committed already.
    pub(super) fn uncommitted(&self) -> Option<QueueOffset> {
        Some(self.position()).filter(|position| self.committed != Some(*position))
    }

    /// The offset to commit: everything before it is done with.
    pub(super) fn position(&self) -> QueueOffset {
        self.unacknowledged.first_key_value().map_or(self.next, |(offset, _)| *offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Messages 10, 11 and 12, of 100 bytes each.
    fn three(messages: usize, bytes: usize, is_ordered: bool) -> OffsetTracker<u64> {
        let mut tracker = OffsetTracker::new(QueueOffset(10), Prefetch { messages, bytes }, is_ordered);
        (10..13).for_each(|offset| tracker.pulled(QueueOffset(offset), 100, offset));
        tracker
    }

    fn tokens<const N: usize>(tracker: &mut OffsetTracker<u64>) -> [DeliveryToken; N] {
        std::array::from_fn(|_| tracker.deliver().unwrap().0)
    }

    #[test]
    fn a_commit_never_passes_an_unacknowledged_message() {
        let mut tracker = three(99, 999, false);
        let [first, second, third] = tokens(&mut tracker);
        tracker.skip_to(QueueOffset(20));
        for (token, commit) in [(third, 10), (first, 11), (second, 20)] {
            tracker.settle(token, true);
            assert_eq!(tracker.position(), QueueOffset(commit));
        }
    }

    #[test]
    fn a_token_from_before_a_reset_does_not_count() {
        let mut tracker = three(99, 999, false);
        let [acknowledged, dropped] = tokens(&mut tracker);
        tracker.restart_at(QueueOffset(10));
        tracker.pulled(QueueOffset(10), 100, 10);
        tracker.settle(acknowledged, true);
        tracker.settle(dropped, false);
        tracker.put_back(dropped, 11);
        assert_eq!((tracker.position(), tracker.deliver().unwrap().1), (QueueOffset(10), 10));
        assert!(!tracker.can_deliver());
    }

    #[test]
    fn a_closed_queue_leaves_its_unacknowledged_messages_to_the_next_member() {
        let mut tracker = three(99, 999, false);
        let [first] = tokens(&mut tracker);
        tracker.close();
        assert!(tracker.is_in_use() && !tracker.can_deliver());
        tracker.settle(first, true);
        assert_eq!((tracker.is_in_use(), tracker.position()), (false, QueueOffset(11)));
    }

    #[test]
    fn in_order_nothing_overtakes_a_message_that_is_in_hand_or_resting() {
        let mut tracker = three(99, 999, true);
        let [first] = tokens(&mut tracker);
        assert!(!tracker.can_deliver());
        tracker.settle(first, false);
        assert!(!tracker.can_deliver());
        tracker.put_back(first, 10);
        let (again, message) = tracker.deliver().unwrap();
        tracker.settle(again, true);
        assert_eq!((message, tracker.deliver().unwrap().1), (10, 11));
    }

    #[test]
    fn pulling_pauses_while_too_much_is_unacknowledged() {
        for (mut tracker, room) in [(three(3, 999, false), 1), (three(99, 300, false), 97)] {
            let [_, second, _] = tokens(&mut tracker);
            assert_eq!(tracker.room(), None);
            tracker.settle(second, true);
            assert_eq!(tracker.room(), Some(room));
        }
    }
}
