//! The best state that a damaged store allows: its newest copy, the changes that survive from there on, and whatever
//! the messages and `config/` show of those that do not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use sprocket_protocol::bodies::{
    ConsumerOffsetTable, DataVersion, DelayOffsetTable, GroupTable, TopicConfig, TopicTable, permission,
};
use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, Millis, Name, QueueOffset, fastjson, names};
use sprocket_state::{Change, Gist, State, Topic};

use super::Restored;
use super::site::Site;
use crate::Result;
use crate::export::{DELAYS_FILE, GROUPS_FILE, OFFSETS_FILE, TOPICS_FILE};

/// What a topic gets when a producer's first send creates it.
const FEWEST_GUESSED_QUEUES: u32 = 4;

#[derive(Default)]
pub(super) struct Salvage {
    pub(super) state: State,
    /// Topics that only their messages tell of.
    guessed: BTreeSet<Name>,
    /// The last surviving change to each topic and each group.
    topic_changes: Changes,
    group_changes: Changes,
}

type Changes = BTreeMap<Name, (LogOffset, Millis)>;

impl Salvage {
    pub(super) fn new(state: State) -> Self {
        Self { state, ..Self::default() }
    }

    /// Returns the topic that the record deletes.
    pub(super) fn apply(&mut self, record: &Record<'_>) -> Result<Option<Name>> {
        let (topic, at) = (record.message.topic, record.placement.log_offset);
        let when = (at, record.placement.stored_at);
        if topic == names::STATE_TOPIC {
            match Change::decode(record.message.body.bytes) {
                Ok(Change::PutTopic(TopicConfig { topic_name: topic, .. }) | Change::DeleteTopic(topic)) => {
                    self.guessed.remove(&topic);
                    self.topic_changes.insert(topic, when);
                }
                Ok(Change::PutGroup(config)) => _ = self.group_changes.insert(config.group_name, when),
                Ok(Change::DeleteGroup { group, .. } | Change::Ban { group, .. }) => {
                    self.group_changes.insert(group, when);
                }
                _ => {}
            }
        } else if !self.state.keeps(topic, at) {
            let config = Arc::new(TopicConfig::new(topic, FEWEST_GUESSED_QUEUES, permission::READ_WRITE));
            self.state.topics.insert(topic.into(), Topic { config, created_at: at });
            self.guessed.insert(topic.into());
        }
        if self.guessed.contains(topic)
            && let Some(Topic { config, .. }) = self.state.topics.get_mut(topic)
            && record.message.queue >= config.queues()
        {
            *config = Arc::new(TopicConfig::new(topic, record.message.queue.saturating_add(1), config.perm));
        }
        Ok(self.state.apply(record, &Gist::of(record.message.properties))?.deleted_topic)
    }

    /// The records are lost that deleted a topic and created it again, at or after `at`.
    pub(super) fn restart(&mut self, topic: &str, at: LogOffset) {
        self.state.topics.get_mut(topic).into_iter().for_each(|topic| topic.created_at = at);
        self.state.offsets.values_mut().for_each(|topics| _ = topics.remove(topic));
        self.state.offsets.retain(|_, topics| !topics.is_empty());
    }

    /// Takes from `config/` what the changes lost between `first_hole` and `last_hole` may have done.
    ///
    /// Those files are written with each snapshot, so they add nothing to one, but they are newer than an image.
    pub(super) fn fill_in(
        &mut self,
        site: &Site<'_>,
        first_hole: LogOffset,
        last_hole: LogOffset,
    ) -> Result<Vec<Restored>> {
        let mut restored = Vec::new();
        if site.snapshot.is_none() {
            let topics: TopicTable = read_export(site, TOPICS_FILE)?.unwrap_or_default();
            let groups: GroupTable = read_export(site, GROUPS_FILE)?.unwrap_or_default();
            let log_is_newer = |changes: &Changes, name: &str, export: DataVersion| {
                changes.get(name).is_some_and(|(at, time)| *at > last_hole || *time > export.timestamp)
            };
            let state = &mut self.state;

            for (name, config) in topics.topic_config_table {
                let is_sound = names::check_topic(&name).is_ok() && config.topic_name == name;
                if !is_sound || log_is_newer(&self.topic_changes, &name, topics.data_version) {
                    continue;
                }
                let known = state.topics.get(&name).map(|topic| topic.created_at);
                if self.guessed.remove(&name) || known.is_none() {
                    restored.push(Restored { topic: name.clone(), guessed: false });
                }
                let deleted_at = self.topic_changes.get(&name).map_or(first_hole, |(at, _)| first_hole.max(*at));
                state.topics.insert(name, Topic { config, created_at: known.unwrap_or(deleted_at) });
            }
            for (name, config) in groups.subscription_group_table {
                if config.group_name == name && !log_is_newer(&self.group_changes, &name, groups.data_version) {
                    match groups.forbidden_table.get(&name) {
                        Some(topics) => state.bans.insert(name.clone(), topics.keys().cloned().collect()),
                        None => state.bans.remove(&name),
                    };
                    state.groups.insert(name, config);
                }
            }

            // Progress that the log has stands even if it is behind: a message may come twice, but is never skipped.
            let offsets: ConsumerOffsetTable = read_export(site, OFFSETS_FILE)?.unwrap_or_default();
            let is_since = |changes: &Changes, name: &str, export: DataVersion| {
                changes.get(name).is_some_and(|(_, time)| *time > export.timestamp)
            };
            for (key, queues) in offsets.offset_table {
                if let Some((topic, group)) = key.split_once('@')
                    && (state.topics.contains_key(topic) && !names::is_internal(topic))
                    && !is_since(&self.topic_changes, topic, topics.data_version)
                    && !is_since(&self.group_changes, group, groups.data_version)
                {
                    let known = state.offsets.entry(group.into()).or_default().entry(topic.into()).or_default();
                    for (queue, offset) in queues {
                        known.entry(queue).or_insert(QueueOffset(offset.max(0) as u64));
                    }
                }
            }
            let delays: DelayOffsetTable = read_export(site, DELAYS_FILE)?.unwrap_or_default();
            for (level, next) in delays.offset_table {
                state.delays.entry(level.saturating_sub(1)).or_insert(next);
            }
            state.topics_version.counter = state.topics_version.counter.max(topics.data_version.counter);
            state.groups_version.counter = state.groups_version.counter.max(groups.data_version.counter);
        }
        // Name servers and slaves take up a table only if its version is new.
        for version in [&mut self.state.topics_version, &mut self.state.groups_version] {
            version.counter = version.counter.wrapping_add(1);
        }
        restored.extend(self.guessed.iter().map(|topic| Restored { topic: topic.clone(), guessed: true }));
        Ok(restored)
    }
}

/// One of Apache's files in `config/`; `None` if it is missing or cannot be parsed.
pub(super) fn read_export<T: DeserializeOwned>(site: &Site<'_>, name: &str) -> Result<Option<T>> {
    Ok(site.files.read(&site.layout.exports.join(name))?.and_then(|json| fastjson::from_slice(&json).ok()))
}
