//! Reading Apache's `config/*.json` into a [`State`], for a mirror and for a take-over.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::{
    ConsumerOffsetTable, DelayOffsetTable, GroupTable, ModeChoice, RequestModeTable, TopicTable,
};
use sprocket_protocol::names::{DECISION_TOPIC, HALF_TOPIC, TRANSACTION_GROUP};
use sprocket_protocol::{LogOffset, QueueOffset, fastjson};
use sprocket_state::{State, Topic};

use crate::export::{DELAYS_FILE, GROUPS_FILE, MODES_FILE, OFFSETS_FILE, TOPICS_FILE};
use crate::{Error, Result, Store};

#[derive(Default)]
pub struct ImportedTables {
    /// Its topics are not dated yet, and its offsets may be for topics that are gone.
    pub state: State,
    pub transactions: TransactionOffsets,
    /// The files that hold nothing of use.
    pub unreadable: Vec<PathBuf>,
}

/// Where Apache would go on reading the half topic and the decision topic.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct TransactionOffsets {
    pub halves: QueueOffset,
    pub decisions: QueueOffset,
}

impl Store {
    pub(crate) fn import_tables(&self) -> Result<ImportedTables> {
        let mut imported = ImportedTables::default();
        let ImportedTables { state, transactions, unreadable } = &mut imported;

        let topics: TopicTable = self.essential_table(TOPICS_FILE, unreadable)?;
        let undated = |(name, config)| (name, Topic { config, created_at: LogOffset(0) });
        state.topics = topics.topic_config_table.into_iter().map(undated).collect();
        state.topics_version = topics.data_version;

        let groups: GroupTable = self.essential_table(GROUPS_FILE, unreadable)?;
        (state.groups, state.groups_version) =
            (groups.subscription_group_table.into_iter().collect(), groups.data_version);
        for (group, topics) in groups.forbidden_table {
            for (topic, _) in topics.into_iter().filter(|(_, bits)| bits & GroupTable::READ_FORBIDDEN != 0) {
                state.bans.get_or_default(&group).set(topic, true);
            }
        }

        let offsets: Option<ConsumerOffsetTable> = self.import_table(OFFSETS_FILE, unreadable)?;
        if offsets.is_none() {
            tracing::warn!("consumers' offsets are lost, so every group reads its topics from the start again");
            state.offsets_lost = state.groups.keys().cloned().collect();
        }
        for (key, queues) in offsets.unwrap_or_default().offset_table {
            let known = |(queue, offset): (u32, i64)| Some((queue, QueueOffset(offset.try_into().ok()?)));
            let mut queues = queues.into_iter().filter_map(known);
            match key.split_once('@') {
                Some((HALF_TOPIC, TRANSACTION_GROUP)) => transactions.halves = queues.next().unwrap_or_default().1,
                Some((DECISION_TOPIC, TRANSACTION_GROUP)) => {
                    transactions.decisions = queues.next().unwrap_or_default().1
                }
                Some((topic, group)) => {
                    state.offsets.set(&group.into(), &topic.into(), Some(queues.collect()));
                }
                None => {}
            }
        }

        let delays: Option<DelayOffsetTable> = self.import_table(DELAYS_FILE, unreadable)?;
        if delays.is_none() {
            tracing::warn!("the delay levels' progress is lost, so delayed messages still in the log go out again");
        }
        let levels = delays.unwrap_or_default().offset_table.into_iter();
        state.delays = levels.filter_map(|(level, next)| Some((level.checked_sub(1)?, next))).collect();

        let modes: Option<RequestModeTable> = self.import_table(MODES_FILE, unreadable)?;
        for (topic, groups) in modes.unwrap_or_default().message_request_mode_map {
            for (group, choice) in groups.into_iter().filter(|_| state.topics.contains_key(&topic)) {
                let choice = ModeChoice { consumer_group: group.clone(), topic: topic.clone(), ..choice };
                state.modes.set(&group, &topic, Some(choice));
            }
        }
        Ok(imported)
    }

    /// A table that may never have been written, but that must not be taken as empty if it was.
    fn essential_table<T: DeserializeOwned + Default>(&self, name: &str, unreadable: &mut Vec<PathBuf>) -> Result<T> {
        let before = unreadable.len();
        match self.import_table(name, unreadable)? {
            None if unreadable.len() > before => Err(Error::UnreadableTable { path: self.layout.exports.join(name) }),
            table => Ok(table.unwrap_or_default()),
        }
    }

    /// Like Apache, it falls back on the version before.
    pub(crate) fn import_table<T: DeserializeOwned>(
        &self,
        name: &str,
        unreadable: &mut Vec<PathBuf>,
    ) -> Result<Option<T>> {
        let path = self.layout.exports.join(name);
        for path in [path.clone(), path.with_added_extension("bak")] {
            match self.files.read(&path)?.map(|json| fastjson::from_slice(&json)) {
                Some(Ok(table)) => return Ok(Some(table)),
                Some(Err(_)) => unreadable.push(path),
                None => {}
            }
        }
        Ok(None)
    }
}
