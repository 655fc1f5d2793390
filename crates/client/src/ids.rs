//! Names that must differ from those of every other client.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU16, Ordering};

use jiff::ZonedDateTime;

pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// Two members with one id would read the same queues and leave others unread.
pub(crate) fn client_id() -> String {
    format!("sprocket@{}#{:016x}", std::process::id(), random())
}

/// For a message that no producer sends.
pub fn unique_key() -> String {
    UniqueKeys::new().next(&ZonedDateTime::now())
}

/// Makes `UNIQ_KEY`s in Java's layout: ten bytes for the producer, four for the time and two for a counter.
pub(crate) struct UniqueKeys {
    producer: (u32, u64),
    counter: AtomicU16,
}

impl UniqueKeys {
    pub(crate) fn new() -> Self {
        // Apache's tools first read a key as an address and a port, and connect there. This bit makes it no port.
        const NOT_A_PORT: u64 = 1 << 47;
        Self { producer: (random() as u32, random() >> 16 | NOT_A_PORT), counter: AtomicU16::new(0) }
    }

    pub(crate) fn next(&self, now: &ZonedDateTime) -> String {
        // Those tools search from the time in the key, which counts from the start of the local month.
        let month = now.first_of_month().and_then(|day| day.start_of_day());
        let millis = month.map_or(0, |month| now.duration_since(&month).as_millis() as u32);
        let ((high, low), count) = (self.producer, self.counter.fetch_add(1, Ordering::Relaxed));
        format!("{high:08X}{low:012X}{millis:08X}{count:04X}")
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use super::*;

    #[test]
    fn a_unique_key_holds_the_time_where_java_looks_for_it() {
        let now = jiff::civil::date(2024, 3, 2).at(0, 0, 1, 0).to_zoned_datetime(TimeZone::fixed(offset(8))).unwrap();
        let keys = UniqueKeys::new();
        let (first, second) = (keys.next(&now), keys.next(&now));
        assert_eq!(first.len(), 32);
        assert_eq!(u32::from_str_radix(&first[20..28], 16), Ok(86_401_000));
        assert!(u32::from_str_radix(&first[8..16], 16).unwrap() > u16::MAX.into());
        assert_ne!(first, second);
        assert_ne!(first, UniqueKeys::new().next(&now));
    }
}
