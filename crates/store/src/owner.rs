//! Who ran last on a store, and whether they stopped cleanly.
//!
//! The first bytes of `lock` say who. Where they say nothing, our own files tell what Sprocket last was, and the log
//! and `config/` whether Apache has run since.

use std::sync::Arc;

use sprocket_protocol::LogOffset;
use sprocket_protocol::record::RecordCrc;
use sprocket_state::{IndexedProperties, State};

use crate::checkpoint::Derived;
use crate::disk::IfMissing;
use crate::export::{Exported, TABLE_FILES, was_saved_by_apache};
use crate::files::{File, Files};
use crate::layout::{Layout, numbered};
use crate::log::{Log, Unchecked, looks_torn};
use crate::snapshot::Snapshot;
use crate::{Error, Result, Store};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Sprocket,
    /// Apache, and a take-over that has not finished.
    TakingOver,
    /// Sprocket, as the slave of an Apache master. The store is kept in Apache's form.
    Mirror,
    /// Apache, or nobody yet.
    Other,
}

impl Owner {
    const ALL: [Self; 4] = [Self::Sprocket, Self::TakingOver, Self::Mirror, Self::Other];

    /// Apache writes its own at every start.
    fn mark(self) -> [u8; 4] {
        match self {
            Self::Sprocket => *b"sprk",
            Self::TakingOver => *b"take",
            Self::Mirror => *b"copy",
            Self::Other => *b"lock",
        }
    }

    /// Only reads. `lock` comes open, because on some systems closing any descriptor of a file ends its lock.
    pub fn find(files: &Arc<Files>, layout: &Layout, lock: Option<&File>) -> Result<Self> {
        Self::marked(lock)?.map_or_else(|| Self::infer(files, layout), Ok)
    }

    /// `None` if `lock` is missing, empty or damaged.
    pub fn marked(lock: Option<&File>) -> Result<Option<Self>> {
        let start = match lock {
            Some(lock) if lock.size()? >= 4 => Some(lock.read_array(0)?),
            _ => None,
        };
        Ok(Self::ALL.into_iter().find(|owner| Some(owner.mark()) == start))
    }

    fn infer(files: &Arc<Files>, layout: &Layout) -> Result<Self> {
        // A take-over removes `checkpoint` before it changes anything and writes it last. Apache makes one at its start.
        if files.exists(&layout.takeover_plan)? && !files.exists(&layout.apache_checkpoint)? {
            return Ok(Self::TakingOver);
        }
        let (offset, state) = match files.load_if_sound::<Snapshot>(&layout.snapshot)? {
            // No table is exported before a slave's log has caught up with its state.
            Some(Snapshot { ahead: Some(_), .. }) => return Ok(Self::Sprocket),
            Some(Snapshot { offset, state, .. }) => (offset, state),
            None => match files.load_if_sound(&layout.synced_mark)? {
                Some(synced) => (synced, State::default()),
                None => return Ok(Self::Other),
            },
        };
        for name in TABLE_FILES {
            if was_saved_by_apache(files, &layout.exports.join(name))? {
                return Ok(Self::Other);
            }
        }
        Ok(if state.is_mirrored() {
            Self::Mirror
        } else if has_apache_appended(files, layout, offset, state)? {
            Self::Other
        } else {
            Self::Sprocket
        })
    }
}

/// Whether a whole record from `from` on lacks the checksum that we would have given it. `state` is as of `from`.
fn has_apache_appended(files: &Arc<Files>, layout: &Layout, from: LogOffset, mut state: State) -> Result<bool> {
    let Some(first) = files.list_numbered(&layout.log)?.into_iter().next() else { return Ok(false) };
    let file_size = files.open(&layout.log.join(numbered(first)), IfMissing::Fail)?.size()?;
    if file_size == 0 {
        return Ok(false);
    }
    let log = Log::new(files.clone(), layout.log.clone(), file_size);
    let mut walker = log.walk_from(from);
    while let (at, Ok(record)) = walker.next(&Unchecked)? {
        if record.verify(at, state.record_crc_at(at)).is_err() {
            return Ok(record.verify(at, RecordCrc::Absent).is_ok() && !looks_torn(&record));
        }
        state.apply(&record, &IndexedProperties::of(record.message.properties))?;
    }
    Ok(false)
}

/// Whether `owner` runs still, or did not stop cleanly.
pub fn is_marked_running(files: &Files, layout: &Layout, owner: Owner) -> Result<bool> {
    Ok(files.exists(&layout.abort)? || (owner != Owner::Other && files.exists(&layout.running)?))
}

impl Store {
    pub(crate) fn owner(&self) -> Result<Owner> {
        Owner::find(&self.files, &self.layout, self.lock.lock().as_ref())
    }

    pub(crate) fn set_owner(&self, owner: Owner) -> Result<()> {
        let lock = self.lock.lock().clone().expect("only a store that is locked is changed");
        lock.write_at(&owner.mark(), 0)?;
        lock.sync()
    }

    /// Whoever finds the store locked may well remove `lock` and try again, and two brokers would destroy the log.
    pub(crate) fn keep_locked(&self) -> Result<()> {
        let mut lock = self.lock.lock();
        if let Some(held) = lock.as_mut()
            && !self.files.is_in_place(held)?
        {
            let again = self.files.open(&self.layout.lock, IfMissing::Create)?;
            if !again.try_lock()? {
                return Err(self.files.halt(Error::Locked { root: self.layout.root.clone() }));
            }
            again.write_at(&held.read_array::<4>(0)?, 0)?;
            *held = again;
            tracing::warn!("{} was removed by another program, and is locked again", self.layout.lock.display());
        }
        Ok(())
    }

    /// It is durable once the root is synced.
    pub(crate) fn mark_running(&self) -> Result<()> {
        let Layout { abort, running, .. } = &self.layout;
        [abort, running].into_iter().try_for_each(|mark| self.files.open(mark, IfMissing::Create).map(drop))
    }

    pub(crate) fn mark_stopped(&self) -> Result<()> {
        self.files.remove(&self.layout.running)?;
        self.files.remove(&self.layout.abort)?;
        self.files.sync_directory(&self.layout.root)
    }

    /// Apache, started on this store by mistake, fails to get the lock and then stops as if it had run: it removes
    /// `abort`, and saves the tables as it loaded them. Both are put right, in case it is started again after a kill.
    pub(crate) fn undo_apaches_false_start(&self, derived: &mut Derived) -> Result<()> {
        let mut is_disturbed = !self.files.exists(&self.layout.abort)?;
        for name in derived.exported.files() {
            is_disturbed |= was_saved_by_apache(&self.files, &self.layout.exports.join(name))?;
        }
        if !is_disturbed || !self.files.exists(&self.layout.running)? {
            return Ok(());
        }
        let root = self.layout.root.display();
        tracing::warn!("another program has changed abort or config/ in {root}; they are written again");
        derived.exported = Exported::default();
        self.mark_running()?;
        self.create_layout()?;
        self.checkpoint_with(derived)
    }
}
