//! A store as it is found, and what its own small files say about it. Nothing here writes.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use sprocket_protocol::{LogOffset, fastjson};
use sprocket_state::State;
use sprocket_store::disk::{Disk, IfMissing};
use sprocket_store::internals::files::{
    FORMAT_VERSION, File, Files, Format, Layout, Owner, Snapshot, if_found, is_marked_running, numbered,
};
use sprocket_store::internals::log::Log;
use sprocket_store::internals::queues::QueueRanges;
use sprocket_store::{Result, StoreConfig};

use super::plan::Plan;
use super::progress::StageProgress;
use super::report::Fault;
use crate::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lock {
    Take,
    Leave,
}

pub(super) struct DamagedStore<'a> {
    pub(super) config: &'a StoreConfig,
    pub(super) files: Arc<Files>,
    pub(super) layout: Layout,
    pub(super) log: Log,
    /// From the start of the first log file to the end of the last.
    pub(super) extent: Range<LogOffset>,
    /// Whether Sprocket ran last. If not, our own files are out of date, and are not read.
    pub(super) is_ours: bool,
    pub(super) stopped_cleanly: bool,
    pub(super) snapshot: Option<Snapshot>,
    pub(super) synced_mark: Option<LogOffset>,
    /// What is wrong with our own files.
    pub(super) faults: Vec<Fault>,
    pub(super) progress: &'a dyn Fn(StageProgress),
    disk: Arc<dyn Disk>,
    _lock: Option<File>,
}

/// The newest copy of the whole state: the snapshot, or else an image in the log.
pub(super) struct BaseState {
    pub(super) offset: LogOffset,
    pub(super) state: State,
    pub(super) queues: QueueRanges,
}

impl<'a> DamagedStore<'a> {
    pub(super) fn open(
        disk: Arc<dyn Disk>,
        config: &'a StoreConfig,
        lock: Lock,
        progress: &'a dyn Fn(StageProgress),
    ) -> Result<Self, Error> {
        let (files, layout) = (Arc::new(Files::new(disk.clone())), Layout::new(config));
        let lock_file = if_found(files.open(&layout.lock, IfMissing::Fail))?;
        if let (Some(file), Lock::Take) = (&lock_file, lock)
            && !file.try_lock()?
        {
            return Err(Error::Running(layout.root));
        }
        let owner = Owner::find(&files, &layout, lock_file.as_ref())?;
        let (is_ours, is_marked) = (owner == Owner::Sprocket, Owner::marked(lock_file.as_ref())?.is_some());
        let (file_starts, size) = (files.list_numbered(&layout.log)?, config.log_file_size);
        if file_starts.is_empty() && !is_ours {
            return Err(Error::NotAStore(layout.root));
        }
        // Without this, forgetting `-c` would make a log that is elsewhere look wholly lost.
        if if_found(files.space(&layout.log))?.is_none() {
            return Err(Error::NoLog(layout.log));
        }
        if let Some(stray) = file_starts.iter().find(|start| *start % size != 0) {
            return Err(Error::Stray { path: layout.log.join(numbered(*stray)), size });
        }

        let mut store = Self {
            log: Log::new(files.clone(), layout.log.clone(), size),
            extent: Range::default(),
            stopped_cleanly: !is_marked_running(&files, &layout, owner)?,
            snapshot: None,
            synced_mark: None,
            faults: Vec::new(),
            _lock: lock_file,
            config,
            files,
            layout,
            is_ours,
            progress,
            disk,
        };
        if is_ours {
            store.read_own_files()?;
            if !is_marked {
                store.faults.push(Fault::new(&store.layout.lock, 0, "the file does not say who ran last"));
            }
        }
        let durable_file = store.log.file_start(store.durable());
        let first = file_starts.first().map_or(durable_file, |first| LogOffset(*first));
        // As in recovery: beyond the synced mark, a power cut can keep a later file's name and lose an earlier one's.
        let start = if store.synced_mark.is_some() { first.min(durable_file) } else { first };
        store.extent = start..file_starts.last().map_or(start, |last| LogOffset(*last) + size);
        Ok(store)
    }

    /// Looks again, for someone who holds the lock and may have changed things.
    pub(super) fn reopen(self) -> Result<Self, Error> {
        Self::open(self.disk, self.config, Lock::Leave, self.progress)
    }

    /// How far our own files say that the log was synced.
    pub(super) fn durable(&self) -> LogOffset {
        self.synced_mark.max(self.snapshot.as_ref().map(|snapshot| snapshot.offset)).unwrap_or_default()
    }

    /// One of Apache's files in `config/`; `None` if it is missing or cannot be parsed.
    pub(super) fn read_export<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.files.read(&self.layout.exports.join(name))?.and_then(|json| fastjson::from_slice(&json).ok()))
    }

    fn read_own_files(&mut self) -> Result<()> {
        let mut faults = Vec::new();
        if Plan::unfinished(&self.files, &self.layout)?.is_some() {
            faults.push(Fault::new(&self.layout.format, 0, "a repair was interrupted"));
        } else if let Some(Format { version, .. }) =
            note_faults(self.files.load(&self.layout.format), &self.layout.format, true, &mut faults)?
            && version > FORMAT_VERSION
        {
            return Err(sprocket_store::Error::NewerFormat { root: self.layout.root.clone(), found: version });
        }
        self.synced_mark =
            note_faults(self.files.load(&self.layout.synced_mark), &self.layout.synced_mark, true, &mut faults)?;
        // A broker that is killed before its first checkpoint leaves none.
        self.snapshot = note_faults(
            Snapshot::load(&self.files, &self.layout),
            &self.layout.snapshot,
            self.stopped_cleanly,
            &mut faults,
        )?;
        self.faults = faults;
        Ok(())
    }
}

/// What was `loaded` from the file at `path`, or from one that it names.
fn note_faults<T>(loaded: Result<Option<T>>, path: &Path, is_due: bool, faults: &mut Vec<Fault>) -> Result<Option<T>> {
    match loaded {
        Err(sprocket_store::Error::DamagedFile { path }) => {
            faults.push(Fault::new(&path, 0, "the file fails its checksum"))
        }
        Ok(None) if is_due => faults.push(Fault::missing(path)),
        result => return result,
    }
    Ok(None)
}
