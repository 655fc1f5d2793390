//! How far one queue has been pulled, acknowledged and committed.

use std::collections::BTreeSet;

use sprocket_protocol::QueueOffset;

/// Pulling pauses at this many, so that an application that never acknowledges cannot exhaust memory.
const MOST_UNACKNOWLEDGED: usize = 1024;

/// Stands for one pulled message until it is acknowledged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub(super) offset: QueueOffset,
    generation: u64,
}

#[derive(Debug)]
pub(super) struct Progress {
    /// Where the next pull starts.
    next: QueueOffset,
    unacknowledged: BTreeSet<QueueOffset>,
    committed: Option<QueueOffset>,
    /// Goes up when the messages pulled so far stop counting.
    generation: u64,
}

impl Progress {
    pub(super) fn new(start: QueueOffset) -> Self {
        Self { next: start, unacknowledged: BTreeSet::new(), committed: None, generation: 0 }
    }

    pub(super) fn next(&self) -> QueueOffset {
        self.next
    }

    pub(super) fn has_room(&self) -> bool {
        self.unacknowledged.len() < MOST_UNACKNOWLEDGED
    }

    pub(super) fn pulled(&mut self, offset: QueueOffset) -> Ticket {
        self.unacknowledged.insert(offset);
        self.skip_to(offset + 1);
        Ticket { offset, generation: self.generation }
    }

    /// There is nothing more for us before `offset`.
    pub(super) fn skip_to(&mut self, offset: QueueOffset) {
        self.next = self.next.max(offset);
    }

    /// Goes on from `offset`, and voids every ticket.
    pub(super) fn restart_at(&mut self, offset: QueueOffset) {
        *self = Self { generation: self.generation + 1, committed: self.committed, ..Self::new(offset) };
    }

    /// Voids every ticket, without passing any message that is not acknowledged.
    pub(super) fn abandon(&mut self) {
        self.restart_at(self.position());
    }

    pub(super) fn honours(&self, ticket: Ticket) -> bool {
        ticket.generation == self.generation
    }

    pub(super) fn acknowledge(&mut self, ticket: Ticket) {
        if self.honours(ticket) {
            self.unacknowledged.remove(&ticket.offset);
        }
    }

    /// The offset to commit, unless the broker has it already.
    pub(super) fn uncommitted(&self) -> Option<QueueOffset> {
        Some(self.position()).filter(|position| self.committed != Some(*position))
    }

    pub(super) fn set_committed(&mut self, offset: Option<QueueOffset>) {
        self.committed = offset;
    }

    fn position(&self) -> QueueOffset {
        self.unacknowledged.first().copied().unwrap_or(self.next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_three_pulled() -> (Progress, [Ticket; 3]) {
        let mut progress = Progress::new(QueueOffset(10));
        let tickets = [10, 11, 12].map(|offset| progress.pulled(QueueOffset(offset)));
        (progress, tickets)
    }

    #[test]
    fn a_commit_never_passes_an_unacknowledged_message() {
        let (mut progress, [first, second, third]) = with_three_pulled();
        progress.skip_to(QueueOffset(20));
        for (ticket, commit) in [(third, 10), (first, 11), (second, 20)] {
            progress.acknowledge(ticket);
            assert_eq!(progress.uncommitted(), Some(QueueOffset(commit)));
        }
        progress.set_committed(Some(QueueOffset(20)));
        assert_eq!(progress.uncommitted(), None);
    }

    #[test]
    fn an_acknowledgement_from_before_a_reset_does_not_count() {
        let (mut progress, [stale, ..]) = with_three_pulled();
        progress.restart_at(QueueOffset(10));
        progress.pulled(QueueOffset(10));
        progress.acknowledge(stale);
        assert_eq!(progress.uncommitted(), Some(QueueOffset(10)));
    }

    #[test]
    fn giving_up_a_queue_leaves_its_unacknowledged_messages_to_the_next_member() {
        let (mut progress, [first, second, _]) = with_three_pulled();
        progress.acknowledge(first);
        progress.abandon();
        assert!(!progress.honours(second));
        assert_eq!(progress.uncommitted(), Some(QueueOffset(11)));
    }

    #[test]
    fn pulling_pauses_while_too_much_is_unacknowledged() {
        let mut progress = Progress::new(QueueOffset(0));
        let tickets: Vec<_> = (0..1024).map(|offset| progress.pulled(QueueOffset(offset))).collect();
        assert!(!progress.has_room());
        progress.acknowledge(tickets[7]);
        assert!(progress.has_room());
    }
}
