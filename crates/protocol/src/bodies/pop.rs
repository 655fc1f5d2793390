//! The bodies of POP's requests.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::content::json_bodies;
use crate::{Millis, Name, QueueOffset};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BatchAcks {
    pub acks: Vec<BatchAck>,
    pub broker_name: Name,
}

/// Messages whose [receipts](crate::pop::PopReceipt) differ only in their offsets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchAck {
    /// A bit for each message from `start` on, least significant first.
    #[serde(rename = "b", alias = "bitSet", serialize_with = "write_bits", deserialize_with = "read_bits")]
    pub bits: Vec<u8>,
    #[serde(rename = "c", alias = "consumerGroup")]
    pub group: Name,
    #[serde(rename = "it", alias = "invisibleTime")]
    pub invisible_millis: i64,
    #[serde(rename = "pt", alias = "popTime")]
    pub popped_at: Millis,
    #[serde(rename = "q", alias = "queueId")]
    pub queue: u32,
    /// A [`TopicMarker`](crate::pop::TopicMarker).
    #[serde(rename = "r", alias = "retry")]
    pub marker: String,
    #[serde(rename = "rq", alias = "reviveQueueId")]
    pub revive_queue: i32,
    #[serde(rename = "so", alias = "startOffset")]
    pub start: QueueOffset,
    /// The one that was popped, even for a message of its retry topic.
    #[serde(rename = "t", alias = "topic")]
    pub topic: Name,
}

impl BatchAck {
    pub fn offsets(&self) -> impl Iterator<Item = QueueOffset> {
        let bytes = (0u64..).zip(&self.bits).filter(|(_, byte)| **byte != 0);
        let distances =
            bytes.flat_map(|(at, byte)| (0..8).filter(move |bit| byte >> bit & 1 != 0).map(move |bit| at * 8 + bit));
        distances.map(|distance| QueueOffset(self.start.0.saturating_add(distance)))
    }
}

fn write_bits<S: Serializer>(bits: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bits))
}

fn read_bits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

/// Where a message stands that a group has popped and not acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LeaseReport {
    /// 0 while it waits for an earlier message of its message group.
    pub deliveries: u32,
    /// `None` once it may be delivered again.
    pub invisible_until: Option<Millis>,
}

json_bodies!(BatchAcks, LeaseReport);
