//! Keeping the disk from filling up, and keeping the broker manageable when something else fills it.

use std::sync::atomic::{AtomicBool, Ordering};

use sprocket_protocol::LogOffset;

use crate::disk::{IfMissing, Space};
use crate::{Error, Result, Store};

const LARGE_SYNC: u64 = 4 << 20;
const MOST_AHEAD: u64 = 512 << 20;

/// Who is asking for room in the log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    /// Refused once the disk is nearly full.
    Message,
    /// State and retention, which may use up the reserves: they are how a full disk is emptied.
    Essential,
}

#[derive(Default)]
pub(crate) struct Room {
    is_low: AtomicBool,
    /// Whether the reserve file holds its space.
    has_reserve: AtomicBool,
}

fn is_low(space: Space) -> bool {
    space.free < low_mark(space)
}

fn low_mark(space: Space) -> u64 {
    (space.total / 20).min(1 << 30)
}

/// How much is reserved at a time: few system calls on a big volume, and no hoarding on a small one.
fn step(space: Space) -> u64 {
    (space.total / 256).clamp(64 << 10, 16 << 20)
}

impl Store {
    /// The volume that holds the log.
    pub fn space(&self) -> Result<Space> {
        self.files.space(&self.layout.log)
    }

    /// Why no message is taken at the moment, if the disk is the reason: it is nearly full, or has failed.
    pub fn check_writable(&self) -> Result<()> {
        self.files.check_running()?;
        if self.room.is_low.load(Ordering::Relaxed) { Err(Error::NoSpace) } else { Ok(()) }
    }

    /// Makes sure that the log can be written up to `needed`, and moves `reserved` on if that takes more space.
    pub(crate) fn make_room(&self, reserved: &mut LogOffset, needed: LogOffset, priority: Priority) -> Result<()> {
        // Messages leave a margin of reserved log to essential records.
        let margin = if priority == Priority::Message { (self.log.file_size / 4).min(256 << 10) } else { 0 };
        if priority == Priority::Message && self.room.is_low.load(Ordering::Relaxed) {
            return Err(Error::NoSpace);
        }
        let needed = needed + margin;
        if needed <= *reserved {
            return Ok(());
        }
        let space = self.space()?;
        let until = match priority {
            Priority::Message if is_low(space) => return Err(self.note_low_space()),
            Priority::Message => (needed + step(space)).min(self.log.file_end(LogOffset(needed.0 - 1))),
            Priority::Essential => (needed + 4096).min(self.log.file_end(LogOffset(needed.0 - 1))),
        };
        let result = match priority {
            Priority::Message => self.log.reserve(*reserved, until),
            Priority::Essential => self.drawing_on_reserve(|| self.log.reserve(*reserved, until)),
        };
        match result {
            Err(error) if error.is_disk_full() => Err(self.note_low_space()),
            result => result.map(|()| *reserved = until),
        }
    }

    /// Call it before a sync. Under a heavy load it takes the space for the next few syncs' worth of log.
    ///
    /// To find space, a file system reads from the disk, and holds up every write to the file meanwhile. Behind a large
    /// sync that read can take half a second, so it is done between two. [`Self::make_room`] then finds it taken.
    pub(crate) fn reserve_ahead(&self) {
        let unsynced = self.log.written.get() - self.log.synced.get();
        if unsynced < LARGE_SYNC {
            return;
        }
        // Whatever fails here is tried again, and reported, when the space is needed.
        let _ = self.log.between_syncs(|| {
            let (space, written) = (self.space()?, self.log.written.get());
            let to_spare = space.free.saturating_sub(low_mark(space)) / 16;
            self.log.reserve(written, written + (4 * unsynced).min(MOST_AHEAD).min(self.log.file_size).min(to_spare))
        });
    }

    /// A slave goes further than its master, which on a disk of the same size must get through to it what lets both
    /// delete files.
    pub(crate) fn make_room_for_copy(&self, reserved: &mut LogOffset, needed: LogOffset) -> Result<()> {
        let has_some_left = || self.space().is_ok_and(|space| space.free >= low_mark(space) / 4);
        match self.make_room(reserved, needed, Priority::Message) {
            Err(Error::NoSpace) if has_some_left() => self.make_room(reserved, needed, Priority::Essential),
            made => made,
        }
    }

    /// Does essential work, and if the disk is full, gives up the reserve file and tries once more.
    pub(crate) fn drawing_on_reserve<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        match work() {
            Err(error) if error.is_disk_full() => {
                self.note_low_space();
                self.room.has_reserve.store(false, Ordering::Relaxed);
                self.files.remove(&self.layout.reserve)?;
                work()
            }
            result => result,
        }
    }

    /// Stops or resumes sends by the space that is free now.
    pub(crate) fn check_space(&self) -> Result<()> {
        let own_space = self.files.space(&self.layout.own)?;
        if is_low(self.space()?) || is_low(own_space) {
            self.note_low_space();
            return Ok(());
        }
        if self.room.is_low.swap(false, Ordering::Relaxed) {
            tracing::info!("the disk has room again; sends resume");
        }
        if !self.room.has_reserve.load(Ordering::Relaxed) {
            let (reserve, size) = (self.files.open(&self.layout.reserve, IfMissing::Create)?, 2 * step(own_space));
            reserve.set_size(size)?;
            reserve.reserve(0, size)?;
            self.room.has_reserve.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn note_low_space(&self) -> Error {
        if !self.room.is_low.swap(true, Ordering::Relaxed) {
            tracing::warn!("sends are refused: {}", Error::NoSpace);
        }
        Error::NoSpace
    }
}
