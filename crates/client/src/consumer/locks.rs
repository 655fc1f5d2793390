//! An ordered consumer's locks, by which one member of a group at a time reads a queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use sprocket_protocol::bodies::QueueClaim;
use sprocket_protocol::requests::{LockQueues, UnlockQueues};
use tokio::time::timeout;

use super::{Context, ProcessQueues};
use crate::remote::Remote;
use crate::{Error, Queue};

/// A broker keeps a lock for 60 s. The rest is for a message that is delivered at the last moment.
const LEASE_DURATION: Duration = Duration::from_secs(30);

pub(super) struct Locks {
    context: Arc<Context>,
    /// Noted before they are asked for, so that a request which is cut short leaves no lock behind.
    claimed: BTreeMap<Queue, Arc<Remote>>,
}

/// The locks that were granted, and until when each is trusted.
pub(super) type Leases = BTreeMap<Queue, Instant>;

impl Locks {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context, claimed: BTreeMap::new() }
    }

    /// Takes or renews each queue's lock, at its master. Each has its new lease as soon as its own master answers.
    pub(super) async fn lock(
        &mut self,
        queues: Vec<(Queue, Arc<Remote>)>,
        process_queues: &ProcessQueues,
        max_wait: Duration,
        errors: &mut Vec<Error>,
    ) -> Leases {
        self.claimed.extend(queues.iter().cloned());
        let (until, mut leases) = (Instant::now() + LEASE_DURATION, Leases::new());
        let requests: Vec<_> = self
            .claims(queues)
            .map(|(master, claim)| lock_at(master, claim, until, process_queues, max_wait))
            .collect();
        for answer in join_all(requests).await {
            match answer {
                Ok(granted) => leases.extend(granted.into_iter().map(|queue| (queue, until))),
                Err(error) => errors.push(error),
            }
        }
        leases
    }

    /// A lock that cannot be given back lapses by itself.
    pub(super) async fn unlock_all_but(&mut self, max_wait: Duration, is_kept: impl Fn(&Queue) -> bool) {
        let spare = self.claimed.iter().filter(|(queue, _)| !is_kept(queue));
        let spare = spare.map(|(queue, master)| (queue.clone(), master.clone())).collect();
        let requests: Vec<_> = self.claims(spare).map(|(master, claim)| (master, UnlockQueues { claim })).collect();
        let _ = timeout(max_wait, join_all(requests.iter().map(|(master, request)| master.call(request)))).await;
        self.claimed.retain(|queue, _| is_kept(queue));
    }

    /// One for each master.
    fn claims(&self, queues: Vec<(Queue, Arc<Remote>)>) -> impl Iterator<Item = (Arc<Remote>, QueueClaim)> {
        let (client_id, consumer_group) = (self.context.id.clone(), self.context.group.clone());
        let (empty, mut claims) = (QueueClaim { client_id, consumer_group, mq_set: Vec::new() }, BTreeMap::new());
        for (queue, master) in queues {
            claims.entry(master.address().to_owned()).or_insert_with(|| (master, empty.clone())).1.mq_set.push(queue.0);
        }
        claims.into_values()
    }
}

/// Returns the queues that one master grants.
async fn lock_at(
    master: Arc<Remote>,
    claim: QueueClaim,
    until: Instant,
    process_queues: &ProcessQueues,
    max_wait: Duration,
) -> Result<BTreeSet<Queue>, Error> {
    let request = LockQueues { claim };
    let locked = timeout(max_wait, master.call(&request)).await.map_err(|_| master.timeout_error())??;
    let granted: BTreeSet<_> = locked.queues.into_iter().map(Queue).collect();
    for process_queue in request.claim.mq_set.iter().filter_map(|queue| process_queues.get(&Queue(queue.clone()))) {
        // After a refusal or a lapse another member may have been reading, so what we know of the queue is stale.
        let is_ours = granted.contains(&process_queue.queue);
        process_queue.update(|state| {
            state.lease = Some(if is_ours && !state.is_lease_expired() { until } else { Instant::now() })
        });
    }
    Ok(granted)
}
