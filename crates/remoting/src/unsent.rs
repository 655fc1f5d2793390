//! The memory that all of a server's connections hold for what their sockets have not taken yet.
//!
//! A large frame needs [`Room`] before it is queued. A small one does not, so that ordinary traffic goes on while the
//! memory is used up; a connection that has one stuck then stops reading.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use sprocket_protocol::frame::MAX_FRAME_SIZE;
use tokio::sync::Semaphore;

const MAX_UNSENT: usize = 128 << 20;
/// The most that a reply may take without room of its own.
pub const MAX_SMALL_REPLY: usize = 64 << 10;
/// The first in line polls, which spares every write the duty of waking it.
const POLL_PERIOD: Duration = Duration::from_millis(2);

pub(crate) struct Unsent {
    bytes: AtomicUsize,
    /// Has one permit, which the first of those that wait for room holds.
    line: Semaphore,
}

/// Counts as unsent until it is dropped.
pub(crate) struct Room {
    unsent: Arc<Unsent>,
    pub(crate) bytes: usize,
}

impl Default for Unsent {
    fn default() -> Self {
        Self { bytes: AtomicUsize::new(0), line: Semaphore::new(1) }
    }
}

impl Unsent {
    pub(crate) fn is_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) >= MAX_UNSENT
    }

    pub(crate) fn is_half_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) >= MAX_UNSENT / 2
    }

    /// Whether some frames would find no room.
    pub(crate) fn is_short(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) > MAX_UNSENT - MAX_FRAME_SIZE
    }

    /// One connection's part has changed.
    pub(crate) fn change(&self, from: usize, to: usize) {
        self.bytes.fetch_add(to.wrapping_sub(from), Ordering::Relaxed);
    }

    /// `None` also while others wait, or the largest would never get its turn.
    pub(crate) fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Room> {
        (self.line.available_permits() > 0).then(|| self.take(bytes))?
    }

    pub(crate) async fn wait_for_room(self: &Arc<Self>, bytes: usize) -> Room {
        let _first_in_line = self.line.acquire().await;
        loop {
            match self.take(bytes) {
                Some(room) => return room,
                None => tokio::time::sleep(POLL_PERIOD).await,
            }
        }
    }

    fn take(self: &Arc<Self>, bytes: usize) -> Option<Room> {
        let add = |unsent: usize| Some(unsent + bytes).filter(|sum| *sum <= MAX_UNSENT);
        self.bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(Room { unsent: self.clone(), bytes })
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.unsent.change(self.bytes, 0);
    }
}
