//! For a group that has gone over from POP to pull: the messages that it has not acknowledged, and that no offset leads
//! to any more. They go into its ordinary retry topic once they are due.

use std::collections::BTreeSet;
use std::sync::Arc;

use sprocket_protocol::{Name, names};
use sprocket_store::{PendingMessage, Store};

use crate::catalog::topics::Topics;
use crate::clock;
use crate::commit::appender::Appender;
use crate::consume::offsets::pull_offsets::PullOffsets;
use crate::consume::pop::waiting::WaitingPops;
use crate::error::Result;

pub(crate) struct BeyondPull {
    pub(crate) store: Arc<Store>,
    pub(crate) appender: Arc<Appender>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) pull_offsets: Arc<PullOffsets>,
    pub(crate) waiting: Arc<WaitingPops>,
}

impl BeyondPull {
    /// May wait for the disk.
    pub(crate) fn move_due(&self) {
        if !self.store.is_leading() {
            return;
        }
        let (now, mut failure) = (clock::now_for(&self.store), None);
        let steady_now = now - self.store.skew();
        let is_pulled = |group: &Name, topic: &str| {
            !self.pull_offsets.get(group, &topic.into()).is_empty() && !self.waiting.has_any(group, topic)
        };
        let mut held_up = BTreeSet::new();
        self.store.each_beyond_pull(is_pulled, |pending| {
            let PendingMessage { group, topic, queue, lease, .. } = pending.clone();
            let order = lease.message_group.is_ordered().then_some((group, topic, queue, lease.message_group));
            if lease.is_invisible(steady_now) || order.as_ref().is_some_and(|order| held_up.contains(order)) {
                return held_up.extend(order);
            }
            let moved = || -> Result<()> {
                let retry_topic = names::retry_topic(&pending.group);
                self.topics.ensure(&retry_topic, 1)?;
                self.store.move_pending(&pending, &retry_topic, now)?;
                self.appender.wake_commit_task();
                Ok(())
            };
            if let Err(cause) = moved() {
                failure = Some(cause);
                held_up.extend(order);
            }
        });
        failure.inspect(|cause| tracing::warn!("a popped message cannot go into its group's retry topic yet: {cause}"));
    }
}
