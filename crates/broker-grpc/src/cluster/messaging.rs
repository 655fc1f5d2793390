//! What a call can ask of a master, whichever broker that is.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use sprocket_access::{Account, Caller};
use sprocket_broker::{ExtensionKind, NewMessage, PopRequest};
use sprocket_net::Reservation;
use sprocket_protocol::bodies::GroupConfig;
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use tokio::time::Instant;

use crate::failure::Result;
use crate::http2::connection::Connection;
use crate::messages::handles::{Lease, TransactionId};
use crate::messages::topic_type::TopicType;

pub(crate) type Answer<'a, T> = BoxFuture<'a, Result<T>>;

/// On whose behalf a master is asked.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) connection: Arc<Connection>,
    /// The network thread on which it is asked.
    pub(crate) thread: usize,
    pub(crate) caller: Caller,
    /// Another broker is asked in this account's name, and applies its own rules to that.
    pub(crate) account: Option<Arc<Account>>,
    /// An answer is of no use after this.
    pub(crate) deadline: Instant,
}

/// Where a message went, or the first of a batch.
#[derive(Default)]
pub(crate) struct Stored {
    pub(crate) queue_offset: QueueOffset,
    pub(crate) log_offset: LogOffset,
    pub(crate) recall_handle: Option<String>,
}

#[derive(Default)]
pub(crate) struct Leased {
    pub(crate) messages: Vec<LeasedMessage>,
    /// For their reply.
    pub(crate) memory: Option<Reservation>,
}

pub(crate) struct LeasedMessage {
    pub(crate) record: Bytes,
    pub(crate) lease: Lease,
    pub(crate) redeliveries: u32,
}

pub(crate) struct Decision<'a> {
    pub(crate) topic: &'a str,
    pub(crate) transaction: &'a TransactionId,
    pub(crate) message_id: &'a str,
    pub(crate) commits: bool,
    pub(crate) answers_check: bool,
}

/// A write is answered only once it is as safe as that master's settings promise.
pub(crate) trait Messaging: Send + Sync {
    fn topic_type<'a>(&'a self, origin: &'a Origin, topic: &'a str) -> Answer<'a, TopicType>;

    /// A group that does not exist has the default settings.
    fn group<'a>(&'a self, origin: &'a Origin, group: &'a str) -> Answer<'a, Arc<GroupConfig>>;

    fn send<'a>(&'a self, origin: &'a Origin, message: &'a NewMessage<'a>) -> Answer<'a, Stored>;

    fn end_transaction<'a>(&'a self, origin: &'a Origin, decision: &'a Decision<'a>) -> Answer<'a, ()>;

    /// Returns the message's id.
    fn recall<'a>(&'a self, origin: &'a Origin, topic: &'a str, handle: &'a str) -> Answer<'a, String>;

    /// It may still return messages after `is_cancelled` is set.
    fn pop<'a>(
        &'a self,
        origin: &'a Origin,
        request: &'a PopRequest<'a>,
        is_cancelled: &'a Arc<AtomicBool>,
    ) -> Answer<'a, Leased>;

    fn ack<'a>(&'a self, origin: &'a Origin, lease: &'a Lease) -> Answer<'a, ()>;

    /// Hides the message for this long from now, and returns its lease from then on.
    fn extend<'a>(
        &'a self,
        origin: &'a Origin,
        lease: &'a Lease,
        invisible_for: Millis,
        kind: ExtensionKind,
    ) -> Answer<'a, Lease>;

    /// Stores a copy of the message among its group's dead letters. The lease goes on.
    fn copy_to_dead_letters<'a>(&'a self, origin: &'a Origin, lease: &'a Lease, message_id: &'a str) -> Answer<'a, ()>;
}
