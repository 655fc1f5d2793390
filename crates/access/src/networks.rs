//! The addresses that a server without access control serves.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use if_addrs::IfAddr;
use sprocket_protocol::{Refusal, Status};
use sprocket_sync::Mutex;

use crate::AllowList;

/// Loopback, and the ranges that the internet does not route. Overlay and pod networks use 100.64/10.
static PRIVATE: LazyLock<AllowList> = LazyLock::new(|| {
    let ranges =
        "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 169.254.0.0/16 100.64.0.0/10 ::1 fc00::/7 fe80::/10";
    ranges.replace(' ', ",").parse().expect("these are blocks")
});
/// Interfaces come and go, but a flood of connections must not have them listed each time.
const SUBNETS_KEPT_FOR: Duration = Duration::from_secs(2);

/// The default serves every address. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Networks(Option<Arc<Local>>);

#[derive(Debug)]
struct Local {
    listed: Vec<AllowList>,
    /// With the time at which they were looked up.
    own_subnets: Mutex<Option<(AllowList, Instant)>>,
}

impl Networks {
    /// Loopback, private ranges, the machine's own subnets, and these.
    pub fn local_and(listed: Vec<AllowList>) -> Self {
        Self(Some(Arc::new(Local { listed, own_subnets: Mutex::default() })))
    }

    /// These, and the listed addresses too.
    pub fn and(&self, list: AllowList) -> Self {
        self.0.as_ref().map_or_else(Self::default, |local| Self::local_and([&local.listed[..], &[list]].concat()))
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let Some(local) = &self.0 else { return true };
        if PRIVATE.contains(address) || local.listed.iter().any(|list| list.contains(address)) {
            return true;
        }
        let mut known = local.own_subnets.lock();
        known.take_if(|(_, at)| at.elapsed() > SUBNETS_KEPT_FOR);
        known.get_or_insert_with(|| (own_public_subnets(), Instant::now())).0.contains(address)
    }

    pub fn check(&self, address: IpAddr) -> Result<(), Refusal> {
        if self.contains(address) { Ok(()) } else { Err(Self::refusal(address)) }
    }

    /// What an address outside them is told.
    pub fn refusal(address: IpAddr) -> Refusal {
        Status::NO_PERMISSION.because(format_args!(
            "{address} is outside the private ranges and this server's own subnets, and access control is off: list \
             it in the server's allowedAddresses, or set aclEnable=true there"
        ))
    }
}

/// The subnets of this machine's interfaces that lie outside the private ranges.
pub fn own_public_subnets() -> AllowList {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_else(|cause| {
        crate::refusal_log::warn(&format!(
            "cannot list this machine's subnets: {cause}; name them in allowedAddresses"
        ));
        Vec::new()
    });
    let public = interfaces.iter().filter(|interface| !PRIVATE.contains(interface.ip()));
    let blocks = public.map(|interface| match &interface.addr {
        IfAddr::V4(own) => subnet(own.ip.into(), own.prefixlen),
        IfAddr::V6(own) => subnet(own.ip.into(), own.prefixlen),
    });
    blocks.collect::<Vec<_>>().join(", ").parse().expect("these are addresses and blocks")
}

/// An interface without a mask shows a prefix of 0, which would let the whole internet in.
fn subnet(own: IpAddr, prefix: u8) -> String {
    if prefix == 0 { own.to_string() } else { format!("{own}/{prefix}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_private_ranges_end_where_their_standards_say_in_either_spelling_of_ipv4() {
        let inside = "127.9.9.9 10.255.0.1 172.16.0.0 172.31.255.255 192.168.1.1 169.254.0.1 100.64.0.0 \
                      100.127.255.255 ::1 fd00::1 fe80::1 ::ffff:10.0.0.1";
        let outside = "11.0.0.0 172.15.255.255 172.32.0.0 192.169.0.0 100.63.255.255 100.128.0.0 203.0.113.7 \
                       2001:db8::1 ::ffff:203.0.113.7 ::a00:1 64:ff9b::a00:1";
        for (addresses, expected) in [(inside, true), (outside, false)] {
            for address in addresses.split_whitespace() {
                assert_eq!(PRIVATE.contains(address.parse().unwrap()), expected, "{address}");
            }
        }
        assert_eq!(subnet([203, 0, 113, 7].into(), 0), "203.0.113.7");
    }
}
