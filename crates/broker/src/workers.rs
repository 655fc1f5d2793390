//! Plain threads for the work that waits for the disk, or that would hold up the network thread.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// How long a worker rests after a step that failed.
const AFTER_FAILURE: Duration = Duration::from_millis(500);

/// Wakes a worker before its time.
#[derive(Default)]
pub(crate) struct Alarm {
    state: Mutex<AlarmState>,
    changed: Condvar,
}

#[derive(Default)]
struct AlarmState {
    is_ringing: bool,
    is_stopped: bool,
}

impl Alarm {
    pub(crate) fn ring(&self) {
        self.state.lock().is_ringing = true;
        self.changed.notify_one();
    }

    /// `false` if the worker is to stop.
    fn wait(&self, at_most: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.is_ringing && !state.is_stopped, at_most);
        state.is_ringing = false;
        !state.is_stopped
    }
}

/// Dropping these stops the threads, and waits for the steps that they are in.
#[derive(Default)]
pub(crate) struct Workers(Vec<(Arc<Alarm>, JoinHandle<()>)>);

impl Workers {
    /// Runs `step` after `first_wait`, and then again each time that the wait it returns is over or the alarm rings.
    pub(crate) fn spawn(
        &mut self,
        name: &'static str,
        alarm: Arc<Alarm>,
        first_wait: Duration,
        mut step: impl FnMut() -> sprocket_store::Result<Duration> + Send + 'static,
    ) -> io::Result<()> {
        let own_alarm = alarm.clone();
        let run = move || {
            let mut wait = first_wait;
            while own_alarm.wait(wait) {
                wait = step().unwrap_or_else(|failure| {
                    if !matches!(failure, sprocket_store::Error::NotMaster | sprocket_store::Error::Closed) {
                        tracing::error!("{name} failed, and will be tried again: {failure}");
                    }
                    AFTER_FAILURE
                });
            }
        };
        self.0.push((alarm, std::thread::Builder::new().name(name.into()).spawn(run)?));
        Ok(())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        for (alarm, _) in &self.0 {
            alarm.state.lock().is_stopped = true;
            alarm.changed.notify_one();
        }
        for (_, thread) in self.0.drain(..) {
            // A worker's panic has been reported where it happened.
            let _ = thread.join();
        }
    }
}
