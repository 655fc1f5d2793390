//! Where a consumer begins to read a queue.

use std::time::SystemTime;

use sprocket_protocol::QueueOffset;
use sprocket_protocol::requests::{GetMaxOffset, GetMinOffset, SearchOffset};

use super::StartFrom;
use crate::routes::ReplicaSet;
use crate::{Error, Queue, clock};

pub(super) struct StartOffset {
    pub(super) offset: QueueOffset,
    pub(super) not_before: Option<SystemTime>,
    pub(super) is_committed: bool,
}

impl StartOffset {
    pub(super) fn committed(offset: QueueOffset) -> Self {
        Self { offset, not_before: None, is_committed: true }
    }

    /// Asks the first replica that can be reached.
    pub(super) async fn locate(queue: &Queue, replicas: &ReplicaSet, start: StartFrom) -> Result<Self, Error> {
        let (topic, id) = (queue.topic(), queue.id());
        let mut found = Err(Error::no_master(queue.broker()));
        for broker in replicas.by_id.values() {
            found = match start {
                StartFrom::First => broker.call(&GetMinOffset { topic, queue: id }).await,
                StartFrom::Last => broker.call(&GetMaxOffset { topic, queue: id }).await,
                // Apache 4.9 finds any of the messages nearest in time, so aim early and pass over what is too old.
                StartFrom::Time(time) => {
                    let timestamp = (clock::to_wire(time) - 1).max(0);
                    broker.call(&SearchOffset { topic, queue: id, timestamp, boundary: None, lite_topic: None }).await
                }
            };
            if !matches!(found, Err(Error::Network { .. })) {
                break;
            }
        }
        let not_before = match start {
            StartFrom::Time(time) => Some(clock::from_wire(clock::to_wire(time))),
            _ => None,
        };
        found.map(|found| Self { offset: found.offset, not_before, is_committed: false })
    }
}
