//! How far one queue has been pulled, delivered, acknowledged and committed. This touches no socket and no clock.

use std::collections::{BTreeMap, VecDeque};

use sprocket_protocol::QueueOffset;

/// While there are messages to deliver, a pull waits until it can ask for this many.
const WORTH_A_PULL: usize = 32;

/// Bounds what is unacknowledged in one queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Prefetch {
    pub(super) messages: usize,
    pub(super) bytes: usize,
}

/// Stands for one delivered message until the application is done with it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    offset: QueueOffset,
    generation: u64,
}

pub(super) struct Progress<M> {
    prefetch: Prefetch,
    is_ordered: bool,
    /// Where the next pull starts.
    next: QueueOffset,
    /// With their sizes.
    unacknowledged: BTreeMap<QueueOffset, usize>,
    bytes: usize,
    waiting: VecDeque<(QueueOffset, M)>,
    /// How many tickets are out, void ones too.
    in_hand: usize,
    /// What the keeper of offsets is known to have.
    pub(super) committed: Option<QueueOffset>,
    /// Goes up when the messages pulled so far stop counting.
    generation: u64,
    is_closed: bool,
}

impl<M> Progress<M> {
    pub(super) fn new(start: QueueOffset, prefetch: Prefetch, is_ordered: bool) -> Self {
        Self {
            prefetch,
            is_ordered,
            next: start,
            unacknowledged: BTreeMap::new(),
            bytes: 0,
            waiting: VecDeque::new(),
            in_hand: 0,
            committed: None,
            generation: 0,
            is_closed: false,
        }
    }

    /// Where to pull from, as a ticket that a restart voids.
    pub(super) fn next(&self) -> (QueueOffset, Ticket) {
        (self.next, Ticket { offset: self.next, generation: self.generation })
    }

    /// How many messages to pull now, if any.
    pub(super) fn room(&self) -> Option<usize> {
        let room = self.prefetch.messages.saturating_sub(self.unacknowledged.len());
        let least = if self.waiting.is_empty() { 1 } else { WORTH_A_PULL };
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

    /// Goes on from `offset`, and voids every ticket.
    pub(super) fn restart_at(&mut self, offset: QueueOffset) {
        let (generation, in_hand, is_closed) = (self.generation + 1, self.in_hand, self.is_closed);
        *self = Self { generation, in_hand, is_closed, ..Self::new(offset, self.prefetch, self.is_ordered) };
    }

    /// Delivers no more. What has been delivered can still be acknowledged.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.waiting.clear();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Whether messages may come in on this ticket.
    pub(super) fn admits(&self, ticket: Ticket) -> bool {
        ticket.generation == self.generation && !self.is_closed
    }

    pub(super) fn can_deliver(&self) -> bool {
        let is_its_turn = |offset| !self.is_ordered || (self.in_hand == 0 && offset == self.position());
        self.waiting.front().is_some_and(|(offset, _)| is_its_turn(*offset))
    }

    pub(super) fn deliver(&mut self) -> Option<(Ticket, M)> {
        let (offset, message) = self.can_deliver().then(|| self.waiting.pop_front())??;
        self.in_hand += 1;
        Some((Ticket { offset, generation: self.generation }, message))
    }

    /// The application is done with a delivery, one way or the other.
    pub(super) fn settle(&mut self, ticket: Ticket, is_acknowledged: bool) {
        self.in_hand -= 1;
        if is_acknowledged && ticket.generation == self.generation {
            self.bytes -= self.unacknowledged.remove(&ticket.offset).unwrap_or(0);
        }
    }

    /// Has a message that was settled but not acknowledged delivered next.
    pub(super) fn put_back(&mut self, ticket: Ticket, message: M) {
        if self.admits(ticket) {
            self.waiting.push_front((ticket.offset, message));
        }
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.in_hand > 0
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
    fn three(messages: usize, bytes: usize, is_ordered: bool) -> Progress<u64> {
        let mut progress = Progress::new(QueueOffset(10), Prefetch { messages, bytes }, is_ordered);
        (10..13).for_each(|offset| progress.pulled(QueueOffset(offset), 100, offset));
        progress
    }

    fn tickets<const N: usize>(progress: &mut Progress<u64>) -> [Ticket; N] {
        std::array::from_fn(|_| progress.deliver().unwrap().0)
    }

    #[test]
    fn a_commit_never_passes_an_unacknowledged_message() {
        let mut progress = three(99, 999, false);
        let [first, second, third] = tickets(&mut progress);
        progress.skip_to(QueueOffset(20));
        for (ticket, commit) in [(third, 10), (first, 11), (second, 20)] {
            progress.settle(ticket, true);
            assert_eq!(progress.position(), QueueOffset(commit));
        }
    }

    #[test]
    fn a_ticket_from_before_a_reset_does_not_count() {
        let mut progress = three(99, 999, false);
        let [acknowledged, dropped] = tickets(&mut progress);
        progress.restart_at(QueueOffset(10));
        progress.pulled(QueueOffset(10), 100, 10);
        progress.settle(acknowledged, true);
        progress.settle(dropped, false);
        progress.put_back(dropped, 11);
        assert_eq!((progress.position(), progress.deliver().unwrap().1), (QueueOffset(10), 10));
        assert!(!progress.can_deliver());
    }

    #[test]
    fn a_closed_queue_leaves_its_unacknowledged_messages_to_the_next_member() {
        let mut progress = three(99, 999, false);
        let [first] = tickets(&mut progress);
        progress.close();
        assert!(progress.is_in_use() && !progress.can_deliver());
        progress.settle(first, true);
        assert_eq!((progress.is_in_use(), progress.position()), (false, QueueOffset(11)));
    }

    #[test]
    fn in_order_nothing_overtakes_a_message_that_is_in_hand_or_resting() {
        let mut progress = three(99, 999, true);
        let [first] = tickets(&mut progress);
        assert!(!progress.can_deliver());
        progress.settle(first, false);
        assert!(!progress.can_deliver());
        progress.put_back(first, 10);
        let (again, message) = progress.deliver().unwrap();
        progress.settle(again, true);
        assert_eq!((message, progress.deliver().unwrap().1), (10, 11));
    }

    #[test]
    fn pulling_pauses_while_too_much_is_unacknowledged() {
        for (mut progress, room) in [(three(3, 999, false), 1), (three(99, 300, false), 97)] {
            let [_, second, _] = tickets(&mut progress);
            assert_eq!(progress.room(), None);
            progress.settle(second, true);
            assert_eq!(progress.room(), Some(room));
        }
    }
}
