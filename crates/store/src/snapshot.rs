//! What a checkpoint saves in `sprocket/snapshot`. The log can rebuild all of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, Millis};
use sprocket_state::State;

use crate::Geometry;
use crate::head::Ahead;
use crate::keys::{IndexHeader, SlotSums};
use crate::queues::QueueRanges;
use crate::timers::RunInfo;

#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// Everything here, and in the files that it describes, follows from the log up to this offset.
    pub(crate) offset: LogOffset,
    /// The log's start as far as the queues' starts know.
    pub(crate) trimmed_to: LogOffset,
    pub(crate) last_stored_at: Millis,
    pub(crate) geometry: Geometry,
    pub(crate) state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ahead: Option<Ahead>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_missed_records: bool,
    pub(crate) queues: QueueRanges,
    pub(crate) index: Vec<IndexHeader>,
    #[serde(default)]
    pub(crate) slot_sums: SlotSums,
    pub(crate) timers: Vec<RunInfo>,
    /// `None` in format 1.
    #[serde(default)]
    pub(crate) held_bytes: Option<BTreeMap<LogOffset, u64>>,
}
