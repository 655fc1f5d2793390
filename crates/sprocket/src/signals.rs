//! Being asked to stop.

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGTERM or SIGINT. While this exists neither ends the process, and one that comes early is remembered.
pub(crate) struct StopSignal {
    terminate: Signal,
    interrupt: Signal,
    has_come: bool,
}

impl StopSignal {
    pub(crate) fn listen() -> anyhow::Result<Self> {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        Ok(Self {
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
            has_come: false,
        })
    }

    /// Returns once the signal has come, however often it is called.
    pub(crate) async fn wait(&mut self) {
        if !self.has_come {
            tokio::select! {
                _ = self.terminate.recv() => {}
                _ = self.interrupt.recv() => {}
            }
            self.has_come = true;
        }
    }

    /// The result of `work`, unless the signal comes first.
    pub(crate) async fn or<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.wait() => None,
            result = work => Some(result),
        }
    }
}
