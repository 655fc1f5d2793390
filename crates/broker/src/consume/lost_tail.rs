//! Whether a consumer's offset is of the present log, after a restart that may have lost the log's tail.
//!
//! It is, if the queue had reached it by then, or if this broker has given it to the consumer since. Otherwise it may
//! count messages that are gone, and the consumer is sent back to where the queue stood.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use sprocket_protocol::bodies::MessageModel;
use sprocket_protocol::{QueueOffset, names};
use sprocket_state::Reader;
use sprocket_store::{QueueId, Store};
use sprocket_sync::Mutex;

use crate::clients::channel::{Connection, ConnectionId};
use crate::clients::heartbeats::Clients;
use crate::clock;
use crate::consume::offsets::position::Position;

/// Beyond this many, consumers are sent back although they need not be.
const MAX_LOOKUPS: usize = 1 << 18;

pub(crate) struct LostTailCheck {
    store: Arc<Store>,
    clients: Arc<Clients>,
    lookups: Mutex<Lookups>,
}

/// The offsets that connections have asked for.
#[derive(Default)]
struct Lookups {
    connections: HashMap<ConnectionId, (IpAddr, HashMap<QueueId, Answers>)>,
    count: usize,
}

#[derive(Default)]
struct Answers {
    last: QueueOffset,
    is_first_offset: bool,
    /// A consumer that seeks asks for the queue's first offset and then its last, and may go anywhere between.
    follows_first_offset: bool,
}

impl Lookups {
    /// The very offset may have been asked for on another connection, as it is by a client that uses the VIP port.
    fn includes(&self, connection: &Connection, queue: &QueueId, offset: QueueOffset) -> bool {
        self.connections.iter().any(|(id, (address, queues))| {
            *address == connection.address.ip()
                && queues.get(queue).is_some_and(|Answers { last, follows_first_offset, .. }| {
                    offset == *last || (*id == connection.id && *follows_first_offset && offset < *last)
                })
        })
    }
}

impl LostTailCheck {
    pub(crate) fn new(store: Arc<Store>, clients: Arc<Clients>) -> Self {
        Self { store, clients, lookups: Mutex::default() }
    }

    /// Call it with each offset of a queue that a connection looks up.
    pub(crate) fn note_lookup(&self, connection: &Connection, topic: &str, queue: u32, offset: QueueOffset) {
        if let Some(bounds) = self.store.has_unclean_restarts().then(|| self.store.bounds(topic, queue))
            && bounds.end > QueueOffset(0)
            && let Lookups { connections, count: count @ ..MAX_LOOKUPS } = &mut *self.lookups.lock()
        {
            let (_, queues) =
                connections.entry(connection.id).or_insert_with(|| (connection.address.ip(), HashMap::default()));
            let id = QueueId { topic: topic.into(), queue };
            *count += usize::from(!queues.contains_key(&id));
            let answers = queues.entry(id).or_default();
            let is_first_offset = offset == bounds.start && offset < bounds.visible;
            *answers = Answers { last: offset, is_first_offset, follows_first_offset: answers.is_first_offset };
        }
    }

    /// An operator's tool looks an offset up, and commits it for a group that pulls from there later.
    pub(crate) fn note_commit(&self, connection: &Connection, position: &Position, offset: QueueOffset) {
        if self.lookups.lock().connections.contains_key(&connection.id) {
            self.unverified_reader(connection, position, offset);
        }
    }

    /// The reader, if it takes the queue's entries to tell whether it may pull `from` here.
    pub(super) fn unverified_reader(
        &self,
        connection: &Connection,
        (group, topic, queue): &Position,
        from: QueueOffset,
    ) -> Option<Reader> {
        // `mqadmin` reads single messages, at offsets that its user gives.
        if !self.store.has_unclean_restarts() || **group == *names::TOOLS_GROUP {
            return None;
        }
        let registry = self.clients.registry();
        let broadcasting = registry.consumers(group).filter(|group| group.message_model == MessageModel::Broadcasting);
        let name = match broadcasting.and_then(|group| group.members.get(&connection.id)) {
            Some(consumer) => format!("{group}@{}", consumer.client.id).into(),
            None => group.clone(),
        };
        drop(registry);
        let reader =
            Some(Reader { name, topic: topic.clone(), queue: *queue }).filter(|it| self.store.must_rejoin(it))?;
        let was_looked_up =
            self.lookups.lock().includes(connection, &QueueId { topic: topic.clone(), queue: *queue }, from);
        if was_looked_up {
            self.store.note_rejoined(&reader, clock::now());
        }
        (!was_looked_up).then_some(reader)
    }

    pub(crate) fn disconnected(&self, id: ConnectionId) {
        let Lookups { connections, count } = &mut *self.lookups.lock();
        *count -= connections.remove(&id).map_or(0, |(_, queues)| queues.len());
    }
}
