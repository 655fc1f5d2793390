//! Plain threads for the work that waits for the disk, or that would hold up a network thread.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use sprocket_sync::Wakeup;
use sprocket_sync::thread::{Builder, JoinHandle};

/// How long a worker rests after a step that failed.
const AFTER_FAILURE: Duration = Duration::from_millis(500);

/// Dropping these stops the threads, and waits for the steps that they are in.
#[derive(Default)]
pub(crate) struct Workers(Vec<(Arc<Wakeup>, JoinHandle<()>)>);

impl Workers {
    /// Runs `step` after `first_wait`, and then again each time that the wait it returns is over or it is woken.
    pub(crate) fn spawn(
        &mut self,
        name: &'static str,
        wakeup: Arc<Wakeup>,
        first_wait: Duration,
        mut step: impl FnMut() -> sprocket_store::Result<Duration> + Send + 'static,
    ) -> io::Result<()> {
        let own_wakeup = wakeup.clone();
        let run = move || {
            let mut wait = first_wait;
            while own_wakeup.wait(wait) {
                wait = step().unwrap_or_else(|failure| {
                    if !matches!(failure, sprocket_store::Error::NotMaster | sprocket_store::Error::Closed) {
                        tracing::error!("{name} failed, and will be tried again: {failure}");
                    }
                    AFTER_FAILURE
                });
            }
        };
        self.0.push((wakeup, Builder::new().name(name.into()).spawn(run)?));
        Ok(())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.iter().for_each(|(wakeup, _)| wakeup.stop());
        for (_, thread) in self.0.drain(..) {
            // A worker's panic has been reported where it happened.
            let _ = thread.join();
        }
    }
}
