//! `parking_lot`'s locks, which also note on their thread that a shared one is held.

use std::cell::Cell;
use std::panic::Location;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use parking_lot::lock_api::{self, RawMutex, RawMutexFair};
// Readers overlap, and no send or pull writes under one of these.
pub use parking_lot::{RwLock, RwLockReadGuard};

use super::samples::{self, Site};

/// More than a connection that moves to another thread now and then accounts for.
const MIN_CHANGES_OF_THREAD: u8 = 16;

pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, Watched<parking_lot::RawMutex>, T>;

thread_local! {
    static CALLER: Cell<Site> = const { Cell::new(Location::caller()) };
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// 0 on any but a network thread.
    static NETWORK_THREAD: usize = network_thread();
}

#[derive(Debug, Default)]
pub struct Mutex<T>(lock_api::Mutex<Watched<parking_lot::RawMutex>, T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(lock_api::Mutex::new(value))
    }

    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        CALLER.set(Location::caller());
        self.0.lock()
    }

    #[track_caller]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        CALLER.set(Location::caller());
        self.0.try_lock()
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

pub struct Watched<L> {
    lock: L,
    last_thread: AtomicUsize,
    changes_of_thread: AtomicU8,
}

impl<L> Watched<L> {
    const fn new(lock: L) -> Self {
        Self { lock, last_thread: AtomicUsize::new(0), changes_of_thread: AtomicU8::new(0) }
    }

    fn is_shared(&self) -> bool {
        self.changes_of_thread.load(Relaxed) >= MIN_CHANGES_OF_THREAD
    }

    fn taken<G>(&self, guard: G) -> G {
        let thread = NETWORK_THREAD.with(|thread| *thread);
        if !self.is_shared() && thread != 0 && self.last_thread.load(Relaxed) != thread {
            self.last_thread.store(thread, Relaxed);
            self.changes_of_thread.fetch_add(1, Relaxed);
        }
        if self.is_shared() && DEPTH.replace(DEPTH.get() + 1) == 0 {
            samples::HELD.set(Some(CALLER.get()));
        }
        guard
    }

    /// Releasing is part of holding: the next thread cannot go on before it.
    fn release(&self, unlock: impl FnOnce(&L)) {
        let is_shared = self.is_shared();
        unlock(&self.lock);
        if is_shared && DEPTH.replace(DEPTH.get() - 1) == 1 {
            samples::HELD.set(None);
        }
    }
}

// SAFETY: all locking is left to the lock inside.
unsafe impl<L: RawMutex> RawMutex for Watched<L> {
    const INIT: Self = Self::new(L::INIT);
    type Guard = L::Guard;

    fn lock(&self) -> L::Guard {
        self.taken(self.lock.lock())
    }

    fn try_lock(&self) -> Option<L::Guard> {
        self.lock.try_lock().map(|guard| self.taken(guard))
    }

    unsafe fn unlock(&self, guard: L::Guard) {
        // SAFETY: the caller holds it.
        self.release(|lock| unsafe { lock.unlock(guard) });
    }

    fn is_locked(&self) -> bool {
        self.lock.is_locked()
    }
}

// SAFETY: likewise.
unsafe impl<L: RawMutexFair> RawMutexFair for Watched<L> {
    unsafe fn unlock_fair(&self, guard: L::Guard) {
        // SAFETY: the caller holds it.
        self.release(|lock| unsafe { lock.unlock_fair(guard) });
    }
}

fn network_thread() -> usize {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    samples::start();
    match std::thread::current().name() {
        Some(name) if name == "main" || name.starts_with("network") => COUNT.fetch_add(1, Relaxed) + 1,
        _ => 0,
    }
}
