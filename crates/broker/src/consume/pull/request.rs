//! What a consumer pulls, and how it is answered.

use std::time::Duration;

use bytes::Bytes;
use sprocket_protocol::QueueOffset;

use crate::consume::pull::outcome::PullStatus;
use crate::consume::reply_limits::ReplyLimits;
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

/// Takes one pull's answer, on any thread.
pub trait PullResponder: ReplyLimits {
    fn answer(self, result: Result<PullResult>)
    where
        Self: Sized;
}
