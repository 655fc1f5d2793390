//! When old log files go.

use std::time::Duration;

use sprocket_protocol::Millis;
use sprocket_settings::BrokerSettings;
use sprocket_store::{Error, Expiry, Store};

use crate::clock;
use crate::journal::Journal;

/// One step of the retention thread.
pub(crate) fn run(store: &Store, journal: &Journal, settings: &BrokerSettings) -> Result<Duration, Error> {
    store.mend_queue_files();
    // Files cannot expire meanwhile: only the index knows which of their timers are pending.
    if store.mend_timer_index() {
        return Ok(Duration::ZERO);
    }
    let (now, marks) = (clock::now_for(store), store.marks());
    let disk_used = store.space()?.used_fraction() * 100.0;
    let hour = clock::local(now).hour() as u8;
    expire(store, journal, choose(settings, now, hour, disk_used, marks.visible - marks.start))?;
    // On a full disk, each step makes room for the next.
    let is_emptying = store.marks().start > marks.start && store.check_writable().is_err();
    Ok(if is_emptying { Duration::ZERO } else { settings.clean_resource_interval })
}

pub(crate) fn expire(store: &Store, journal: &Journal, expiry: Expiry) -> Result<(), Error> {
    let deleted = store.expire(Expiry { has_slaves: journal.replica.is_linked(), ..expiry }, clock::now())?;
    if deleted > 0 {
        journal.wake();
        tracing::info!("deleted {deleted} old log files; the log now starts at offset {}", store.marks().start);
    }
    Ok(())
}

/// Messages stored before this have had their time.
pub(crate) fn expired_before(settings: &BrokerSettings, now: Millis) -> Millis {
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
