//! Requests between a master and its slaves, and about them. Slaves of Apache's kind also ask for the whole tables.

use crate::bodies::{ReplicationStatus, RequestModeTable, SlaveOffsets, TimerCounts};
use crate::content::requests;

requests! {
    /// The reply is the start of `config/timercheck`.
    60 => GetTimerCheckpoint {} -> Vec<u8>;
    61 => GetTimerCounts {} -> TimerCounts;
    402 => GetRequestModes {} -> RequestModeTable;
    907 => GetReplicationStatus {} -> ReplicationStatus;
}

// Sprocket's own.
requests! {
    /// A master that starts asks this of its slaves.
    90001 => GetSlaveOffsets {} -> SlaveOffsets;
    90002 => MergeSlaveOffsets { ..committed: SlaveOffsets } -> ();
    /// Has a master that waits for a slave after a power cut go on without.
    90003 => ResumeMaster {} -> ();
}
