//! The memory that all of a server's connections hold for what their sockets have not taken yet.
//!
//! A large frame needs a [`Reservation`] before it is queued. A small one does not, so that ordinary traffic goes on while the
//! memory is used up; a connection that has one stuck then stops reading.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use sprocket_protocol::frame::MAX_FRAME_SIZE;
use tokio::sync::Semaphore;

const MAX_UNSENT: usize = 128 << 20;
/// The most that a reply may take without a reservation.
pub const MAX_SMALL_REPLY: usize = 64 << 10;
/// How long a client may leave its replies unread while others lack the memory for theirs.
pub const UNREAD_GRACE: Duration = Duration::from_secs(5);
/// The first waiter polls, which spares every write the duty of waking it.
const POLL_PERIOD: Duration = Duration::from_millis(2);

pub struct Unsent {
    bytes: AtomicUsize,
    /// Has one permit, which the first of those that wait for memory holds.
    waiters: Semaphore,
}

/// Counts as unsent until it is dropped.
pub struct Reservation {
    unsent: Arc<Unsent>,
    pub bytes: usize,
}

impl Default for Unsent {
    fn default() -> Self {
        Self { bytes: AtomicUsize::new(0), waiters: Semaphore::new(1) }
    }
}

impl Unsent {
    pub fn is_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) >= MAX_UNSENT
    }

    pub fn is_half_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) >= MAX_UNSENT / 2
    }

    /// Whether some frames would find no memory.
    pub fn is_short(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) > MAX_UNSENT - MAX_FRAME_SIZE
    }

    /// One connection's part has changed.
    pub fn change(&self, from: usize, to: usize) {
        self.bytes.fetch_add(to.wrapping_sub(from), Ordering::Relaxed);
    }

    /// `None` also while others wait, or the largest would never get its turn.
    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        (self.waiters.available_permits() > 0).then(|| self.take(bytes))?
    }

    pub async fn wait_to_reserve(self: &Arc<Self>, bytes: usize) -> Reservation {
        let _first_waiter = self.waiters.acquire().await;
        loop {
            match self.take(bytes) {
                Some(reservation) => return reservation,
                None => tokio::time::sleep(POLL_PERIOD).await,
            }
        }
    }

    fn take(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        let add = |unsent: usize| Some(unsent + bytes).filter(|sum| *sum <= MAX_UNSENT);
        self.bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(Reservation { unsent: self.clone(), bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.unsent.change(self.bytes, 0);
    }
}
