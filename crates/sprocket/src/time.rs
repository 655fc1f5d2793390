//! Times and durations, as people type and read them.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, civil};
use sprocket_protocol::Millis;

pub(crate) fn now() -> Millis {
    Timestamp::now().as_millisecond()
}

/// Such as `500ms`, `90s` or `1d 12h`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let length = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let length = length.ok().and_then(|length| length.try_into().ok());
    length.ok_or_else(|| "expected a duration such as 500ms, 90s, 1h30m or 2d".to_owned())
}

/// A time with an offset, a local time or date, or so long ago.
pub(crate) fn parse_time(text: &str) -> Result<Millis, String> {
    parse_time_at(text, now(), TimeZone::system())
}

fn parse_time_at(text: &str, now: Millis, zone: TimeZone) -> Result<Millis, String> {
    if let Ok(ago) = parse_duration(text.trim_end_matches("ago").trim_end()) {
        return Ok(now.saturating_sub(ago.as_millis().try_into().unwrap_or(Millis::MAX)));
    }
    let local = |_| text.parse::<civil::DateTime>().and_then(|time| zone.to_timestamp(time));
    let time = text.parse::<Timestamp>().or_else(local).map(Timestamp::as_millisecond);
    time.map_err(|_| "expected a time such as 2025-06-30T14:00:00Z, '2025-06-30 14:00' or '10m ago'".to_owned())
}

/// In the local time zone, and in a form that [`parse_time`] reads.
pub(crate) fn shown(time: Millis) -> String {
    let local = Timestamp::from_millisecond(time).map(|time| time.to_zoned_datetime(TimeZone::system()));
    local.map_or_else(|_| time.to_string(), |local| local.strftime("%Y-%m-%dT%H:%M:%S%.3f").to_string())
}

/// It is 0 for a time that a broker's clock has put in the future.
pub(crate) fn seconds_since(time: Millis) -> u64 {
    now().saturating_sub(time).max(0) as u64 / 1000
}

/// In its two largest units, such as `3h07m`.
pub(crate) fn rough(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_absolute_local_or_so_long_ago() {
        let parse = |text| parse_time_at(text, 100_000_000, TimeZone::fixed(jiff::tz::offset(8)));
        assert_eq!(parse("1970-01-01T00:00:01.5Z"), Ok(1500));
        assert_eq!(parse("1970-01-01T01:00:00+01:00"), Ok(0));
        assert_eq!(parse("1970-01-01 08:01"), Ok(60_000));
        assert_eq!(parse("1970-01-02"), Ok(16 * 3_600_000));
        assert_eq!([parse("1d"), parse("1d ago")], [Ok(13_600_000), Ok(13_600_000)]);
        for wrong in ["", "10", "-5m", "1 month", "yesterday"] {
            assert!(parse(wrong).is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn a_time_that_is_shown_can_be_typed_in_again() {
        assert_eq!(parse_time(&shown(1_700_000_000_123)), Ok(1_700_000_000_123));
    }

    #[test]
    fn a_duration_is_shown_in_two_units() {
        assert_eq!([59, 61, 3 * 3600 + 420, 90_000].map(rough), ["59s", "1m01s", "3h07m", "1d01h"]);
    }
}
