//! Apache's `config/*.json` and `checkpoint`. Sprocket writes them so that Apache can open the store again.
//!
//! Apache reads each table as one file, so a change cannot be written by itself. A table is written again at every
//! checkpoint that changes it. The exception is a large table of offsets that have only advanced, as they do all the
//! time: an old offset merely repeats messages, so that file waits in proportion to its size, or until the store closes.

use std::path::Path;

use serde::Serialize;
use sprocket_protocol::Millis;
use sprocket_protocol::bodies::RequestModeTable;
use sprocket_state::State;

use crate::disk::IfMissing;
use crate::file_writer::{Contents, FileWriter};
use crate::files::{Files, if_found};
use crate::snapshot::Snapshot;
use crate::{MasterTables, Result, Store};

pub const TOPICS_FILE: &str = "topics.json";
pub const GROUPS_FILE: &str = "subscriptionGroup.json";
pub const OFFSETS_FILE: &str = "consumerOffset.json";
pub const DELAYS_FILE: &str = "delayOffset.json";
pub(crate) const MODES_FILE: &str = "messageRequestMode.json";
/// Those that are always written.
pub(crate) const TABLE_FILES: [&str; 4] = [TOPICS_FILE, GROUPS_FILE, OFFSETS_FILE, DELAYS_FILE];
const APACHE_CHECKPOINT_SIZE: u64 = 4096;

const SMALL_FILE_SIZE: u64 = 256 << 10;
/// The most that a larger file is written at, on average.
const BYTES_PER_SECOND: u64 = 64 << 10;

/// What the files hold, so that only those that have changed are written again.
#[derive(Default)]
pub(crate) struct Exported {
    /// As of the last checkpoint.
    state: State,
    /// Or, in a mirror, as the master last gave them.
    mirrored: Option<MasterTables>,
    /// In the order of [`TABLE_FILES`].
    files: [TableFile; 4],
    modes: TableFile,
}

#[derive(Default)]
struct TableFile {
    /// `None` until it has been written.
    size: Option<u64>,
    backlog: Backlog,
}

/// How a file stands to the state.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Backlog {
    None,
    /// It is behind, and has been since maintenance first saw that.
    Waiting(Option<Millis>),
    #[default]
    Due,
}

impl Exported {
    /// The files that have been written.
    pub(crate) fn files(&self) -> impl Iterator<Item = &'static str> + use<> {
        let written = self.files.each_ref().map(|file| file.size.is_some());
        TABLE_FILES.into_iter().zip(written).filter_map(|(name, is_written)| is_written.then_some(name))
    }

    fn note_state(&mut self, state: &State) {
        let before = std::mem::replace(&mut self.state, state.clone());
        let [topics, groups, offsets, delays] = &mut self.files;
        for (file, has_changed) in [
            (topics, state.topics_version != before.topics_version),
            (groups, state.groups_version != before.groups_version),
            (delays, state.delays != before.delays),
            (&mut self.modes, state.modes != before.modes),
            (&mut *offsets, would_skip_messages(state, &before)),
        ] {
            if has_changed {
                file.backlog = Backlog::Due;
            }
        }
        if state.offsets != before.offsets || state.transaction_offsets() != before.transaction_offsets() {
            offsets.note_advance();
        }
    }
}

impl TableFile {
    fn note_advance(&mut self) {
        if self.backlog == Backlog::None {
            self.backlog = if self.size > Some(SMALL_FILE_SIZE) { Backlog::Waiting(None) } else { Backlog::Due };
        }
    }

    /// Says so once for each wait, so that a write that fails is not tried again at once.
    fn has_waited_enough(&mut self, now: Millis) -> bool {
        let Backlog::Waiting(since) = &mut self.backlog else { return false };
        let wait = self.size.unwrap_or_default() * 1000 / BYTES_PER_SECOND;
        since.get_or_insert(now);
        since.take_if(|since| now.abs_diff(*since) >= wait).is_some()
    }
}

/// Whether Apache could skip messages if it went by the earlier offsets: one was too high, or the group had none.
fn would_skip_messages(state: &State, before: &State) -> bool {
    state.offsets.nested_changes_since(&before.offsets).any(|(_, change)| match (change.before, change.after) {
        (Some(before), Some(after)) => {
            !before.keys().eq(after.keys()) || before.values().zip(after.values()).any(|(before, after)| after < before)
        }
        _ => true,
    })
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
        if snapshot.ahead.is_none() && !snapshot.state.is_mirrored() {
            exported.note_state(&snapshot.state);
            self.export_tables(exported, |file| file.backlog == Backlog::Due)?;
        }

        // The times up to which the log, the queues and the index are on disk. Older times are always safe, so
        // this needs no sync. Apache 5 adds three log offsets, which it does without when they are zero.
        let indexed_until = snapshot.index.last().map_or(0, |header| header.last_stored_at);
        let fields = [snapshot.last_stored_at, snapshot.last_stored_at, indexed_until, 0, 0, 0].map(i64::to_be_bytes);
        let checkpoint = self.files.open_cached(&self.layout.apache_checkpoint, IfMissing::Create)?;
        checkpoint.set_size(APACHE_CHECKPOINT_SIZE)?;
        checkpoint.write_at(fields.as_flattened(), 0)
    }

    /// Writes a large table of offsets if its wait is over, as of the last checkpoint.
    pub(crate) fn export_large_tables(&self, exported: &mut Exported, now: Millis) -> Result<()> {
        self.export_tables(exported, |file| file.has_waited_enough(now))
    }

    /// Saves an Apache master's tables where its own slaves do.
    pub(crate) fn export_mirrored(&self, tables: &MasterTables, exported: &mut Exported) -> Result<()> {
        // Should a write fail, all are written the next time.
        let (before, [topics, groups, offsets, delays]) = (exported.mirrored.take(), &mut exported.files);
        let differs =
            |same: fn(&MasterTables, &MasterTables) -> bool| !before.as_ref().is_some_and(|it| same(it, tables));
        if differs(|one, other| one.topics.data_version == other.topics.data_version) {
            self.export_table(TOPICS_FILE, &tables.topics, topics)?;
        }
        if differs(|one, other| one.groups.data_version == other.groups.data_version) {
            self.export_table(GROUPS_FILE, &tables.groups, groups)?;
        }
        if differs(|one, other| one.offsets == other.offsets) {
            self.export_table(OFFSETS_FILE, &tables.offsets, offsets)?;
        }
        if differs(|one, other| one.delays == other.delays) {
            self.export_table(DELAYS_FILE, &tables.delays, delays)?;
        }
        if differs(|one, other| one.modes == other.modes) {
            self.export_modes(&tables.modes, &mut exported.modes)?;
        }
        let mut kept = tables.clone();
        kept.topics.topic_config_table.clear();
        kept.groups.subscription_group_table.clear();
        exported.mirrored = Some(kept);
        Ok(())
    }

    fn export_tables(&self, exported: &mut Exported, mut is_due: impl FnMut(&mut TableFile) -> bool) -> Result<()> {
        let Exported { state, files: [topics, groups, offsets, delays], modes, .. } = exported;
        is_due(modes).then(|| self.export_modes(&state.mode_table(), modes)).transpose()?;
        is_due(topics).then(|| self.export_table(TOPICS_FILE, &state.catalog().topic_table(), topics)).transpose()?;
        is_due(groups).then(|| self.export_table(GROUPS_FILE, &state.catalog().group_table(), groups)).transpose()?;
        is_due(offsets).then(|| self.export_table(OFFSETS_FILE, &state.offset_table_view(), offsets)).transpose()?;
        is_due(delays).then(|| self.export_table(DELAYS_FILE, &state.delay_table(), delays)).transpose().map(drop)
    }

    /// Most stores never need this file.
    fn export_modes(&self, table: &RequestModeTable, file: &mut TableFile) -> Result<()> {
        if table.message_request_mode_map.is_empty() && !self.files.exists(&self.layout.exports.join(MODES_FILE))? {
            file.backlog = Backlog::None;
            return Ok(());
        }
        self.export_table(MODES_FILE, table, file)
    }

    fn export_table(&self, name: &str, table: &impl Serialize, file: &mut TableFile) -> Result<()> {
        let contents = self.files.replace_with(&self.layout.exports.join(name), |draft| {
            let mut writer = FileWriter::new(draft, Contents::default());
            writer.write_pretty(table).and_then(|()| writer.finish())
        })?;
        *file = TableFile { size: Some(contents.length), backlog: Backlog::None };
        Ok(())
    }
}
