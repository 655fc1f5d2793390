//! Being asked to stop.

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGTERM, SIGINT or SIGHUP. While this exists none ends the process, and one that comes early is remembered.
pub(crate) struct StopSignal {
    terminate: Signal,
    interrupt: Signal,
    /// Not under `nohup`, whose wish a handler would override.
    hangup: Option<Signal>,
    has_come: bool,
}

impl StopSignal {
    pub(crate) fn listen() -> anyhow::Result<Self> {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        Ok(Self {
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
            hangup: (!is_hangup_ignored()).then(|| listen(SignalKind::hangup())).transpose()?,
            has_come: false,
        })
    }

    /// Returns once the signal has come, however often it is called.
    pub(crate) async fn wait(&mut self) {
        if !self.has_come {
            self.next().await;
        }
    }

    /// Waits for one more, whether or not one has come.
    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            Some(()) = async { self.hangup.as_mut()?.recv().await } => {}
        }
        self.has_come = true;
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

#[allow(unsafe_code)]
fn is_hangup_ignored() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only fills in the present one.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
    }
}
