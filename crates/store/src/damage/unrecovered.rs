//! A store whose recovery has met a hole. Its log can be repaired, and shown to other replicas, and no more.

use std::sync::Arc;

use sprocket_protocol::{LogOffset, Millis};

use super::locate::{Hole, Locator};
use crate::disk::Disk;
use crate::owner::Owner;
use crate::snapshot::Snapshot;
use crate::{Error, ReplicaFile, Result, Store, StoreConfig, StoreRole};

impl Store {
    /// For a store that [`Self::open`] has found damaged at `offset`. That is the one place listed for repair; drop
    /// this and open the store again when it is whole. `None` if Apache ran last, so that there are no replicas.
    pub fn open_for_repair(
        disk: Arc<dyn Disk>,
        config: StoreConfig,
        offset: LogOffset,
        now: Millis,
    ) -> Result<Option<Self>> {
        let mut store = Self::lock(disk, config, now)?;
        if !matches!(store.owner()?, Owner::Sprocket | Owner::Mirror) {
            return Ok(None);
        }
        let snapshot = Snapshot::load_if_sound(&store.files, &store.layout)?;
        let snapshot_at = snapshot.as_ref().map_or(LogOffset(0), |snapshot| snapshot.offset);
        let synced = store.files.load_if_sound(&store.layout.synced_mark)?.unwrap_or(snapshot_at).max(snapshot_at);
        store.damage.unrecovered_from = Some(snapshot_at);
        store.sequencing.lock().tables.state = snapshot.map(|snapshot| snapshot.state).unwrap_or_default();
        match store.log.check_files(Some(synced)) {
            Ok(()) | Err(Error::DamagedLog { .. }) => {}
            Err(error) => return Err(error),
        }
        let (mut locator, mut end) = (Locator::new(&store), synced);
        while let Some(next) = locator.record_from(end)? {
            end = locator.walker.run_end(next, LogOffset(u64::MAX), &locator.policy)?;
        }
        store.log.synced.set(synced);
        store.log.written.set(end);
        // A file that is missing or cut short is reported at its start.
        let end = if offset == store.log.file_start(offset) { store.log.file_end(offset) } else { offset + 1 };
        store.damage.list.lock().holes.insert(offset, end);
        Ok(Some(store))
    }

    pub fn is_recovered(&self) -> bool {
        self.damage.unrecovered_from.is_none()
    }

    /// Ends the log where this hole starts, and sets the rest aside.
    pub fn cut_at_hole(&self, Hole { range, .. }: &Hole, now: Millis) -> Result<()> {
        assert!(!self.is_recovered(), "a store that is in use is cut by `truncate`");
        if self.damage.unrecovered_from > Some(range.start) {
            self.discard_snapshot(&mut self.derived.lock())?;
        }
        if range.start < self.log.synced.get() {
            self.files.save(&self.layout.synced_mark, &range.start)?;
        }
        self.drawing_on_reserve(|| self.log.set_aside(range.start, &self.layout.set_aside, now))?;
        self.log.written.set(range.start);
        self.log.cut(range.start)
    }

    /// Whether the bad record at which a replay has ended is to be left to other replicas.
    pub(crate) fn is_tail_for_replicas(&self, end: LogOffset) -> Result<bool> {
        let has_had_replicas =
            || Ok::<_, Error>(self.config.role != StoreRole::Master || self.has_replica_file(ReplicaFile::Slaves)?);
        Ok(self.config.repairs_tail_from_replicas
            && has_had_replicas()?
            && Locator::new(self).record_from(end)?.is_some_and(|at| at > end))
    }
}
