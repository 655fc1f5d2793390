//! Moving a group to other offsets.
//!
//! A clustering group's offsets are the broker's, so they are written whether or not the group runs. A running
//! consumer hears of them in the answer to its next pull, which works for every kind of consumer and pauses only that
//! queue. Pushing them works only for push consumers, and pauses them whole for ten seconds. It is for those that have
//! stopped pulling, and for broadcasting ones, which keep their offsets themselves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use sprocket_protocol::bodies::{ConsumeType, MessageModel, TopicConfig};
use sprocket_protocol::{Millis, Name, QueueOffset, names};
use sprocket_state::CommittedOffsets;
use sprocket_store::{PendingMessage, Store};

use crate::catalog::groups::Groups;
use crate::catalog::topics::Topics;
use crate::clients::heartbeats::Clients;
use crate::clock;
use crate::consume::offsets::consumer_offsets::ConsumerOffsets;
use crate::consume::offsets::position::QueueOffsets;
use crate::consume::offsets::pull_offsets::PullOffsets;
use crate::consume::pop::waiting::WaitingPops;
use crate::consume::pull::pulls::Pulls;
use crate::error::{ErrorKind, Result};

/// Where a group is to go on in a topic. A time of `None` stands for the end of the queue.
#[derive(Clone, Copy, Debug)]
pub enum ResetTarget {
    /// Unless it `may_skip`, a queue is only ever moved back.
    EveryQueue {
        time: Option<Millis>,
        may_skip: bool,
    },
    Queue {
        queue: u32,
        time: Option<Millis>,
    },
    Offset {
        queue: u32,
        offset: i64,
    },
}

pub struct OffsetResets {
    pub(crate) store: Arc<Store>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) offsets: Arc<ConsumerOffsets>,
    pub(crate) pull_offsets: Arc<PullOffsets>,
    pub(crate) pulls: Arc<Pulls>,
    pub(crate) waiting_pops: Arc<WaitingPops>,
}

impl OffsetResets {
    /// Returns the new offsets. May wait for the disk.
    pub fn reset(&self, group: &str, topic: &str, target: ResetTarget) -> Result<CommittedOffsets> {
        let (config, group) = (self.topics.get(topic)?, self.groups.get(group)?.group_name.clone());
        let queues = self.resolve(&group, &config, target)?;
        let kind = self.clients.registry().consumers(&group).map(|group| (group.message_model, group.consume_type));
        let offsets = CommittedOffsets { group, topic: config.topic_name.clone(), queues };
        match kind {
            Some((MessageModel::Broadcasting, ConsumeType::Pull)) => {
                let message = "pull consumers that broadcast keep their own offsets; have the application seek";
                return Err(ErrorKind::ClientUnreachable.because(message));
            }
            Some((MessageModel::Broadcasting, _)) => self.push(&offsets, target.time())?,
            _ => self.write(&offsets).and_then(|()| self.skip_beyond_pull(&offsets, target))?,
        }
        tracing::info!("group {} is reset in {} queues of topic {topic}", offsets.group, offsets.queues.len());
        Ok(offsets)
    }

    /// Gives one group another's offsets. Those in topics that the running group no longer subscribes to are copied
    /// only `with_unsubscribed`.
    pub fn copy(&self, from: &str, to: &str, only_topic: Option<&str>, with_unsubscribed: bool) -> Result<()> {
        names::check_group(to)?;
        self.offsets.flush_if_possible();
        let mut topics = self.offsets.of_group(&from.into());
        topics.retain(|topic, _| {
            only_topic.is_none_or(|only| *only == **topic)
                && (with_unsubscribed || !self.clients.registry().has_unsubscribed(from, topic))
        });
        topics
            .into_iter()
            .try_for_each(|(topic, queues)| self.write(&CommittedOffsets { group: to.into(), topic, queues }))
    }

    /// Pushes the resets that no pull has come for.
    pub(crate) fn push_overdue(&self, now: Instant) {
        let is_online = |group: &str| self.clients.registry().consumers(group).is_some();
        let mut overdue = BTreeMap::<(Name, Name), QueueOffsets>::new();
        for ((group, topic, queue), target) in self.offsets.sweep_resets(is_online, now) {
            overdue.entry((group, topic)).or_default().insert(queue, target);
        }
        for ((group, topic), queues) in overdue {
            // A member that misses this is still redirected if it pulls again in time.
            let _ = self.push(&CommittedOffsets { group, topic, queues }, None);
        }
    }

    fn resolve(&self, group: &str, config: &TopicConfig, target: ResetTarget) -> Result<QueueOffsets> {
        let topic = &config.topic_name;
        let by_time = |queue| match target.time() {
            None => Ok(self.store.bounds(topic, queue).visible),
            Some(time) => self.store.offset_at(topic, queue, time),
        };
        match target {
            ResetTarget::EveryQueue { may_skip, .. } => {
                let of_queue = |queue| {
                    let (limit, target) =
                        (self.offsets.get(group, topic, queue).filter(|_| !may_skip), by_time(queue)?);
                    Ok((queue, limit.map_or(target, |limit| target.min(limit))))
                };
                (0..config.read_queue_nums).map(of_queue).collect()
            }
            ResetTarget::Queue { queue, .. } | ResetTarget::Offset { queue, .. } if queue >= config.queues() => {
                Err(ErrorKind::InvalidArgument.because(format_args!("topic {topic} has no queue {queue}")))
            }
            ResetTarget::Queue { queue, .. } => Ok([(queue, by_time(queue)?)].into()),
            ResetTarget::Offset { queue, offset } => {
                let bounds = self.store.bounds(topic, queue);
                let (start, end) = (bounds.start, bounds.visible);
                match offset.try_into().map(QueueOffset) {
                    Ok(offset) if (start..=end).contains(&offset) => Ok([(queue, offset)].into()),
                    _ => Err(ErrorKind::NoMessage
                        .because(format_args!("the queue runs from {start} to {end}, not to {offset}"))),
                }
            }
        }
    }

    fn write(&self, offsets: &CommittedOffsets) -> Result<()> {
        let CommittedOffsets { group, topic, queues } = offsets;
        let registry = self.clients.registry();
        let sharing = registry.consumers(group).filter(|group| group.message_model == MessageModel::Clustering);
        let subscribes = sharing.map(|group| group.subscription(topic, None).is_some());
        drop(registry);
        // A consumer that assigns itself queues subscribes to nothing, and shows only by its pulls.
        let pulled = self.pull_offsets.get(group, topic);
        let being_read = |queue| subscribes.is_some_and(|subscribes| subscribes || pulled.contains_key(&queue));
        self.offsets.overwrite(offsets, being_read, Instant::now())?;
        self.pull_offsets.note_reset(group, topic, queues);
        self.pulls.wake_topic(topic);
        self.waiting_pops.review(group, topic);
        Ok(())
    }

    /// Popped messages that have left their queue are older than all that it has, so only a skip passes them.
    fn skip_beyond_pull(
        &self,
        CommittedOffsets { group, topic, queues }: &CommittedOffsets,
        target: ResetTarget,
    ) -> Result<()> {
        let skips = |queue| match target {
            ResetTarget::EveryQueue { may_skip: false, .. } => false,
            ResetTarget::EveryQueue { time: None, .. } | ResetTarget::Queue { time: None, .. } => true,
            _ => queues.get(&queue) > Some(&self.store.bounds(topic, queue).start),
        };
        let mut skipped = Vec::new();
        let is_skipped = |it: &PendingMessage| match it.topic == *topic {
            true => queues.contains_key(&it.queue) && skips(it.queue),
            // Apache's retry topic does not say which queue a message came from.
            false => matches!(target, ResetTarget::EveryQueue { .. }) && queues.keys().any(|queue| skips(*queue)),
        };
        self.store.each_beyond_pull(
            |of, main| of == group && *main == **topic,
            |pending| skipped.extend(Some(pending).filter(is_skipped)),
        );
        Ok(self.store.give_up(&skipped, clock::now())?)
    }

    /// Tells every push consumer of the topic that can be told. The error is about one that cannot.
    fn push(&self, offsets: &CommittedOffsets, time: Option<Millis>) -> Result<()> {
        let (CommittedOffsets { group, topic, .. }, registry) = (offsets, self.clients.registry());
        let consumers = registry.consumers(group).filter(|group| group.consume_type != ConsumeType::Pull);
        let members = consumers.into_iter().flat_map(|group| group.members.values());
        let subscribers = members.filter(|consumer| consumer.subscriptions.contains_key(topic));
        let clients: Vec<_> = subscribers.map(|consumer| consumer.client.clone()).collect();
        drop(registry);

        let nobody = format_args!("no push consumer of group {group} subscribes to {topic}");
        let mut outcome = if clients.is_empty() { Err(ErrorKind::ClientUnreachable.because(nobody)) } else { Ok(()) };
        for client in clients {
            if let Err(cause) = client.channel.reset_offsets(offsets, time) {
                let message = format_args!("consumer {:?} was not told, though any others were: {cause}", client.id);
                outcome = Err(ErrorKind::ClientUnreachable.because(message));
            }
        }
        outcome
    }
}

impl ResetTarget {
    fn time(self) -> Option<Millis> {
        match self {
            Self::EveryQueue { time, .. } | Self::Queue { time, .. } => time,
            Self::Offset { .. } => None,
        }
    }
}
