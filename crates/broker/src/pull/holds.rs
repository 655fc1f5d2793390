//! Long polling: the pulls that are waiting for a message.

use std::collections::hash_map::Entry;
use std::time::Instant;

use foldhash::HashMap;
use sprocket_remoting::PeerId;
use sprocket_store::QueueId;

use super::OpenPull;

const MOST_PER_CONNECTION: usize = 1 << 16;
const MOST_IN_ALL: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Holds {
    by_queue: HashMap<QueueId, Vec<OpenPull>>,
    weights: Weights,
    /// No pull's time is up before this.
    earliest: Option<Instant>,
}

#[derive(Default)]
struct Weights {
    by_peer: HashMap<PeerId, usize>,
    total: usize,
}

impl Holds {
    /// Gives the pull back if there is no room for it.
    pub(super) fn insert(&mut self, queue: QueueId, pull: OpenPull) -> Option<OpenPull> {
        if !self.weights.add(&pull) {
            return Some(pull);
        }
        self.earliest = self.earliest.into_iter().chain(pull.hold_until).min();
        self.by_queue.entry(queue).or_insert_with(|| Vec::with_capacity(1)).push(pull);
        None
    }

    pub(super) fn take_on(&mut self, queues: &[QueueId]) -> Vec<OpenPull> {
        if self.by_queue.is_empty() {
            return Vec::new();
        }
        let taken = queues.iter().filter_map(|queue| self.by_queue.remove(queue)).flatten();
        taken.inspect(|pull| self.weights.remove(pull)).collect()
    }

    pub(super) fn take_of(&mut self, peer: PeerId) -> Vec<OpenPull> {
        if self.weights.by_peer.contains_key(&peer) {
            self.take_if(|pull| pull.responder.peer().id == peer)
        } else {
            Vec::new()
        }
    }

    pub(super) fn take_expired(&mut self, now: Instant) -> Vec<OpenPull> {
        if self.earliest.is_none_or(|earliest| earliest > now) {
            return Vec::new();
        }
        let expired = self.take_if(|pull| pull.hold_until <= Some(now));
        self.earliest = self.by_queue.values().flatten().filter_map(|pull| pull.hold_until).min();
        expired
    }

    pub(super) fn take_if(&mut self, is_taken: impl Fn(&OpenPull) -> bool) -> Vec<OpenPull> {
        let mut taken = Vec::new();
        self.by_queue.retain(|_, pulls| {
            taken.extend(pulls.extract_if(.., |pull| is_taken(pull)));
            !pulls.is_empty()
        });
        taken.iter().for_each(|pull| self.weights.remove(pull));
        taken
    }
}

impl Weights {
    /// About the memory that a pull takes, in units of one without an expression of its own.
    fn of(pull: &OpenPull) -> usize {
        1 + pull.own_expression / 32
    }

    fn add(&mut self, pull: &OpenPull) -> bool {
        let (peer, weight) = (pull.responder.peer().id, Self::of(pull));
        let of_peer = self.by_peer.get(&peer).copied().unwrap_or(0) + weight;
        let has_room = of_peer <= MOST_PER_CONNECTION && self.total + weight <= MOST_IN_ALL;
        if has_room {
            self.by_peer.insert(peer, of_peer);
            self.total += weight;
        }
        has_room
    }

    fn remove(&mut self, pull: &OpenPull) {
        self.total -= Self::of(pull);
        if let Entry::Occupied(mut of_peer) = self.by_peer.entry(pull.responder.peer().id) {
            *of_peer.get_mut() -= Self::of(pull);
            if *of_peer.get() == 0 {
                of_peer.remove();
            }
        }
    }
}
