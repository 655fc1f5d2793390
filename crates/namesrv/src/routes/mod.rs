//! Which brokers are alive, and which topics they hold. Nothing here touches a socket or a clock.

mod registration;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use sprocket_protocol::bodies::{
    BrokerData, ClusterInfo, DataVersion, MASTER_ID, QueueData, TopicList, TopicRoute, permission,
};
use sprocket_protocol::requests::VersionComparison;
use sprocket_protocol::{Name, Refusal, Status};

pub(crate) use registration::Registration;
use registration::{Fingerprint, check_name, check_routes};

/// `C` tells connections apart.
pub(crate) struct RouteTable<C> {
    groups: BTreeMap<Name, Group<C>>,
}

/// The brokers that share a name: a master and its slaves. It goes, with its topics, when the last of them does.
struct Group<C> {
    cluster: Name,
    members: BTreeMap<u64, Member<C>>,
    topics: HashMap<Name, Queues>,
    /// Set by an operator to drain the group. It outlasts changes of topics, but not the master's return.
    writes_withheld: bool,
}

struct Member<C> {
    address: String,
    replication_address: String,
    connection: C,
    last_heard: Instant,
    timeout: Duration,
    version: DataVersion,
    /// The body that it registered last, for as long as registering that again would change nothing.
    settled: Option<Fingerprint>,
    /// Whether its last registration may have been one piece of a table that comes in several.
    sent_piece: bool,
}

#[derive(Clone, Copy)]
struct Queues {
    readable: u32,
    writable: u32,
    permission: u32,
    system_flags: i32,
}

impl<C> Default for RouteTable<C> {
    fn default() -> Self {
        Self { groups: BTreeMap::new() }
    }
}

impl<C> Group<C> {
    fn describe(&self, name: &Name) -> BrokerData {
        BrokerData {
            broker_addrs: self.members.iter().map(|(id, member)| (*id, member.address.clone())).collect(),
            broker_name: name.clone(),
            cluster: self.cluster.clone(),
            enable_acting_master: false,
        }
    }

    /// Has each member's next registration read in full.
    fn unsettle(&mut self) {
        self.members.values_mut().for_each(|member| member.settled = None);
    }
}

impl<C: Copy + Eq> RouteTable<C> {
    pub(crate) fn route(&self, topic: &str) -> Option<TopicRoute> {
        let mut route = TopicRoute::default();
        for (name, group) in &self.groups {
            let Some(queues) = group.topics.get(topic) else { continue };
            let withheld = if group.writes_withheld { permission::WRITE } else { 0 };
            route.broker_datas.push(group.describe(name));
            route.queue_datas.push(QueueData {
                broker_name: name.clone(),
                perm: queues.permission & !withheld,
                read_queue_nums: queues.readable,
                topic_sys_flag: queues.system_flags,
                write_queue_nums: queues.writable,
            });
        }
        (!route.queue_datas.is_empty()).then_some(route)
    }

    pub(crate) fn cluster_info(&self) -> ClusterInfo {
        let mut info = ClusterInfo::default();
        for (name, group) in &self.groups {
            info.broker_addr_table.insert(name.clone(), group.describe(name));
            info.cluster_addr_table.entry(group.cluster.clone()).or_default().insert(name.clone());
        }
        info
    }

    pub(crate) fn replica_group(&self, broker_name: &str) -> Option<BrokerData> {
        self.groups.get_key_value(broker_name).map(|(name, group)| group.describe(name))
    }

    /// The master's addresses: for clients, and for slaves.
    pub(crate) fn master(&self, broker_name: &str) -> Option<(String, String)> {
        let master = self.groups.get(broker_name)?.members.get(&MASTER_ID)?;
        Some((master.address.clone(), master.replication_address.clone()))
    }

    /// The topics that are `wanted`, judged by their cluster and system flags.
    pub(crate) fn topics(&self, wanted: impl Fn(&str, i32) -> bool) -> TopicList {
        let mut list = TopicList::default();
        for group in self.groups.values() {
            let topics = group.topics.iter().filter(|(_, queues)| wanted(&group.cluster, queues.system_flags));
            list.topic_list.extend(topics.map(|(topic, _)| topic.clone()));
        }
        list
    }

    /// Says "changed" whenever a registration could make a difference, even under the same version.
    pub(crate) fn compare_version(&self, broker_name: &str, address: &str, version: DataVersion) -> VersionComparison {
        let mut members = self.groups.get(broker_name).into_iter().flat_map(|group| group.members.values());
        let member = members.find(|member| member.address == address);
        VersionComparison {
            changed: member.is_none_or(|member| member.version != version || member.settled.is_none()),
            registered: member.map(|member| member.version),
        }
    }

    pub(crate) fn keep_alive(&mut self, broker_name: &str, address: &str, now: Instant) {
        let members = self.groups.get_mut(broker_name).into_iter().flat_map(|group| group.members.values_mut());
        members.filter(|member| member.address == address).for_each(|member| member.last_heard = now);
    }

    /// Adds or changes one topic's queues on groups that are registered already.
    pub(crate) fn put_route(&mut self, topic: &str, queues: &[QueueData]) -> Result<(), Refusal> {
        check_name("topic", topic)?;
        if let Some(unknown) = queues.iter().find(|queues| !self.groups.contains_key(&queues.broker_name)) {
            let remark = format_args!("no broker named {:?} is registered; register it first", unknown.broker_name);
            return Err(Status::SYSTEM_ERROR.because(remark));
        }
        check_routes(self.route_count() + queues.len())?;
        for data in queues {
            let Some(group) = self.groups.get_mut(&data.broker_name) else { continue };
            let queues = Queues {
                readable: data.read_queue_nums,
                writable: data.write_queue_nums,
                permission: data.perm,
                system_flags: data.topic_sys_flag,
            };
            group.topics.insert(topic.into(), queues);
            group.unsettle();
        }
        Ok(())
    }

    /// A broker that still holds the topic brings it back when it next registers.
    pub(crate) fn delete_route(&mut self, topic: &str, cluster: Option<&str>) {
        for group in self.groups.values_mut() {
            if cluster.is_none_or(|cluster| *cluster == *group.cluster) && group.topics.remove(topic).is_some() {
                group.unsettle();
            }
        }
    }

    /// Returns the number of topics that this affects.
    pub(crate) fn withhold_writes(&mut self, broker_name: &str, withheld: bool) -> u64 {
        let Some(group) = self.groups.get_mut(broker_name) else { return 0 };
        tracing::info!("writes to broker {broker_name:?} are {}", if withheld { "withheld" } else { "allowed" });
        group.writes_withheld = withheld;
        group.topics.len() as u64
    }

    pub(crate) fn unregister(&mut self, broker_name: &str, address: &str) {
        self.remove_members("it unregistered", |name, member| name == broker_name && member.address == address);
    }

    pub(crate) fn disconnected(&mut self, connection: C) {
        self.remove_members("its connection closed", |_, member| member.connection == connection);
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.remove_members("it fell silent", |_, member| now.duration_since(member.last_heard) > member.timeout);
    }

    fn remove_members(&mut self, reason: &str, is_gone: impl Fn(&str, &Member<C>) -> bool) {
        self.groups.retain(|name, group| {
            let before = group.members.len();
            for (id, member) in group.members.extract_if(.., |_, member| is_gone(name, member)) {
                tracing::info!("broker {name:?} (id {id}) at {:?} is gone: {reason}", member.address);
            }
            if group.members.len() < before {
                group.unsettle();
            }
            !group.members.is_empty()
        });
    }

    fn route_count(&self) -> usize {
        self.groups.values().map(|group| group.topics.len()).sum()
    }
}
