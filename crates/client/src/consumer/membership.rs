//! Being known to a group's brokers, and working out from what they say which queues are ours.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use sprocket_protocol::Status;
use sprocket_protocol::bodies::{
    ConsumeFromWhere, ConsumeType, ConsumerData, HeartbeatData, MessageModel, SubscriptionCheck,
};
use sprocket_protocol::requests::{CheckSubscription, GetConsumerIds, UnregisterClient};
use tokio::time::timeout;

use super::allocation::allocate;
use super::background_requests::BackgroundRequests;
use super::{Context, StartFrom};
use crate::heartbeats::Heartbeats;
use crate::remote::Remote;
use crate::routes::{ReplicaSet, Route, Router};
use crate::{Error, Queue};

/// How long a rebalance waits for a broker that did not answer the last heartbeat.
const SILENT_BROKER_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct Membership {
    context: Arc<Context>,
    router: Router,
    heartbeats: Arc<Heartbeats>,
    /// By the address of the broker.
    heartbeats_under_way: BackgroundRequests<String, Result<i32, Error>>,
    /// Each subscribed topic, with the last route that was known.
    routes: BTreeMap<String, Option<Route>>,
    /// The brokers that took our last heartbeat.
    reached: Vec<Arc<Remote>>,
    /// The addresses of those that did not answer it.
    silent: BTreeSet<String>,
}

/// Our part of the topics for which that could be worked out.
#[derive(Default)]
pub(super) struct Assignment {
    pub(super) topics: BTreeSet<String>,
    pub(super) queues: BTreeSet<Queue>,
    pub(super) has_other_members: bool,
}

impl Membership {
    /// Fails on what waiting would not mend.
    pub(super) async fn join(context: Arc<Context>, router: Router) -> Result<Self, Error> {
        let settings = &context.settings;
        let consumer = ConsumerData {
            group_name: context.group.clone(),
            consume_from_where: match settings.start_from {
                StartFrom::First => ConsumeFromWhere::First,
                StartFrom::Last => ConsumeFromWhere::Last,
                StartFrom::Time(_) => ConsumeFromWhere::Timestamp,
            },
            consume_type: if settings.is_pop { ConsumeType::Pop } else { ConsumeType::Push },
            message_model: if settings.is_broadcast { MessageModel::Broadcasting } else { MessageModel::Clustering },
            subscription_data_set: context.subscriptions(),
            ..ConsumerData::default()
        };
        let data =
            HeartbeatData { client_id: context.id.clone(), consumer_data_set: vec![consumer], ..Default::default() };
        let routes = settings.selectors.keys().map(|topic| (topic.clone(), None)).collect();
        let heartbeats = Arc::new(Heartbeats::new(data, settings.endpoint.timeout));
        let mut membership = Self {
            context,
            router,
            heartbeats,
            heartbeats_under_way: BackgroundRequests::new(),
            routes,
            reached: Vec::new(),
            silent: BTreeSet::new(),
        };

        if let Some(error) = membership.refresh_routes().await.pop() {
            return Err(error);
        }
        for (topic, _) in membership.routes.iter().filter(|(_, route)| route.is_none()) {
            if *topic != membership.context.retry_topic {
                tracing::info!("topic {topic} does not exist yet; waiting for it");
            }
        }
        let is_final = |error: &Error| matches!(error, Error::Refused { .. }) && !error.is_refusal(Status::SYSTEM_BUSY);
        let mut refusal = membership.check_selectors().await.into_iter().find(is_final);
        if refusal.is_none() {
            refusal = membership.send_heartbeats(Duration::MAX).await.into_iter().find(is_final);
        }
        refusal.map_or(Ok(membership), Err)
    }

    pub(super) async fn leave(&self) {
        let (client_id, consumer_group) = (&*self.context.id, Some(&*self.context.group));
        let request = UnregisterClient { client_id, producer_group: None, consumer_group };
        // A broker that misses this sees the connection close, which comes to the same.
        join_all(self.reached.iter().map(|broker| broker.call(&request))).await;
    }

    pub(super) fn replicas(&self, queue: &Queue) -> Option<&ReplicaSet> {
        self.routes.get(queue.topic())?.as_ref()?.replicas(queue.broker())
    }

    pub(super) fn is_silent(&self, broker: &Remote) -> bool {
        self.silent.contains(broker.address())
    }

    /// The address of a broker that took our last heartbeat, and whose version is below this one.
    pub(super) async fn broker_older_than(&self, version: i32) -> Option<&str> {
        for broker in &self.reached {
            if self.heartbeats.ensure(broker).await.is_ok_and(|its| its < version) {
                return Some(broker.address());
            }
        }
        None
    }

    pub(super) fn has_all_routes(&self) -> bool {
        self.routes.values().all(Option::is_some)
    }

    pub(super) fn all_queues(&self) -> BTreeSet<Queue> {
        self.routes.values().flatten().flat_map(Route::read_queues).map(Queue).collect()
    }

    /// Fetches routes and sends heartbeats, and then asks who else is in the group.
    pub(super) async fn assignment(&mut self, max_wait: Duration, errors: &mut Vec<Error>) -> Assignment {
        errors.extend(self.refresh_routes().await);
        errors.extend(self.send_heartbeats(max_wait).await);
        let (mut ours, mut reached) = (Assignment::default(), self.reached.clone());
        for (topic, route) in &self.routes {
            let Some(route) = route else { continue };
            if let Some(queues) =
                self.allocate_topic(route, &mut reached, max_wait, &mut ours.has_other_members, errors).await
            {
                ours.topics.insert(topic.clone());
                ours.queues.extend(queues);
            }
        }
        ours
    }

    /// `None` if no broker of the topic counts us as a member. As Java does, we then keep the queues that we have.
    /// A broker that fails is taken out of `reached`, so that it is not waited for again for the next topic.
    async fn allocate_topic(
        &self,
        route: &Route,
        reached: &mut Vec<Arc<Remote>>,
        max_wait: Duration,
        has_others: &mut bool,
        errors: &mut Vec<Error>,
    ) -> Option<Vec<Queue>> {
        let queues: Vec<_> = route.read_queues().into_iter().map(Queue).collect();
        if self.context.settings.is_broadcast {
            return Some(queues);
        }
        let slaves =
            route.replica_sets().filter(|replicas| replicas.master().is_none_or(|master| !reached.contains(master)));
        let brokers: Vec<_> = route.masters().chain(slaves.flat_map(|replicas| replicas.by_id.values())).collect();
        for broker in brokers {
            if !reached.contains(broker) {
                continue;
            }
            let request = GetConsumerIds { group: &self.context.group };
            let answer = timeout(max_wait, broker.call(&request)).await;
            match answer.unwrap_or_else(|_| Err(broker.timeout_error())) {
                Ok(members) => {
                    *has_others |= members.consumer_id_list.len() > 1;
                    if let Some(ours) = allocate(&queues, &members.consumer_id_list, &self.context.id) {
                        return Some(ours.to_vec());
                    }
                }
                Err(error) => {
                    reached.retain(|other| other != broker);
                    errors.push(error);
                }
            }
            self.heartbeats.forget();
        }
        None
    }

    pub(super) async fn refresh_routes(&mut self) -> Vec<Error> {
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

    /// To slaves too, which must know the group when their master fails.
    pub(super) async fn send_heartbeats(&mut self, max_wait: Duration) -> Vec<Error> {
        let replica_sets = self.routes.values().flatten().flat_map(Route::replica_sets);
        let replicas = replica_sets.flat_map(|replicas| replicas.by_id.values());
        let brokers: BTreeMap<_, _> = replicas.map(|broker| (broker.address().to_owned(), broker.clone())).collect();
        // Late outcomes are stale. One that was a success is remembered, and needs no new request.
        self.heartbeats_under_way.finished();
        for (address, broker) in &brokers {
            let (heartbeats, broker) = (self.heartbeats.clone(), broker.clone());
            self.heartbeats_under_way.start(address.clone(), async move { heartbeats.ensure(&broker).await });
        }
        let (mut reached, mut silent, mut errors) = (Vec::new(), BTreeSet::new(), Vec::new());
        for (address, broker) in brokers {
            let max_wait = if self.is_silent(&broker) { SILENT_BROKER_TIMEOUT } else { max_wait };
            let outcome = self.heartbeats_under_way.outcome(&address, max_wait).await;
            match outcome.unwrap_or_else(|| Err(broker.timeout_error())) {
                Ok(_) => reached.push(broker),
                Err(error) => {
                    if matches!(error, Error::Network { .. }) {
                        silent.insert(address);
                    }
                    errors.push(error);
                }
            }
        }
        (self.reached, self.silent) = (reached, silent);
        errors
    }

    async fn check_selectors(&self) -> Vec<Error> {
        let mut errors = Vec::new();
        for (topic, selector) in &self.context.settings.selectors {
            let (Some(route), true) = (&self.routes[topic], selector.is_sql()) else { continue };
            let (client_id, group) = (self.context.id.clone(), self.context.group.clone());
            let check = SubscriptionCheck { client_id, group, subscription_data: selector.subscription(topic) };
            let request = CheckSubscription { check };
            let outcomes = join_all(route.masters().map(|master| master.call(&request))).await;
            errors.extend(outcomes.into_iter().filter_map(Result::err));
        }
        errors
    }
}
