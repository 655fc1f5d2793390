//! What a master and its slaves tell each other, and operators, beside the log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DataVersion, ModeChoice};
use crate::content::json_bodies;
use crate::{LogOffset, Millis, Name, QueueOffset};

/// Offsets that consumers have committed to a slave.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SlaveOffsets {
    pub offsets: Vec<SlaveOffset>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SlaveOffset {
    pub group: Name,
    pub topic: Name,
    pub queue: u32,
    pub offset: QueueOffset,
    /// The slave's log end at the time. A reset from there on voids the offset.
    pub as_of: LogOffset,
}

/// The request modes that operators have set, by topic and group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RequestModeTable {
    pub message_request_mode_map: BTreeMap<Name, BTreeMap<Name, ModeChoice>>,
}

/// The pending timers, by the topic that they are bound for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TimerCounts {
    pub data_version: DataVersion,
    pub timing_count: BTreeMap<String, TimerCount>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TimerCount {
    pub count: u64,
    pub time_stamp: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReplicationStatus {
    /// Only of a slave that is copying.
    #[serde(rename = "haClientRuntimeInfo", skip_serializing_if = "Option::is_none")]
    pub link_to_master: Option<LinkToMaster>,
    #[serde(rename = "haConnectionInfo")]
    pub slaves: Vec<LinkToSlave>,
    pub in_sync_slave_nums: usize,
    pub master: bool,
    pub master_commit_log_max_offset: LogOffset,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LinkToMaster {
    pub last_read_timestamp: Millis,
    pub last_write_timestamp: Millis,
    pub master_addr: String,
    pub max_offset: LogOffset,
    pub transferred_byte_in_second: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LinkToSlave {
    pub addr: String,
    pub diff: i64,
    pub in_sync: bool,
    pub slave_ack_offset: i64,
    /// Where the slave would go on if it connected again.
    pub transfer_from_where: i64,
    pub transferred_byte_in_second: u64,
}

json_bodies!(SlaveOffsets, RequestModeTable, TimerCounts, ReplicationStatus);
