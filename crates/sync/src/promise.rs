//! A value that one thread is about to give, and another may have to wait for.

use std::sync::OnceLock;
use std::time::Duration;

use crate::Wakeup;

/// A [`OnceLock`] whose wait shuttle can see. One thread at a time may wait.
#[derive(Default)]
pub struct Promise<T> {
    value: OnceLock<T>,
    is_set: Wakeup,
}

impl<T> Promise<T> {
    pub fn set(&self, value: T) {
        // Shuttle switches threads only where it is shown that one could be preempted.
        #[cfg(feature = "shuttle")]
        shuttle::thread::yield_now();
        assert!(self.value.set(value).is_ok(), "a promise is set once");
        self.is_set.wake();
    }

    pub fn wait(&self) -> &T {
        loop {
            match self.value.get() {
                Some(value) => return value,
                None => _ = self.is_set.wait(Duration::MAX),
            }
        }
    }

    /// It can then be set again.
    pub fn take(&mut self) -> Option<T> {
        self.value.take()
    }
}
