//! A producer's work between sends: fresh routes, heartbeats, and the requests that brokers make of it.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use sprocket_protocol::Refusal;
use sprocket_protocol::requests::{CheckTransaction, PushReply};
use sprocket_remoting::{Call, Peer, Service};
use tokio::time::{sleep, timeout};

use super::Shared;
use super::topic::Topic;
use crate::Error;

/// Brokers forget a client after 120 s.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
/// The least time between rounds that are caused by failures.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A topic that nothing has been sent to for this long is forgotten.
const IDLE_LIMIT: Duration = Duration::from_mins(10);

impl Shared {
    pub(super) fn topic(&self, name: &str) -> Arc<Topic> {
        let mut topics = self.topics.lock();
        topics.get(name).cloned().unwrap_or_else(|| {
            let topic = Arc::new(Topic::new(name.into(), self.settings.selection));
            topics.insert(name.to_owned(), topic.clone());
            topic
        })
    }

    pub(super) async fn routed_topic(&self, name: &str) -> Result<Arc<Topic>, Error> {
        let topic = self.topic(name);
        if topic.route().is_none() {
            topic.refresh(&self.router, Instant::now()).await?;
        }
        Ok(topic)
    }

    /// Runs until its task is aborted.
    pub(super) async fn run_background(self: Arc<Self>) {
        let interval = self.settings.route_refresh.min(HEARTBEAT_INTERVAL);
        let (mut refreshed, mut has_failed) = (Instant::now(), false);
        // Whoever answers check-backs must be known to the brokers from the start, and again after any break.
        let awaited_topics = self.settings.check_back.as_ref().map(|check_back| &check_back.topics);
        loop {
            let began = Instant::now();
            self.topics.lock().retain(|name, topic| {
                topic.table.lock().used_at.elapsed() < IDLE_LIMIT || awaited_topics.is_some_and(|it| it.contains(name))
            });
            let awaited = awaited_topics.into_iter().flatten().map(|name| self.routed_topic(name));
            let mut outcomes: Vec<_> = join_all(awaited).await.into_iter().map(|topic| topic.map(drop)).collect();
            let topics: Vec<_> = self.topics.lock().values().cloned().collect();
            if has_failed || began - refreshed >= self.settings.route_refresh {
                refreshed = began;
                outcomes.extend(join_all(topics.iter().map(|topic| topic.refresh(&self.router, began))).await);
            }
            outcomes.extend(self.heartbeat_masters(&topics).await);
            let failure = outcomes.into_iter().find_map(Result::err);
            has_failed = failure.inspect(|error| tracing::debug!("{error}")).is_some() && awaited_topics.is_some();
            if !has_failed {
                has_failed = timeout(interval, self.disconnected.notified()).await.is_ok();
            }
            if has_failed {
                sleep(RETRY_INTERVAL).await;
            }
        }
    }

    /// Makes sure that the masters of these topics know us.
    pub(super) async fn heartbeat_masters(&self, topics: &[Arc<Topic>]) -> Vec<Result<(), Error>> {
        let routes: Vec<_> = topics.iter().filter_map(|topic| topic.route()).collect();
        let mut masters: Vec<_> = routes.iter().flat_map(|route| route.masters()).cloned().collect();
        masters.sort_by(|left, right| left.address().cmp(right.address()));
        masters.dedup();
        let versions = join_all(masters.iter().map(|master| self.heartbeats.ensure(master))).await;
        versions.into_iter().map(|version| version.map(drop)).collect()
    }
}

/// Weak, because the producer owns the connections that own this.
pub(super) struct BrokerRequests(pub(super) Weak<Shared>);

impl Service for BrokerRequests {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        match (call.header.code, self.0.upgrade()) {
            (CheckTransaction::CODE, Some(producer)) => call.serve(|request| producer.check(&request, call.peer)),
            (PushReply::CODE, Some(producer)) => call.serve(|reply| producer.requests.take_reply(&reply)),
            _ => Err(call.unsupported()),
        }
    }

    fn disconnected(&self, _: &Peer) {
        if let Some(producer) = self.0.upgrade() {
            producer.disconnected.notify_one();
        }
    }
}
