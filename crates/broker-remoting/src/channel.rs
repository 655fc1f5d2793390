//! A remoting connection as the broker's [`ClientChannel`].

use std::any::Any;
use std::sync::Arc;

use sprocket_broker::{Client, ClientChannel, Connection, ConnectionId, Identity, Protocol};
use sprocket_protocol::bodies::{QueueOffsets, ResetBody};
use sprocket_protocol::properties::UNIQUE_KEY;
use sprocket_protocol::record::{Message, Placement, RecordCrc};
use sprocket_protocol::requests::{CheckTransaction, NotifyConsumersChanged, PushReset};
use sprocket_protocol::{Language, MessageId, Millis, Request};
use sprocket_remoting::Peer;
use sprocket_state::CommittedOffsets;

/// In a reset, as a time it stands for the end of the queue, and as an offset for none.
pub(crate) const UNSET: i64 = -1;

pub(crate) struct RemotingChannel {
    pub(crate) peer: Arc<Peer>,
    pub(crate) language: Language,
    pub(crate) identity: Arc<Identity>,
}

#[inline]
pub(crate) fn connection(peer: &Peer) -> Connection {
    Connection { id: ConnectionId(peer.id.into()), address: peer.address, local_address: peer.local_address }
}

/// For questions that only remoting can put. `None` for a client of another front end.
pub(crate) fn peer_of(client: &Client) -> Option<Arc<Peer>> {
    let channel: &dyn Any = &*client.channel;
    channel
        .downcast_ref::<RemotingChannel>()
        .filter(|_| client.protocol == Protocol::Remoting)
        .map(|channel| channel.peer.clone())
}

pub(crate) fn offsets_by_queue(
    identity: &Identity,
    CommittedOffsets { topic, queues, .. }: &CommittedOffsets,
) -> QueueOffsets {
    QueueOffsets {
        offset_table: queues.iter().map(|(queue, offset)| (identity.queue(topic, *queue), *offset)).collect(),
    }
}

impl RemotingChannel {
    fn notify<'a>(&self, request: &impl Request<'a>) -> Result<(), String> {
        self.peer.notify(request).map_err(|cause| cause.to_string())
    }
}

impl ClientChannel for RemotingChannel {
    fn notify_rebalance(&self, group: &str) -> Result<(), String> {
        self.notify(&NotifyConsumersChanged { group })
    }

    fn check_transaction(&self, message: &Message<'_>, half: Placement) -> Result<(), String> {
        let (mut record, id) =
            (Vec::new(), MessageId { broker: message.stored_on, offset: half.log_offset }.to_string());
        message.encode(half, RecordCrc::Absent, &mut record);
        let unique_key = message.properties.get(UNIQUE_KEY).unwrap_or(&id);
        self.notify(&CheckTransaction {
            topic: message.topic,
            broker_name: &self.identity.name,
            half_queue_offset: half.queue_offset,
            half_log_offset: half.log_offset,
            unique_key,
            transaction_id: unique_key,
            offset_message_id: &id,
            record: &record,
        })
    }

    fn reset_offsets(&self, offsets: &CommittedOffsets, time: Option<Millis>) -> Result<(), String> {
        let (CommittedOffsets { group, topic, .. }, by_queue) = (offsets, offsets_by_queue(&self.identity, offsets));
        let offsets = match self.language {
            Language::Cpp => ResetBody::listed(&by_queue),
            _ => ResetBody::Keyed(by_queue),
        };
        self.notify(&PushReset { topic, group, timestamp: time.unwrap_or(UNSET), force: true, offsets })
    }
}
