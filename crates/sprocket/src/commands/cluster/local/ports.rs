//! Ports for nodes that have to know each other's before any of them starts.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

use anyhow::Context;

pub(super) const LOOPBACK: Ipv4Addr = Ipv4Addr::LOCALHOST;

/// A node also listens on ports up to this far from its main one.
const PORT_SPAN: u16 = 2;
const SPACING: usize = 10;
/// Below the ports of outgoing connections, one of which could otherwise take that of a node that is down.
const FREE_RANGE: Range<u16> = 20_000..32_000;
const FREE_ATTEMPTS: u16 = 200;

/// Holds the ports that it has given out until it is dropped, so that none is given out twice.
#[derive(Default)]
pub(super) struct Ports(Vec<TcpListener>);

impl Ports {
    /// The main ports of `count` nodes, from `first` up, or any free ones if that is 0.
    pub(super) fn take(&mut self, first: u16, count: usize, option: &str) -> anyhow::Result<Vec<u16>> {
        let one = |number: usize| {
            if first == 0 {
                return self.any().with_context(|| format!("found no free ports; name some with {option}"));
            }
            let port = usize::from(first) + number * SPACING;
            let held = u16::try_from(port).map_err(Into::into).and_then(|port| self.hold(port));
            held.with_context(|| format!("cannot use the ports around {port}; pass {option} 0 for free ones"))
        };
        (0..count).map(one).collect()
    }

    fn any(&mut self) -> Option<u16> {
        let chance = RandomState::new();
        let candidate = |attempt| FREE_RANGE.start + (chance.hash_one(attempt) % FREE_RANGE.len() as u64) as u16;
        (0..FREE_ATTEMPTS).map(candidate).find_map(|port| self.hold(port).ok())
    }

    fn hold(&mut self, port: u16) -> anyhow::Result<u16> {
        let lowest = port.checked_sub(PORT_SPAN).filter(|lowest| *lowest > 0);
        let (lowest, highest) = lowest.zip(port.checked_add(PORT_SPAN)).context("a port is 1 to 65535")?;
        let listeners: Result<Vec<_>, _> = (lowest..=highest).map(|port| TcpListener::bind((LOOPBACK, port))).collect();
        self.0.extend(listeners?);
        Ok(port)
    }
}
