//! The locks and wake-ups between a broker's threads.
//!
//! The locks are `parking_lot`'s. Taking them from here lets two features watch all of them, in unchanged code:
//!
//! | Feature | What it does |
//! |---|---|
//! | `shuttle` | Lets shuttle choose the order of threads at every lock, and a test drop any one kind of wake-up |
//! | `lock-profile` | Samples how much CPU time is spent under locks that network threads share |

#[cfg(feature = "shuttle")]
pub mod dropped_wakeups;
#[cfg(all(feature = "lock-profile", not(feature = "shuttle")))]
mod profile;
mod promise;
mod signal;
mod wakeup;

pub use locks::{Mutex, MutexGuard, RwLock, RwLockReadGuard};
#[cfg(not(any(feature = "shuttle", feature = "lock-profile")))]
use parking_lot as locks;
#[cfg(all(feature = "lock-profile", not(feature = "shuttle")))]
use profile::locks;
pub use promise::Promise;
#[cfg(feature = "shuttle")]
use shuttle_parking_lot as locks;
pub use signal::Signal;
pub use wakeup::Wakeup;

#[cfg(not(feature = "shuttle"))]
pub use std::thread;

#[cfg(feature = "shuttle")]
pub use shuttle::thread;

/// Keeps one thread's data off the cache lines of the next thread's.
#[derive(Default)]
#[repr(align(128))]
pub struct Padded<T>(pub T);

impl<T> std::ops::Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// One for each of `threads`.
pub fn per_thread<T: Default>(threads: usize) -> Box<[Padded<T>]> {
    (0..threads).map(|_| Padded::default()).collect()
}
