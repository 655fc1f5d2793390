//! Recognising the stores that Sprocket does not read, or not with these settings.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use sprocket_protocol::{LogOffset, fastjson};
use sprocket_state::State;

use crate::disk::IfMissing;
use crate::layout::numbered;
use crate::{Error, Result, Store};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct StaticTopics {
    topic_queue_mapping_info_map: BTreeMap<String, IgnoredAny>,
}

impl Store {
    pub(crate) fn refuse_other_layouts(&self) -> Result<()> {
        let layout = &self.layout;
        // Where to look, how the telltale name starts, and what it stands for.
        let signs = [
            (&layout.root, "dledger-", "a DLedger log"),
            (&layout.queues, "%LMQ%", "light message queues (LMQ)"),
            (&layout.exports, "lmqConsumerOffset.json", "light message queues (LMQ)"),
            (&layout.root.join("batchconsumequeue"), "", "batch consume queues"),
        ];
        for (directory, sign, what) in signs {
            if let Some(name) = self.files.list(directory)?.iter().find(|name| name.starts_with(sign)) {
                return Err(refusal(what, directory.join(name).display()));
            }
        }
        // RocksDB has a file of this name. A directory would be a topic.
        let current = layout.queues.join("CURRENT");
        if self.files.list(&current).is_err_and(|error| error.is_not_a_directory()) {
            return Err(refusal("consume queues in RocksDB", current.display()));
        }
        for name in ["topics", "subscriptionGroups", "consumerOffsets", "metadata", "rdb"] {
            let directory = layout.exports.join(name);
            if self.has_entries(&directory)? {
                return Err(refusal("topics, groups or offsets in RocksDB", directory.display()));
            }
        }
        let mapping = self.files.read(&layout.exports.join("topicQueueMapping.json"))?.unwrap_or_default();
        let mapping: StaticTopics = fastjson::from_slice(&mapping).unwrap_or_default();
        match mapping.topic_queue_mapping_info_map.keys().next() {
            Some(topic) => Err(refusal("static topics", format_args!("topic {topic:?}"))),
            None => Ok(()),
        }
    }

    /// Checks that the log's files are of the size set and that none is missing. Returns where each starts.
    pub(super) fn check_log_files(&self) -> Result<Vec<LogOffset>> {
        let (mut starts, expected) = (Vec::new(), self.log.file_size);
        let mut numbers = self.files.list_numbered(&self.layout.log)?.into_iter().peekable();
        while let Some(number) = numbers.next() {
            let found = self.files.open(&self.layout.log.join(numbered(number)), IfMissing::Fail)?.size()?;
            let next = starts.last().map_or(LogOffset(number), |last| *last + expected);
            if found == 0 && numbers.peek().is_none() {
                // Apache was killed as it made the file.
                break;
            } else if found != expected && starts.is_empty() {
                return Err(Error::LogFileSize { path: self.layout.log.clone(), found, expected });
            } else if found != expected || next.0 != number {
                return Err(Error::MissingLog { path: self.log.path(next) });
            }
            starts.push(next);
        }
        Ok(starts)
    }
}

pub(super) fn refuse_special_topics(state: &State) -> Result<()> {
    let kinds =
        [("queue.type", "BatchCQ", "batch consume queues"), ("cleanup.policy", "COMPACTION", "compacted topics")];
    for (name, topic) in &state.topics {
        for (attribute, value, what) in kinds {
            if topic.config.attributes.get(attribute).is_some_and(|found| found.eq_ignore_ascii_case(value)) {
                return Err(refusal(what, format_args!("topic {name:?}")));
            }
        }
    }
    Ok(())
}

pub(super) fn refusal(what: &'static str, evidence: impl ToString) -> Error {
    Error::OtherLayout { what, evidence: evidence.to_string() }
}
