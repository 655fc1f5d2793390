//! Apache's `config/*.json` and `checkpoint`. Sprocket writes them so that Apache can open the store again.

use std::path::Path;

use serde::Serialize;
use sprocket_protocol::bodies::{ConsumerOffsetTable, DataVersion, DelayOffsetTable};

use crate::disk::IfMissing;
use crate::files::{Files, if_found};
use crate::snapshot::Snapshot;
use crate::{MasterTables, Result, Store};

pub(crate) const TOPICS_FILE: &str = "topics.json";
pub(crate) const GROUPS_FILE: &str = "subscriptionGroup.json";
pub(crate) const OFFSETS_FILE: &str = "consumerOffset.json";
pub(crate) const DELAYS_FILE: &str = "delayOffset.json";
pub(crate) const TABLE_FILES: [&str; 4] = [TOPICS_FILE, GROUPS_FILE, OFFSETS_FILE, DELAYS_FILE];
const APACHE_CHECKPOINT_SIZE: u64 = 4096;

/// What each file was last written from, so that only those that changed are written again.
#[derive(Default)]
pub(crate) struct Exported {
    topics: Option<DataVersion>,
    groups: Option<DataVersion>,
    offsets: Option<ConsumerOffsetTable>,
    delays: Option<DelayOffsetTable>,
}

impl Exported {
    /// The files that have been written.
    pub(crate) fn files(&self) -> impl Iterator<Item = &'static str> + use<> {
        let written = [self.topics.is_some(), self.groups.is_some(), self.offsets.is_some(), self.delays.is_some()];
        TABLE_FILES.into_iter().zip(written).filter_map(|(name, is_written)| is_written.then_some(name))
    }
}

/// We indent a table with spaces. Apache does so with tabs, or not at all.
pub(crate) fn was_saved_by_apache(files: &Files, table: &Path) -> Result<bool> {
    match if_found(files.open(table, IfMissing::Fail))? {
        Some(file) if file.size()? >= 3 => Ok(matches!(&file.read_array(0)?, b"{\n\t" | [b'{', b'"', _])),
        _ => Ok(false),
    }
}

impl Store {
    pub(crate) fn export(&self, snapshot: &Snapshot, exported: &mut Exported) -> Result<()> {
        // A mirror's state comes from these files, and one that is ahead would have Apache skip what is not copied yet.
        if let (state, None) = (&snapshot.state, &snapshot.ahead)
            && !state.is_mirrored()
        {
            self.export_if_changed(TOPICS_FILE, &mut exported.topics, state.topics_version, |_| state.topic_table())?;
            self.export_if_changed(GROUPS_FILE, &mut exported.groups, state.groups_version, |_| state.group_table())?;
            self.export_if_changed(OFFSETS_FILE, &mut exported.offsets, state.offset_table(), Clone::clone)?;
            self.export_if_changed(DELAYS_FILE, &mut exported.delays, state.delay_table(), Clone::clone)?;
        }

        // The times up to which the log, the queues and the index are on disk. Older times are always safe, so
        // this needs no sync. Apache 5 adds three log offsets, which it does without when they are zero.
        let indexed_until = snapshot.index.last().map_or(0, |header| header.last_stored_at);
        let fields = [snapshot.last_stored_at, snapshot.last_stored_at, indexed_until, 0, 0, 0].map(i64::to_be_bytes);
        let checkpoint = self.files.open_cached(&self.layout.apache_checkpoint, IfMissing::Create)?;
        checkpoint.set_size(APACHE_CHECKPOINT_SIZE)?;
        checkpoint.write_at(fields.as_flattened(), 0)
    }

    /// Saves an Apache master's tables where its own slaves do.
    pub(crate) fn export_mirrored(&self, tables: &MasterTables, exported: &mut Exported) -> Result<()> {
        let MasterTables { topics, groups, offsets, delays, .. } = tables;
        self.export_if_changed(TOPICS_FILE, &mut exported.topics, topics.data_version, |_| topics)?;
        self.export_if_changed(GROUPS_FILE, &mut exported.groups, groups.data_version, |_| groups)?;
        self.export_if_changed(OFFSETS_FILE, &mut exported.offsets, offsets.clone(), Clone::clone)?;
        self.export_if_changed(DELAYS_FILE, &mut exported.delays, delays.clone(), Clone::clone)
    }

    fn export_if_changed<V: PartialEq, T: Serialize>(
        &self,
        name: &str,
        exported: &mut Option<V>,
        version: V,
        table: impl FnOnce(&V) -> T,
    ) -> Result<()> {
        if exported.as_ref() != Some(&version) {
            let json = serde_json::to_vec_pretty(&table(&version)).expect("every map key is a string or a number");
            self.files.replace(&self.layout.exports.join(name), &json)?;
            *exported = Some(version);
        }
        Ok(())
    }
}
