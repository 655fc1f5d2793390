//! When the store is scrubbed, and how fast.

use std::time::{Duration, Instant};

use sprocket_protocol::Millis;
use sprocket_settings::BrokerSettings;
use sprocket_store::{Error, ScrubStatus, Store};

use crate::clock;

/// In bytes a second. A small store is done in one go, and the thread then sleeps until the next pass.
const MIN_RATE: f64 = (1 << 20) as f64;
const MAX_RATE: f64 = (32 << 20) as f64;
/// A pass over many tiny files costs more than their size says.
const MIN_PASS_BYTES: u64 = 32 << 20;
const STEP: u64 = 256 << 10;
/// A broker that has just started has its consumers to catch up, and its cache to fill.
const MAX_FIRST_WAIT: Duration = Duration::from_secs(60);
/// Sleeps are measured by a clock that stops while the machine is suspended.
const MAX_SLEEP: Duration = Duration::from_hours(1);

pub(crate) fn first_wait(settings: &BrokerSettings) -> Duration {
    (settings.scrub_interval / 4).min(MAX_FIRST_WAIT)
}

/// One step of the scrub thread. A change of the settings wakes it.
pub(crate) fn run(store: &Store, settings: &BrokerSettings) -> Result<Duration, Error> {
    if settings.scrub_interval.is_zero() {
        return Ok(Duration::MAX);
    }
    let (now, began) = (clock::now(), Instant::now());
    match until_due(&store.scrub_status(), settings.scrub_interval, now) {
        Duration::ZERO => {}
        wait => return Ok(wait.min(MAX_SLEEP)),
    }
    let cost = store.scrub(STEP, now)?;
    let (share, took) = (cost as f64 / rate(store.scrub_status().pass_bytes, settings), began.elapsed());
    // A device that is slow or busy is left alone for at least half of the time.
    Ok(Duration::from_secs_f64(share).saturating_sub(took).max(took.min(Duration::from_secs(1))))
}

fn until_due(status: &ScrubStatus, interval: Duration, now: Millis) -> Duration {
    // A clock that was set back must not put a pass off for long.
    let since = status.started_at.filter(|_| status.progress.is_none()).map(|time| now.abs_diff(time));
    since.map_or(Duration::ZERO, |millis| interval.saturating_sub(Duration::from_millis(millis)))
}

/// A pass begins with the oldest file, so unless it outruns retention it reads only what is about to be deleted.
fn rate(pass_bytes: u64, settings: &BrokerSettings) -> f64 {
    let span = settings.scrub_interval.min(settings.file_reserved_time) / 2;
    (pass_bytes.max(MIN_PASS_BYTES) as f64 / span.as_secs_f64().max(0.001)).clamp(MIN_RATE, MAX_RATE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_from_the_size_and_the_time_within_bounds() {
        let settings = |interval, retention| BrokerSettings {
            scrub_interval: Duration::from_hours(interval),
            file_reserved_time: Duration::from_hours(retention),
            ..BrokerSettings::default()
        };
        assert_eq!(rate(36 * 3600 * 5_000_000, &BrokerSettings::default()), 5e6);
        assert_eq!(rate(3600 * 5_000_000, &settings(2, 72)), 5e6);
        assert_eq!(rate(0, &settings(168, 0)), MAX_RATE);
        assert_eq!([rate(1 << 30, &settings(168, 72)), rate(1 << 50, &settings(168, 72))], [MIN_RATE, MAX_RATE]);
    }

    #[test]
    fn a_pass_is_due_an_interval_after_the_last_began() {
        let wait = |started_at, progress, now| {
            let mut status = ScrubStatus::default();
            (status.started_at, status.progress) = (started_at, progress);
            until_due(&status, Duration::from_secs(10), now).as_millis()
        };
        assert_eq!([wait(None, None, 0), wait(Some(0), Some(0.5), 1), wait(Some(0), None, 10_000)], [0; 3]);
        assert_eq!([wait(Some(0), None, 3000), wait(Some(1_000_000), None, 0)], [7000, 0]);
    }
}
