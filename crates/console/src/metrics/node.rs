//! The broker as a whole, and its store.

use sprocket_broker::inspect::{Counts, Inspector, Pending, Storage};

use super::text::{Exposition, Labels};
use crate::clock;

const ON_DISK: Labels<'_> = &[("storage_type", "local"), ("storage_medium", "disk")];
const MICROSECONDS: f64 = 1e6;

pub(super) fn standing(out: &mut Exposition, broker: &Inspector, counts: &Counts) {
    out.gauge("sprocket_build_info", "The version of Sprocket.").put(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    out.gauge("sprocket_start_time_seconds", "When the broker started.").put(&[], broker.about().started_at / 1000);
    out.gauge("sprocket_ready", "Whether /readyz succeeds.").put(&[], u8::from(broker.why_not_ready().is_none()));
    let mut family = out.gauge("sprocket_registered", "Whether the last registration with a name server succeeded.");
    for name_server in broker.name_servers() {
        family.put(&[("name_server", &name_server.address)], u8::from(name_server.knows_broker));
    }
    out.gauge("rocketmq_broker_permission", "What clients may do: 2 to write, 4 to read, 6 for both.")
        .put(&[], broker.settings().broker_permission);
    out.gauge("sprocket_network_delay_seconds", "How long work last waited for the network thread.")
        .put(&[], counts.network_delay.as_secs_f64());
    out.histogram("sprocket_send_latency_seconds", "From storing the first send of a batch to answering each.")
        .put_all(&[], &counts.send_latencies, MICROSECONDS);
    out.histogram("sprocket_sync_latency_seconds", "How long each sync of the log took.").put_all(
        &[],
        &counts.sync_latencies,
        MICROSECONDS,
    );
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
