//! Which brokers are alive, and which topics they hold. Nothing here touches a socket or a clock.

mod incremental;
mod registration;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::{RangeBounds, RangeFrom};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use sprocket_protocol::bodies::{
    BrokerData, ClusterInfo, DataVersion, MASTER_ID, QueueData, TopicList, TopicQueues, TopicRoute, permission,
};
use sprocket_protocol::requests::VersionComparison;
use sprocket_protocol::{Name, Refusal, Status};
use sprocket_settings::ListenerAddresses;

use crate::ReplicaSetFigures;
use crate::address::Entrance;
pub(crate) use incremental::Outcome;
pub(crate) use registration::Registrant;
use registration::{Fingerprint, check_name, check_routes};

const SLAVE_IDS: RangeFrom<u64> = MASTER_ID + 1..;

/// `C` tells connections apart.
pub(crate) struct RouteTable<C> {
    replica_sets: BTreeMap<Name, ReplicaSet<C>>,
    /// The pages of whole tables that are arriving, by the connection that sends them.
    staged: HashMap<C, HashMap<Name, TopicQueues>>,
}

/// The brokers that share a name: a master and its slaves. It goes, with its topics, when the last of them does.
struct ReplicaSet<C> {
    cluster: Name,
    replicas: BTreeMap<u64, Replica<C>>,
    topics: HashMap<Name, TopicQueues>,
    /// Set by an operator to drain these brokers. It outlasts changes of topics, but not the master's return.
    writes_wiped: bool,
}

struct Replica<C> {
    address: String,
    replication_address: String,
    listeners: ListenerAddresses,
    connection: C,
    last_heard: Instant,
    timeout: Duration,
    version: DataVersion,
    applied: Applied,
    /// Whether its last registration may have been one piece of a table that comes in several.
    sent_piece: bool,
}

/// Which of a broker's registrations the topics are known to agree with.
#[derive(Clone, Copy, PartialEq)]
enum Applied {
    /// None, so its next one has to bring the whole table, and is read in full.
    Nothing,
    /// The body of its last `REGISTER_BROKER`, which need not be read again.
    Body(Fingerprint),
    /// Its last `REGISTER_BROKER_CHANGES`, on which the next may build.
    Changes,
}

impl<C> Default for RouteTable<C> {
    fn default() -> Self {
        Self { replica_sets: BTreeMap::new(), staged: HashMap::default() }
    }
}

impl<C> ReplicaSet<C> {
    fn describe(&self, name: &Name, entrance: Entrance<'_>) -> BrokerData {
        let address = |replica: &Replica<C>| entrance.choose(&replica.address, &replica.listeners);
        BrokerData {
            broker_addrs: self.replicas.iter().map(|(id, replica)| (*id, address(replica))).collect(),
            broker_name: name.clone(),
            cluster: self.cluster.clone(),
            enable_acting_master: false,
        }
    }

    /// The topics no longer agree with what the brokers with these ids have registered.
    fn invalidate(&mut self, ids: impl RangeBounds<u64>) {
        self.replicas.range_mut(ids).for_each(|(_, replica)| replica.applied = Applied::Nothing);
    }
}

impl<C: Copy + Eq + Hash> RouteTable<C> {
    pub(crate) fn route(&self, topic: &str, entrance: Entrance<'_>) -> Option<TopicRoute> {
        let mut route = TopicRoute::default();
        for (name, set) in &self.replica_sets {
            let Some(queues) = set.topics.get(topic) else { continue };
            let wiped = if set.writes_wiped { permission::WRITE } else { 0 };
            route.broker_datas.push(set.describe(name, entrance));
            route.queue_datas.push(QueueData {
                broker_name: name.clone(),
                perm: queues.permission & !wiped,
                read_queue_nums: queues.readable,
                topic_sys_flag: queues.system_flags,
                write_queue_nums: queues.writable,
            });
        }
        (!route.queue_datas.is_empty()).then_some(route)
    }

    pub(crate) fn cluster_info(&self, entrance: Entrance<'_>) -> ClusterInfo {
        let mut info = ClusterInfo { listener: entrance.listener.map(Name::from), ..ClusterInfo::default() };
        for (name, set) in &self.replica_sets {
            info.broker_addr_table.insert(name.clone(), set.describe(name, entrance));
            info.cluster_addr_table.entry(set.cluster.clone()).or_default().insert(name.clone());
        }
        info
    }

    pub(crate) fn figures(&self) -> Vec<ReplicaSetFigures> {
        let figures = |(name, set): (&Name, &ReplicaSet<C>)| ReplicaSetFigures {
            cluster: set.cluster.clone(),
            name: name.clone(),
            brokers: set.replicas.len(),
            has_master: set.replicas.contains_key(&MASTER_ID),
            topics: set.topics.len(),
        };
        self.replica_sets.iter().map(figures).collect()
    }

    pub(crate) fn replica_group(&self, broker_name: &str, entrance: Entrance<'_>) -> Option<BrokerData> {
        self.replica_sets.get_key_value(broker_name).map(|(name, set)| set.describe(name, entrance))
    }

    /// The master's addresses: for clients, and for slaves.
    pub(crate) fn master(&self, broker_name: &str) -> Option<(String, String)> {
        let master = self.replica_sets.get(broker_name)?.replicas.get(&MASTER_ID)?;
        Some((master.address.clone(), master.replication_address.clone()))
    }

    /// The topics that are `wanted`, given their cluster and system flags.
    pub(crate) fn topics(&self, wanted: impl Fn(&str, i32) -> bool) -> TopicList {
        let mut list = TopicList::default();
        for set in self.replica_sets.values() {
            let topics = set.topics.iter().filter(|(_, queues)| wanted(&set.cluster, queues.system_flags));
            list.topic_list.extend(topics.map(|(topic, _)| topic.clone()));
        }
        list
    }

    /// Says "changed" whenever a registration could make a difference, even under the same version.
    pub(crate) fn compare_version(&self, broker_name: &str, address: &str, version: DataVersion) -> VersionComparison {
        let mut replicas = self.replica_sets.get(broker_name).into_iter().flat_map(|set| set.replicas.values());
        let replica = replicas.find(|replica| replica.address == address);
        VersionComparison {
            changed: replica.is_none_or(|replica| replica.version != version || replica.applied == Applied::Nothing),
            accepts_changes: true,
            registered: replica.map(|replica| replica.version),
        }
    }

    pub(crate) fn keep_alive(&mut self, broker_name: &str, address: &str, now: Instant) {
        let replicas = self.replica_sets.get_mut(broker_name).into_iter().flat_map(|set| set.replicas.values_mut());
        replicas.filter(|replica| replica.address == address).for_each(|replica| replica.last_heard = now);
    }

    /// Adds or changes one topic's queues on replica sets that are registered already.
    pub(crate) fn put_route(&mut self, topic: &str, queues: &[QueueData]) -> Result<(), Refusal> {
        check_name("topic", topic)?;
        if let Some(unknown) = queues.iter().find(|queues| !self.replica_sets.contains_key(&queues.broker_name)) {
            let remark = format_args!("no broker named {:?} is registered; register it first", unknown.broker_name);
            return Err(Status::SYSTEM_ERROR.because(remark));
        }
        check_routes(self.route_count() + queues.len())?;
        for data in queues {
            let Some(set) = self.replica_sets.get_mut(&data.broker_name) else { continue };
            let queues = TopicQueues {
                readable: data.read_queue_nums,
                writable: data.write_queue_nums,
                permission: data.perm,
                system_flags: data.topic_sys_flag,
            };
            set.topics.insert(topic.into(), queues);
            set.invalidate(..);
        }
        Ok(())
    }

    /// A broker that still holds the topic brings it back when it next registers.
    pub(crate) fn delete_route(&mut self, topic: &str, cluster: Option<&str>) {
        for set in self.replica_sets.values_mut() {
            if cluster.is_none_or(|cluster| *cluster == *set.cluster) && set.topics.remove(topic).is_some() {
                set.invalidate(..);
            }
        }
    }

    /// Returns the number of topics that this affects.
    pub(crate) fn set_writes_wiped(&mut self, broker_name: &str, wiped: bool) -> u64 {
        let Some(set) = self.replica_sets.get_mut(broker_name) else { return 0 };
        tracing::info!("writes to broker {broker_name:?} are {}", if wiped { "forbidden" } else { "allowed" });
        set.writes_wiped = wiped;
        set.topics.len() as u64
    }

    pub(crate) fn unregister(&mut self, broker_name: &str, address: &str) {
        self.remove_replicas("it unregistered", |name, replica| name == broker_name && replica.address == address);
    }

    pub(crate) fn disconnected(&mut self, connection: C) {
        self.staged.remove(&connection);
        self.remove_replicas("its connection closed", |_, replica| replica.connection == connection);
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.remove_replicas("it fell silent", |_, replica| now.duration_since(replica.last_heard) > replica.timeout);
    }

    fn remove_replicas(&mut self, reason: &str, is_gone: impl Fn(&str, &Replica<C>) -> bool) {
        self.replica_sets.retain(|name, set| {
            let before = set.replicas.len();
            for (id, replica) in set.replicas.extract_if(.., |_, replica| is_gone(name, replica)) {
                tracing::info!("broker {name:?} (id {id}) at {:?} is gone: {reason}", replica.address);
            }
            if set.replicas.len() < before {
                // One of them may now be the one whose topics count.
                set.invalidate(SLAVE_IDS);
            }
            !set.replicas.is_empty()
        });
    }

    fn route_count(&self) -> usize {
        self.replica_sets.values().map(|set| set.topics.len()).sum()
    }
}
