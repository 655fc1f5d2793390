//! Asking the name servers where a topic's queues are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sprocket_protocol::bodies::{MASTER_ID, MessageQueue, QueueData, TopicRoute, permission};
use sprocket_protocol::requests::GetRoute;
use sprocket_protocol::{DecodeError, Name, Status};
use sprocket_remoting::Service;

use crate::remote::{Brokers, Remote};
use crate::{Endpoint, Error, NameServers};

/// A route only gives counts, and each queue costs memory here.
const MAX_QUEUES: u64 = 1 << 16;
/// How long a name server may be silent before the next one is asked as well.
const HEDGE_DELAY: Duration = Duration::from_millis(250);

pub(crate) struct Router {
    name_servers: NameServers,
    /// The name server that last answered, which is asked first.
    preferred: AtomicUsize,
    pub(crate) brokers: Brokers,
}

impl Router {
    /// `service` answers the requests that brokers make.
    pub(crate) fn new(endpoint: &Endpoint, service: Arc<dyn Service>) -> Result<Self, Error> {
        endpoint.addresses()?;
        let (name_servers, brokers) = (NameServers::new(endpoint), Brokers::new(endpoint, service));
        Ok(Self { name_servers, preferred: AtomicUsize::new(0), brokers })
    }

    /// `None` if the topic does not exist.
    pub(crate) async fn route(&self, topic: &str) -> Result<Option<Route>, Error> {
        let asked = self.name_servers.found_within(HEDGE_DELAY).await;
        let outcome = self.route_from(&asked, topic).await;
        if let Ok(Some(_)) = outcome {
            return outcome;
        }
        // Those that failed may have moved, or a name may have been slow to resolve.
        let mut others = self.name_servers.all().await;
        others.retain(|server| !asked.iter().any(|asked| Arc::ptr_eq(asked, server)));
        if others.is_empty() {
            return outcome;
        }
        match (outcome, self.route_from(&others, topic).await) {
            (Ok(None), Err(_)) => Ok(None),
            (_, outcome) => outcome,
        }
    }

    async fn route_from(&self, servers: &[Arc<Remote>], topic: &str) -> Result<Option<Route>, Error> {
        let request = &GetRoute { topic, standard_json_only: false };
        let route = self.ask(servers, |server| {
            let read = |reply| Route::new(topic, reply, &self.brokers).map_err(|cause| server.error(cause));
            server.call(request).map(move |reply| reply.and_then(read))
        });
        match route.await {
            Err(error) if error.is_refusal(Status::TOPIC_NOT_EXIST) => Ok(None),
            route => route.map(Some),
        }
    }

    /// The first success of any name server. One's refusal does not end the search: it may have just started.
    async fn ask<'a, T, F>(&self, servers: &'a [Arc<Remote>], call: impl Fn(&'a Remote) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (first, count) = (self.preferred.load(Ordering::Relaxed), servers.len());
        let (mut unasked, mut asked) = (first..first + count, FuturesUnordered::new());
        let (mut refusal, mut failures) = (None, Vec::new());
        loop {
            if let Some(turn) = unasked.next() {
                asked.push(call(&servers[turn % count]).map(move |outcome| (turn % count, outcome)));
            }
            match tokio::time::timeout(HEDGE_DELAY, asked.next()).await {
                Err(_silence) => self.name_servers.note_failure(),
                Ok(Some((index, Ok(answer)))) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(answer);
                }
                Ok(Some((_, Err(error @ Error::Refused { .. })))) => _ = refusal.get_or_insert(error),
                Ok(Some((_, Err(error)))) => {
                    self.name_servers.note_failure();
                    failures.push(error.to_string());
                }
                Ok(None) => return Err(refusal.unwrap_or_else(|| Error::NoNameServer { reason: failures.join("; ") })),
            }
        }
    }
}

pub(crate) struct Route {
    topic: Name,
    /// Sorted by broker name, as every member of a group sorts them.
    queues: Vec<QueueData>,
    /// The brokers and queue counts that an operator has fixed for an ordered topic.
    fixed_order: Option<Vec<(Name, u32)>>,
    replica_sets: BTreeMap<Name, ReplicaSet>,
}

/// The brokers that share one name, and hold the same queues.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct ReplicaSet {
    pub(crate) cluster: Name,
    /// The master comes first.
    pub(crate) by_id: BTreeMap<u64, Arc<Remote>>,
}

impl ReplicaSet {
    pub(crate) fn master(&self) -> Option<&Arc<Remote>> {
        self.by_id.get(&MASTER_ID)
    }
}

impl Route {
    fn new(topic: &str, route: TopicRoute, brokers: &Brokers) -> Result<Self, DecodeError> {
        let mut queues = route.queue_datas;
        let count: u64 = queues.iter().map(|data| u64::from(data.read_queue_nums.max(data.write_queue_nums))).sum();
        if count > MAX_QUEUES {
            return Err(DecodeError::Body(format!("topic {topic} has {count} queues; the limit is {MAX_QUEUES}")));
        }
        queues.sort_by(|left, right| java_order(&left.broker_name, &right.broker_name));
        let replica_sets = route.broker_datas.into_iter().map(|data| {
            let by_id = data.broker_addrs.iter().map(|(id, address)| (*id, brokers.at(address))).collect();
            (data.broker_name, ReplicaSet { cluster: data.cluster, by_id })
        });
        let fixed_order = route.order_topic_conf.and_then(|list| {
            let item = |item: &str| item.split_once(':').and_then(|(name, n)| Some((name.into(), n.parse().ok()?)));
            list.trim_end_matches(';').split(';').map(item).collect()
        });
        Ok(Self { topic: topic.into(), queues, fixed_order, replica_sets: replica_sets.collect() })
    }

    pub(crate) fn replicas(&self, broker_name: &str) -> Option<&ReplicaSet> {
        self.replica_sets.get(broker_name)
    }

    pub(crate) fn replica_sets(&self) -> impl Iterator<Item = &ReplicaSet> {
        self.replica_sets.values()
    }

    pub(crate) fn master(&self, broker_name: &str) -> Option<&Arc<Remote>> {
        self.replicas(broker_name)?.master()
    }

    pub(crate) fn masters(&self) -> impl Iterator<Item = &Arc<Remote>> {
        self.replica_sets().filter_map(ReplicaSet::master)
    }

    /// Those without a master too, since the other members of a group count them.
    pub(crate) fn read_queues(&self) -> Vec<MessageQueue> {
        let queues = self.permitting(permission::READ).flat_map(|data| {
            let queue =
                |queue_id| MessageQueue { broker_name: data.broker_name.clone(), queue_id, topic: self.topic.clone() };
            (0..data.read_queue_nums).map(queue)
        });
        queues.collect()
    }

    /// Each broker's name and number of write queues, whether or not it has a master.
    pub(crate) fn write_queues(&self) -> impl Iterator<Item = (Name, u32)> {
        self.permitting(permission::WRITE).map(|data| (data.broker_name.clone(), data.write_queue_nums))
    }

    /// The same, for ordering keys to be spread over.
    pub(crate) fn keyed_queues(&self) -> Vec<(Name, u32)> {
        self.fixed_order.clone().unwrap_or_else(|| self.write_queues().collect())
    }

    fn permitting(&self, access: u32) -> impl Iterator<Item = &QueueData> {
        self.queues.iter().filter(move |data| data.perm & access != 0)
    }
}

/// Java compares strings by UTF-16 unit, which is not always the order of their UTF-8 bytes.
pub(crate) fn java_order(left: &str, right: &str) -> std::cmp::Ordering {
    left.encode_utf16().cmp(right.encode_utf16())
}

#[cfg(test)]
pub(crate) mod tests {
    use sprocket_protocol::fastjson;

    use super::*;

    pub(crate) fn route(text: &str) -> Result<Route, DecodeError> {
        Route::new("t", fastjson::from_slice(text.as_bytes()).unwrap(), &Brokers::new(&"".into(), Arc::new(())))
    }

    pub(crate) const MIXED: &str = "{
        brokerDatas: [
            {brokerName: 'both', brokerAddrs: {0: '127.0.0.1:1', 1: '127.0.0.1:2'}},
            {brokerName: 'read-only', brokerAddrs: {0: '127.0.0.1:3'}},
            {brokerName: 'write-only', brokerAddrs: {0: '127.0.0.1:4'}},
            {brokerName: 'masterless', brokerAddrs: {1: '127.0.0.1:5'}}],
        queueDatas: [
            {brokerName: 'write-only', perm: 2, readQueueNums: 1, writeQueueNums: 1},
            {brokerName: 'read-only', perm: 4, readQueueNums: 1, writeQueueNums: 1},
            {brokerName: 'masterless', perm: 6, readQueueNums: 1, writeQueueNums: 1},
            {brokerName: 'both', perm: 6, readQueueNums: 2, writeQueueNums: 8}]}";

    #[test]
    fn read_queues_are_sorted_and_include_those_without_a_master() {
        let queues = route(MIXED).unwrap().read_queues();
        let queues: Vec<_> = queues.iter().map(|queue| (&*queue.broker_name, queue.queue_id)).collect();
        assert_eq!(queues, [("both", 0), ("both", 1), ("masterless", 0), ("read-only", 0)]);
    }

    #[test]
    fn an_operator_can_fix_the_queues_that_keys_are_spread_over() {
        let keyed = |list: &str| {
            let queues = "queueDatas: [{brokerName: 'a', perm: 6, writeQueueNums: 8}]";
            route(&format!("{{orderTopicConf: '{list}', {queues}}}")).unwrap().keyed_queues()
        };
        assert_eq!(keyed("b:2;a:3;"), [("b".into(), 2), ("a".into(), 3)]);
        assert_eq!(keyed(""), [("a".into(), 8)]);
    }

    #[test]
    fn a_route_cannot_exhaust_memory() {
        assert!(route("{queueDatas: [{perm: 6, readQueueNums: 65536}]}").is_ok());
        assert!(route("{queueDatas: [{perm: 6, readQueueNums: 65536}, {perm: 6, writeQueueNums: 1}]}").is_err());
    }
}
