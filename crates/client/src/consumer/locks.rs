//! An ordered consumer's locks, by which one member of a group at a time reads a queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use sprocket_protocol::bodies::QueueClaim;
use sprocket_protocol::requests::{LockQueues, UnlockQueues};

use super::Context;
use crate::remote::Remote;
use crate::{Error, Queue};

/// A broker keeps a lock for 60 s. The rest is for a message that is delivered at the last moment.
const TRUSTED_FOR: Duration = Duration::from_secs(30);

pub(super) struct Locks {
    context: Arc<Context>,
    /// Noted before they are asked for, so that a request which is cut short leaves no lock behind.
    claimed: BTreeMap<Queue, Arc<Remote>>,
}

/// What the brokers said. A queue whose broker said nothing is in neither.
#[derive(Default)]
pub(super) struct Leases {
    pub(super) granted: BTreeMap<Queue, Instant>,
    pub(super) refused: BTreeSet<Queue>,
}

impl Locks {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context, claimed: BTreeMap::new() }
    }

    /// Takes or renews each queue's lock, at its master.
    pub(super) async fn lock(&mut self, queues: Vec<(Queue, Arc<Remote>)>, errors: &mut Vec<Error>) -> Leases {
        self.claimed.extend(queues.iter().cloned());
        let (until, mut leases) = (Instant::now() + TRUSTED_FOR, Leases::default());
        let requests: Vec<_> = self.claims(queues).map(|(master, claim)| (master, LockQueues { claim })).collect();
        let answers = join_all(requests.iter().map(|(master, request)| master.call(request))).await;
        for ((_, request), answer) in requests.into_iter().zip(answers) {
            match answer {
                Ok(locked) => {
                    leases.granted.extend(locked.queues.into_iter().map(|queue| (Queue(queue), until)));
                    let asked = request.claim.mq_set.into_iter().map(Queue);
                    leases.refused.extend(asked.filter(|queue| !leases.granted.contains_key(queue)));
                }
                Err(error) => errors.push(error),
            }
        }
        leases
    }

    /// A lock that cannot be given back lapses by itself.
    pub(super) async fn unlock_all_but(&mut self, is_kept: impl Fn(&Queue) -> bool) {
        let spare = self.claimed.iter().filter(|(queue, _)| !is_kept(queue));
        let spare = spare.map(|(queue, master)| (queue.clone(), master.clone())).collect();
        let requests: Vec<_> = self.claims(spare).map(|(master, claim)| (master, UnlockQueues { claim })).collect();
        join_all(requests.iter().map(|(master, request)| master.call(request))).await;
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
