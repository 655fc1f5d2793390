//! The messages that Apache has handed out by POP, and that are not acknowledged.
//!
//! What a pop handed out is listed in a checkpoint, which waits as a timer and then in a revive queue, as do the acks.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use sprocket_protocol::properties::{REAL_TOPIC, TAGS};
use sprocket_protocol::record::Record;
use sprocket_protocol::{Millis, Name, QueueOffset, fastjson};
use sprocket_state::{Lease, MessageGroup};

use super::queue_scan::REVIVE_TOPIC_PREFIX;

/// The body of a checkpoint, an ack or a batch of acks.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    #[serde(rename = "c")]
    group: Name,
    #[serde(rename = "t")]
    topic: Name,
    #[serde(rename = "q")]
    queue: u32,
    #[serde(rename = "so")]
    start: u64,
    #[serde(rename = "pt")]
    popped_at: Millis,
    #[serde(rename = "it")]
    invisible_for: Millis,
    #[serde(rename = "sp")]
    is_suspended: bool,
    #[serde(rename = "n")]
    count: u8,
    /// Each message's distance from `start`. Early checkpoints have none, and their messages are consecutive.
    #[serde(rename = "d")]
    distances: Vec<u64>,
    #[serde(rename = "bm")]
    ack_bits: i64,
    #[serde(rename = "ao")]
    acked: u64,
    #[serde(rename = "aol")]
    all_acked: Vec<u64>,
}

/// A group, a topic and a queue.
pub(super) type Place = (Name, Name, u32);
/// One message as one pop handed it out, which is told by its time.
type Popped = (Place, QueueOffset, Millis);

#[derive(Default)]
pub(super) struct ReviveLog {
    handed_out: BTreeMap<Popped, Lease>,
    acked: BTreeSet<Popped>,
}

impl ReviveLog {
    pub(super) fn note(&mut self, Record { message, .. }: &Record<'_>) {
        let Ok(body) = fastjson::from_slice::<Body>(message.body.bytes) else { return };
        let &Body { ref group, ref topic, queue, popped_at, invisible_for, is_suspended, .. } = &body;
        let popped = |offset| ((group.clone(), topic.clone(), queue), QueueOffset(offset), popped_at);
        match message.properties.get(TAGS) {
            Some("ck") => {
                let (deadline, message_group) = (popped_at.saturating_add(invisible_for), MessageGroup::UNORDERED);
                let lease = Lease { popped_at, deadline, message_group, deliveries: 1, is_suspended };
                for index in unacked(body.count.into(), body.ack_bits) {
                    let distance = body.distances.get(index).copied().unwrap_or(index as u64);
                    self.handed_out.insert(popped(body.start.saturating_add(distance)), lease);
                }
            }
            Some("ack") => _ = self.acked.insert(popped(body.acked)),
            Some("bAck") => self.acked.extend(body.all_acked.iter().copied().map(popped)),
            _ => {}
        }
    }

    /// A message that was popped twice comes twice, its later lease last.
    pub(super) fn into_unacked(self) -> impl Iterator<Item = (Place, QueueOffset, Lease)> {
        let unacked = self.handed_out.into_iter().filter(move |(popped, _)| !self.acked.contains(popped));
        unacked.map(|((place, offset, _), lease)| (place, offset, lease))
    }
}

pub(super) fn unacked(count: usize, ack_bits: i64) -> impl Iterator<Item = usize> {
    (0..count).filter(move |index| *index >= 64 || ack_bits >> index & 1 == 0)
}

/// Whether a timer is a checkpoint or an ack on its way.
pub(super) fn is_for_revive_log(timer: &Record<'_>) -> bool {
    timer.message.properties.get(REAL_TOPIC).is_some_and(|topic| topic.starts_with(REVIVE_TOPIC_PREFIX))
}
