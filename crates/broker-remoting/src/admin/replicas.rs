//! What operators and Apache's slaves ask about replication.

use sprocket_broker::clock;
use sprocket_protocol::bodies::{DataVersion, LinkToMaster, LinkToSlave, ReplicationStatus, TimerCount, TimerCounts};
use sprocket_protocol::{Millis, Refusal};
use sprocket_replication::{Link, Replica, Role, SlaveStatus};
use sprocket_store::Store;

use crate::status::OrRefuse;

pub(super) fn status(replica: &Replica, store: &Store, now: Millis) -> ReplicationStatus {
    let status = replica.status();
    let to_slave = |SlaveStatus { link, lag, is_in_sync, .. }: &SlaveStatus| LinkToSlave {
        addr: link.address.clone(),
        diff: *lag as i64,
        in_sync: *is_in_sync,
        slave_ack_offset: link.copied.0 as i64,
        transfer_from_where: link.copied.0 as i64,
        transferred_byte_in_second: link.bytes_per_second,
    };
    // A slave answers what it reads at once.
    let heard_at = |link: &Link| now - clock::millis(link.heard_at.elapsed());
    ReplicationStatus {
        link_to_master: status.master.map(|link| LinkToMaster {
            last_read_timestamp: heard_at(&link),
            last_write_timestamp: heard_at(&link),
            max_offset: link.copied,
            transferred_byte_in_second: link.bytes_per_second,
            master_addr: link.address,
        }),
        in_sync_slave_nums: status.slaves.iter().filter(|slave| slave.is_in_sync).count(),
        slaves: status.slaves.iter().map(to_slave).collect(),
        master: matches!(status.role, Role::Master { .. } | Role::AwaitingSlave),
        master_commit_log_max_offset: store.marks().written,
    }
}

/// Waits for the disk.
pub(super) fn timer_counts(store: &Store, now: Millis) -> Result<TimerCounts, Refusal> {
    let counts = store.count_timers_by_topic().or_refuse()?;
    Ok(TimerCounts {
        data_version: DataVersion { timestamp: now, ..DataVersion::default() },
        timing_count: counts.into_iter().map(|(topic, count)| (topic, TimerCount { count, time_stamp: now })).collect(),
    })
}
