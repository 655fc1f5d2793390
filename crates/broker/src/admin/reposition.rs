//! Moving a group to other offsets.
//!
//! A clustering group's offsets are the broker's, so they are written whether or not the group runs. A running
//! consumer hears of them in the answer to its next pull, which works for every kind of consumer and pauses only that
//! queue. Pushing them (request 220) works only for push consumers, and pauses them whole for ten seconds. It is for
//! those that have stopped pulling, and for broadcasting ones, which keep their offsets themselves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use sprocket_protocol::bodies::{ConsumeType, MessageModel, QueueOffsets, ResetBody, TopicConfig};
use sprocket_protocol::frame::Language;
use sprocket_protocol::requests::{CloneOffsets, PushReset, ResetOffsets};
use sprocket_protocol::{Millis, Name, QueueOffset, Refusal, Status, names};
use sprocket_state::CommittedOffsets;

use super::connections::has_dropped;
use super::groups;
use crate::clients::Clients;
use crate::groups::Groups;
use crate::identity::Identity;
use crate::offsets::Offsets;
use crate::pull::Pulls;
use crate::refusals::OrRefuse;
use crate::topics::Topics;
use crate::traffic::Traffic;

/// As a time, the end of the queue. As an offset, none.
const UNSET: i64 = -1;

pub(super) struct Mover<'a> {
    pub(super) topics: &'a Topics,
    pub(super) groups: &'a Groups,
    pub(super) offsets: &'a Offsets,
    pub(super) clients: &'a Clients,
    pub(super) pulls: &'a Arc<Pulls>,
    pub(super) traffic: &'a Traffic,
    pub(super) identity: &'a Identity,
}

impl Mover<'_> {
    /// May wait for the disk.
    pub(super) fn reset(&self, request: &ResetOffsets<'_>) -> Result<QueueOffsets, Refusal> {
        let (topic, group) = (self.topics.get(request.topic)?, groups::get(self.groups, request.group)?);
        let queues = self.targets(&topic, request)?;
        let progress = CommittedOffsets { group: group.group_name.clone(), topic: topic.topic_name.clone(), queues };
        let kind =
            self.clients.roster().consumers(request.group).map(|group| (group.message_model, group.consume_type));
        match kind {
            Some((MessageModel::Broadcasting, ConsumeType::Pull)) => {
                let remark = "pull consumers that broadcast keep their own offsets; have the application seek";
                return Err(Status::SYSTEM_ERROR.because(remark));
            }
            Some((MessageModel::Broadcasting, _)) => push(self.clients, self.identity, &progress, request.timestamp)?,
            _ => self.write(&progress)?,
        }
        tracing::info!(
            "group {} is reset in {} queues of topic {}",
            progress.group,
            progress.queues.len(),
            progress.topic
        );
        Ok(by_queue(self.identity, &progress))
    }

    pub(super) fn copy(&self, request: &CloneOffsets<'_>) -> Result<(), Refusal> {
        let CloneOffsets { from_group, to_group, topic: only, offline } = *request;
        names::check_group(to_group).or_refuse()?;
        let mut topics = self.offsets.journalled().offsets.get(from_group).cloned().unwrap_or_default();
        topics.retain(|topic, _| {
            only.is_none_or(|only| *only == **topic) && (offline || !has_dropped(self.clients, from_group, topic))
        });
        topics.iter().try_for_each(|(topic, queues)| {
            self.write(&CommittedOffsets { group: to_group.into(), topic: topic.clone(), queues: queues.clone() })
        })
    }

    fn targets(&self, config: &TopicConfig, request: &ResetOffsets<'_>) -> Result<BTreeMap<u32, QueueOffset>, Refusal> {
        let (ResetOffsets { topic, group, timestamp, force, queue, offset }, store) =
            (request.clone(), &self.topics.store);
        let by_time = |queue| match timestamp {
            UNSET => Ok(store.bounds(topic, queue).visible),
            _ => store.offset_at(topic, queue, timestamp).or_refuse(),
        };
        let Ok(queue) = u32::try_from(queue) else {
            let target = |queue| {
                let limit = self.offsets.get(group, topic, queue).filter(|_| !force);
                by_time(queue).map(|target| (queue, limit.map_or(target, |limit| target.min(limit))))
            };
            return (0..config.read_queue_nums).map(target).collect();
        };
        if queue >= config.queues() {
            return Err(Status::INVALID_PARAMETER.because(format_args!("topic {topic} has no queue {queue}")));
        }
        let bounds = store.bounds(topic, queue);
        let target = match offset.unwrap_or(UNSET) {
            UNSET => by_time(queue)?,
            offset => {
                let is_inside = |offset: &QueueOffset| (bounds.start..=bounds.visible).contains(offset);
                offset.try_into().ok().map(QueueOffset).filter(is_inside).ok_or_else(|| {
                    let (start, end) = (bounds.start, bounds.visible);
                    Status::SYSTEM_ERROR.because(format_args!("the queue runs from {start} to {end}, not to {offset}"))
                })?
            }
        };
        Ok([(queue, target)].into())
    }

    fn write(&self, progress: &CommittedOffsets) -> Result<(), Refusal> {
        let CommittedOffsets { group, topic, queues } = progress;
        let roster = self.clients.roster();
        let sharing = roster.consumers(group).filter(|group| group.message_model == MessageModel::Clustering);
        let subscribes = sharing.map(|group| group.subscription(topic, None).is_some());
        drop(roster);
        // A consumer that assigns itself queues subscribes to nothing, and shows only by its pulls.
        let pulled = self.traffic.positions(group, topic);
        let being_read = |queue| subscribes.is_some_and(|subscribes| subscribes || pulled.contains_key(&queue));
        self.offsets.overwrite(progress, being_read, Instant::now())?;
        self.traffic.note_reset(group, topic, queues);
        self.pulls.wake_topic(topic);
        Ok(())
    }
}

/// Pushes the resets that no pull has come for.
pub(crate) fn follow_up_resets(offsets: &Offsets, clients: &Clients, identity: &Identity, now: Instant) {
    let mut overdue = BTreeMap::<(Name, Name), BTreeMap<_, _>>::new();
    for ((group, topic, queue), target) in
        offsets.sweep_resets(|group| clients.roster().consumers(group).is_some(), now)
    {
        overdue.entry((group, topic)).or_default().insert(queue, target);
    }
    for ((group, topic), queues) in overdue {
        // A member that misses this is still redirected if it pulls again in time.
        let _ = push(clients, identity, &CommittedOffsets { group, topic, queues }, UNSET);
    }
}

/// Tells every push consumer of the topic that can be told. The error is about one that cannot.
fn push(clients: &Clients, identity: &Identity, progress: &CommittedOffsets, timestamp: Millis) -> Result<(), Refusal> {
    let (CommittedOffsets { group, topic, .. }, offsets) = (progress, by_queue(identity, progress));
    let roster = clients.roster();
    let consumers = roster.consumers(group).filter(|group| group.consume_type != ConsumeType::Pull);
    let subscribers = consumers.into_iter().flat_map(|group| group.members.values());
    let members: Vec<_> = subscribers
        .filter(|consumer| consumer.subscriptions.contains_key(topic))
        .map(|consumer| consumer.member.clone())
        .collect();
    drop(roster);

    let no_member = format_args!("no push consumer of group {group} subscribes to {topic}");
    let mut outcome = if members.is_empty() { Err(Status::SYSTEM_ERROR.because(no_member)) } else { Ok(()) };
    for member in members {
        let offsets = match member.language {
            Language::Cpp => ResetBody::listed(&offsets),
            _ => ResetBody::Keyed(offsets.clone()),
        };
        if let Err(cause) = member.peer.notify(&PushReset { topic, group, timestamp, force: true, offsets }) {
            let remark = format_args!("consumer {:?} was not told, though any others were: {cause}", member.client_id);
            outcome = Err(Status::SYSTEM_ERROR.because(remark));
        }
    }
    outcome
}

fn by_queue(identity: &Identity, CommittedOffsets { topic, queues, .. }: &CommittedOffsets) -> QueueOffsets {
    QueueOffsets {
        offset_table: queues.iter().map(|(queue, offset)| (identity.queue(topic, *queue), *offset)).collect(),
    }
}
