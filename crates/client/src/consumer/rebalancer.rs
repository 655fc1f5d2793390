//! The task behind a consumer: it takes and gives up queues, and commits their offsets.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::broker_requests::BrokerRequests;
use super::error_log::ErrorLog;
use super::locks::{Leases, Locks};
use super::membership::{Assignment, Membership};
use super::offsets::Offsets;
use super::process_queue::ProcessQueue;
use super::puller::Puller;
use super::{Context, ProcessQueues, StartFrom};
use crate::routes::Router;
use crate::{Error, Queue};

/// A rebalance also fetches routes and renews locks.
pub(super) const REBALANCE_INTERVAL: Duration = Duration::from_secs(10);
/// The same while a topic is missing, a lock is taken or a server is failing.
pub(super) const UNSETTLED_INTERVAL: Duration = Duration::from_secs(1);
/// Gathers a burst of notifications into one rebalance.
const REBALANCE_DELAY: Duration = Duration::from_millis(20);
/// How long a queue that is given up waits for its last acknowledgements.
const ACK_GRACE: Duration = Duration::from_millis(100);
/// How long a queue's next holder waits for the last one to commit. Either has heard of the change at the same time.
const HANDOVER_DELAY: Duration = Duration::from_millis(300);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a step of a rebalance waits for one broker, whatever the timeout: locks elsewhere are running out.
pub(super) const STEP_TIMEOUT: Duration = Duration::from_secs(3);
/// The same while no queue is held.
const IDLE_STEP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Rebalancer {
    context: Arc<Context>,
    membership: Membership,
    offsets: Offsets,
    locks: Locks,
    process_queues: Arc<ProcessQueues>,
    pullers: JoinSet<()>,
    /// Any other queue is new, or its broker was away when we started.
    queues_at_start: BTreeSet<Queue>,
    next_rebalance: Instant,
    rebalance_errors: ErrorLog,
    commit_errors: ErrorLog,
}

impl Rebalancer {
    pub(super) async fn join(context: Arc<Context>, process_queues: Arc<ProcessQueues>) -> Result<Self, Error> {
        let broker_requests =
            BrokerRequests { context: context.clone(), process_queues: Arc::downgrade(&process_queues) };
        let router = Router::new(&context.settings.endpoint, Arc::new(broker_requests))?;
        let offsets = Offsets::open(context.clone()).await?;
        let membership = Membership::join(context.clone(), router).await?;
        Ok(Self {
            queues_at_start: membership.all_queues(),
            locks: Locks::new(context.clone()),
            context,
            membership,
            offsets,
            process_queues,
            pullers: JoinSet::new(),
            next_rebalance: Instant::now(),
            rebalance_errors: ErrorLog::default(),
            commit_errors: ErrorLog::default(),
        })
    }

    /// Drops `started` after the first rebalance, and runs until the other end of `stop` is dropped.
    pub(super) async fn run(mut self, started: oneshot::Sender<()>, stop: oneshot::Receiver<()>) -> Result<(), Error> {
        self.rebalance_until_stopped(started, stop).await;
        let process_queues = self.process_queues.all();
        process_queues.iter().for_each(ProcessQueue::close);
        let failure = self.offsets.commit(&process_queues, Duration::MAX).await.pop().or_else(|| {
            let lapsed = process_queues
                .iter()
                .find(|process_queue| process_queue.read(|state| state.tracker.uncommitted().is_some()))?;
            Some(Error::NotHeld { queue: lapsed.queue.clone() })
        });
        // The next holder must not overtake a message that the application is still working on.
        self.locks
            .unlock_all_but(Duration::MAX, |queue| {
                self.process_queues.get(queue).is_some_and(|process_queue| process_queue.is_in_use())
            })
            .await;
        self.membership.leave().await;
        failure.map_or(Ok(()), Err)
    }

    async fn rebalance_until_stopped(&mut self, started: oneshot::Sender<()>, mut stop: oneshot::Receiver<()>) {
        let (mut started, mut should_rebalance) = (Some(started), true);
        loop {
            if should_rebalance {
                tokio::select! {
                    _ = &mut stop => return,
                    () = self.rebalance() => drop(started.take()),
                }
            }
            should_rebalance = tokio::select! {
                _ = &mut stop => return,
                () = sleep(COMMIT_INTERVAL) => false,
                () = sleep_until(self.next_rebalance) => true,
                () = self.context.rebalance_needed.notified() => {
                    sleep(REBALANCE_DELAY).await;
                    true
                }
            };
            self.commit_errors.report(&self.offsets.commit_in_background(&self.process_queues.all()).await);
        }
    }

    async fn rebalance(&mut self) {
        let mut errors = Vec::new();
        let max_wait = if self.process_queues.all().is_empty() { IDLE_STEP_TIMEOUT } else { STEP_TIMEOUT };
        let assignment = self.membership.assignment(max_wait, &mut errors).await;
        for process_queue in self.process_queues.all() {
            self.membership.replicas(&process_queue.queue).inspect(|replicas| process_queue.set_replicas(replicas));
        }
        self.release_unassigned(&assignment, &mut errors).await;
        let leases = match self.context.settings.takes_locks() {
            true => Some(self.renew_locks(&assignment, max_wait, &mut errors).await),
            false => None,
        };
        self.acquire_assigned(&assignment, leases.as_ref(), &mut errors).await;
        while self.pullers.try_join_next().is_some() {}

        let is_settled = errors.is_empty()
            && assignment.topics.len() == self.context.settings.selectors.len()
            && assignment
                .queues
                .iter()
                .all(|queue| self.process_queues.get(queue).is_some_and(|process_queue| !process_queue.is_closed()));
        self.next_rebalance = Instant::now() + if is_settled { REBALANCE_INTERVAL } else { UNSETTLED_INTERVAL };
        self.rebalance_errors.report(&errors);
    }

    async fn release_unassigned(&mut self, assignment: &Assignment, errors: &mut Vec<Error>) {
        let mut lost = self.process_queues.all();
        lost.retain(|process_queue| {
            process_queue.is_closed()
                || (assignment.topics.contains(process_queue.queue.topic())
                    && !assignment.queues.contains(&process_queue.queue))
        });
        lost.iter().for_each(ProcessQueue::close);
        if lost.iter().any(|process_queue| process_queue.is_in_use()) {
            sleep(ACK_GRACE).await;
        }
        // Under a lock, a queue stays ours until the application is done with its message.
        lost.retain(|process_queue| !self.context.settings.takes_locks() || !process_queue.is_in_use());
        errors.extend(self.offsets.commit(&lost, STEP_TIMEOUT).await);
        // Even if its commit failed: a later one could undo the progress of the queue's new holder.
        lost.iter().for_each(|process_queue| self.process_queues.remove(&process_queue.queue));
    }

    async fn renew_locks(&mut self, assignment: &Assignment, max_wait: Duration, errors: &mut Vec<Error>) -> Leases {
        let held = self.process_queues.all();
        let needed: BTreeSet<_> =
            assignment.queues.iter().chain(held.iter().map(|process_queue| &process_queue.queue)).cloned().collect();
        self.locks.unlock_all_but(max_wait, |queue| needed.contains(queue)).await;
        let master = |queue: Queue| self.membership.replicas(&queue)?.master().map(|master| (queue, master.clone()));
        let mut wanted: Vec<_> = needed.into_iter().filter_map(master).collect();
        wanted.retain(|(_, master)| !self.membership.is_silent(master));
        let leases = self.locks.lock(wanted, &self.process_queues, max_wait, errors).await;
        held.iter()
            .filter(|process_queue| process_queue.read(|state| state.is_lease_expired()))
            .for_each(ProcessQueue::close);
        leases
    }

    async fn acquire_assigned(&mut self, assignment: &Assignment, leases: Option<&Leases>, errors: &mut Vec<Error>) {
        let lease = |queue: &Queue| leases.and_then(|leases| leases.get(queue).copied());
        let is_gained =
            |queue: &&Queue| self.process_queues.get(queue).is_none() && leases.is_some() == lease(queue).is_some();
        let gained: Vec<_> = assignment.queues.iter().filter(is_gained).collect();
        if !gained.is_empty() && assignment.has_other_members && leases.is_none() {
            sleep(HANDOVER_DELAY).await;
        }
        for opened in join_all(gained.into_iter().map(|queue| self.open(queue))).await {
            match opened {
                Ok(process_queue) => {
                    process_queue.update(|state| state.lease = lease(&process_queue.queue));
                    self.process_queues.insert(process_queue.clone());
                    self.pullers.spawn(Puller::new(process_queue).run());
                }
                Err(error) => errors.push(error),
            }
        }
    }

    async fn open(&self, queue: &Queue) -> Result<Arc<ProcessQueue>, Error> {
        let replicas = self.membership.replicas(queue).ok_or_else(|| Error::no_master(queue.broker()))?;
        let start = match self.context.settings.start_from {
            _ if queue.topic() == self.context.retry_topic => StartFrom::First,
            _ if !self.queues_at_start.contains(queue) => self.context.late_start(),
            start => start,
        };
        let mut answering = replicas.clone();
        answering.by_id.retain(|_, broker| !self.membership.is_silent(broker));
        let start_offset = self.offsets.resume(queue, &answering, start).await?;
        Ok(ProcessQueue::new(self.context.clone(), queue.clone(), replicas.clone(), start_offset))
    }
}
