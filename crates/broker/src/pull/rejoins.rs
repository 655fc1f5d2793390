//! Whether a consumer's offset is of the present log, after a restart that may have lost the log's tail.
//!
//! It is, if the queue had reached it by then, or if this broker has given it to the consumer since. Otherwise it may
//! count messages that are gone, and the consumer is sent back to where the queue stood.

use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use sprocket_protocol::bodies::MessageModel;
use sprocket_protocol::requests::{Offset, UpdateConsumerOffset};
use sprocket_protocol::{QueueOffset, names};
use sprocket_remoting::PeerId;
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

/// By connection and queue, the span of the offsets that it has asked for: the first, the last, or the one at a time.
#[derive(Default)]
struct Told {
    spans: HashMap<PeerId, HashMap<QueueId, RangeInclusive<QueueOffset>>>,
    count: usize,
}

impl Rejoins {
    pub(super) fn new(store: Arc<Store>, clients: Arc<Clients>) -> Self {
        Self { store, clients, told: Mutex::default() }
    }

    /// The reply that gives this offset to a connection.
    pub(crate) fn tell(&self, peer: PeerId, topic: &str, queue: u32, offset: QueueOffset) -> Offset {
        if self.store.has_unclean_restarts() && self.store.bounds(topic, queue).end > QueueOffset(0) {
            let Told { spans, count } = &mut *self.told.lock();
            if *count < MAX_TOLD {
                let span =
                    spans.entry(peer).or_default().entry(QueueId { topic: topic.into(), queue }).or_insert_with(|| {
                        *count += 1;
                        offset..=offset
                    });
                *span = offset.min(*span.start())..=offset.max(*span.end());
            }
        }
        Offset { offset }
    }

    /// An operator's tool looks an offset up, and commits it for a group that pulls from there later.
    pub(crate) fn note_commit(&self, peer: PeerId, request: &UpdateConsumerOffset<'_>) {
        if self.told.lock().spans.contains_key(&peer) {
            let position = (request.group.into(), request.topic.into(), request.queue);
            self.doubted(peer, &position, QueueOffset(request.offset as u64));
        }
    }

    /// The reader, if it takes the queue's entries to tell whether it may pull `from` here.
    pub(super) fn doubted(&self, peer: PeerId, (group, topic, queue): &Position, from: QueueOffset) -> Option<Reader> {
        // `mqadmin` reads single messages, at offsets that its user gives.
        if !self.store.has_unclean_restarts() || **group == *names::TOOLS_GROUP {
            return None;
        }
        let roster = self.clients.roster();
        let broadcasting = roster.consumers(group).filter(|group| group.message_model == MessageModel::Broadcasting);
        let name = match broadcasting.and_then(|group| group.members.get(&peer)) {
            Some(consumer) => format!("{group}@{}", consumer.member.client_id).into(),
            None => group.clone(),
        };
        drop(roster);
        let reader =
            Some(Reader { name, topic: topic.clone(), queue: *queue }).filter(|it| self.store.must_rejoin(it))?;
        let (told, id) = (self.told.lock(), QueueId { topic: topic.clone(), queue: *queue });
        let was_told = told.spans.get(&peer).and_then(|spans| spans.get(&id)).is_some_and(|span| span.contains(&from));
        drop(told);
        if was_told {
            self.store.note_rejoined(&reader, clock::now());
        }
        (!was_told).then_some(reader)
    }

    pub(super) fn disconnected(&self, peer: PeerId) {
        let Told { spans, count } = &mut *self.told.lock();
        *count -= spans.remove(&peer).map_or(0, |spans| spans.len());
    }
}
