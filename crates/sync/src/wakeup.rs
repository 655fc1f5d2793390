//! Waking a thread before its time.

use std::time::{Duration, Instant};

use crate::Mutex;
use crate::thread::{self, Thread};

/// For one thread at a time. A wake-up that comes before it waits is kept, and several count as one.
#[derive(Default)]
pub struct Wakeup(Mutex<State>);

#[derive(Default)]
struct State {
    is_woken: bool,
    is_stopped: bool,
    waiter: Option<Thread>,
}

impl Wakeup {
    #[cfg_attr(feature = "shuttle", track_caller)]
    pub fn wake(&self) {
        self.tell(|state| state.is_woken = true);
    }

    #[cfg_attr(feature = "shuttle", track_caller)]
    pub fn stop(&self) {
        self.tell(|state| state.is_stopped = true);
    }

    /// `false` if the thread is to stop.
    pub fn wait(&self, at_most: Duration) -> bool {
        let began = Instant::now();
        loop {
            let (left, mut state) = (at_most.saturating_sub(began.elapsed()), self.0.lock());
            if std::mem::take(&mut state.is_woken) || state.is_stopped || left.is_zero() {
                state.waiter = None;
                return !state.is_stopped;
            }
            state.waiter = Some(thread::current());
            drop(state);
            thread::park_timeout(left);
        }
    }

    #[cfg_attr(feature = "shuttle", track_caller)]
    fn tell(&self, change: impl FnOnce(&mut State)) {
        #[cfg(feature = "shuttle")]
        if crate::dropped_wakeups::is_dropped() {
            return;
        }
        let mut state = self.0.lock();
        change(&mut state);
        let waiter = state.waiter.take();
        drop(state);
        waiter.iter().for_each(Thread::unpark);
    }
}
