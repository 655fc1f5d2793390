//! What Sprocket's brokers register with Sprocket's name servers: only the topics that have changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DataVersion, TopicConfig};
use crate::Name;
use crate::content::json_bodies;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicChanges {
    pub base: ChangeBase,
    /// The version that the changes lead to.
    pub data_version: DataVersion,
    /// The topics that are new or different.
    pub put: BTreeMap<Name, TopicQueues>,
    pub deleted: Vec<Name>,
}

/// The table that changes apply to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ChangeBase {
    /// The version that this broker registered last.
    pub registered: Option<DataVersion>,
    /// Or else the pages that this connection has staged, which hold this many topics. With neither, the broker only
    /// asks whether its topics are needed.
    pub staged: Option<u64>,
}

/// A part of a whole table, which need not fit one frame.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicPage {
    pub topics: BTreeMap<Name, TopicQueues>,
}

/// As much of a topic's settings as a route shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicQueues {
    #[serde(rename = "read")]
    pub readable: u32,
    #[serde(rename = "write")]
    pub writable: u32,
    #[serde(rename = "perm")]
    pub permission: u32,
    #[serde(rename = "flags")]
    pub system_flags: i32,
}

impl From<&TopicConfig> for TopicQueues {
    fn from(topic: &TopicConfig) -> Self {
        Self {
            readable: topic.read_queue_nums,
            writable: topic.write_queue_nums,
            permission: topic.perm,
            system_flags: topic.topic_sys_flag,
        }
    }
}

json_bodies!(TopicChanges, TopicPage);
