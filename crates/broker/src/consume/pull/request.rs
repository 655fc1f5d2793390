//! What a consumer pulls, and how it is answered.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use sprocket_protocol::QueueOffset;

use crate::consume::pull::outcome::PullStatus;
use crate::error::Result;

#[derive(Clone, Copy, Debug)]
pub struct PullRequest<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: i32,
    /// `None` from a consumer that has no offset. It is told where the queue starts.
    pub offset: Option<QueueOffset>,
    pub max_messages: usize,
    pub filter: PullFilter<'a>,
    /// An offset to commit for the group, in the same queue.
    pub commit: Option<QueueOffset>,
    /// How long to wait for a message, if there is none.
    pub wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub enum PullFilter<'a> {
    /// `kind` is `TAG` or `SQL92`.
    Expression { kind: &'a str, expression: &'a str },
    /// The subscription in the consumer's heartbeats, which must be at least this new.
    Subscribed { version: i64 },
}

#[derive(Clone, Debug)]
pub struct PullResult {
    pub status: PullStatus,
    /// As they are stored.
    pub records: Vec<Bytes>,
    pub next_offset: QueueOffset,
    pub min_offset: QueueOffset,
    pub max_offset: QueueOffset,
    /// The replica to pull from next.
    pub suggested_broker: u64,
}

/// Takes one pull's answer, on any thread. A front end that limits the memory for its replies says so here.
pub trait PullResponder: Send + 'static {
    fn answer(self, result: Result<PullResult>)
    where
        Self: Sized;

    /// Whether the consumer is failing to read earlier answers.
    fn is_backed_up(&self) -> bool {
        false
    }

    /// Says whether the pull is queued for a thread. Counting those against their connection bounds the queues.
    fn set_queued(&mut self, _is_queued: bool) {}

    /// Records of up to this many bytes in all need no memory reserved.
    fn unreserved_bytes(&self) -> usize {
        usize::MAX
    }

    /// Whether it is worth reserving memory before records are copied, rather than after.
    fn is_memory_scarce(&self) -> bool {
        false
    }

    /// Reserves memory for records of this many bytes, and says whether there was any.
    fn reserve(&mut self, _bytes: usize) -> bool {
        true
    }

    /// The same, but waits until there is.
    fn wait_to_reserve(&mut self, _bytes: usize) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {})
    }
}
