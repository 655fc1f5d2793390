//! Recognising the stores that Sprocket does not read, or not with these settings.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use sprocket_protocol::{LogOffset, Name, fastjson};
use sprocket_state::{State, Topic};
use sprocket_store::Result;
use sprocket_store::disk::IfMissing;
use sprocket_store::internals::files::numbered;

use super::apache_store::ApacheStore;
use super::incompatibility::Incompatibility;
use crate::Error;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct StaticTopics {
    topic_queue_mapping_info_map: BTreeMap<String, IgnoredAny>,
}

impl ApacheStore<'_> {
    pub(super) fn other_layouts(&self) -> Result<Vec<Incompatibility>> {
        let (layout, mut found) = (self.layout, Vec::new());
        // Where to look, how the name starts that shows it, and what it stands for.
        let signs = [
            (&layout.root, "dledger-", "a DLedger log"),
            (&layout.queues, "%LMQ%", "light message queues (LMQ)"),
            (&layout.exports, "lmqConsumerOffset.json", "light message queues (LMQ)"),
            (&layout.root.join("consumequeue_rocksdb"), "CURRENT", "consume queues in RocksDB"),
            (&layout.root.join("batchconsumequeue"), "", "batch consume queues"),
        ];
        for (directory, sign, what) in signs {
            if let Some(name) = self.files.list(directory)?.iter().find(|name| name.starts_with(sign)) {
                found.push(other_layout(what, directory.join(name).display()));
            }
        }
        // RocksDB has a file of this name. A directory would be a topic.
        let current = layout.queues.join("CURRENT");
        if self.files.list(&current).is_err_and(|error| error.is_not_a_directory()) {
            found.push(other_layout("consume queues in RocksDB", current.display()));
        }
        for name in ["topics", "subscriptionGroups", "consumerOffsets", "metadata", "rdb"] {
            let directory = layout.exports.join(name);
            if self.has_entries(&directory)? {
                found.push(other_layout("topics, groups or offsets in RocksDB", directory.display()));
            }
        }
        let mapping = self.files.read(&layout.exports.join("topicQueueMapping.json"))?.unwrap_or_default();
        let mapping: StaticTopics = fastjson::from_slice(&mapping).unwrap_or_default();
        let topics = mapping.topic_queue_mapping_info_map.into_keys();
        found.extend(topics.map(|topic| other_layout("static topics", format_args!("topic {topic:?}"))));
        let tiers = layout.exports.join("tieredStoreMetadata.json");
        if self.files.exists(&tiers)? {
            found.push(Incompatibility::TieredStorage { path: tiers.display().to_string() });
        }
        Ok(found)
    }

    /// Checks that the log's files are of the size set and that none is missing. Returns where each starts.
    pub(super) fn check_log_files(&self) -> Result<Vec<LogOffset>, Error> {
        let (mut starts, expected) = (Vec::new(), self.log.file_size);
        let mut numbers = self.files.list_numbered(&self.layout.log)?.into_iter().peekable();
        while let Some(number) = numbers.next() {
            let found = self.files.open(&self.layout.log.join(numbered(number)), IfMissing::Fail)?.size()?;
            let next = starts.last().map_or(LogOffset(number), |last| *last + expected);
            if found == 0 && numbers.peek().is_none() {
                // Apache was killed as it made the file.
                break;
            } else if found != expected && starts.is_empty() {
                return Err(
                    sprocket_store::Error::LogFileSize { path: self.layout.log.clone(), found, expected }.into()
                );
            } else if found != expected || next.0 != number {
                return Err(Error::MissingLog { path: self.log.path(next) });
            }
            starts.push(next);
        }
        Ok(starts)
    }
}

/// The topics whose messages are kept in files of another kind.
pub(super) fn special_topics(state: &State) -> Vec<Incompatibility> {
    let kinds =
        [("queue.type", "BatchCQ", "batch consume queues"), ("cleanup.policy", "COMPACTION", "compacted topics")];
    let found = kinds.into_iter().flat_map(|(attribute, value, what)| {
        topics_with(state, attribute, value).map(move |topic| other_layout(what, format_args!("topic {topic:?}")))
    });
    found.collect()
}

pub(super) fn lite_topics(state: &State) -> Vec<Incompatibility> {
    let message_type = "LITE";
    topics_with(state, "message.type", message_type)
        .map(|topic| Incompatibility::TopicType { topic, message_type })
        .collect()
}

fn topics_with(state: &State, attribute: &str, value: &str) -> impl Iterator<Item = Name> + use<> {
    let has_it =
        |topic: &Topic| topic.config.attributes.get(attribute).is_some_and(|found| found.eq_ignore_ascii_case(value));
    let names = state.topics.iter().filter(|(_, topic)| has_it(topic)).map(|(name, _)| name.clone());
    BTreeSet::from_iter(names).into_iter()
}

pub(super) fn other_layout(what: &'static str, evidence: impl ToString) -> Incompatibility {
    Incompatibility::Layout { what, evidence: evidence.to_string() }
}
