//! What a checkpoint saves in `sprocket/snapshot`. The log can rebuild all of it.
//!
//! That file is small, and is replaced whole. What can be large is in a second file, which it names: see `tables`.

mod tables;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, Millis};
use sprocket_state::State;

pub(crate) use tables::SavedTables;
use tables::TableFile;

use crate::files::Files;
use crate::keys::{IndexHeader, SlotSums};
use crate::layout::Layout;
use crate::queues::QueueRanges;
use crate::sequencer_state::StateAhead;
use crate::timers::RunInfo;
use crate::{Error, Geometry, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    /// Everything here, and in the files that it describes, follows from the log up to this offset.
    pub offset: LogOffset,
    /// The log's start as far as the queues' starts know.
    pub trimmed_to: LogOffset,
    pub(crate) last_stored_at: Millis,
    pub(crate) geometry: Geometry,
    pub state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ahead: Option<StateAhead>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_missed_records: bool,
    #[serde(default, skip_serializing_if = "QueueRanges::is_empty")]
    pub queues: QueueRanges,
    pub index: Vec<IndexHeader>,
    #[serde(default)]
    pub(crate) slot_sums: SlotSums,
    pub timers: Vec<RunInfo>,
    /// `None` in format 1.
    #[serde(default)]
    pub(crate) held_bytes: Option<BTreeMap<LogOffset, u64>>,
    /// Where the rows of `state`, `ahead` and `queues` are. `None` in format 1, which has them in this file.
    #[serde(default)]
    pub(crate) table_file: Option<TableFile>,
}

impl Snapshot {
    /// If either file is damaged, or the second is missing, the error is [`Error::DamagedFile`].
    pub fn load(files: &Files, layout: &Layout) -> Result<Option<Self>> {
        let Some(mut snapshot) = files.load::<Self>(&layout.snapshot)? else { return Ok(None) };
        snapshot.table_file.map(|file| file.load_into(&mut snapshot, files, layout)).transpose()?;
        Ok(Some(snapshot))
    }

    /// Takes a damaged one for none.
    pub(crate) fn load_if_sound(files: &Files, layout: &Layout) -> Result<Option<Self>> {
        match Self::load(files, layout) {
            Err(Error::DamagedFile { .. }) => Ok(None),
            result => result,
        }
    }

    /// Writes what differs from `saved`, or everything if that is `None`. A crash leaves this snapshot or the last.
    pub(crate) fn save(&self, files: &Files, layout: &Layout, saved: &mut Option<SavedTables>) -> Result<()> {
        let file = saved.insert(SavedTables::save(files, layout, saved.as_ref(), self)?).file;
        files.save(&layout.snapshot, &Self { table_file: Some(file), ..self.without_rows() })?;
        files.remove_numbered_but(&layout.snapshot_tables, |number| number == file.number)
    }

    fn without_rows(&self) -> Self {
        let ahead = self.ahead.as_ref().map(|ahead| StateAhead { at: ahead.at, queue_ends: Default::default() });
        Self { state: self.state.without_rows(), ahead, queues: QueueRanges::new(), ..self.clone() }
    }
}
