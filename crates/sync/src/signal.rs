//! Waking a task, from any thread.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use crate::Mutex;

/// For one task. A wake-up that comes before it waits is kept, and several count as one.
#[derive(Default)]
pub struct Signal(Mutex<State>);

#[derive(Default)]
struct State {
    is_woken: bool,
    task: Option<Waker>,
}

impl Signal {
    #[cfg_attr(feature = "shuttle", track_caller)]
    pub fn wake(&self) {
        #[cfg(feature = "shuttle")]
        if crate::dropped_wakeups::is_dropped() {
            return;
        }
        let mut state = self.0.lock();
        state.is_woken = true;
        let task = state.task.take();
        drop(state);
        task.into_iter().for_each(Waker::wake);
    }

    /// It always lets the thread's other tasks run first, so that a stream of wake-ups cannot starve them.
    pub async fn wait(&self) {
        let mut has_yielded = false;
        poll_fn(|context| {
            let mut state = self.0.lock();
            match (state.is_woken, std::mem::replace(&mut has_yielded, true)) {
                (false, _) => state.task = Some(context.waker().clone()),
                (true, false) => context.waker().wake_by_ref(),
                (true, true) => {
                    state.is_woken = false;
                    return Poll::Ready(());
                }
            }
            Poll::Pending
        })
        .await;
    }
}
