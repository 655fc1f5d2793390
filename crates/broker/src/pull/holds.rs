//! Long polling: the pulls that are waiting for a message.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use foldhash::HashMap;
use sprocket_remoting::PeerId;
use sprocket_store::QueueId;

use super::OpenPull;

const MAX_PER_CONNECTION: usize = 1 << 16;
const MAX_IN_ALL: usize = 1 << 18;

/// When a pull's time is up, and a number that tells it from others.
type Ticket = (Instant, u64);

/// A message, a hang-up and the clock each find their pulls without a look at the rest.
#[derive(Default)]
pub(super) struct Holds {
    pulls: BTreeMap<Ticket, OpenPull>,
    by_queue: HashMap<QueueId, BTreeSet<Ticket>>,
    by_peer: HashMap<PeerId, OfPeer>,
    weight: usize,
    issued: u64,
}

#[derive(Default)]
struct OfPeer {
    tickets: BTreeSet<Ticket>,
    weight: usize,
}

impl Holds {
    /// Gives the pull back if there is no room for it.
    pub(super) fn insert(&mut self, until: Instant, pull: OpenPull) -> Option<OpenPull> {
        let (peer, weight) = (pull.responder.peer().id, weight_of(&pull));
        let of_peer = self.by_peer.get(&peer).map_or(0, |of_peer| of_peer.weight);
        if of_peer + weight > MAX_PER_CONNECTION || self.weight + weight > MAX_IN_ALL {
            return Some(pull);
        }
        let (ticket, of_peer) = ((until, self.issued), self.by_peer.entry(peer).or_default());
        self.issued += 1;
        self.weight += weight;
        of_peer.weight += weight;
        of_peer.tickets.insert(ticket);
        self.by_queue.entry(pull.queue()).or_default().insert(ticket);
        self.pulls.insert(ticket, pull);
        None
    }

    pub(super) fn take_on(&mut self, queues: &[QueueId]) -> Vec<OpenPull> {
        if self.pulls.is_empty() {
            return Vec::new();
        }
        self.take(queues.iter().filter_map(|queue| self.by_queue.get(queue)).flatten().copied().collect())
    }

    pub(super) fn take_on_topic(&mut self, topic: &str) -> Vec<OpenPull> {
        let queues = self.by_queue.iter().filter(|(queue, _)| *queue.topic == *topic);
        self.take(queues.flat_map(|(_, tickets)| tickets).copied().collect())
    }

    pub(super) fn take_of(&mut self, peer: PeerId) -> Vec<OpenPull> {
        self.take(self.by_peer.get(&peer).into_iter().flat_map(|of_peer| &of_peer.tickets).copied().collect())
    }

    pub(super) fn take_expired(&mut self, now: Instant) -> Vec<OpenPull> {
        self.take(self.pulls.keys().take_while(|(until, _)| *until <= now).copied().collect())
    }

    fn take(&mut self, tickets: Vec<Ticket>) -> Vec<OpenPull> {
        tickets.iter().filter_map(|ticket| self.remove(ticket)).collect()
    }

    fn remove(&mut self, ticket: &Ticket) -> Option<OpenPull> {
        let pull = self.pulls.remove(ticket)?;
        self.weight -= weight_of(&pull);
        if let Entry::Occupied(mut tickets) = self.by_queue.entry(pull.queue()) {
            tickets.get_mut().remove(ticket);
            if tickets.get().is_empty() {
                tickets.remove();
            }
        }
        if let Entry::Occupied(mut of_peer) = self.by_peer.entry(pull.responder.peer().id) {
            of_peer.get_mut().tickets.remove(ticket);
            of_peer.get_mut().weight -= weight_of(&pull);
            if of_peer.get().tickets.is_empty() {
                of_peer.remove();
            }
        }
        Some(pull)
    }
}

/// About the memory that a pull takes, in units of one without an expression of its own.
fn weight_of(pull: &OpenPull) -> usize {
    1 + pull.own_expression / 32
}
