//! Sends a consumer's first commit for a topic to each broker alone.
//!
//! Apache creates a group's table of offsets in a topic without a lock. If the first commits overlap, it acknowledges
//! all of them and can keep only some, so the others' messages would be delivered again.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use sprocket_protocol::Name;
use tokio::sync::OnceCell;

use crate::Queue;

/// By broker and topic. A cell is set once the first commit has ended, even in failure, so that a silent broker
/// costs two timeouts and not one for each queue.
#[derive(Default)]
pub(super) struct FirstCommits(BTreeMap<(Name, Name), Arc<OnceCell<()>>>);

impl FirstCommits {
    /// Makes `commit` wait while the first one for its broker and topic is under way.
    pub(super) fn in_turn<F: Future>(&mut self, queue: &Queue, commit: F) -> impl Future<Output = F::Output> + use<F> {
        let first = Arc::clone(self.0.entry((queue.0.broker_name.clone(), queue.0.topic.clone())).or_default());
        async move {
            let (mut commit, mut outcome) = (pin!(commit), None);
            first.get_or_init(|| async { outcome = Some(commit.as_mut().await) }).await;
            match outcome {
                Some(outcome) => outcome,
                None => commit.await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[test]
    fn only_the_first_commit_of_the_same_broker_and_topic_is_waited_for() {
        let (mut commits, (answer, answered)) = (FirstCommits::default(), oneshot::channel());
        let mut first = pin!(commits.in_turn(&Queue::new("t", "a", 0), answered));
        let mut slow = pin!(commits.in_turn(&Queue::new("t", "a", 1), pending::<()>()));
        let mut quick = pin!(commits.in_turn(&Queue::new("t", "a", 2), ready(2)));
        assert_eq!(first.as_mut().now_or_never(), None);
        assert_eq!(slow.as_mut().now_or_never(), None);
        assert_eq!(quick.as_mut().now_or_never(), None);
        for other in [Queue::new("t", "b", 0), Queue::new("u", "a", 0)] {
            assert_eq!(commits.in_turn(&other, ready(3)).now_or_never(), Some(3));
        }

        answer.send(1).unwrap();
        assert_eq!(first.now_or_never(), Some(Ok(1)));
        assert_eq!(slow.now_or_never(), None);
        assert_eq!(quick.now_or_never(), Some(2));
    }
}
