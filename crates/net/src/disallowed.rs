//! Connections from addresses that a server does not serve.
//!
//! A few are kept for a moment, to be told why or to prove the cluster's secret. The rest are closed unread, so the
//! internet can cost a server only so many descriptors, bytes and TLS handshakes.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

const MAX_RECENT: usize = 128;
const MAX_RECENT_PER_ADDRESS: usize = 16;

/// Those that were kept within the last [`Self::TIMEOUT`], oldest first.
#[derive(Default)]
pub(crate) struct DisallowedLimiter(VecDeque<(Instant, IpAddr)>);

impl DisallowedLimiter {
    /// How long one may stay connected.
    pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);

    /// Says whether this one may stay.
    pub(crate) fn admit(&mut self, address: IpAddr, now: Instant) -> bool {
        while self.0.pop_front_if(|(came_at, _)| now - *came_at >= Self::TIMEOUT).is_some() {}
        let of_address = || self.0.iter().filter(|(_, other)| *other == address).count();
        let is_admitted = self.0.len() < MAX_RECENT && of_address() < MAX_RECENT_PER_ADDRESS;
        if is_admitted {
            self.0.push_back((now, address));
        }
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_so_many_stay_at_once_and_no_address_takes_all_the_room() {
        let (mut disallowed, now) = (DisallowedLimiter::default(), Instant::now());
        let mut admitted =
            |host: u8, now| (0..100).filter(|_| disallowed.admit([203, 0, 113, host].into(), now)).count();
        assert_eq!(admitted(0, now), MAX_RECENT_PER_ADDRESS);
        assert_eq!((1..100).map(|host| admitted(host, now)).sum::<usize>(), MAX_RECENT - MAX_RECENT_PER_ADDRESS);
        assert_eq!(admitted(0, now + DisallowedLimiter::TIMEOUT), MAX_RECENT_PER_ADDRESS);
    }
}
