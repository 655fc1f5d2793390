//! What group commit publishes: how safe the log is, up to an offset.

use sprocket_protocol::LogOffset;

use crate::error::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The records are as safe as the settings promise.
    Committed,
    /// They are stored, but were not synced within `syncFlushTimeout`.
    SyncTimedOut,
    /// They are stored, but no slave is connected and within `haMaxGapNotInSync`.
    NoSlave,
    /// They are stored, but no slave had them within `slaveTimeout`.
    SlaveTimedOut,
    /// They may be lost, and must not be acknowledged.
    Failed(Error),
}

/// A front end, which holds its callers' replies until their records have a verdict.
pub trait VerdictListener: Send + Sync {
    /// The verdict is for every caller that waits for an offset up to and including `end`. This must not block.
    fn decided(&self, end: LogOffset, verdict: &Verdict);
}
