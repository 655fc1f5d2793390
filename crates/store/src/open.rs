//! Opening and closing a store.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::FeatureLevel;
use sprocket_protocol::{LogOffset, Millis};
use sprocket_state::State;
use sprocket_sync::Mutex;

use crate::checkpoint::Derived;
use crate::damage::LogDamage;
use crate::disk::{Disk, IfMissing};
use crate::export::{Exported, TOPICS_FILE};
use crate::files::{File, Files};
use crate::internals::{Internals, TakeOver};
use crate::keys::KeyIndex;
use crate::layout::Layout;
use crate::log::{Log, Mark};
use crate::owner::{Owner, is_marked_running};
use crate::queues::QueueFiles;
use crate::recovery::Stop;
use crate::replica::ReplicaState;
use crate::sequencer_lock::SequencerLock;
use crate::sequencer_state::{MemTables, SequencerState};
use crate::space::SpaceFlags;
use crate::{Error, ReplicaFile, Result, Store, StoreConfig};

/// Raised when a store would be misread by a Sprocket that knows only the version before.
pub const FORMAT_VERSION: u32 = 2;
// The format is checked before anything is changed, and the level only during recovery. So a new level needs a new format.
const _: () = assert!(FORMAT_VERSION >= FeatureLevel::NEWEST.0);

#[derive(Serialize, Deserialize)]
pub struct Format {
    pub version: u32,
    pub log_file_size: u64,
}

impl Store {
    /// Creates the store or recovers it. Nothing in it is touched before it is locked.
    ///
    /// It refuses a store on which Apache's broker ran last. A broker calls `sprocket_store_tools::open` instead.
    pub fn open(disk: Arc<dyn Disk>, config: StoreConfig, now: Millis) -> Result<Self> {
        Self::lock(disk, config, now)?.load(None, now)
    }

    /// Makes a store that is only locked ready for use.
    pub(crate) fn load(self, take_over: Option<&'static dyn TakeOver>, now: Millis) -> Result<Self> {
        let mut store = Self { take_over, ..self };
        let (mut owner, layout) = (store.owner()?, &store.layout);
        if owner != Owner::Other {
            store.check_format()?;
        }
        store.replica.was_killed = is_marked_running(&store.files, layout, owner)?;
        if owner != Owner::Other && Owner::marked(store.lock.lock().as_ref())?.is_none() {
            tracing::warn!("{} is damaged; the other files show that Sprocket ran last", layout.lock.display());
        }
        if owner != Owner::Other && store.files.exists(&layout.starting_over)? {
            store.start_over(LogOffset(0), || store.set_owner(Owner::Sprocket))?;
            owner = Owner::Sprocket;
        }
        if store.is_leading() {
            store.remove_replica_file(ReplicaFile::Replica)?;
        }
        let is_ours = matches!(owner, Owner::Sprocket | Owner::Mirror);
        if !is_ours {
            take_over.map(|take_over| take_over.check_layout(Internals::of(&store))).transpose()?;
            if !store.files.list_numbered(&layout.log)?.is_empty()
                || store.files.exists(&layout.exports.join(TOPICS_FILE))?
            {
                store.replica.rejoins.note_log_is_whole(!store.replica.was_killed);
                return store.take_over(owner, now).map(|()| store);
            }
            store.check_format()?;
        }

        let stop = if store.replica.was_killed { Stop::Unclean } else { Stop::Clean };
        store.mark_running()?;
        // A take-over can be killed between its last two steps.
        store.files.remove(&layout.takeover_plan)?;
        store.create_layout()?;
        if owner == Owner::Mirror {
            return store.recover_mirror(stop, now).map(|()| store);
        }
        if !is_ours {
            store.files.save(&layout.synced_mark, &LogOffset(0))?;
        }
        // Even if it says so already: whoever wrote that may have been killed before the sync.
        store.set_owner(Owner::Sprocket)?;
        store.recover(stop, None, now)?;
        Ok(store)
    }

    /// Stops cleanly, leaving a store that opens without recovery, in Sprocket or in Apache.
    pub fn close(&self) -> Result<()> {
        self.stop_appends();
        self.gather_few_timers()?;
        self.rebuild_queue_files();
        let mut derived = self.derived.lock();
        // Whatever else has written the tables meanwhile, Apache must find ours.
        derived.exported = Exported::default();
        // Rewritten, the tables load sooner, and are rid of any damage that no scrub has found yet.
        derived.saved_tables = None;
        self.checkpoint_with(&mut derived)?;
        self.queue_files.sync(&mut derived.unsynced)?;
        self.log.cut(self.log.written.get())?;
        if derived.uncommitted.is_some() {
            // The derived files are ahead of the snapshot, which is what `abort` tells the next start.
            return self.files.remove(&self.layout.reserve);
        }
        if self.log_summary().is_whole() {
            self.drawing_on_reserve(|| self.export_timers())?;
        }
        self.files.remove(&self.layout.reserve)?;
        self.note_closed()?;
        self.mark_stopped()
    }

    /// An empty store that holds the directory's lock.
    pub(crate) fn lock(disk: Arc<dyn Disk>, config: StoreConfig, now: Millis) -> Result<Self> {
        let (files, layout) = (Arc::new(Files::new(disk)), Layout::new(&config));
        files.create_directories(&layout.root)?;
        let lock: File = files.open(&layout.lock, IfMissing::Create)?;
        if !lock.try_lock()? {
            return Err(Error::Locked { root: layout.root });
        }
        Ok(Self::unopened(files, layout, config, Some(lock), now))
    }

    pub(crate) fn unopened(
        files: Arc<Files>,
        layout: Layout,
        config: StoreConfig,
        lock: Option<File>,
        now: Millis,
    ) -> Self {
        let keys = Arc::new(KeyIndex::new(files.clone(), &layout, config.geometry));
        Self {
            scrub: Default::default(),
            timer_draft: Mutex::default(),
            settling: Mutex::default(),
            appending_image: Mutex::default(),
            derived: Mutex::new(Derived::new(keys.clone(), now)),
            keys,
            spare_batch: Mutex::default(),
            sequencing: SequencerLock::new(SequencerState::new(MemTables::new(State::default()))),
            log: Log::new(files.clone(), layout.log.clone(), config.log_file_size),
            queue_files: QueueFiles::new(files.clone(), layout.queues.clone(), config.geometry.entries_per_queue_file),
            space_flags: SpaceFlags::default(),
            visible: Mark::default(),
            replica: ReplicaState::new(config.role),
            damage: LogDamage::default(),
            files,
            layout,
            config,
            take_over: None,
            lock: Mutex::new(lock),
        }
    }

    /// Creates whichever of the directories and the format file are missing, and syncs the root.
    pub(crate) fn create_layout(&self) -> Result<()> {
        let layout = &self.layout;
        self.files.create_directories(&layout.log)?;
        for directory in [
            &layout.queues,
            &layout.index,
            &layout.exports,
            &layout.own,
            &layout.timers,
            &layout.index_sums,
            &layout.snapshot_tables,
        ] {
            self.files.create_directory(directory)?;
        }
        self.files.sync_directory(&layout.own)?;
        self.files.sync_directory(&layout.root)?;
        // Format 2 only adds to format 1, but the Sprocket that wrote that must not open the store again.
        let is_older =
            self.files.load_if_sound::<Format>(&layout.format)?.is_some_and(|it| it.version < FORMAT_VERSION);
        if self.files.exists(&layout.format)? && !is_older {
            return Ok(());
        }
        self.files.save(&layout.format, &Format { version: FORMAT_VERSION, log_file_size: self.config.log_file_size })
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
