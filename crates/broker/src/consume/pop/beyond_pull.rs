//! For a group that has gone over from POP to pull: the messages that it has not acknowledged, and that no offset leads
//! to any more. They go into its ordinary retry topic once they are due.

use std::sync::Arc;

use sprocket_protocol::names;
use sprocket_store::Store;

use crate::catalog::topics::Topics;
use crate::clock;
use crate::commit::appender::Appender;
use crate::consume::offsets::pull_offsets::PullOffsets;
use crate::error::Result;

pub(crate) struct BeyondPull {
    pub(crate) store: Arc<Store>,
    pub(crate) appender: Arc<Appender>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) pull_offsets: Arc<PullOffsets>,
}

impl BeyondPull {
    /// May wait for the disk.
    pub(crate) fn move_due(&self) {
        if !self.store.is_leading() {
            return;
        }
        let (now, mut failure) = (clock::now_for(&self.store), None);
        let steady_now = now - self.store.skew();
        let is_pulled = |group: &_, topic: &str| !self.pull_offsets.get(group, &topic.into()).is_empty();
        self.store.each_beyond_pull(is_pulled, |pending| {
            let moved = || -> Result<()> {
                let retry_topic = names::retry_topic(&pending.group);
                self.topics.ensure(&retry_topic, 1)?;
                self.store.move_pending(&pending, &retry_topic, now)?;
                self.appender.wake_commit_task();
                Ok(())
            };
            failure = (!pending.lease.is_invisible(steady_now)).then(moved).and_then(Result::err).or(failure.take());
        });
        failure.inspect(|cause| tracing::warn!("a popped message cannot go into its group's retry topic yet: {cause}"));
    }
}
