//! Which of a broker's addresses a client is given.
//!
//! A client that came in on a named listener gets each broker's address for that listener, if it has one. A broker may
//! leave out that address's host, and one on the name server's machine may register as `0.0.0.0:PORT` or `[::]:PORT`.
//! The client is then given the host on which it reached the name server, which is one that works for it.

use std::net::IpAddr;

use sprocket_protocol::{Refusal, Status};
use sprocket_remoting::Peer;
use sprocket_settings::{HostPort, ListenerAddresses};

/// How a client has reached the name server.
#[derive(Clone, Copy)]
pub(crate) struct Entrance<'a> {
    pub(crate) listener: Option<&'a str>,
    /// What the name server's `advertisedListeners` has for that listener.
    pub(crate) advertised_host: Option<&'a str>,
    pub(crate) reached_on: IpAddr,
}

impl<'a> Entrance<'a> {
    pub(crate) fn of(peer: &'a Peer, advertised: &'a ListenerAddresses) -> Self {
        let listener = peer.listener.as_deref();
        let advertised_host = listener.and_then(|name| advertised.get(name)?.host.as_deref());
        Self { listener, advertised_host, reached_on: peer.local_address.ip() }
    }

    /// Takes what a broker has registered.
    pub(crate) fn choose(&self, address: &str, listeners: &ListenerAddresses) -> String {
        match self.listener.and_then(|name| listeners.get(name)) {
            Some(address) => self.with_host(address),
            None => self.complete(address),
        }
    }

    pub(crate) fn complete(&self, address: &str) -> String {
        port_if_unspecified(address)
            .map_or_else(|| address.into(), |port| self.with_host(&HostPort { host: None, port }))
    }

    /// IPv6 gets brackets: Go needs them, and Java, which splits at the last colon, takes them.
    fn with_host(&self, address: &HostPort) -> String {
        self.advertised_host.map_or_else(|| address.completed(self.reached_on), |host| address.completed(host))
    }
}

/// Refuses an unspecified address from another machine, as the name server's own would not lead there.
pub(crate) fn check_origin(address: &str, sender: IpAddr, reached_on: IpAddr) -> Result<(), Refusal> {
    if port_if_unspecified(address).is_none() || sender.is_loopback() || sender == reached_on {
        return Ok(());
    }
    Err(Status::INVALID_PARAMETER.because(format_args!(
        "only a broker on the name server's machine may register as {address}; set brokerIP1 and brokerIP2"
    )))
}

fn port_if_unspecified(address: &str) -> Option<u16> {
    let (host, port) = address.rsplit_once(':')?;
    let ip: IpAddr = host.trim_matches(['[', ']']).parse().ok()?;
    port.parse().ok().filter(|_| ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn only_an_unspecified_address_is_completed() {
        for (registered, reached_on, shown) in [
            ("0.0.0.0:10911", "192.0.2.7", "192.0.2.7:10911"),
            ("[::]:10911", "192.0.2.7", "192.0.2.7:10911"),
            ("0.0.0.0:10911", "2001:db8::1", "[2001:db8::1]:10911"),
            ("192.0.2.1:10911", "192.0.2.7", "192.0.2.1:10911"),
            ("broker.example:10911", "192.0.2.7", "broker.example:10911"),
        ] {
            let entrance = Entrance { listener: None, advertised_host: None, reached_on: ip(reached_on) };
            assert_eq!(entrance.complete(registered), shown);
        }
    }

    #[test]
    fn a_listeners_clients_get_its_address_or_else_the_default_one() {
        let listeners = "named://mq.example:1,hostless://:2".parse().unwrap();
        for (listener, advertised_host, shown) in [
            (None, None, "10.0.0.1:10911"),
            (Some("other"), Some("ns.example"), "10.0.0.1:10911"),
            (Some("named"), Some("ns.example"), "mq.example:1"),
            (Some("hostless"), Some("ns.example"), "ns.example:2"),
            (Some("hostless"), None, "192.0.2.7:2"),
        ] {
            let entrance = Entrance { listener, advertised_host, reached_on: ip("192.0.2.7") };
            assert_eq!(entrance.choose("10.0.0.1:10911", &listeners), shown);
        }
    }

    #[test]
    fn an_unspecified_address_is_accepted_only_from_this_machine() {
        let (here, elsewhere) = (ip("192.0.2.7"), ip("192.0.2.8"));
        assert_eq!(check_origin("0.0.0.0:1", here, here), Ok(()));
        assert_eq!(check_origin("[::]:1", ip("127.0.0.1"), ip("127.0.0.2")), Ok(()));
        assert_eq!(check_origin("192.0.2.8:1", elsewhere, here), Ok(()));
        for address in ["0.0.0.0:1", "[::]:1"] {
            assert!(check_origin(address, elsewhere, here).unwrap_err().remark.contains("brokerIP1"));
        }
    }
}
