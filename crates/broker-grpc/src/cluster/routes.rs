//! The routes of the topics that are in use, as the name servers last gave them.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use sprocket_broker_remoting::Host;
use sprocket_protocol::bodies::{BrokerData, MASTER_ID, QueueData, TopicRoute};
use sprocket_protocol::{Name, Refusal, Status, names};
use sprocket_sync::{Mutex, RwLock};
use tokio::time::{Instant, sleep};

use super::remote::Remote;
use super::route::Route;
use crate::failure::{Failure, Result};
use crate::proto::Code;

const REFRESH_PERIOD: Duration = Duration::from_secs(5);
/// A route that has not been used for this many periods is forgotten.
const PERIODS_KEPT: usize = 24;
/// So many topics can be asked for at once. Calls that lack the same route wait for one answer.
const QUERIES: usize = 64;

/// What becomes of a call about a topic that no broker has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnknownTopics {
    Refuse,
    /// Unless `autoCreateTopicEnable` is off.
    Create,
}

pub(crate) struct Routes {
    host: Arc<Host>,
    unknown_topics: UnknownTopics,
    /// It has no more than the cluster has topics.
    known: RwLock<HashMap<Name, Known>>,
    queries: [tokio::sync::Mutex<()>; QUERIES],
    hasher: RandomState,
    /// By name and address. Each lasts while a route has it.
    remotes: Mutex<HashMap<(Name, String), Weak<Remote>>>,
}

struct Known {
    route: Arc<Route>,
    asked_at: Instant,
    is_used: AtomicBool,
}

impl Routes {
    pub(super) fn new(host: Arc<Host>, unknown_topics: UnknownTopics) -> Self {
        let (known, hasher, remotes) = Default::default();
        Self { host, unknown_topics, known, queries: std::array::from_fn(|_| Default::default()), hasher, remotes }
    }

    /// It may be some seconds old.
    pub(crate) async fn get(&self, topic: &str) -> Result<Arc<Route>> {
        self.at_most(topic, Duration::MAX).await
    }

    /// One that is no older than this, unless no name server answers.
    pub(crate) async fn at_most(&self, topic: &str, age: Duration) -> Result<Arc<Route>> {
        match self.look_up(topic, |asked_at| age == Duration::MAX || asked_at.elapsed() <= age) {
            Some(route) => Ok(route),
            None => Box::pin(self.query(topic)).await,
        }
    }

    /// The same for a topic that a client asks for, which is created if need be and if the server does that.
    pub(crate) async fn or_create(&self, thread: usize, topic: &str, age: Duration) -> Result<Arc<Route>> {
        let (broker, creates) = (&self.host.broker, self.unknown_topics == UnknownTopics::Create);
        match self.at_most(topic, age).await {
            Err(Failure { code: Code::TOPIC_NOT_FOUND, .. })
                if creates && broker.settings.get().auto_create_topic_enable =>
            {
                let queues =
                    if names::group_of(topic).is_some() { 1 } else { broker.settings.get().default_topic_queue_nums };
                let share = broker.quiesce.try_share(thread).ok_or_else(sprocket_broker::Error::not_readable);
                share.and_then(|_share| broker.topics.ensure(topic, queues))?;
                Box::pin(self.host.until_registered()).await;
                self.get(topic).await
            }
            route => route,
        }
    }

    /// The task that asks again for the routes that are in use, and forgets the others.
    pub(crate) async fn keep_fresh(self: Arc<Self>) {
        loop {
            sleep(REFRESH_PERIOD).await;
            let mut used = Vec::new();
            self.known.write().retain(|topic, known| {
                let is_used = std::mem::take(known.is_used.get_mut());
                used.extend(is_used.then(|| topic.clone()));
                is_used || known.asked_at.elapsed() < REFRESH_PERIOD * PERIODS_KEPT as u32
            });
            for topic in used {
                _ = self.query(&topic).await;
            }
            self.remotes.lock().retain(|_, remote| remote.strong_count() > 0);
        }
    }

    fn look_up(&self, topic: &str, is_fresh: impl FnOnce(Instant) -> bool) -> Option<Arc<Route>> {
        let all = self.known.read();
        let known = all.get(topic).filter(|known| is_fresh(known.asked_at))?;
        if !known.is_used.load(Ordering::Relaxed) {
            known.is_used.store(true, Ordering::Relaxed);
        }
        Some(known.route.clone())
    }

    async fn query(&self, topic: &str) -> Result<Arc<Route>> {
        let wanted_at = Instant::now();
        let _turn = self.queries[self.hasher.hash_one(topic) as usize % QUERIES].lock().await;
        if let Some(route) = self.look_up(topic, |asked_at| asked_at >= wanted_at) {
            return Ok(route);
        }
        let answer = if self.host.broker.settings.get().namesrv_addr.is_empty() {
            self.own_route(topic)
        } else {
            self.host.route(topic).await
        };
        let answer = answer.map(|route| Route::new(route, |name, address| self.remote(name, address)));
        let mut all = self.known.write();
        let route = match (answer, all.remove(topic).map(|known| known.route)) {
            (Ok(route), earlier) => Arc::new(route.after(earlier.as_deref(), Instant::now().into())),
            // A name server that has just started has yet to hear of the topics that this broker has.
            (Err(refusal), Some(earlier))
                if refusal.status != Status::TOPIC_NOT_EXIST || self.host.broker.topics.find(topic).is_some() =>
            {
                earlier
            }
            (Err(Refusal { status: Status::TOPIC_NOT_EXIST, .. }), _) => {
                return Err(Code::TOPIC_NOT_FOUND
                    .because(format_args!("no broker has topic {topic}; create it with `sprocket topic create`")));
            }
            (Err(refusal), _) => {
                return Err(Code::INTERNAL_SERVER_ERROR
                    .because(format_args!("no name server gives a route: {}", refusal.remark)));
            }
        };
        all.insert(topic.into(), Known { route: route.clone(), asked_at: Instant::now(), is_used: false.into() });
        Ok(route)
    }

    /// A broker without name servers is a cluster of its own.
    fn own_route(&self, topic: &str) -> Result<TopicRoute, Refusal> {
        let (identity, topics) = (&self.host.broker.identity, &self.host.broker.topics);
        let (config, broker_name) =
            (topics.get(topic).map_err(sprocket_broker_remoting::refusal)?, identity.name.clone());
        let broker_addrs = [(MASTER_ID, identity.address.clone())].into();
        let members = BrokerData { broker_addrs, broker_name: broker_name.clone(), ..Default::default() };
        let (perm, read_queue_nums, write_queue_nums) = (config.perm, config.read_queue_nums, config.write_queue_nums);
        let queues = QueueData { broker_name, perm, read_queue_nums, write_queue_nums, topic_sys_flag: 0 };
        Ok(TopicRoute { broker_datas: vec![members], queue_datas: vec![queues], ..Default::default() })
    }

    fn remote(&self, name: &Name, address: &str) -> Arc<Remote> {
        let mut remotes = self.remotes.lock();
        let known = remotes.entry((name.clone(), address.into())).or_default();
        known.upgrade().unwrap_or_else(|| {
            let remote = Arc::new(Remote::new(name, address, &self.host.transport, self.host.runtimes.len()));
            *known = Arc::downgrade(&remote);
            remote
        })
    }
}
