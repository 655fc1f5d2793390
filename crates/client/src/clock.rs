//! Times as RocketMQ writes them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sprocket_protocol::Millis;

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

pub(crate) fn to_wire(time: SystemTime) -> Millis {
    time.duration_since(UNIX_EPOCH).map_or(0, millis)
}

pub(crate) fn from_wire(millis: Millis) -> SystemTime {
    UNIX_EPOCH.checked_add(Duration::from_millis(millis.max(0) as u64)).unwrap_or(UNIX_EPOCH)
}
