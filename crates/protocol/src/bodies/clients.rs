//! What clients say about themselves. The order of each enum is Java's, since the C++ client sends ordinals.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::MessageQueue;
use crate::content::json_bodies;
use crate::{Language, Name};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HeartbeatData {
    #[serde(rename = "clientID")]
    pub client_id: Name,
    pub consumer_data_set: Vec<ConsumerData>,
    /// Sprocket's own. The heartbeat is from a broker, for a client that reaches the cluster through it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc_client: Option<ClientRelease>,
    /// A digest of the subscriptions, from a client that would like to stop repeating them. Otherwise 0.
    pub heartbeat_fingerprint: i32,
    pub producer_data_set: Vec<ProducerData>,
    pub without_sub: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientRelease {
    #[serde(deserialize_with = "Language::read")]
    pub language: Language,
    pub version: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProducerData {
    pub group_name: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerData {
    pub consume_from_where: ConsumeFromWhere,
    pub consume_type: ConsumeType,
    pub group_name: Name,
    pub message_model: MessageModel,
    pub subscription_data_set: Vec<SubscriptionData>,
    pub unit_mode: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SubscriptionData {
    pub class_filter_mode: bool,
    /// Not to be trusted: Go and C++ clients each compute it in their own way.
    pub code_set: BTreeSet<i64>,
    /// `SQL92`, or else the expression is a list of tags.
    pub expression_type: String,
    pub sub_string: String,
    pub sub_version: i64,
    pub tags_set: BTreeSet<String>,
    pub topic: Name,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConsumeType {
    #[serde(rename = "CONSUME_ACTIVELY")]
    Pull,
    #[default]
    #[serde(rename = "CONSUME_PASSIVELY")]
    Push,
    #[serde(rename = "CONSUME_POP")]
    Pop,
    #[serde(rename = "UNKNOWN", other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum MessageModel {
    Broadcasting,
    #[default]
    Clustering,
    /// Such as `LITE_SELECTIVE`. A heartbeat is for all of a client's groups, so one such group must not fail it.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConsumeFromWhere {
    #[default]
    #[serde(rename = "CONSUME_FROM_LAST_OFFSET")]
    Last,
    #[serde(rename = "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST")]
    LastOrMin,
    #[serde(rename = "CONSUME_FROM_MIN_OFFSET")]
    Min,
    #[serde(rename = "CONSUME_FROM_MAX_OFFSET")]
    Max,
    #[serde(rename = "CONSUME_FROM_FIRST_OFFSET")]
    First,
    #[serde(rename = "CONSUME_FROM_TIMESTAMP")]
    Timestamp,
    #[serde(rename = "UNKNOWN", other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerIds {
    pub consumer_id_list: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SubscriptionCheck {
    pub client_id: Name,
    pub group: Name,
    pub subscription_data: SubscriptionData,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueClaim {
    pub client_id: Name,
    pub consumer_group: Name,
    pub mq_set: Vec<MessageQueue>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LockedQueues {
    #[serde(rename = "lockOKMQSet")]
    pub queues: Vec<MessageQueue>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AssignmentQuery {
    pub client_id: Name,
    pub consumer_group: Name,
    pub message_model: MessageModel,
    pub strategy_name: String,
    pub topic: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Assignments {
    /// `None` tells the client to keep the queues that it has.
    pub message_queue_assignments: Option<Vec<QueueAssignment>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueAssignment {
    pub message_queue: AssignedQueue,
    pub mode: RequestMode,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AssignedQueue {
    pub broker_name: Name,
    /// -1 has a POP consumer read all of the broker's.
    pub queue_id: i32,
    pub topic: Name,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum RequestMode {
    #[default]
    Pull,
    Pop,
}

json_bodies!(HeartbeatData, ConsumerIds, SubscriptionCheck, QueueClaim, LockedQueues, AssignmentQuery, Assignments);
