//! What group commit says of a batch: how safe it is.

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
