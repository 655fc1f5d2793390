//! Requests between a master and its slaves, and about them. Slaves of Apache's kind also ask for the whole tables.

use crate::bodies::{ReplicationStatus, RequestModeTable, SlaveOffsets, TimerCounts};
use crate::content::requests;

requests! {
    /// The reply is the start of `config/timercheck`.
    60 => GetTimerCheckpoint {} -> Vec<u8>, needs Peer;
    61 => GetTimerCounts {} -> TimerCounts, needs Peer;
    402 => GetRequestModes {} -> RequestModeTable, needs Peer;
    907 => GetReplicationStatus {} -> ReplicationStatus, needs Account;

    // Sprocket's own.

    /// A master that starts asks this of its slaves.
    90001 => GetSlaveOffsets {} -> SlaveOffsets, needs Peer;
    90002 => MergeSlaveOffsets { ..committed: SlaveOffsets } -> (), needs Peer;
    /// Has a master that waits for a slave after a crash go on without.
    90003 => ResumeMaster {} -> (), needs Admin;
}
