//! One telemetry stream, which is the broker's channel to a client.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use bytes::Bytes;
use sprocket_access::Caller;
use sprocket_broker::{Broker, Client, ClientChannel, ConnectionId, Protocol};
use sprocket_protocol::record::{Message, Placement};
use sprocket_protocol::{Language, Millis, Name, Need};
use sprocket_state::CommittedOffsets;
use sprocket_sync::Mutex;
use tokio::sync::Notify;

use super::membership::Membership;
use crate::cluster::messaging::Origin;
use crate::failure::Result;
use crate::http2::connection::Connection;
use crate::http2::replies::{Messages, Replies};
use crate::messages::handles::TransactionId;
use crate::messages::outgoing::{self, Body, MAX_QUICK_EXPANSION};
use crate::proto::{CheckTransaction, Resource, Status, TelemetryCommand};

pub(crate) struct Session {
    pub(crate) replies: Mutex<Replies>,
    /// With an id of its own, because several clients can share a connection.
    ends: sprocket_broker::Connection,
    pub(crate) connection: Arc<Connection>,
    caller: Caller,
    language: Language,
    broker_name: Name,
    /// `None` until the client has sent its settings, and after it has said goodbye.
    membership: Mutex<Option<Arc<Membership>>>,
    /// A consumer of lite topics must not be given their parent's messages instead.
    pub(crate) is_lite: AtomicBool,
    pub(super) has_changed: Notify,
    pub(super) has_lost_relay: Notify,
}

impl Session {
    pub(crate) fn new(
        id: ConnectionId,
        origin: &Origin,
        language: Language,
        broker: &Broker,
        replies: Replies,
    ) -> Self {
        Self {
            replies: Mutex::new(replies),
            ends: sprocket_broker::Connection { id, ..origin.connection.ends },
            connection: origin.connection.clone(),
            caller: origin.caller.clone(),
            language,
            broker_name: broker.identity.name.clone(),
            membership: Mutex::default(),
            is_lite: false.into(),
            has_changed: Notify::new(),
            has_lost_relay: Notify::new(),
        }
    }

    pub(super) fn membership(&self) -> Option<Arc<Membership>> {
        self.membership.lock().clone()
    }

    pub(crate) fn join(self: &Arc<Self>, membership: Membership, broker: &Broker) -> Result<()> {
        let mut present = self.membership.lock();
        // Or one stream could join any number of groups.
        if present.as_ref().is_some_and(|present| present.consumer_group() != membership.consumer_group()) {
            broker.disconnected(self.ends.id);
        }
        *present = Some(Arc::new(membership.after(present.as_deref())));
        drop(present);
        self.has_changed.notify_one();
        self.register(broker)
    }

    pub(super) fn publish_to(&self, topic: &str) {
        let mut present = self.membership.lock();
        if let Some(larger) = present.as_ref().and_then(|membership| membership.publishing_to(topic)) {
            *present = Some(Arc::new(larger));
            self.has_changed.notify_one();
        }
    }

    pub(crate) fn leave(&self, broker: &Broker) {
        let mut present = self.membership.lock();
        *present = None;
        broker.disconnected(self.ends.id);
        self.has_changed.notify_one();
    }

    /// Tells this broker's registry, as a remoting client's heartbeat would.
    pub(super) fn register(self: &Arc<Self>, broker: &Broker) -> Result<()> {
        // It is held throughout, so that a goodbye on another thread cannot come in between.
        let present = self.membership.lock();
        let (Some(Membership { heartbeat, release, .. }), Some(_share)) =
            (present.as_deref(), broker.quiesce.try_share(self.connection.thread))
        else {
            return Ok(());
        };
        let client = Client {
            connection: self.ends,
            channel: self.clone(),
            caller: self.caller.clone(),
            id: heartbeat.client_id.clone(),
            protocol: Protocol::Grpc,
            language: release.language,
            version: release.version,
            seen_at: Instant::now(),
        };
        Ok(broker.clients.heartbeat(&client, heartbeat).map(drop)?)
    }

    pub(crate) fn push(&self, command: &TelemetryCommand) -> Result<(), &'static str> {
        if self.connection.unread.is_backed_up() {
            return Err("the client is not reading what it is sent");
        }
        self.replies.lock().send(Messages::of(command)).then_some(()).ok_or("the client has disconnected")
    }

    /// Asks a producer what became of a transaction.
    pub(super) fn check(
        &self,
        message: &Message<'_>,
        half: Placement,
        transaction: &TransactionId,
    ) -> Result<(), &'static str> {
        // Another broker has not checked this, if it trusts this one's address.
        self.caller.check(Need::Publish(message.topic)).map_err(|_| "its account may not publish to the topic")?;
        let body = Body::new(message.system_flags, Bytes::copy_from_slice(message.body.bytes), MAX_QUICK_EXPANSION);
        let message = outgoing::message(message, half, body, Resource::named(message.topic), self.language);
        let check_transaction = Some(CheckTransaction { message, transaction_id: transaction.to_string() });
        self.push(&TelemetryCommand { status: Some(Status::ok()), settings: None, check_transaction })
    }
}

/// A gRPC consumer has neither a share of the queues nor offsets of its own, so two of these need no action.
impl ClientChannel for Session {
    fn notify_rebalance(&self, _: &str) -> Result<(), String> {
        Ok(())
    }

    fn check_transaction(&self, message: &Message<'_>, half: Placement) -> Result<(), String> {
        let Placement { queue_offset, log_offset, .. } = half;
        Ok(self.check(message, half, &TransactionId { broker: self.broker_name.clone(), queue_offset, log_offset })?)
    }

    fn reset_offsets(&self, _: &CommittedOffsets, _: Option<Millis>) -> Result<(), String> {
        Ok(())
    }
}
