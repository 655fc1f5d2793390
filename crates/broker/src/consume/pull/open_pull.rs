//! A pull that has passed its checks, and has no answer yet.

use std::sync::Arc;
use std::time::Instant;

use sprocket_access::Caller;
use sprocket_protocol::QueueOffset;

use crate::clients::channel::Connection;
use crate::clients::filter::MessageFilter;
use crate::consume::offsets::position::Position;
use crate::consume::pull::request::{PullResponder, PullResult};
use crate::error::Result;

pub(super) struct Pull {
    pub(super) position: Position,
    pub(super) requested: QueueOffset,
    /// Moves on during a long poll, over messages that the filter does not want.
    pub(super) from: QueueOffset,
    pub(super) max_messages: usize,
    pub(super) max_bytes: usize,
    pub(super) filter: Option<Arc<MessageFilter>>,
    /// The length of an expression that came with the pull, and so is kept in memory for it alone.
    pub(super) own_expression: usize,
    pub(super) wait_until: Option<Instant>,
    /// Set once it has met a damaged record.
    pub(super) repair_deadline: Option<Instant>,
    /// The replicas that the group is to pull from as a rule, and when it is far behind.
    pub(super) sources: (u64, u64),
    pub(super) caller: Caller,
    pub(super) connection: Connection,
    /// The network thread that has the connection.
    pub(super) thread: usize,
}

/// Only a pull that has to wait pays for a box.
pub(super) struct OpenPull {
    pub(super) pull: Pull,
    pub(super) responder: Box<dyn BoxedResponder>,
}

pub(super) trait BoxedResponder: PullResponder {
    fn finish(self: Box<Self>, result: Result<PullResult>);
}

impl<R: PullResponder> BoxedResponder for R {
    fn finish(self: Box<Self>, result: Result<PullResult>) {
        (*self).answer(result);
    }
}
