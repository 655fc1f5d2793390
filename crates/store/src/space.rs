//! Keeping the disk from filling up, and keeping the broker manageable when something else fills it.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use sprocket_protocol::LogOffset;

use crate::disk::{IfMissing, Space};
use crate::sequencer_state::SequencerState;
use crate::{Error, Result, Store};

const LARGE_SYNC: u64 = 4 << 20;
const MAX_AHEAD: u64 = 512 << 20;
/// Reserving memory takes 2 ms for 4 MiB, during which nothing can be written. So it is taken a little at a time.
const STEP_IN_MEMORY: u64 = 256 << 10;

/// Who is asking for room in the log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    /// Refused once the disk is nearly full.
    Message,
    /// Goes on for longer, because a held message can expire only once it is delivered. One from the oldest file may
    /// use the room that is kept for carrying, as that much less is left to carry.
    Delivery { is_from_oldest_file: bool },
    /// State and retention, which may use up the reserves: they are how a full disk is emptied.
    Essential,
}

#[derive(Default)]
pub(crate) struct SpaceFlags {
    is_low: AtomicBool,
    lacks_inodes: AtomicBool,
    /// Whether the reserve file holds its space.
    has_reserve: AtomicBool,
    pub(crate) is_backlogged: AtomicBool,
}

pub(crate) fn low_mark(space: Space) -> u64 {
    (space.total / 20).min(1 << 30)
}

fn lacks_inodes(space: Space) -> bool {
    space.total_inodes > 0 && space.free_inodes < (space.total_inodes / 20).clamp(8, 1024)
}

/// What retention may need before it can delete anything: room for the pending work of any one file.
fn room_to_carry(sequencing: &SequencerState) -> u64 {
    sequencing.tables.held_bytes.values().copied().max().unwrap_or(0)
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
        if self.is_short_of_space() { Err(self.shortage()) } else { Ok(()) }
    }

    pub(crate) fn is_short_of_space(&self) -> bool {
        self.space_flags.is_low.load(Ordering::Relaxed)
    }

    /// How much essential work can write, with the reserves.
    pub(crate) fn room_for_essentials(&self) -> Result<u64> {
        let reserves = if self.space_flags.has_reserve.load(Ordering::Relaxed) { 2 } else { 0 };
        self.space().map(|space| space.free + reserves * step(space) + self.margin())
    }

    /// Makes sure that the log can be written up to `needed`, and moves the reserved mark on if that takes more space.
    #[inline]
    pub(crate) fn make_room(
        &self,
        sequencing: &mut SequencerState,
        needed: LogOffset,
        priority: Priority,
    ) -> Result<()> {
        if priority == Priority::Message && self.is_short_of_space() {
            return Err(self.shortage());
        }
        let needed = if priority == Priority::Essential { needed } else { needed + self.margin() };
        if needed <= sequencing.reserved { Ok(()) } else { self.reserve_up_to(sequencing, needed, priority) }
    }

    #[cold]
    fn reserve_up_to(&self, sequencing: &mut SequencerState, needed: LogOffset, priority: Priority) -> Result<()> {
        let space = self.space()?;
        self.log.is_in_memory.store(space.is_in_memory, Ordering::Relaxed);
        let (free, file_end) =
            (space.free.saturating_sub(room_to_carry(sequencing)), self.log.file_end(LogOffset(needed.0 - 1)));
        let until = file_end.min(match priority {
            Priority::Message if free < low_mark(space) => return Err(self.note_low_space()),
            Priority::Delivery { is_from_oldest_file }
                if (if is_from_oldest_file { space.free } else { free }) < low_mark(space) / 2 =>
            {
                return Err(self.note_low_space());
            }
            Priority::Message | Priority::Delivery { .. } if space.is_in_memory => needed + STEP_IN_MEMORY,
            Priority::Message | Priority::Delivery { .. } => needed + step(space),
            Priority::Essential => needed + 4096,
        });
        let reserve = || self.log.reserve(sequencing.reserved, until);
        match if priority == Priority::Essential { self.drawing_on_reserve(reserve) } else { reserve() } {
            Err(error) if error.is_disk_full() => Err(self.note_low_space()),
            result => result.map(|()| sequencing.reserved = until),
        }
    }

    /// Messages leave this much reserved log to essential records.
    fn margin(&self) -> u64 {
        (self.log.file_size / 4).min(256 << 10)
    }

    /// Call it before a sync. Under a heavy load it takes the space for the next few syncs' worth of log.
    ///
    /// To find space, a file system reads from the disk, and holds up every write to the file meanwhile. Behind a large
    /// sync that read can take half a second, so it is done between two. [`Self::make_room`] then finds it taken.
    pub(crate) fn reserve_ahead(&self) {
        let unsynced = self.log.written.get() - self.log.synced.get();
        if unsynced < LARGE_SYNC || self.log.is_in_memory.load(Ordering::Relaxed) {
            return;
        }
        // Whatever fails here is tried again, and reported, when the space is needed.
        let _ = self.log.between_syncs(|| {
            let (space, written) = (self.space()?, self.log.written.get());
            let to_spare = space.free.saturating_sub(low_mark(space)) / 16;
            self.log.reserve(written, written + (4 * unsynced).min(MAX_AHEAD).min(self.log.file_size).min(to_spare))
        });
    }

    /// A slave goes further than its master, which on a disk of the same size must get through to it what lets both
    /// delete files.
    pub(crate) fn make_room_for_copy(&self, sequencing: &mut SequencerState, needed: LogOffset) -> Result<()> {
        let has_some_left = || self.space().is_ok_and(|space| space.free >= low_mark(space) / 4);
        match self.make_room(sequencing, needed, Priority::Message) {
            Err(Error::NoSpace | Error::NoInodes) if has_some_left() => {
                self.make_room(sequencing, needed, Priority::Essential)
            }
            made => made,
        }
    }

    /// Does essential work, and if the disk is full, gives up the reserve file and tries once more.
    pub(crate) fn drawing_on_reserve<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        match work() {
            Err(error) if error.is_disk_full() => {
                self.note_low_space();
                self.space_flags.has_reserve.store(false, Ordering::Relaxed);
                self.files.remove(&self.layout.reserve)?;
                work()
            }
            result => result,
        }
    }

    /// Stops or resumes sends by the space that is free now.
    pub(crate) fn check_space(&self) -> Result<()> {
        let (log, own) = (self.space()?, self.files.space(&self.layout.own)?);
        let to_carry = room_to_carry(&self.sequencing.lock());
        if log.free < low_mark(log) + to_carry || own.free < low_mark(own) || lacks_inodes(log) || lacks_inodes(own) {
            self.note_low_space();
            return Ok(());
        }
        if self.is_short_of_space() || !self.space_flags.has_reserve.load(Ordering::Relaxed) {
            match self.take_reserve(2 * step(own)) {
                Err(error) if error.is_disk_full() => _ = self.note_low_space(),
                taken => taken?,
            }
        }
        Ok(())
    }

    /// Sends resume only if twice as much can be had, because a volume's figures do not show a quota.
    fn take_reserve(&self, size: u64) -> Result<()> {
        let reserve = self.files.open(&self.layout.reserve, IfMissing::Create)?;
        let taken = reserve.set_size(2 * size).and_then(|()| reserve.reserve(0, 2 * size));
        reserve.set_size(size).and(taken)?;
        self.space_flags.has_reserve.store(true, Ordering::Relaxed);
        if self.space_flags.is_low.swap(false, Ordering::Relaxed) {
            tracing::info!("the disk has room again; sends resume");
        }
        Ok(())
    }

    fn note_low_space(&self) -> Error {
        let is_short = |directory: &&Path| self.files.space(directory).is_ok_and(lacks_inodes);
        let lacks_inodes = [&*self.layout.log, &self.layout.own].iter().any(is_short);
        let is_new_cause = self.space_flags.lacks_inodes.swap(lacks_inodes, Ordering::Relaxed) != lacks_inodes;
        if !self.space_flags.is_low.swap(true, Ordering::Relaxed) || is_new_cause {
            tracing::warn!("sends are refused: {}", self.shortage());
        }
        self.shortage()
    }

    fn shortage(&self) -> Error {
        if self.space_flags.lacks_inodes.load(Ordering::Relaxed) { Error::NoInodes } else { Error::NoSpace }
    }
}
