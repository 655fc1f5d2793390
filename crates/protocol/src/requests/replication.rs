//! Requests between a master and its slaves, and about them. Slaves of Apache's kind also ask for the whole tables.

use crate::bodies::{ReplicationStatus, RequestModeTable, SlaveOffsets, TimerCounts};
use crate::content::requests;

requests! {
    /// The reply is the start of `config/timercheck`.
    GET_TIMER_CHECK_POINT = 60 => GetTimerCheckpoint {} -> Vec<u8>, needs Peer;
    GET_TIMER_METRICS = 61 => GetTimerCounts {} -> TimerCounts, needs Peer;
    GET_ALL_MESSAGE_REQUEST_MODE = 402 => GetRequestModes {} -> RequestModeTable, needs Peer;
    GET_BROKER_HA_STATUS = 907 => GetReplicationStatus {} -> ReplicationStatus, needs Account;

    // Sprocket's own.

    /// A master that starts asks this of its slaves.
    GET_SLAVE_OFFSETS = 90001 => GetSlaveOffsets {} -> SlaveOffsets, needs Peer;
    MERGE_SLAVE_OFFSETS = 90002 => MergeSlaveOffsets { ..committed: SlaveOffsets } -> (), needs Peer;
    /// Has a master that waits for a slave after a crash go on without.
    RESUME_MASTER = 90003 => ResumeMaster {} -> (), needs Admin;
}
