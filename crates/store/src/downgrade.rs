//! Making a store one that the first release can open again, which is possible while the log is at level 1.
//!
//! The log is all that matters: that release derives everything else from it, if it finds no snapshot.

use std::sync::Arc;

use sprocket_protocol::bodies::FeatureLevel;
use sprocket_protocol::record::RecordCrc;
use sprocket_protocol::{LogOffset, Millis, names};
use sprocket_state::Change;

use crate::disk::Disk;
use crate::files::Files;
use crate::layout::Layout;
use crate::open::Format;
use crate::owner::Owner;
use crate::recovery::{Extent, or_warn};
use crate::{Error, Result, Store, StoreConfig};

impl Store {
    /// Removes the derived files, and marks the store as format 1. It need not have stopped cleanly.
    ///
    /// A store that is refused is not changed. If this is interrupted, it can be run again.
    pub fn downgrade(disk: Arc<dyn Disk>, config: StoreConfig, now: Millis) -> Result<()> {
        let root = config.root.clone();
        let refusal = |cause: String| Error::Downgrade { root: root.clone(), cause };
        let not_ours = || refusal("it is not a store that Sprocket ran on last".into());
        // Locking would make a store of a mistyped path.
        if !Files::new(disk.clone()).exists(&Layout::new(&config).format)? {
            return Err(not_ours());
        }
        let store = Self::lock(disk, config, now)?;
        if !matches!(store.owner()?, Owner::Sprocket | Owner::Mirror) {
            return Err(not_ours());
        }
        store.check_format()?;
        match store.feature_level_in_log() {
            Ok(FeatureLevel::FIRST) => store.discard_all_but_log(),
            Ok(level) => Err(refusal(format!(
                "its log is at feature level {level}, which the earlier release cannot read; \
                 restore a backup from before the upgrade"
            ))),
            Err(Error::DamagedLog { offset, cause, .. }) => Err(refusal(format!(
                "its queues could not be derived from the log, at offset {offset}: {cause}; \
                 repair it first, or let a slave start on an empty directory"
            ))),
            Err(error) => Err(error),
        }
    }

    /// Reads the log as a rebuild would.
    fn feature_level_in_log(&self) -> Result<FeatureLevel> {
        let synced = or_warn(self.files.load(&self.layout.synced_mark))?;
        self.log.check_files(synced)?;
        let extent = Extent { durable: synced.unwrap_or_default(), limit: LogOffset(u64::MAX) };
        let (tables, _) = self.tables_to_rebuild(extent)?;
        let mut level = tables.state.feature_level;
        // A mirror's log has no state.
        let Some(image) = tables.ahead else { return Ok(level) };
        let mut walker = self.log.walk_from(image.at);
        while let (_, Ok(record)) = walker.next(&RecordCrc::Absent)? {
            if record.message.topic == names::STATE_TOPIC
                && let Ok(change) = Change::decode(record.message.body.bytes)
            {
                level = level.max(change.feature_level());
            }
        }
        Ok(level)
    }

    fn discard_all_but_log(&self) -> Result<()> {
        let layout = &self.layout;
        self.discard_derived(&mut self.derived.lock())?;
        // That release would leave these as they are, and after the next upgrade they would be believed.
        if self.files.exists(&layout.running)? {
            self.mark_running()?;
        }
        [&layout.running, &layout.closed, &layout.scrub, &layout.snapshot_tables]
            .into_iter()
            .try_for_each(|path| self.files.remove(path))?;
        self.files.sync_directory(&layout.root)?;
        self.files.save(&layout.format, &Format { version: 1, log_file_size: self.config.log_file_size })
    }
}
