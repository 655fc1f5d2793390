//! Queue locks, by which one member of an ordered group at a time reads a queue. They are leases, kept in memory.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use sprocket_protocol::Name;
use sprocket_protocol::bodies::{LockedQueues, MessageQueue, QueueClaim};
use sprocket_sync::Mutex;

use crate::error::{ErrorKind, Result};

pub(crate) const LEASE: Duration = Duration::from_secs(60);
const MAX_LOCKS: usize = 1 << 20;
const MAX_NAME_LENGTH: usize = 512;

#[derive(Default)]
pub struct QueueLocks(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_group: HashMap<Name, HashMap<MessageQueue, Lease>>,
    count: usize,
}

struct Lease {
    owner: Name,
    until: Instant,
}

impl QueueLocks {
    /// Takes or renews each of the queues that nobody else holds.
    pub(crate) fn lock(&self, claim: QueueClaim, now: Instant) -> Result<LockedQueues> {
        let QueueClaim { client_id, consumer_group, mq_set: mut queues } = claim;
        let names = queues.iter().flat_map(|queue| [&queue.topic, &queue.broker_name]);
        if names.chain([&client_id, &consumer_group]).any(|name| name.len() > MAX_NAME_LENGTH) {
            return Err(ErrorKind::InvalidArgument.because(format_args!("a name is over {MAX_NAME_LENGTH} bytes long")));
        }
        let Table { by_group, count } = &mut *self.0.lock();
        if queues.is_empty() {
            return Ok(LockedQueues { queues });
        }
        let leases = by_group.entry(consumer_group).or_default();
        queues.retain(|queue| {
            let is_free = match leases.get(queue) {
                Some(lease) => lease.owner == client_id || lease.until <= now,
                None => *count < MAX_LOCKS,
            };
            if is_free && leases.insert(queue.clone(), Lease { owner: client_id.clone(), until: now + LEASE }).is_none()
            {
                *count += 1;
            }
            is_free
        });
        Ok(LockedQueues { queues })
    }

    pub fn unlock(&self, claim: &QueueClaim) {
        let Table { by_group, count } = &mut *self.0.lock();
        let Some(leases) = by_group.get_mut(&claim.consumer_group) else { return };
        for queue in &claim.mq_set {
            if leases.get(queue).is_some_and(|lease| lease.owner == claim.client_id) {
                leases.remove(queue);
                *count -= 1;
            }
        }
    }

    /// Whether the group consumes in order, as far as the broker can tell.
    pub(crate) fn is_holding_any(&self, group: &str, now: Instant) -> bool {
        self.0.lock().by_group.get(group).is_some_and(|leases| leases.values().any(|lease| lease.until > now))
    }

    pub(crate) fn drop_expired(&self, now: Instant) {
        let Table { by_group, count } = &mut *self.0.lock();
        by_group.retain(|_, leases| {
            leases.retain(|_, lease| lease.until > now);
            !leases.is_empty()
        });
        *count = by_group.values().map(HashMap::len).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(client: &str, queues: &[u32]) -> QueueClaim {
        let queue = |id: &u32| MessageQueue { broker_name: "b".into(), queue_id: *id, topic: "t".into() };
        QueueClaim { client_id: client.into(), consumer_group: "g".into(), mq_set: queues.iter().map(queue).collect() }
    }

    fn granted(locks: &QueueLocks, client: &str, queues: &[u32], now: Instant) -> Vec<u32> {
        locks.lock(claim(client, queues), now).unwrap().queues.iter().map(|queue| queue.queue_id).collect()
    }

    #[test]
    fn a_lock_lasts_a_minute_from_its_last_renewal() {
        let (locks, start) = (QueueLocks::default(), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(granted(&locks, "a", &[0, 1], start), [0, 1]);
        assert_eq!(granted(&locks, "a", &[0], after(30)), [0]);
        assert_eq!(granted(&locks, "b", &[0, 1, 2], after(59)), [2]);
        assert_eq!(granted(&locks, "b", &[0, 1], after(60)), [1]);
        assert_eq!(granted(&locks, "b", &[0], after(90)), [0]);
        assert!(locks.is_holding_any("g", after(149)));
        assert!(!locks.is_holding_any("g", after(150)));
    }

    #[test]
    fn only_the_owner_can_unlock() {
        let (locks, now) = (QueueLocks::default(), Instant::now());
        granted(&locks, "a", &[0], now);
        locks.unlock(&claim("b", &[0]));
        assert_eq!(granted(&locks, "b", &[0], now), [0u32; 0]);
        locks.unlock(&claim("a", &[0]));
        assert_eq!(granted(&locks, "b", &[0], now), [0]);
    }
}
