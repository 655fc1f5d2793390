//! The places to pop from, and where a new group starts in them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sprocket_protocol::Name;
use sprocket_protocol::requests::UpdateConsumerOffset;

use crate::consumer::Context;
use crate::consumer::membership::Membership;
use crate::consumer::offsets::committed_offset;
use crate::consumer::start_offset::StartOffset;
use crate::remote::Remote;
use crate::routes::ReplicaSet;
use crate::{Error, Queue, StartFrom};

/// One topic at one replica set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SourceId {
    pub(super) topic: Name,
    pub(super) broker: Name,
}

pub(super) type Sources = BTreeMap<SourceId, Source>;

#[derive(Clone)]
pub(super) struct Source {
    pub(super) replicas: ReplicaSet,
    queues: Vec<Queue>,
}

impl SourceId {
    pub(super) fn of(queue: &Queue) -> Self {
        Self { topic: queue.0.topic.clone(), broker: queue.0.broker_name.clone() }
    }

    pub(super) fn master(&self, sources: &Sources) -> Option<Arc<Remote>> {
        sources.get(self)?.replicas.master().cloned()
    }
}

impl Source {
    /// Those that the latest routes let us read.
    pub(super) fn all(membership: &Membership) -> Sources {
        let mut sources = Sources::new();
        for queue in membership.all_queues() {
            let Some(replicas) = membership.replicas(&queue) else { continue };
            let new = || Self { replicas: replicas.clone(), queues: Vec::new() };
            sources.entry(SourceId::of(&queue)).or_insert_with(new).queues.push(queue);
        }
        sources
    }

    /// Commits `start` in each queue where the group has no offset. A pop's own `initMode` knows no times, and Apache
    /// takes its "last" for "first" on a young topic.
    pub(super) async fn commit_start(&self, member: &Context, start: StartFrom) -> Result<(), Error> {
        let start = match start {
            StartFrom::First => return Ok(()),
            _ if self.queues.iter().all(|queue| queue.topic() == member.retry_topic) => return Ok(()),
            // The search aims a millisecond early, which only Apache 4.9 needs.
            StartFrom::Time(time) => StartFrom::Time(time.checked_add(Duration::from_millis(1)).unwrap_or(time)),
            StartFrom::Last => start,
        };
        // One at a time, because Apache can lose a group's first commits if they overlap.
        for queue in &self.queues {
            let master = self.replicas.master().ok_or_else(|| Error::no_master(queue.broker()))?;
            if committed_offset(member, master, queue).await?.is_some() {
                continue;
            }
            let offset = StartOffset::locate(queue, &self.replicas, start).await?.offset;
            // Another member may have started meanwhile, and our later offset would skip its messages.
            if committed_offset(member, master, queue).await?.is_none() {
                let (group, offset) = (&*member.group, offset.0.try_into().unwrap_or(i64::MAX));
                master.call(&UpdateConsumerOffset { group, topic: queue.topic(), queue: queue.id(), offset }).await?;
            }
        }
        Ok(())
    }
}
