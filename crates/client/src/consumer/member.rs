//! Membership of a group: heartbeats, sharing out the queues, and committing their offsets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use sprocket_protocol::bodies::{ConsumeFromWhere, ConsumerData, HeartbeatData, MessageQueue, SubscriptionData};
use sprocket_protocol::requests::{GetConsumerIds, Heartbeat, NotifyConsumersChanged, UnregisterClient};
use sprocket_protocol::{Name, Refusal, names};
use sprocket_remoting::{Call, Peer, PeerId, Service};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::allocation::share;
use super::delivery::Fetched;
use super::queue::Queue;
use super::{ConsumerBuilder, StartFrom};
use crate::remote::Remote;
use crate::routes::{Route, Router};
use crate::{Error, ids};

const REBALANCE_INTERVAL: Duration = Duration::from_secs(20);
/// The same while a topic is missing or a server is failing.
const UNSETTLED_INTERVAL: Duration = Duration::from_secs(1);
/// Gathers a burst of notices into one rebalance, and gives a queue's last holder time to commit.
const NOTICE_DELAY: Duration = Duration::from_millis(100);
/// A rebalance renews any heartbeat that is older. Not every time: a heartbeat can itself cause a notice.
const HEARTBEAT_AGE: Duration = Duration::from_secs(15);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Member {
    id: Name,
    group: Name,
    /// Where the group's failed messages come back. The other members count on us for a share of it.
    retry_topic: String,
    start_from: StartFrom,
    router: Router,
    /// Each subscribed topic, with the last route that was known.
    routes: BTreeMap<String, Option<Route>>,
    /// Whatever is in any other queue arrived after we started.
    queues_at_start: BTreeSet<MessageQueue>,
    /// By the broker's address.
    registrations: HashMap<String, Registration>,
    held: BTreeMap<MessageQueue, Held>,
    outlet: mpsc::Sender<Fetched>,
    notices: Arc<Notices>,
    next_rebalance: Instant,
    /// What went wrong in the last rebalance or since, so that each thing is logged once.
    troubles: BTreeSet<String>,
}

/// A broker knows a member by its connection.
struct Registration {
    broker: Arc<Remote>,
    connection: PeerId,
    /// When the next heartbeat is.
    due: Instant,
}

struct Held {
    queue: Arc<Queue>,
    /// `None` while the queue is being given up.
    puller: Option<JoinHandle<()>>,
}

impl Held {
    async fn release(&mut self) -> Result<(), Error> {
        if let Some(puller) = &mut self.puller {
            puller.abort();
            // On another thread it may be taking in one more reply.
            let _ = puller.await;
        }
        self.puller = None;
        self.queue.abandon();
        self.queue.commit().await
    }
}

/// Hears of every reason to rebalance at once.
#[derive(Default)]
struct Notices(Notify);

impl Service for Notices {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        if call.header.code != NotifyConsumersChanged::CODE {
            return Err(call.unsupported());
        }
        self.0.notify_one();
        call.responder().answer(Ok(()));
        Ok(())
    }

    fn disconnected(&self, _: &Peer) {
        self.0.notify_one();
    }
}

impl Member {
    pub(super) async fn join(settings: ConsumerBuilder, outlet: mpsc::Sender<Fetched>) -> Result<Self, Error> {
        let notices = Arc::new(Notices::default());
        let router = Router::new(&settings.name_servers, notices.clone())?;
        let retry_topic = names::retry_topic(&settings.group);
        let mut routes = BTreeMap::from([(retry_topic.clone(), None)]);
        for topic in settings.topics {
            let route = router.route(&topic).await?;
            if route.is_none() {
                tracing::info!("topic {topic} does not exist yet; waiting for it");
            }
            routes.insert(topic, route);
        }
        let mut member = Self {
            id: ids::client_id().into(),
            group: settings.group.into(),
            retry_topic,
            start_from: settings.start_from,
            router,
            queues_at_start: routes.values().flatten().flat_map(Route::read_queues).collect(),
            routes,
            registrations: HashMap::new(),
            held: BTreeMap::new(),
            outlet,
            notices,
            next_rebalance: Instant::now(),
            troubles: BTreeSet::new(),
        };
        member.rebalance().await;
        Ok(member)
    }

    /// Runs until the other end of `stop` is dropped.
    pub(super) async fn run(mut self, stop: oneshot::Receiver<()>) -> Result<(), Error> {
        tokio::select! {
            _ = stop => {}
            () = self.take_part() => {}
        }
        let commits = join_all(self.held.values_mut().map(Held::release)).await;
        let farewell =
            UnregisterClient { client_id: &self.id, producer_group: None, consumer_group: Some(&self.group) };
        // A broker that misses this sees the connection close, which comes to the same.
        join_all(self.registrations.values().map(|registration| registration.broker.call(&farewell))).await;
        commits.into_iter().collect()
    }

    async fn take_part(&mut self) {
        loop {
            let should_rebalance = tokio::select! {
                () = sleep(COMMIT_INTERVAL) => false,
                () = sleep_until(self.next_rebalance) => true,
                () = self.notices.0.notified() => true,
            };
            let commits = join_all(self.held.values().map(|held| held.queue.commit())).await;
            self.report(commits.into_iter().filter_map(Result::err));
            if should_rebalance {
                sleep(NOTICE_DELAY).await;
                self.rebalance().await;
            }
        }
    }

    async fn rebalance(&mut self) {
        let mut errors = self.refresh_routes().await;
        errors.extend(self.send_heartbeats().await);
        let mut is_settled = self.routes.iter().all(|(topic, route)| route.is_some() || *topic == self.retry_topic);
        for topic in self.routes.keys().cloned().collect::<Vec<_>>() {
            match self.my_queues(&topic).await {
                Ok(Some(queues)) => errors.extend(self.hold_only(&topic, &queues).await),
                // The broker has forgotten us, or never heard. As Java does, we keep our queues until it has.
                Ok(None) => {
                    self.registrations.values_mut().for_each(|known| known.due = Instant::now());
                    is_settled = false;
                }
                Err(error) => errors.push(error),
            }
        }
        let interval = if is_settled && errors.is_empty() { REBALANCE_INTERVAL } else { UNSETTLED_INTERVAL };
        self.next_rebalance = Instant::now() + interval;
        self.troubles.retain(|trouble| errors.iter().any(|error| error.to_string() == *trouble));
        self.report(errors);
    }

    fn report(&mut self, errors: impl IntoIterator<Item = Error>) {
        for error in errors {
            if self.troubles.insert(error.to_string()) {
                tracing::warn!("{error}");
            }
        }
    }

    async fn refresh_routes(&mut self) -> Vec<Error> {
        let mut errors = Vec::new();
        let fetched = join_all(self.routes.keys().map(|topic| self.router.route(topic))).await;
        for (known, fetched) in self.routes.values_mut().zip(fetched) {
            match fetched {
                Ok(Some(route)) => *known = Some(route),
                Ok(None) => {}
                Err(error) => errors.push(error),
            }
        }
        errors
    }

    async fn send_heartbeats(&mut self) -> Vec<Error> {
        let masters = self.routes.values().flatten().flat_map(Route::masters);
        let masters: HashMap<_, _> = masters.map(|master| (master.address(), master)).collect();
        let outcomes = join_all(masters.values().map(|master| self.register(master))).await;
        self.registrations.clear();
        let mut errors = Vec::new();
        for outcome in outcomes {
            match outcome {
                Ok(known) => _ = self.registrations.insert(known.broker.address().to_owned(), known),
                Err(error) => errors.push(error),
            }
        }
        errors
    }

    async fn register(&self, broker: &Arc<Remote>) -> Result<Registration, Error> {
        let connection = broker.connection().await?;
        let due = match self.registrations.get(broker.address()).filter(|known| known.connection == connection) {
            Some(known) if Instant::now() < known.due => known.due,
            _ => broker.call(&self.heartbeat()).await.map(|_| Instant::now() + HEARTBEAT_AGE)?,
        };
        Ok(Registration { broker: broker.clone(), connection, due })
    }

    fn heartbeat(&self) -> Heartbeat {
        // Version 0 never displaces another member's filter. Our pulls carry their own.
        let subscription = |topic: &String| SubscriptionData {
            topic: topic.as_str().into(),
            sub_string: "*".into(),
            expression_type: "TAG".into(),
            ..SubscriptionData::default()
        };
        let consumer = ConsumerData {
            group_name: self.group.clone(),
            consume_from_where: match self.start_from {
                StartFrom::First => ConsumeFromWhere::First,
                StartFrom::Last => ConsumeFromWhere::Last,
            },
            subscription_data_set: self.routes.keys().map(subscription).collect(),
            ..ConsumerData::default()
        };
        let data =
            HeartbeatData { client_id: self.id.clone(), consumer_data_set: vec![consumer], ..Default::default() };
        Heartbeat { data }
    }

    /// `None` if no broker of the topic counts us as a member.
    async fn my_queues(&self, topic: &str) -> Result<Option<Vec<MessageQueue>>, Error> {
        let Some(route) = &self.routes[topic] else { return Ok(Some(Vec::new())) };
        let mut outcome = Ok(None);
        for master in route.masters().filter(|master| self.registrations.contains_key(master.address())) {
            let members = master.call(&GetConsumerIds { group: &self.group }).await;
            outcome = members.map(|ids| share(&route.read_queues(), &ids.consumer_id_list, &self.id).map(Vec::from));
            if let Ok(Some(_)) = outcome {
                break;
            }
        }
        outcome
    }

    async fn hold_only(&mut self, topic: &str, mine: &[MessageQueue]) -> Vec<Error> {
        let wanted: BTreeSet<_> = mine.iter().collect();
        let lost = self.held.iter_mut().filter(|(name, _)| *name.topic == *topic && !wanted.contains(name));
        let commits = join_all(lost.map(|(_, held)| held.release())).await;
        let mut errors: Vec<_> = commits.into_iter().filter_map(Result::err).collect();
        // Even if its commit failed: a later one could undo the progress of the queue's new holder.
        self.held.retain(|_, held| held.puller.is_some());

        let mut openings = Vec::new();
        for name in mine {
            let master = self.routes[topic].as_ref().and_then(|route| route.master(&name.broker_name));
            match (master, self.held.get(name)) {
                (Some(master), Some(held)) => held.queue.set_master(master),
                (Some(master), None) => {
                    let start = if self.queues_at_start.contains(name) { self.start_from } else { StartFrom::First };
                    let opening = Queue::open(self.group.clone(), name.clone(), master.clone(), start);
                    openings.push(async move { Ok((name.clone(), Arc::new(opening.await?))) });
                }
                (None, _) => {
                    let reason = format!("{} has no master; waiting for one", name.broker_name.escape_debug());
                    errors.push(Error::Network { reason });
                }
            }
        }
        for opened in join_all(openings).await {
            match opened {
                Ok((name, queue)) => {
                    let puller = Some(tokio::spawn(queue.clone().keep_pulling(self.outlet.clone())));
                    self.held.insert(name, Held { queue, puller });
                }
                Err(error) => errors.push(error),
            }
        }
        errors
    }
}
