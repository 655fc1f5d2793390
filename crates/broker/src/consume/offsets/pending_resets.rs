//! Offset resets that running consumers have yet to follow.
//!
//! The new offset is appended at once, but the queue's consumer still has the old one in memory, and keeps committing
//! it: the 4.9 and Go clients for ten seconds after they are told, and a lite pull consumer until its next message.
//! So until the consumer has followed, its pulls are redirected and its commits dropped.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use sprocket_protocol::QueueOffset;

use crate::consume::offsets::position::Position;

/// A consumer that has not pulled by then has stopped pulling, as a push consumer does when its buffer is full.
const WAIT_FOR_PULL: Duration = Duration::from_secs(3);
/// Well over the 10 s pause and 20 s to the next rebalance that the slowest clients take.
const LIFETIME: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct PendingResets(BTreeMap<Position, Reset>);

struct Reset {
    target: QueueOffset,
    stage: Stage,
    since: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Untold,
    Told,
    /// The consumer pulls from the target, but has not committed that far yet.
    Followed,
}

impl PendingResets {
    pub(crate) fn begin(&mut self, position: Position, target: QueueOffset, now: Instant) {
        self.0.insert(position, Reset { target, stage: Stage::Untold, since: now });
    }

    pub(crate) fn cancel(&mut self, position: &Position) {
        self.0.remove(position);
    }

    pub(crate) fn forget(&mut self, is_deleted: impl Fn(&Position) -> bool) {
        self.0.retain(|position, _| !is_deleted(position));
    }

    pub(crate) fn admits_commit(&mut self, position: &Position, offset: QueueOffset) -> bool {
        let Some(reset) = self.0.get(position) else { return true };
        let is_over = reset.stage == Stage::Followed && offset >= reset.target;
        if is_over {
            self.cancel(position);
        }
        is_over
    }

    /// Where a consumer that pulls `from` here has to go instead. Every pull asks, so few of them read the clock.
    pub(crate) fn redirect(
        &mut self,
        position: &Position,
        from: QueueOffset,
        now: impl FnOnce() -> Instant,
    ) -> Option<QueueOffset> {
        let reset = self.0.get_mut(position)?;
        match reset.stage {
            // Even a consumer that is there already is told, so that it drops what it has pulled and not consumed.
            Stage::Untold => reset.stage = Stage::Told,
            Stage::Told if from == reset.target => reset.stage = Stage::Followed,
            Stage::Told => {}
            Stage::Followed if from >= reset.target => reset.since = now(),
            // The application has sought back of its own accord.
            Stage::Followed => {
                self.cancel(position);
                return None;
            }
        }
        (reset.stage == Stage::Told).then_some(reset.target)
    }

    /// Ends the resets that are old or whose group has left. Returns those that no pull has come for, which the caller
    /// is to tell their consumers of.
    pub(crate) fn sweep(&mut self, is_online: impl Fn(&str) -> bool, now: Instant) -> Vec<(Position, QueueOffset)> {
        self.0.retain(|(group, ..), reset| now < reset.since + LIFETIME && is_online(group));
        let untold = self.0.iter_mut().filter(|(_, reset)| reset.stage == Stage::Untold);
        let overdue = untold.filter(|(_, reset)| now >= reset.since + WAIT_FOR_PULL).map(|(position, reset)| {
            reset.stage = Stage::Told;
            (position.clone(), reset.target)
        });
        overdue.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One queue, reset to 10.
    struct Queue {
        resets: PendingResets,
        position: Position,
        start: Instant,
    }

    impl Queue {
        fn new() -> Self {
            let (mut resets, position, start) = (PendingResets::default(), ("g".into(), "t".into(), 0), Instant::now());
            resets.begin(Position::clone(&position), QueueOffset(10), start);
            Self { resets, position, start }
        }

        fn pull(&mut self, from: u64, second: u64) -> Option<u64> {
            let now = || self.start + Duration::from_secs(second);
            self.resets.redirect(&self.position, QueueOffset(from), now).map(|target| target.0)
        }

        fn commit(&mut self, offset: u64) -> bool {
            self.resets.admits_commit(&self.position, QueueOffset(offset))
        }

        fn sweep(&mut self, is_online: bool, second: u64) -> usize {
            self.resets.sweep(|_| is_online, self.start + Duration::from_secs(second)).len()
        }
    }

    #[test]
    fn old_commits_are_dropped_until_the_consumer_pulls_from_the_target() {
        let mut queue = Queue::new();
        assert!(!queue.commit(50));
        assert_eq!([queue.pull(50, 0), queue.pull(50, 1)], [Some(10); 2]);
        assert!(!queue.commit(50));
        assert_eq!(queue.pull(10, 11), None);
        assert!(queue.commit(12));
        assert_eq!(queue.pull(3, 12), None);
        assert!(queue.commit(3));
    }

    #[test]
    fn a_skip_holds_while_an_idle_consumer_repeats_its_last_commit() {
        let mut queue = Queue::new();
        assert_eq!([queue.pull(10, 0), queue.pull(10, 0), queue.pull(10, 100)], [Some(10), None, None]);
        queue.sweep(true, 200);
        assert!(!queue.commit(4));
        assert_eq!(queue.pull(2, 201), None);
        assert!(queue.commit(3));
    }

    #[test]
    fn a_consumer_that_does_not_pull_is_told_once() {
        let mut queue = Queue::new();
        assert_eq!([queue.sweep(true, 2), queue.sweep(true, 3), queue.sweep(true, 4)], [0, 1, 0]);
        assert_eq!(queue.pull(10, 15), None);
    }

    #[test]
    fn a_reset_that_is_old_or_whose_group_has_left_has_no_further_effect() {
        for (is_online, second) in [(true, 120), (false, 1)] {
            let mut queue = Queue::new();
            assert_eq!(queue.sweep(is_online, second), 0);
            assert_eq!(queue.pull(50, second), None);
            assert!(queue.commit(50));
        }
    }
}
