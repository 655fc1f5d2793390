//! Asking the name servers where a topic's queues are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sprocket_protocol::bodies::{MASTER_ID, MessageQueue, QueueData, TopicRoute, permission};
use sprocket_protocol::requests::GetRoute;
use sprocket_protocol::{DecodeError, Name, Status};
use sprocket_remoting::Service;

use crate::Error;
use crate::remote::{Brokers, Remote};

/// A route only gives counts, and each queue costs memory here.
const MOST_QUEUES: u64 = 1 << 16;

pub(crate) struct Router {
    name_servers: Vec<Remote>,
    /// The name server that last answered, which is asked first.
    preferred: AtomicUsize,
    brokers: Brokers,
}

impl Router {
    /// `service` answers the requests that brokers make.
    pub(crate) fn new(name_servers: &str, service: Arc<dyn Service>) -> Result<Self, Error> {
        let name_servers = addresses(name_servers)?.into_iter().map(|at| Remote::new(at, Arc::new(()))).collect();
        Ok(Self { name_servers, preferred: AtomicUsize::new(0), brokers: Brokers::new(service) })
    }

    /// `None` if the topic does not exist. One name server's word is not enough for that: it may have just started.
    pub(crate) async fn route(&self, topic: &str) -> Result<Option<Route>, Error> {
        let (first, count) = (self.preferred.load(Ordering::Relaxed), self.name_servers.len());
        let mut failures = Vec::new();
        for index in (first..first + count).map(|index| index % count) {
            let server = &self.name_servers[index];
            let reply = server.call(&GetRoute { topic, standard_json_only: false }).await;
            match reply.and_then(|reply| Route::new(topic, reply, &self.brokers).map_err(|cause| server.error(cause))) {
                Ok(route) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(Some(route));
                }
                Err(error) if error.is_refusal(Status::TOPIC_NOT_EXIST) => {}
                Err(error) => failures.push(error.to_string()),
            }
        }
        if failures.len() == count { Err(Error::NoNameServer { reason: failures.join("; ") }) } else { Ok(None) }
    }
}

pub(crate) fn addresses(list: &str) -> Result<Vec<&str>, Error> {
    let addresses: Vec<_> = list.split([';', ',']).map(str::trim).filter(|address| !address.is_empty()).collect();
    let is_address = |address: &&str| {
        address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    if addresses.is_empty() || !addresses.iter().all(is_address) {
        return Err(Error::invalid(format!("the name servers are {list:?}, but must be HOST:PORT, separated by ;")));
    }
    Ok(addresses)
}

pub(crate) struct Route {
    topic: Name,
    /// Sorted by broker name, as every member of a group sorts them.
    queues: Vec<QueueData>,
    masters: BTreeMap<Name, Arc<Remote>>,
}

/// A queue that takes messages.
#[derive(Clone)]
pub(crate) struct Destination {
    pub(crate) broker_name: Name,
    pub(crate) master: Arc<Remote>,
    pub(crate) queue: u32,
}

impl Route {
    fn new(topic: &str, route: TopicRoute, brokers: &Brokers) -> Result<Self, DecodeError> {
        let mut queues = route.queue_datas;
        let count: u64 = queues.iter().map(|data| u64::from(data.read_queue_nums.max(data.write_queue_nums))).sum();
        if count > MOST_QUEUES {
            return Err(DecodeError::Body(format!("topic {topic} has {count} queues; the limit is {MOST_QUEUES}")));
        }
        queues.sort_by(|left, right| java_order(&left.broker_name, &right.broker_name));
        let masters = route.broker_datas.into_iter().filter_map(|data| {
            let master = brokers.at(data.broker_addrs.get(&MASTER_ID)?);
            Some((data.broker_name, master))
        });
        Ok(Self { topic: topic.into(), queues, masters: masters.collect() })
    }

    pub(crate) fn master(&self, broker_name: &str) -> Option<&Arc<Remote>> {
        self.masters.get(broker_name)
    }

    pub(crate) fn masters(&self) -> impl Iterator<Item = &Arc<Remote>> {
        self.masters.values()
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

    pub(crate) fn write_queues(&self, most_per_broker: u32) -> Vec<Destination> {
        let served =
            self.permitting(permission::WRITE).filter_map(|data| Some((data, self.master(&data.broker_name)?)));
        let queues = served.flat_map(|(data, master)| {
            let destination =
                |queue| Destination { broker_name: data.broker_name.clone(), master: master.clone(), queue };
            (0..data.write_queue_nums.min(most_per_broker)).map(destination)
        });
        queues.collect()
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
mod tests {
    use sprocket_protocol::fastjson;

    use super::*;

    fn route(text: &str) -> Result<Route, DecodeError> {
        Route::new("t", fastjson::from_slice(text.as_bytes()).unwrap(), &Brokers::new(Arc::new(())))
    }

    const MIXED: &str = "{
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
    fn messages_go_only_to_masters_that_permit_writing() {
        let queues = route(MIXED).unwrap().write_queues(2);
        let queues: Vec<_> = queues.iter().map(|to| (to.master.address(), to.queue)).collect();
        assert_eq!(queues, [("127.0.0.1:1", 0), ("127.0.0.1:1", 1), ("127.0.0.1:4", 0)]);
    }

    #[test]
    fn read_queues_are_sorted_and_include_those_without_a_master() {
        let queues = route(MIXED).unwrap().read_queues();
        let queues: Vec<_> = queues.iter().map(|queue| (&*queue.broker_name, queue.queue_id)).collect();
        assert_eq!(queues, [("both", 0), ("both", 1), ("masterless", 0), ("read-only", 0)]);
    }

    #[test]
    fn a_route_cannot_exhaust_memory() {
        assert!(route("{queueDatas: [{perm: 6, readQueueNums: 65536}]}").is_ok());
        assert!(route("{queueDatas: [{perm: 6, readQueueNums: 65536}, {perm: 6, writeQueueNums: 1}]}").is_err());
    }

    #[test]
    fn name_servers_are_separated_by_semicolons_or_commas() {
        assert_eq!(addresses("a:1; b:2,[::1]:3;").unwrap(), ["a:1", "b:2", "[::1]:3"]);
        for bad in ["", ";", "a", ":1", "a:1;b", "a:65536"] {
            assert!(addresses(bad).is_err(), "{bad:?}");
        }
    }
}
