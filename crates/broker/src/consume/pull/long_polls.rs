//! Long polling: the pulls that are waiting for a message.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use foldhash::HashMap;
use sprocket_protocol::Name;
use sprocket_store::QueueId;

use crate::clients::channel::ConnectionId;
use crate::commit::arrivals::Arrivals;
use crate::consume::pull::open_pull::{OpenPull, Pull};

const MAX_PER_CONNECTION: usize = 1 << 16;
const MAX_IN_ALL: usize = 1 << 18;

/// When a pull's time is up, and a serial number that tells it from others.
type Key = (Instant, u64);

/// One network thread's. A message, a hang-up and the clock each find their pulls without a look at the rest.
pub(super) struct LongPolls {
    thread: usize,
    arrivals: Arc<Arrivals>,
    /// Of all threads' pulls together.
    weight: Arc<AtomicUsize>,
    pulls: BTreeMap<Key, OpenPull>,
    /// Each pull's deadline, by its topic, then its queue and serial number.
    by_topic: HashMap<Name, BTreeMap<(u32, u64), Instant>>,
    by_connection: HashMap<ConnectionId, OfConnection>,
    next_serial: u64,
}

#[derive(Default)]
struct OfConnection {
    keys: BTreeSet<Key>,
    weight: usize,
}

impl LongPolls {
    pub(super) fn per_thread(threads: usize, arrivals: &Arc<Arrivals>) -> impl Iterator<Item = Self> {
        let weight = Arc::<AtomicUsize>::default();
        (0..threads).map(move |thread| {
            let (pulls, by_topic, by_connection) = Default::default();
            let (arrivals, weight) = (arrivals.clone(), weight.clone());
            Self { thread, arrivals, weight, pulls, by_topic, by_connection, next_serial: 0 }
        })
    }

    /// Gives the pull back if there is no room for it.
    pub(super) fn insert(&mut self, until: Instant, open: OpenPull) -> Option<OpenPull> {
        let (connection, weight, (_, topic, queue)) =
            (open.pull.connection.id, weight_of(&open.pull), &open.pull.position);
        let of_connection = self.by_connection.get(&connection).map_or(0, |of_connection| of_connection.weight);
        let add = |in_all| Some(in_all + weight).filter(|sum| *sum <= MAX_IN_ALL);
        if of_connection + weight > MAX_PER_CONNECTION
            || self.weight.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_err()
        {
            return Some(open);
        }
        let (serial, of_connection) = (self.next_serial, self.by_connection.entry(connection).or_default());
        self.next_serial += 1;
        self.arrivals.watch(self.thread, QueueId { topic: topic.clone(), queue: *queue });
        of_connection.weight += weight;
        of_connection.keys.insert((until, serial));
        self.by_topic.entry(topic.clone()).or_default().insert((*queue, serial), until);
        self.pulls.insert((until, serial), open);
        None
    }

    pub(super) fn take_on(&mut self, queues: &[QueueId]) -> Vec<OpenPull> {
        let waiting = queues.iter().filter_map(|QueueId { topic, queue }| {
            Some(self.by_topic.get(topic)?.range((*queue, 0)..=(*queue, u64::MAX)))
        });
        self.take(waiting.flatten().map(key_of).collect())
    }

    pub(super) fn take_on_topic(&mut self, topic: &str) -> Vec<OpenPull> {
        self.take(self.by_topic.get(topic).into_iter().flatten().map(key_of).collect())
    }

    pub(super) fn take_of(&mut self, connection: ConnectionId) -> Vec<OpenPull> {
        self.take(self.by_connection.get(&connection).into_iter().flat_map(|of| &of.keys).copied().collect())
    }

    pub(super) fn take_expired(&mut self, now: Instant) -> Vec<OpenPull> {
        self.take(self.pulls.keys().take_while(|(until, _)| *until <= now).copied().collect())
    }

    fn take(&mut self, keys: Vec<Key>) -> Vec<OpenPull> {
        keys.iter().filter_map(|key| self.remove(key)).collect()
    }

    fn remove(&mut self, key @ (_, serial): &Key) -> Option<OpenPull> {
        let open = self.pulls.remove(key)?;
        let (weight, (_, topic, queue)) = (weight_of(&open.pull), &open.pull.position);
        self.weight.fetch_sub(weight, Ordering::Relaxed);
        if let Entry::Occupied(mut of_topic) = self.by_topic.entry(topic.clone()) {
            of_topic.get_mut().remove(&(*queue, *serial));
            if of_topic.get().range((*queue, 0)..=(*queue, u64::MAX)).next().is_none() {
                self.arrivals.unwatch(self.thread, QueueId { topic: topic.clone(), queue: *queue });
            }
            if of_topic.get().is_empty() {
                of_topic.remove();
            }
        }
        if let Entry::Occupied(mut of_connection) = self.by_connection.entry(open.pull.connection.id) {
            of_connection.get_mut().keys.remove(key);
            of_connection.get_mut().weight -= weight;
            if of_connection.get().keys.is_empty() {
                of_connection.remove();
            }
        }
        Some(open)
    }
}

fn key_of(((_, serial), until): (&(u32, u64), &Instant)) -> Key {
    (*until, *serial)
}

/// About the memory that a pull takes, in units of one without an expression of its own.
fn weight_of(pull: &Pull) -> usize {
    1 + pull.own_expression / 32
}
