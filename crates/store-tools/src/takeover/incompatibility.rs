//! What stands in the way of a take-over. An operator can ask for all of it while Apache still runs.

use std::fmt::Write;

use serde::Serialize;
use sprocket_protocol::{Millis, Name};

use super::queue_scan::HALF_TOPIC;
use crate::Error;

/// How many a refusal spells out.
const MAX_LISTED: usize = 20;

/// Something in Apache's store that Sprocket would not carry on as Apache does. Each names its remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Incompatibility {
    #[error(
        "the store has {what} ({evidence}), which Sprocket does not read; \
         drain this broker under Apache, and start Sprocket on an empty directory"
    )]
    Layout { what: &'static str, evidence: String },
    #[error(
        "the store has used tiered storage, and Sprocket would not serve what is only in the tier; \
         let consumers catch up under Apache, stop it, and move {path} away"
    )]
    TieredStorage { path: String },
    #[error(
        "topic {topic} is of type {message_type}, which Sprocket does not serve; under Apache, delete it or make it an \
         ordinary topic with `mqadmin updateTopic -a +message.type=NORMAL`"
    )]
    TopicType { topic: Name, message_type: &'static str },
    #[error(
        "{messages} popped messages are not acknowledged, and maxFeatureLevel=1 leaves no way to record that; remove \
         the setting, or let the POP consumers finish under Apache"
    )]
    PopInFlight { messages: u64 },
    #[error(
        "popped messages may be in flight in RocksDB (popConsumerKVServiceEnable), which Sprocket does not read; \
         under Apache, stop the POP consumers and run `mqadmin exportPopRecord`, then stop it and move {path} away"
    )]
    PopInRocksdb { path: String },
    #[error(
        "the timer wheel has not read {timers} timers, which RocksDB may have taken on (timerRocksDBEnable); run \
         Apache for a minute with timerRocksDBStopScan=true and timerStopEnqueue=false, leaving timerRocksDBEnable \
         as it was, and then stop it"
    )]
    #[serde(rename = "timers-in-rocksdb")]
    TimersNotRead { timers: u64 },
    #[error(
        "{timers} pending timers are not in the timer wheel but in RocksDB (timerRocksDBEnable), which Sprocket does \
         not read; run Apache with timerRocksDBEnable=true and timerRocksDBStopScan=true until after {}",
        jiff::Timestamp::from_millisecond(*.last_due).unwrap_or(jiff::Timestamp::MAX)
    )]
    TimersInRocksdb { timers: u64, last_due: Millis },
    #[error(
        "{undecided} transactions are undecided in RocksDB (transRocksDBEnable), which Sprocket does not read; run \
         Apache with transWriteOriginTransHalfEnable=true until their producers have decided them. If Apache has \
         given them up, stop it and remove consumequeue/{HALF_TOPIC}"
    )]
    TransactionsInRocksdb { undecided: u64 },
    #[error("{cause}")]
    Unreadable { cause: String },
}

impl Incompatibility {
    pub(crate) fn list(incompatibilities: &[Self]) -> String {
        let mut text = String::new();
        for incompatibility in incompatibilities.iter().take(MAX_LISTED) {
            _ = write!(text, "\n- {incompatibility}");
        }
        if incompatibilities.len() > MAX_LISTED {
            _ = write!(text, "\n- {} more, which `sprocket check` lists", incompatibilities.len() - MAX_LISTED);
        }
        text
    }
}

pub(super) fn refuse(incompatibilities: Vec<Incompatibility>) -> Result<(), Error> {
    if incompatibilities.is_empty() { Ok(()) } else { Err(Error::Incompatible(incompatibilities)) }
}
