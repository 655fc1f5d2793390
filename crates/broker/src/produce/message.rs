//! What a producer sends, and what it is told.

use std::net::SocketAddr;

use sprocket_protocol::properties::Properties;
use sprocket_protocol::record::Placement;
use sprocket_protocol::{MessageId, MessageIds, Millis, QueueOffset};
use sprocket_settings::BrokerSettings;

/// One message, or a batch of them for one queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewMessage<'a> {
    pub producer_group: &'a str,
    pub topic: &'a str,
    /// If `topic` does not exist, it is created like this one, with at most this many queues.
    pub default_topic: &'a str,
    pub default_topic_queues: i32,
    /// `None` leaves the choice to the broker.
    pub queue: Option<u32>,
    pub system_flags: i32,
    /// The application's own.
    pub flag: i32,
    pub born_at: Millis,
    pub properties: Properties<'a>,
    /// These two are set by a consumer that sends a message to its own retry topic.
    pub reconsume_times: i32,
    pub max_reconsume_times: Option<i32>,
    /// Whether the body is a list of messages, as [`sprocket_protocol::batch`] reads it.
    pub is_batch: bool,
    pub body: &'a [u8],
}

/// The message is appended. It is not safe, and must not be acknowledged, until it has its verdict.
#[derive(Debug)]
pub struct Receipt<'a> {
    pub ids: MessageIds,
    pub queue: u32,
    /// Of the first message. For one that is deferred, its place in the queue where it waits.
    pub queue_offset: QueueOffset,
    pub unique_key: Option<&'a str>,
    /// Set for a timer message.
    pub recall_handle: Option<String>,
    /// Those under which it was stored.
    pub settings: &'a BrokerSettings,
}

impl<'a> Receipt<'a> {
    /// A send has at least one placement, because a body that is not empty has an item or an error.
    #[inline]
    pub(super) fn new(
        placements: &[Placement],
        stored_on: SocketAddr,
        queue: u32,
        unique_key: Option<&'a str>,
        settings: &'a BrokerSettings,
    ) -> Self {
        let id = |placement: &Placement| MessageId { broker: stored_on, offset: placement.log_offset };
        let ids = MessageIds { first: id(&placements[0]), others: placements[1..].iter().map(id).collect() };
        Self { ids, queue, queue_offset: placements[0].queue_offset, unique_key, recall_handle: None, settings }
    }
}
