//! What a consumer pops, and how it is answered.

use std::time::Duration;

use sprocket_protocol::Millis;
use sprocket_store::PoppedMessage;

use crate::consume::reply_limits::ReplyLimits;
use crate::error::Result;

#[derive(Clone, Copy, Debug)]
pub struct PopRequest<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    /// `None` for any.
    pub queue: Option<u32>,
    pub purpose: PopPurpose,
    pub max_messages: usize,
    pub is_ordered: bool,
    /// Where a group with no offset begins. Otherwise that is at the end, unless the queue is young.
    pub starts_at_first: bool,
    /// `TAG` or `SQL92`, and the expression.
    pub filter: Option<(&'a str, &'a str)>,
    /// An ordered pop that repeats this is given the same messages again.
    pub attempt_id: Option<&'a str>,
    /// How long to wait for a message, if there is none.
    pub wait: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PopPurpose {
    Lease {
        invisible_for: Millis,
    },
    /// To see the messages that a pop would get.
    Peek,
    /// To know whether it would get any.
    Notice,
}

#[derive(Debug, Default)]
pub struct PopResult {
    /// Each queue's are in the order in which they are to be consumed.
    pub messages: Vec<PoppedMessage>,
    /// The time that their receipts bear.
    pub popped_at: Millis,
    /// Whether the front end must [hold](crate::Writer::hold_for_change) the answer until it has a verdict.
    pub needs_verdict: bool,
    /// How many messages the group has yet to look at.
    pub unseen: u64,
    /// For a notice. It may be true although the filter will reject them all.
    pub has_message: bool,
}

/// Takes one pop's answer, on any thread, under the share with which its messages were leased.
pub trait PopResponder: ReplyLimits {
    fn answer(self: Box<Self>, result: Result<PopResult>);
}
