//! Opening and closing a store.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sprocket_protocol::record::Seal;
use sprocket_protocol::{LogOffset, Millis};
use sprocket_state::{Change, State};

use crate::checkpoint::Derived;
use crate::disk::{Disk, IfMissing};
use crate::export::TOPICS_FILE;
use crate::files::{File, Files};
use crate::head::{Head, Tables};
use crate::keys::KeyIndex;
use crate::layout::Layout;
use crate::log::{Log, Mark};
use crate::queues::QueueFiles;
use crate::recovery::Stop;
use crate::space::Room;
use crate::{Error, Result, Store, StoreConfig};

/// Raised when a store would be misread by a Sprocket that knows only the version before.
pub(crate) const FORMAT_VERSION: u32 = 1;
/// Apache writes `lock` here at every start, so this says that Sprocket ran last.
pub(crate) const OUR_MARK: [u8; 4] = *b"sprk";

#[derive(Serialize, Deserialize)]
pub(crate) struct Format {
    pub(crate) version: u32,
    pub(crate) log_file_size: u64,
}

impl Store {
    /// Creates the store, or recovers it. Nothing in it is touched before it is locked.
    pub fn open(disk: Arc<dyn Disk>, config: StoreConfig, now: Millis) -> Result<Self> {
        let store = Self::lock(disk, config, now)?;
        store.check_format()?;
        let layout = &store.layout;
        let is_ours = store.lock.size()? >= 4 && store.lock.read_array(0)? == OUR_MARK;
        let has_contents = !store.files.list_numbered(&layout.log)?.is_empty()
            || store.files.exists(&layout.exports.join(TOPICS_FILE))?;
        if has_contents && !is_ours {
            return Err(Error::Foreign { root: layout.root.clone() });
        }

        let stop = if store.files.exists(&layout.abort)? { Stop::Unclean } else { Stop::Clean };
        store.files.open(&layout.abort, IfMissing::Create)?;
        store.files.create_directories(&layout.log)?;
        for directory in [&layout.queues, &layout.index, &layout.exports, &layout.own, &layout.timers] {
            store.files.create_directory(directory)?;
        }
        store.files.sync_directory(&layout.own)?;
        store.files.sync_directory(&layout.root)?;
        if !store.files.exists(&layout.format)? {
            let format = Format { version: FORMAT_VERSION, log_file_size: store.config.log_file_size };
            store.files.save(&layout.format, &format)?;
        }
        if !is_ours {
            store.files.save(&layout.synced_mark, &LogOffset(0))?;
            store.lock.write_at(&OUR_MARK, 0)?;
            store.lock.sync()?;
        }

        store.recover(stop, None, now)?;
        Ok(store)
    }

    /// Stops cleanly, leaving a store that opens without recovery, in Sprocket or in Apache.
    pub fn close(&self) -> Result<()> {
        self.stop_appends();
        let mut derived = self.derived.lock();
        self.checkpoint_with(&mut derived)?;
        self.queue_files.sync(&mut derived.unsynced)?;
        self.log.cut(self.log.written.get())?;
        self.files.remove(&self.layout.reserve)?;
        self.files.remove(&self.layout.abort)?;
        self.files.sync_directory(&self.layout.root)
    }

    /// Journals a change of `seal_records`, since recovery must know which records to expect a checksum on.
    pub(crate) fn apply_sealing(&self, now: Millis) -> Result<()> {
        let mut sequencer = self.sequencer(now)?;
        let is_sealing = sequencer.state().seal_at(sequencer.head.batch.end()) == Seal::Sealed;
        match self.config.seal_records {
            wanted if wanted != is_sealing => sequencer.change(&Change::Sealing(wanted)),
            _ => Ok(()),
        }
    }

    /// An empty store that holds the directory's lock.
    pub(crate) fn lock(disk: Arc<dyn Disk>, config: StoreConfig, now: Millis) -> Result<Self> {
        let (files, layout) = (Arc::new(Files::new(disk)), Layout::new(&config));
        files.create_directories(&layout.root)?;
        let lock: File = files.open(&layout.lock, IfMissing::Create)?;
        if !lock.try_lock()? {
            return Err(Error::Locked { root: layout.root });
        }
        let keys = KeyIndex::new(files.clone(), layout.index.clone(), config.geometry);
        Ok(Self {
            settling: Mutex::default(),
            derived: Mutex::new(Derived::new(keys, now)),
            spare_batch: Mutex::default(),
            head: Mutex::new(Head::new(Tables::new(State::default()))),
            log: Log::new(files.clone(), layout.log.clone(), config.log_file_size),
            queue_files: QueueFiles::new(files.clone(), layout.queues.clone(), config.geometry.entries_per_queue_file),
            room: Room::default(),
            visible: Mark::default(),
            files,
            layout,
            config,
            lock,
        })
    }

    pub(crate) fn check_format(&self) -> Result<()> {
        let (root, expected) = (self.layout.root.clone(), self.config.log_file_size);
        match self.files.load(&self.layout.format)? {
            Some(Format { version, .. }) if version > FORMAT_VERSION => {
                Err(Error::NewerFormat { root, found: version })
            }
            Some(Format { log_file_size: found, .. }) if found != expected => {
                Err(Error::LogFileSize { path: self.layout.log.clone(), found, expected })
            }
            _ => Ok(()),
        }
    }
}
