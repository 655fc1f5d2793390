//! What one pass over Apache's log learns of its queues.

use std::collections::BTreeMap;

use sprocket_protocol::{LogOffset, Name, QueueOffset, names};
use sprocket_store::internals::queues::QueueRanges;

use super::tail::Tail;

pub(super) const REVIVE_TOPIC_PREFIX: &str = "rmq_sys_REVIVE_LOG_";
/// This and the next are used by transactions in RocksDB.
pub(super) const HALF_TOPIC: &str = "RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC";
pub(super) const DECISION_TOPIC: &str = "RMQ_SYS_ROCKSDB_TRANS_OP_HALF_TOPIC";

/// How the queues and the log from some offset on fit together.
pub(super) struct QueueScan {
    pub(super) tail: Tail,
    /// The entries that point before that offset.
    pub(super) kept: QueueRanges,
    pub(super) traces: BTreeMap<Name, BTreeMap<u32, QueueTrace>>,
}

/// One queue, followed through the log.
#[derive(Default)]
pub(super) struct QueueTrace {
    /// Its oldest message: what came before under the same name belongs to a topic that was deleted.
    pub(super) first: Option<LogOffset>,
    pub(super) start: QueueOffset,
    pub(super) next: QueueOffset,
    /// Of a topic with pending work, the records that follow the kept entries.
    pub(super) records: Vec<(QueueOffset, LogOffset)>,
    /// Whether its directory is gone, and nothing shows that it was lost rather than deleted with its topic.
    pub(super) is_deleted: bool,
    /// Whether it lacks entries for records before the part of the log that was read.
    pub(super) has_gap: bool,
}

/// Whether a [`QueueTrace`] of this topic keeps its records, because they may be pending work.
pub(super) fn may_be_pending(topic: &str) -> bool {
    matches!(topic, names::TIMER_TOPIC | HALF_TOPIC | DECISION_TOPIC)
        || topic.starts_with(REVIVE_TOPIC_PREFIX)
        || topic.starts_with(names::RETRY_PREFIX)
}
