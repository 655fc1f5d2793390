//! Keeping everything else off the store while replication truncates its log, or replaces its state.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{RwLock, RwLockReadGuard};

/// The network thread must not wait, so it looks at a flag that is set on that thread. All others take a share.
#[derive(Default)]
pub struct QuiesceLock {
    is_quiesced: AtomicBool,
    shares: RwLock<()>,
}

impl QuiesceLock {
    pub fn is_quiesced(&self) -> bool {
        self.is_quiesced.load(Ordering::Acquire)
    }

    /// A thread must not take two at once.
    pub fn share(&self) -> RwLockReadGuard<'_, ()> {
        self.shares.read()
    }

    /// Call it on the network thread, and then [`Self::exclusively`] on another.
    pub fn quiesce(&self) {
        self.is_quiesced.store(true, Ordering::Release);
    }

    pub fn exclusively<T>(&self, work: impl FnOnce() -> T) -> T {
        let _alone = self.shares.write();
        let done = work();
        self.is_quiesced.store(false, Ordering::Release);
        done
    }
}
