//! The broker as a whole, and its store.

use std::collections::BTreeMap;
use std::time::Duration;

use sprocket_broker::inspect::{Counts, Inspector, Pending, Replication, Role, SlaveStatus, Storage};

use super::process;
use super::text::{Exposition, Labels};
use crate::clock;

const ON_DISK: Labels<'_> = &[("storage_type", "local"), ("storage_medium", "disk")];
const MICROSECONDS: f64 = 1e6;

pub(super) fn status(out: &mut Exposition, broker: &Inspector, counts: &Counts) {
    process::identity(out, broker.why_not_ready().is_none());
    out.gauge("sprocket_start_time_seconds", "When the broker started.").put(&[], broker.info().started_at / 1000);
    let mut family = out.gauge("sprocket_registered", "Whether the last registration with a name server succeeded.");
    for name_server in broker.name_servers() {
        family.put(&[("name_server", &name_server.address)], u8::from(name_server.knows_broker));
    }
    out.gauge("rocketmq_broker_permission", "What clients may do: 2 to write, 4 to read, 6 for both.")
        .put(&[], broker.settings().broker_permission);
    out.gauge("sprocket_network_delay_seconds", "How long work last waited for the slowest network thread.")
        .put(&[], counts.network_delay.as_secs_f64());
    out.histogram("sprocket_send_latency_seconds", "From storing the first send of a batch to answering each.")
        .put_all(&[], &counts.send_latencies, MICROSECONDS);
    out.histogram("sprocket_sync_latency_seconds", "How long each sync of the log took.").put_all(
        &[],
        &counts.sync_latencies,
        MICROSECONDS,
    );
}

pub(super) fn replication(out: &mut Exposition, broker: &Inspector) {
    let Replication { role, master, slaves, .. } = broker.replication();
    out.gauge("sprocket_role", "The broker's role in its replica set.").put(&[("role", role_name(role))], 1);
    let mut family = out.gauge("sprocket_master_epoch", "The epoch in which this master was elected.");
    if let Role::Master { epoch: epoch @ 1.. } = role {
        family.put(&[], epoch);
    }
    out.gauge("sprocket_master_blocked", "Whether this master takes no sends for want of slaves or the controller.")
        .put(&[], u8::from(broker.why_no_sends().is_some()));
    out.gauge("sprocket_replica_links", "The slaves that a master has, or whether a slave has its master.")
        .put(&[], slaves.len() + usize::from(master.is_some()));
    // A slave that has connected again may be there twice for a while. The later connection counts.
    let name = |slave: &SlaveStatus| slave.id.map_or_else(|| slave.link.address.clone(), |id| id.to_string());
    let slaves: BTreeMap<_, _> = slaves.iter().map(|slave| (name(slave), slave)).collect();
    let mut family = out.gauge("sprocket_replica_lag_bytes", "How much of the log a connected slave lacks.");
    slaves.iter().for_each(|(name, slave)| family.put(&[("replica", name)], slave.lag));
    let mut family = out.gauge("sprocket_replica_in_sync", "Whether a connected slave is in sync.");
    slaves.iter().for_each(|(name, slave)| family.put(&[("replica", name)], u8::from(slave.is_in_sync)));
}

pub(super) fn storage(out: &mut Exposition, storage: &Storage) {
    out.gauge("sprocket_store_writable", "Whether the disk takes messages: it is neither nearly full nor failed.")
        .put(&[], u8::from(storage.refusal.is_none()));
    out.gauge("sprocket_log_size_bytes", "The commit log's size.").put(&[], storage.log_bytes);
    out.gauge("rocketmq_storage_flush_behind_bytes", "Written to the log, and not synced yet.")
        .put(ON_DISK, storage.unsynced_bytes);
    if let Some(space) = storage.space {
        out.gauge("rocketmq_storage_size_bytes", "Used on the log's volume.")
            .put(ON_DISK, space.total.saturating_sub(space.free));
        out.gauge("sprocket_storage_capacity_bytes", "The size of the log's volume.").put(ON_DISK, space.total);
    }
    if let Some(oldest) = storage.oldest_stored_at {
        out.gauge("rocketmq_storage_message_reserve_time_milliseconds", "The age of the log's oldest record.")
            .put(ON_DISK, (clock::now() - oldest).max(0));
    }
}

pub(super) fn damage(out: &mut Exposition, Storage { scrub, damage, .. }: &Storage, interval: Duration) {
    out.gauge("sprocket_scrub_interval_seconds", "How often a pass of the scrub begins; 0 if it is off.")
        .put(&[], interval.as_secs());
    let mut family = out.gauge("sprocket_scrub_progress_ratio", "How much of the pass that is under way is done.");
    scrub.progress.into_iter().for_each(|progress| family.put(&[], progress));
    let mut family = out.gauge("sprocket_scrub_finish_time_seconds", "When a pass last finished.");
    scrub.finished_at.into_iter().for_each(|time| family.put(&[], time / 1000));
    out.counter("sprocket_scrub_passes_total", "Passes finished.").put(&[], scrub.passes);
    out.counter("sprocket_scrub_read_bytes_total", "Read from the device by the scrub.").put(&[], scrub.bytes_read);
    out.counter("sprocket_scrub_mended_total", "Damaged files and stretches of the log that were written again.")
        .put(&[], scrub.mended);
    out.gauge("sprocket_damaged_files", "Files that are damaged, and not mended yet.")
        .put(&[], scrub.damaged_files.len());
    out.gauge("sprocket_damaged_records", "Places in the log that are damaged, and not repaired yet.")
        .put(&[], damage.offsets.len());
    out.counter("sprocket_repaired_records_total", "Damaged records that were fetched from another replica.")
        .put(&[], damage.repaired_records);
    out.counter("sprocket_lost_stretches_total", "Damaged stretches of the log that no replica had.")
        .put(&[], damage.lost_count);
}

pub(super) fn pending(out: &mut Exposition, pending: &Pending, counts: &Counts) {
    out.gauge("rocketmq_half_messages", "Undecided transactions.").put(&[], pending.transactions);
    out.gauge("sprocket_delayed_messages", "Messages that wait at a delay level, retries included.")
        .put(&[], pending.delays);
    out.counter("rocketmq_timer_dequeue_total", "Timer messages delivered.").put(ON_DISK, counts.timers_delivered);
    if let Some((timers, first_due)) = pending.timers {
        out.gauge("rocketmq_timing_messages", "Timer messages that are not delivered yet.").put(ON_DISK, timers);
        out.gauge("rocketmq_timer_dequeue_latency_milliseconds", "How late the most overdue timer is.")
            .put(ON_DISK, first_due.map_or(0, |due| pending.counted_at.saturating_sub(due).max(0)));
    }
}

fn role_name(role: Role) -> &'static str {
    match role {
        Role::Master { .. } => "master",
        Role::Slave { .. } => "slave",
        Role::AwaitingSlave => "held",
        Role::Undecided => "undecided",
    }
}
