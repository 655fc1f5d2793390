//! The wall clock.

use sprocket_protocol::Millis;

pub(crate) fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}
