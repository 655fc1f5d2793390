//! Keeping everything else off the store while replication truncates its log, or replaces its state.

use sprocket_sync::{Padded, RwLock, RwLockReadGuard, per_thread};

/// Each network thread has a lock of its own, so that taking a share for every request touches no other core's cache.
pub struct QuiesceLock {
    network_threads: Box<[Padded<RwLock<()>>]>,
    other_threads: RwLock<()>,
}

/// The log is not truncated while this is held. A thread must not hold two at once.
pub struct Share<'a> {
    _guard: RwLockReadGuard<'a, ()>,
}

impl QuiesceLock {
    pub(crate) fn new(network_threads: usize) -> Self {
        Self { network_threads: per_thread(network_threads), other_threads: RwLock::default() }
    }

    /// For a network thread, which must not wait. `None` while the store is quiesced, or about to be.
    #[inline]
    pub fn try_share(&self, thread: usize) -> Option<Share<'_>> {
        self.network_threads[thread].try_read().map(|_guard| Share { _guard })
    }

    pub fn share(&self) -> Share<'_> {
        Share { _guard: self.other_threads.read() }
    }

    /// Returns once the shares that [`Self::share`] has given out so far are dropped.
    pub fn wait_for_shares(&self) {
        drop(self.other_threads.write());
    }

    /// Network threads come first, so that they give the others no new work while those are waited for.
    pub(crate) fn exclusively<T>(&self, work: impl FnOnce() -> T) -> T {
        let _network_threads: Vec<_> = self.network_threads.iter().map(|lock| lock.write()).collect();
        let _other_threads = self.other_threads.write();
        work()
    }
}
