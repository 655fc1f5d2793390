//! Whether a consumer's offset is of the present log, after a restart that may have lost the log's tail.
//!
//! It is, if the queue had reached it by then, or if this broker has given it to the consumer since. Otherwise it may
//! count messages that are gone, and the consumer is sent back to where the queue stood.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use sprocket_protocol::bodies::MessageModel;
use sprocket_protocol::requests::{Offset, UpdateConsumerOffset};
use sprocket_protocol::{QueueOffset, names};
use sprocket_remoting::{Peer, PeerId};
use sprocket_state::Reader;
use sprocket_store::{QueueId, Store};

use crate::clients::Clients;
use crate::clock;
use crate::offsets::Position;

/// Beyond this many, consumers are sent back although they need not be.
const MAX_TOLD: usize = 1 << 18;

pub(crate) struct Rejoins {
    store: Arc<Store>,
    clients: Arc<Clients>,
    told: Mutex<Told>,
}

/// The offsets that connections have asked for.
#[derive(Default)]
struct Told {
    connections: HashMap<PeerId, (IpAddr, HashMap<QueueId, Answers>)>,
    count: usize,
}

#[derive(Default)]
struct Answers {
    last: QueueOffset,
    is_first_offset: bool,
    /// A consumer that seeks asks for the queue's first offset and then its last, and may go anywhere between.
    follows_first_offset: bool,
}

impl Told {
    /// The very offset may have been asked for on another connection, as it is by a client that uses the VIP port.
    fn includes(&self, peer: &Peer, queue: &QueueId, offset: QueueOffset) -> bool {
        self.connections.iter().any(|(id, (address, queues))| {
            *address == peer.address.ip()
                && queues.get(queue).is_some_and(|Answers { last, follows_first_offset, .. }| {
                    offset == *last || (*id == peer.id && *follows_first_offset && offset < *last)
                })
        })
    }
}

impl Rejoins {
    pub(super) fn new(store: Arc<Store>, clients: Arc<Clients>) -> Self {
        Self { store, clients, told: Mutex::default() }
    }

    /// The reply that gives this offset to a connection.
    pub(crate) fn tell(&self, peer: &Peer, topic: &str, queue: u32, offset: QueueOffset) -> Offset {
        if let Some(bounds) = self.store.has_unclean_restarts().then(|| self.store.bounds(topic, queue))
            && bounds.end > QueueOffset(0)
            && let Told { connections, count: count @ ..MAX_TOLD } = &mut *self.told.lock()
        {
            let (_, queues) = connections.entry(peer.id).or_insert_with(|| (peer.address.ip(), HashMap::default()));
            let id = QueueId { topic: topic.into(), queue };
            *count += usize::from(!queues.contains_key(&id));
            let answers = queues.entry(id).or_default();
            let is_first_offset = offset == bounds.start && offset < bounds.visible;
            *answers = Answers { last: offset, is_first_offset, follows_first_offset: answers.is_first_offset };
        }
        Offset { offset }
    }

    /// An operator's tool looks an offset up, and commits it for a group that pulls from there later.
    pub(crate) fn note_commit(&self, peer: &Peer, request: &UpdateConsumerOffset<'_>) {
        if self.told.lock().connections.contains_key(&peer.id) && names::check_group(request.group).is_ok() {
            let position = (request.group.into(), request.topic.into(), request.queue);
            self.doubted(peer, &position, QueueOffset(request.offset as u64));
        }
    }

    /// The reader, if it takes the queue's entries to tell whether it may pull `from` here.
    pub(super) fn doubted(&self, peer: &Peer, (group, topic, queue): &Position, from: QueueOffset) -> Option<Reader> {
        // `mqadmin` reads single messages, at offsets that its user gives.
        if !self.store.has_unclean_restarts() || **group == *names::TOOLS_GROUP {
            return None;
        }
        let roster = self.clients.roster();
        let broadcasting = roster.consumers(group).filter(|group| group.message_model == MessageModel::Broadcasting);
        let name = match broadcasting.and_then(|group| group.members.get(&peer.id)) {
            Some(consumer) => format!("{group}@{}", consumer.member.client_id).into(),
            None => group.clone(),
        };
        drop(roster);
        let reader =
            Some(Reader { name, topic: topic.clone(), queue: *queue }).filter(|it| self.store.must_rejoin(it))?;
        let was_told = self.told.lock().includes(peer, &QueueId { topic: topic.clone(), queue: *queue }, from);
        if was_told {
            self.store.note_rejoined(&reader, clock::now());
        }
        (!was_told).then_some(reader)
    }

    pub(super) fn disconnected(&self, peer: PeerId) {
        let Told { connections, count } = &mut *self.told.lock();
        *count -= connections.remove(&peer).map_or(0, |(_, queues)| queues.len());
    }
}
