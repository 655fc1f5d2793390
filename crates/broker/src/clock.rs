//! The one place that reads the wall clock. Everything else is told the time.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use sprocket_protocol::Millis;
use sprocket_store::Store;

pub fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, millis)
}

/// The time by which to judge how old a record is. The store is shown whether the clock has been set meanwhile.
pub(crate) fn now_for(store: &Store) -> Millis {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    store.read_clocks(|| (now(), millis(STARTED.elapsed())))
}

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// A negative span counts as none.
pub fn duration(millis: Millis) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}

/// The time as the machine's zone shows it.
pub(crate) fn local(time: Millis) -> jiff::civil::DateTime {
    jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::from_millisecond(time).unwrap_or_default())
}
