//! Keeping everything else off the store while replication cuts its log back, or replaces its state.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{RwLock, RwLockReadGuard};

/// The network thread must not wait, so it looks at a flag that is set on that thread. All others take a share.
#[derive(Default)]
pub(crate) struct Turns {
    is_suspended: AtomicBool,
    shares: RwLock<()>,
}

impl Turns {
    pub(crate) fn is_suspended(&self) -> bool {
        self.is_suspended.load(Ordering::Acquire)
    }

    /// A thread must not take two at once.
    pub(crate) fn share(&self) -> RwLockReadGuard<'_, ()> {
        self.shares.read()
    }

    /// Call it on the network thread, and then [`Self::alone`] on another.
    pub(crate) fn suspend(&self) {
        self.is_suspended.store(true, Ordering::Release);
    }

    pub(crate) fn alone<T>(&self, work: impl FnOnce() -> T) -> T {
        let _alone = self.shares.write();
        let done = work();
        self.is_suspended.store(false, Ordering::Release);
        done
    }
}
