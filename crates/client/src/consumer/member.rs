//! The task behind a consumer: it takes and gives up queues, and commits their offsets.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::feed::Feed;
use super::inquiries::Inquiries;
use super::locks::{Leases, Locks};
use super::membership::{Membership, Share};
use super::offsets::Offsets;
use super::puller::Puller;
use super::{Context, Feeds, StartFrom};
use crate::routes::Router;
use crate::{Error, Queue};

/// A rebalance also fetches routes and renews locks.
const REBALANCE_INTERVAL: Duration = Duration::from_secs(10);
/// The same while a topic is missing, a lock is taken or a server is failing.
const UNSETTLED_INTERVAL: Duration = Duration::from_secs(1);
/// Gathers a burst of news into one rebalance.
const NEWS_DELAY: Duration = Duration::from_millis(20);
/// How long a queue that is given up waits for its last acknowledgements.
const LAST_CALL: Duration = Duration::from_millis(100);
/// How long a queue's next holder waits for the last one to commit. Either has heard of the change at the same time.
const HANDOVER: Duration = Duration::from_millis(300);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a step of a rebalance waits for one broker, whatever the timeout: locks elsewhere are running out.
const PATIENCE: Duration = Duration::from_secs(3);
/// The same while no queue is held.
const IDLE_PATIENCE: Duration = Duration::from_secs(10);
/// How far a broker's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

pub(super) struct Member {
    context: Arc<Context>,
    membership: Membership,
    offsets: Offsets,
    locks: Locks,
    feeds: Arc<Feeds>,
    pullers: JoinSet<()>,
    /// Any other queue is new, or its broker was away when we started.
    queues_at_start: BTreeSet<Queue>,
    next_rebalance: Instant,
    rebalance_troubles: Troubles,
    commit_troubles: Troubles,
}

/// What went wrong the last time, so that a thing is logged once for as long as it lasts.
#[derive(Default)]
struct Troubles(BTreeSet<String>);

impl Troubles {
    fn report(&mut self, errors: &[Error]) {
        let earlier = std::mem::replace(&mut self.0, errors.iter().map(Error::to_string).collect());
        self.0.difference(&earlier).for_each(|trouble| tracing::warn!("{trouble}"));
    }
}

impl Member {
    pub(super) async fn join(context: Arc<Context>, feeds: Arc<Feeds>) -> Result<Self, Error> {
        let inquiries = Inquiries { context: context.clone(), feeds: Arc::downgrade(&feeds) };
        let router = Router::new(&context.settings.endpoint, Arc::new(inquiries))?;
        let offsets = Offsets::open(context.clone()).await?;
        let membership = Membership::join(context.clone(), router).await?;
        Ok(Self {
            queues_at_start: membership.all_queues(),
            locks: Locks::new(context.clone()),
            context,
            membership,
            offsets,
            feeds,
            pullers: JoinSet::new(),
            next_rebalance: Instant::now(),
            rebalance_troubles: Troubles::default(),
            commit_troubles: Troubles::default(),
        })
    }

    /// Drops `started` after the first rebalance, and runs until the other end of `stop` is dropped.
    pub(super) async fn run(mut self, started: oneshot::Sender<()>, stop: oneshot::Receiver<()>) -> Result<(), Error> {
        self.take_part(started, stop).await;
        let feeds = self.feeds.all();
        feeds.iter().for_each(Feed::close);
        let failure = self.offsets.commit(&feeds, Duration::MAX).await.pop().or_else(|| {
            let lapsed = feeds.iter().find(|feed| feed.read(|state| state.progress.uncommitted().is_some()))?;
            Some(Error::NotHeld { queue: lapsed.queue.clone() })
        });
        // The next holder must not overtake a message that the application is still working on.
        self.locks
            .unlock_all_but(Duration::MAX, |queue| self.feeds.get(queue).is_some_and(|feed| feed.is_in_use()))
            .await;
        self.membership.leave().await;
        failure.map_or(Ok(()), Err)
    }

    async fn take_part(&mut self, started: oneshot::Sender<()>, mut stop: oneshot::Receiver<()>) {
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
                () = self.context.news.notified() => {
                    sleep(NEWS_DELAY).await;
                    true
                }
            };
            self.commit_troubles.report(&self.offsets.commit_in_background(&self.feeds.all()).await);
        }
    }

    async fn rebalance(&mut self) {
        let mut errors = Vec::new();
        let patience = if self.feeds.all().is_empty() { IDLE_PATIENCE } else { PATIENCE };
        let share = self.membership.share(patience, &mut errors).await;
        for feed in self.feeds.all() {
            self.membership.replicas(&feed.queue).inspect(|replicas| feed.set_replicas(replicas));
        }
        self.give_up_all_but(&share, &mut errors).await;
        let leases = match self.context.settings.takes_locks() {
            true => Some(self.renew_locks(&share, patience, &mut errors).await),
            false => None,
        };
        self.take_up(&share, leases.as_ref(), &mut errors).await;
        while self.pullers.try_join_next().is_some() {}

        let is_settled = errors.is_empty()
            && share.topics.len() == self.context.settings.selectors.len()
            && share.queues.iter().all(|queue| self.feeds.get(queue).is_some_and(|feed| !feed.is_closed()));
        self.next_rebalance = Instant::now() + if is_settled { REBALANCE_INTERVAL } else { UNSETTLED_INTERVAL };
        self.rebalance_troubles.report(&errors);
    }

    async fn give_up_all_but(&mut self, share: &Share, errors: &mut Vec<Error>) {
        let mut lost = self.feeds.all();
        lost.retain(|feed| {
            feed.is_closed() || (share.topics.contains(feed.queue.topic()) && !share.queues.contains(&feed.queue))
        });
        lost.iter().for_each(Feed::close);
        if lost.iter().any(|feed| feed.is_in_use()) {
            sleep(LAST_CALL).await;
        }
        // Under a lock, a queue stays ours until the application is done with its message.
        lost.retain(|feed| !self.context.settings.takes_locks() || !feed.is_in_use());
        errors.extend(self.offsets.commit(&lost, PATIENCE).await);
        // Even if its commit failed: a later one could undo the progress of the queue's new holder.
        lost.iter().for_each(|feed| self.feeds.remove(&feed.queue));
    }

    async fn renew_locks(&mut self, share: &Share, patience: Duration, errors: &mut Vec<Error>) -> Leases {
        let held = self.feeds.all();
        let needed: BTreeSet<_> = share.queues.iter().chain(held.iter().map(|feed| &feed.queue)).cloned().collect();
        self.locks.unlock_all_but(patience, |queue| needed.contains(queue)).await;
        let master = |queue: Queue| self.membership.replicas(&queue)?.master().map(|master| (queue, master.clone()));
        let mut wanted: Vec<_> = needed.into_iter().filter_map(master).collect();
        wanted.retain(|(_, master)| !self.membership.is_silent(master));
        let leases = self.locks.lock(wanted, &self.feeds, patience, errors).await;
        held.iter().filter(|feed| feed.read(|state| state.has_lapsed())).for_each(Feed::close);
        leases
    }

    async fn take_up(&mut self, share: &Share, leases: Option<&Leases>, errors: &mut Vec<Error>) {
        let lease = |queue: &Queue| leases.and_then(|leases| leases.get(queue).copied());
        let is_gained = |queue: &&Queue| self.feeds.get(queue).is_none() && leases.is_some() == lease(queue).is_some();
        let gained: Vec<_> = share.queues.iter().filter(is_gained).collect();
        if !gained.is_empty() && share.has_other_members && leases.is_none() {
            sleep(HANDOVER).await;
        }
        for opened in join_all(gained.into_iter().map(|queue| self.open(queue))).await {
            match opened {
                Ok(feed) => {
                    feed.update(|state| state.lease = lease(&feed.queue));
                    self.feeds.insert(feed.clone());
                    self.pullers.spawn(Puller::new(feed).run());
                }
                Err(error) => errors.push(error),
            }
        }
    }

    async fn open(&self, queue: &Queue) -> Result<Arc<Feed>, Error> {
        let replicas = self.membership.replicas(queue).ok_or_else(|| Error::no_master(queue.broker()))?;
        let start = match self.context.settings.start_from {
            _ if queue.topic() == self.context.retry_topic => StartFrom::First,
            StartFrom::Last if !self.queues_at_start.contains(queue) => {
                StartFrom::Time(self.context.started_at.checked_sub(CLOCK_SKEW).unwrap_or(UNIX_EPOCH))
            }
            start => start,
        };
        let mut answering = replicas.clone();
        answering.by_id.retain(|_, broker| !self.membership.is_silent(broker));
        let place = self.offsets.resume(queue, &answering, start).await?;
        Ok(Feed::new(self.context.clone(), queue.clone(), replicas.clone(), place))
    }
}
