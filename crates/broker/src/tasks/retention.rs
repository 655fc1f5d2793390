//! When old log files go.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_replication::Replica;
use sprocket_settings::BrokerSettings;
use sprocket_store::{Expiry, Result, Store};
use sprocket_sync::Mutex;

use crate::clock;
use crate::commit::appender::Appender;
use crate::consume::offsets::consumer_offsets::ConsumerOffsets;
use crate::consume::offsets::position::Position;
use crate::live_settings::LiveSettings;
use crate::stats::traffic::{Event, Traffic};

pub struct Retention {
    pub(crate) store: Arc<Store>,
    pub(crate) replica: Arc<Replica>,
    pub(crate) appender: Arc<Appender>,
    pub(crate) offsets: Arc<ConsumerOffsets>,
    pub(crate) traffic: Arc<Traffic>,
    pub(crate) settings: LiveSettings,
    /// Held while old files are deleted, which an operator can ask for at any time.
    pub(crate) counted: Mutex<CountedLosses>,
}

#[derive(Default)]
pub(crate) struct CountedLosses {
    log_start: LogOffset,
    /// For the groups that are behind a queue's start, how far their loss has been counted.
    by_position: HashMap<Position, QueueOffset>,
}

impl Retention {
    /// Deletes the log files that have had their time, whatever the hour. Waits for the disk.
    pub fn expire_now(&self) -> crate::error::Result<()> {
        let stored_before = Some(expired_before(&self.settings.get(), clock::now()));
        Ok(self.expire(Expiry { stored_before, ..Expiry::default() }, &mut self.counted.lock())?)
    }

    /// One step of the retention thread.
    pub(crate) fn run(&self) -> Result<Duration> {
        let (mut counted, store, settings) = (self.counted.lock(), &self.store, self.settings.get());
        store.rebuild_queue_files();
        // Files cannot expire meanwhile: only the index knows which of their timers are pending.
        if store.rebuild_timer_index() {
            return Ok(Duration::ZERO);
        }
        let (now, marks) = (clock::now_for(store), store.marks());
        let disk_used = store.space()?.used_fraction() * 100.0;
        let hour = clock::local(now).hour() as u8;
        self.expire(choose(&settings, now, hour, disk_used, marks.visible - marks.start), &mut counted)?;
        // On a full disk, each step makes room for the next.
        let is_emptying = store.marks().start > marks.start && store.check_writable().is_err();
        Ok(if is_emptying { Duration::ZERO } else { settings.clean_resource_interval })
    }

    fn expire(&self, expiry: Expiry, counted: &mut CountedLosses) -> Result<()> {
        let deleted = self.store.expire(Expiry { has_slaves: self.replica.is_linked(), ..expiry }, clock::now())?;
        let log_start = self.store.marks().start;
        if deleted > 0 {
            self.appender.wake_commit_task();
            tracing::info!("deleted {deleted} old log files; the log now starts at offset {log_start}");
        }
        if std::mem::replace(&mut counted.log_start, log_start) != log_start {
            counted.by_position = self.count_losses(&counted.by_position);
        }
        Ok(())
    }

    /// Counts what groups have lost with old log files. It must come before their consumers skip ahead.
    fn count_losses(&self, before: &HashMap<Position, QueueOffset>) -> HashMap<Position, QueueOffset> {
        let mut counted = HashMap::default();
        for group in self.offsets.groups() {
            for (topic, offsets) in self.offsets.of_group(&group) {
                for (queue, offset) in offsets {
                    let (position, start) =
                        ((group.clone(), topic.clone(), queue), self.store.bounds(&topic, queue).start);
                    if offset < start {
                        let lost = start - before.get(&position).map_or(offset, |counted| offset.max(*counted));
                        self.traffic.note(Event::Expired { group: group.clone(), topic: topic.clone() }, lost);
                        counted.insert(position, start);
                    }
                }
            }
        }
        counted
    }
}

/// Messages stored before this have had their time.
fn expired_before(settings: &BrokerSettings, now: Millis) -> Millis {
    now.saturating_sub(clock::millis(settings.file_reserved_time))
}

fn choose(settings: &BrokerSettings, now: Millis, hour: u8, disk_used_percent: f64, log_bytes: u64) -> Expiry {
    let is_time =
        settings.delete_when.contains(hour) || disk_used_percent > f64::from(settings.disk_max_used_space_ratio);
    let is_forced =
        settings.clean_file_forcibly_enable && disk_used_percent > f64::from(settings.disk_space_clean_forcibly_ratio);
    // One file at a time, so that no more is given up than it takes.
    let forced_size = is_forced.then(|| log_bytes.saturating_sub(1));
    Expiry {
        stored_before: (is_time || is_forced).then(|| expired_before(settings, now)),
        max_bytes: forced_size.into_iter().chain(settings.max_commit_log_size).min(),
        ..Expiry::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Millis = 1_000_000_000;
    const THREE_DAYS_AGO: Option<Millis> = Some(NOW - 72 * 3_600_000);

    fn chosen(settings: &BrokerSettings, hour: u8, disk_used_percent: f64) -> (Option<Millis>, Option<u64>) {
        let expiry = choose(settings, NOW, hour, disk_used_percent, 5000);
        (expiry.stored_before, expiry.max_bytes)
    }

    #[test]
    fn expired_files_go_in_the_set_hour_or_when_the_disk_fills() {
        let settings = BrokerSettings::default();
        assert_eq!(chosen(&settings, 3, 75.0), (None, None));
        assert_eq!(chosen(&settings, 4, 10.0), (THREE_DAYS_AGO, None));
        assert_eq!(chosen(&settings, 3, 75.5), (THREE_DAYS_AGO, None));
    }

    #[test]
    fn nothing_unexpired_goes_unless_the_settings_say_so() {
        assert_eq!(chosen(&BrokerSettings::default(), 3, 99.0), (THREE_DAYS_AGO, None));
        let forcing = BrokerSettings { clean_file_forcibly_enable: true, ..BrokerSettings::default() };
        assert_eq!(chosen(&forcing, 3, 85.0).1, None);
        assert_eq!(chosen(&forcing, 3, 86.0).1, Some(4999));
        let capped = BrokerSettings { max_commit_log_size: Some(1000), ..BrokerSettings::default() };
        assert_eq!(chosen(&capped, 3, 1.0), (None, Some(1000)));
    }
}
