//! What name servers know.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::content::json_bodies;

/// The id of a replica group's master.
pub const MASTER_ID: u64 = 0;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicRoute {
    pub broker_datas: Vec<BrokerData>,
    pub filter_server_table: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_topic_conf: Option<String>,
    pub queue_datas: Vec<QueueData>,
}

impl TopicRoute {
    /// With broker ids in quotes, which fastjson leaves bare.
    pub fn to_standard_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a route's keys are strings and integers")
    }
}

/// One replica group: its members' addresses by broker id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BrokerData {
    pub broker_addrs: BTreeMap<u64, String>,
    pub broker_name: Name,
    pub cluster: Name,
    pub enable_acting_master: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReplicaGroup {
    pub broker_member_group: BrokerData,
}

/// A topic's queues on one replica group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueData {
    pub broker_name: Name,
    pub perm: u32,
    pub read_queue_nums: u32,
    pub topic_sys_flag: i32,
    pub write_queue_nums: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterInfo {
    pub broker_addr_table: BTreeMap<Name, BrokerData>,
    pub cluster_addr_table: BTreeMap<Name, BTreeSet<Name>>,
    /// The named listener whose addresses these are. Sprocket only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listener: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicList {
    pub broker_addr: Option<String>,
    pub topic_list: BTreeSet<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyValues {
    pub table: BTreeMap<String, String>,
}

/// One queue, as clients name it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MessageQueue {
    pub broker_name: Name,
    pub queue_id: u32,
    pub topic: Name,
}

json_bodies!(TopicRoute, ReplicaGroup, ClusterInfo, TopicList, KeyValues);
