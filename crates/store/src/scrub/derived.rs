//! Checking what is derived from the log, and the store's own small files.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, Name, QueueOffset};

use super::device::{Device, MIN_READ_COST};
use crate::checkpoint::Derived;
use crate::files::{checked_json, if_readable};
use crate::layout::numbered;
use crate::open::{FORMAT_VERSION, Format};
use crate::queues::ENTRY_SIZE;
use crate::snapshot::Snapshot;
use crate::timers::{Run, run};
use crate::{Entry, QueueId, Result, Store};

/// In the order that they are checked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Item {
    Format,
    TimerRun(u64),
    IndexFile(u64),
    Queue(Name, u32),
    SyncedMark,
    Snapshot,
    SnapshotTables,
}

/// On a part of an item. Places within an item count from 0, in whatever its entries are.
pub(crate) enum Verdict {
    Sound { next: Option<u64> },
    Damaged { path: PathBuf, at: u64 },
}

impl Verdict {
    pub(crate) const DONE: Self = Self::Sound { next: None };
}

impl Store {
    /// All there are, in order, each with about what checking it costs.
    pub(super) fn scrub_items(&self) -> Vec<(Item, u64)> {
        let mut items =
            Vec::from([Item::Format, Item::SyncedMark, Item::Snapshot, Item::SnapshotTables].map(|item| (item, 0)));
        items.extend(self.keys.sizes().into_iter().map(|(name, size)| (Item::IndexFile(name), size)));
        let sequencing = self.sequencing.lock();
        for run in sequencing.tables.timers.runs.iter().filter(|run| !run.is_in_memory()) {
            items.push((Item::TimerRun(run.info.number), run.info.length * run::ENTRY_SIZE as u64));
        }
        drop(sequencing);
        for (topic, queues) in &self.queue_ranges() {
            let item = |(id, range): (&u32, &Range<QueueOffset>)| {
                (Item::Queue(topic.clone(), *id), (range.end - range.start) * ENTRY_SIZE as u64)
            };
            items.extend(queues.iter().map(item));
        }
        items.iter_mut().for_each(|(_, cost)| *cost = MIN_READ_COST.max(*cost));
        items.sort_unstable();
        items
    }

    /// Checks some of an item, and repairs that if need be. Returns where to go on, unless the item is done.
    pub(super) fn scrub_item(
        &self,
        item: &Item,
        at: u64,
        until: LogOffset,
        device: &mut Device<'_>,
    ) -> Result<Option<u64>> {
        let (path, damaged_at) = match self.check_twice(item, at, until, device)? {
            Verdict::Sound { next } => return Ok(next),
            Verdict::Damaged { path, at } => (path, at),
        };
        let repaired = self.repair_item(item, damaged_at);
        if let Item::TimerRun(_) = item {
            // The next steps derive the index again.
            device.spend_all();
            return Ok(None);
        }
        match repaired.and_then(|()| self.check_twice(item, at, until, device)) {
            Ok(Verdict::Sound { next }) => {
                self.scrub
                    .note_repaired(format_args!("{} was damaged or missing, and is written again", path.display()));
                return Ok(next);
            }
            Ok(Verdict::Damaged { .. }) => {
                self.scrub.note_unrepaired(path, "it is still so after it was written again")
            }
            Err(error) => self.scrub.note_unrepaired(path, error),
        }
        device.spend_all();
        Ok(matches!(item, Item::Queue(..)).then(|| self.queue_files.span_of(QueueOffset(damaged_at)).end.0))
    }

    /// The first look holds up no checkpoint, so it can meet a file that is being changed. The second cannot.
    fn check_twice(&self, item: &Item, at: u64, until: LogOffset, device: &mut Device<'_>) -> Result<Verdict> {
        let _not_rewritten = matches!(item, Item::IndexFile(_)).then(|| self.keys.searches.read());
        if let sound @ Verdict::Sound { .. } = self.check_item(item, at, until, device)? {
            return Ok(sound);
        }
        let derived = self.derived.lock();
        if is_in_force(item, &derived) { self.check_item(item, at, until, device) } else { Ok(Verdict::DONE) }
    }

    fn check_item(&self, item: &Item, at: u64, until: LogOffset, device: &mut Device<'_>) -> Result<Verdict> {
        match item {
            Item::Format => check_own_file(&self.layout.format, device),
            Item::SyncedMark => check_own_file(&self.layout.synced_mark, device),
            Item::Snapshot => check_own_file(&self.layout.snapshot, device),
            Item::SnapshotTables => self.check_snapshot_tables(device),
            Item::TimerRun(number) => self.check_timer_run(*number, at, device),
            Item::IndexFile(name) => self.keys.check(*name, at, until, device),
            Item::Queue(topic, queue) => {
                self.check_queue(&QueueId { topic: topic.clone(), queue: *queue }, QueueOffset(at), until, device)
            }
        }
    }

    fn repair_item(&self, item: &Item, at: u64) -> Result<()> {
        match item {
            Item::Format => {
                let format = Format { version: FORMAT_VERSION, log_file_size: self.config.log_file_size };
                self.files.save(&self.layout.format, &format)
            }
            Item::SyncedMark => {
                let derived = self.derived.lock();
                self.files.save(&self.layout.synced_mark, &derived.saved_mark)
            }
            Item::Snapshot => self.checkpoint(),
            Item::SnapshotTables => {
                let mut derived = self.derived.lock();
                derived.saved_tables = None;
                self.checkpoint_with(&mut derived)
            }
            Item::TimerRun(number) => {
                self.timer_run(*number).inspect(Run::mark_damaged);
                Ok(())
            }
            Item::IndexFile(name) => self.rebuild_index_file(*name),
            Item::Queue(topic, queue) => self
                .rebuild_queue_file(
                    &QueueId { topic: topic.clone(), queue: *queue },
                    QueueOffset(at)..QueueOffset(at + 1),
                )
                .map(drop),
        }
    }

    fn rebuild_index_file(&self, name: u64) -> Result<()> {
        let Some(header) = self.keys.headers().into_iter().find(|header| header.name == name) else { return Ok(()) };
        // Most of the file still answers queries. Begun again and stopped at a damaged record, none of it would.
        let is_covered = |hole: &Range<LogOffset>| hole.end > header.first_offset && hole.start <= header.last_offset;
        if let Some(hole) = self.suspected_holes().into_iter().find(is_covered) {
            return Err(self.explain(hole.start, self.log.damaged(hole.start, "the file is derived from there")));
        }
        self.rederive_index_file(name)?;
        // The snapshot has the total of the file's checksums.
        self.checkpoint()
    }

    /// One checksum covers the file, so it is read in one step.
    fn check_snapshot_tables(&self, device: &mut Device<'_>) -> Result<Verdict> {
        let snapshot = if_readable(self.files.load_if_sound::<Snapshot>(&self.layout.snapshot))?.flatten();
        let Some(tables) = snapshot.and_then(|snapshot| snapshot.table_file) else { return Ok(Verdict::DONE) };
        let path = tables.path(&self.layout);
        Ok(match device.open(&path)? {
            Some(file) if tables.check(|at, length| device.read(&file, at, length))? => Verdict::DONE,
            _ => Verdict::Damaged { path, at: 0 },
        })
    }

    fn timer_run(&self, number: u64) -> Option<Run> {
        let sequencing = self.sequencing.lock();
        sequencing.tables.timers.runs.iter().find(|run| !run.is_in_memory() && run.info.number == number).cloned()
    }

    fn check_timer_run(&self, number: u64, at: u64, device: &mut Device<'_>) -> Result<Verdict> {
        let Some(Run { info, .. }) = self.timer_run(number).filter(|run| at < run.info.length) else {
            return Ok(Verdict::DONE);
        };
        let (path, size) = (self.layout.timers.join(numbered(number)), run::ENTRY_SIZE as u64);
        let end = info.length.min(at + device.count_of(run::ENTRY_SIZE));
        let bytes = device.open(&path)?.map(|file| device.read(&file, at * size, (end - at) * size)).transpose()?;
        Ok(match bytes.flatten().and_then(|bytes| run::decode_all(&bytes)) {
            Some(_) => Verdict::Sound { next: (end < info.length).then_some(end) },
            None => Verdict::Damaged { path, at },
        })
    }

    /// An entry that has no checksum is only checked for its form. Whoever reads it compares it with its record.
    fn check_queue(&self, id: &QueueId, at: QueueOffset, until: LogOffset, device: &mut Device<'_>) -> Result<Verdict> {
        let flushed =
            self.sequencing.lock().tables.queues.flushed_range(id).map(|flushed| flushed.start.max(at)..flushed.end);
        let Some(flushed) = flushed.filter(|flushed| !flushed.is_empty()) else { return Ok(Verdict::DONE) };
        let (first, span) = (flushed.start, self.queue_files.span_of(flushed.start));
        let end = flushed.end.min(span.end).min(first + device.count_of(ENTRY_SIZE));
        let (path, size) = (self.queue_files.path_of(&id.topic, id.queue, first), ENTRY_SIZE as u64);
        let bytes = match device.open(&path)? {
            Some(file) if file.size()? == self.queue_files.file_size() => {
                device.read(&file, (first - span.start) * size, (end - first) * size)?
            }
            _ => None,
        };
        let Some(bytes) = bytes else { return Ok(Verdict::Damaged { path, at: first.0 }) };
        let entries: Vec<_> = bytes.as_chunks().0.iter().map(Entry::decode).collect();
        if let Some(index) = entries.iter().position(|entry| entry.is_damaged(&id.topic)) {
            return Ok(Verdict::Damaged { path, at: first.0 + index as u64 });
        }
        let is_done = end == flushed.end || entries.last().is_some_and(|last| last.is_checked && last.offset >= until);
        Ok(Verdict::Sound { next: (!is_done).then_some(end.0) })
    }
}

/// `false` for a file that has not been written yet, or is about to be replaced.
fn is_in_force(item: &Item, derived: &Derived) -> bool {
    match item {
        Item::Snapshot | Item::SnapshotTables => derived.checkpointed.is_some() && derived.uncommitted.is_none(),
        Item::SyncedMark => derived.saved_mark > LogOffset(0),
        _ => true,
    }
}

fn check_own_file(path: &Path, device: &mut Device<'_>) -> Result<Verdict> {
    let contents = device.open(path)?.map(|file| device.read(&file, 0, file.size()?)).transpose()?.flatten();
    Ok(match contents.as_deref().and_then(checked_json) {
        Some(_) => Verdict::DONE,
        None => Verdict::Damaged { path: path.to_owned(), at: 0 },
    })
}
