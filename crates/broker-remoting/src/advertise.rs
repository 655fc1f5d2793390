//! Where clients are told to find the broker.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use sprocket_broker::Identity;
use sprocket_settings::{BrokerSettings, HostPort, Settings};

use crate::ports::Ports;

/// The address that the broker registers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Advertise {
    /// `brokerIP1`; failing that the address listened on, or the machine's first outward one.
    #[default]
    FromSettings,
    /// `brokerIP1`; failing that, whichever address a client reached this machine on. That takes a Sprocket name
    /// server on the same machine.
    AsReached,
    /// The port is for when something in between forwards it.
    At { host: String, port: Option<u16> },
}

/// Reads `HOST[:PORT]`.
impl FromStr for Advertise {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_bare_ip = text.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let (host, port) = match text.rsplit_once(':').filter(|_| !is_bare_ip) {
            Some((host, port)) => {
                (host, Some(port.parse().ok().filter(|port| *port > 0).ok_or("a port is 1 to 65535")?))
            }
            None => (text, None),
        };
        let host = host.trim_matches(['[', ']']);
        // The same rule as for brokerIP1.
        let is_valid = !host.is_empty() && BrokerSettings::default().set("brokerIP1", host).is_ok();
        is_valid.then(|| Self::At { host: host.into(), port }).ok_or("expected a host name or IP address")
    }
}

pub(crate) async fn identity(settings: &BrokerSettings, advertise: &Advertise, ports: &Ports) -> Identity {
    let listening = ports.clients[0].address();
    let replication_port = ports.slaves.as_ref().map_or(listening.port().saturating_add(1), |it| it.address().port());
    let (host, port) = match (advertise, &settings.broker_ip1) {
        (Advertise::At { host, port }, _) => (host.clone(), *port),
        (_, Some(host)) => (host.clone(), None),
        (Advertise::FromSettings, None) if listening.ip().is_unspecified() => (outward_ip().to_string(), None),
        _ => (listening.ip().to_string(), None),
    };
    let (host, port) = (host.trim_matches(['[', ']']), port.unwrap_or(listening.port()));
    let ip = match host.parse::<IpAddr>() {
        Ok(ip) => Some(ip).filter(|ip| !ip.is_unspecified()),
        Err(_) => resolve(host).await,
    };
    let replication_address = join(settings.broker_ip2.as_deref().unwrap_or(host), replication_port);
    let (cluster, name) = (settings.broker_cluster_name.as_str().into(), settings.broker_name.as_str().into());
    let listeners = ports.named.iter().filter_map(|(listener, advertised)| {
        let address = advertised.clone().unwrap_or_else(|| own_address(listener.address(), host));
        Some((listener.name()?.to_string(), address))
    });
    Identity { cluster, name, address: join(host, port), replication_address, listeners: listeners.collect(), ip, port }
}

/// For a listener that `advertisedListeners` leaves out. One that is bound to all addresses shares the default host.
fn own_address(bound: SocketAddr, default_host: &str) -> HostPort {
    let host = if bound.ip().is_unspecified() { default_host.to_owned() } else { bound.ip().to_string() };
    let is_as_reached = host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    HostPort { host: (!is_as_reached).then_some(host), port: bound.port() }
}

fn join(host: &str, port: u16) -> String {
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    ip.map_or_else(|_| format!("{host}:{port}"), |ip| SocketAddr::new(ip, port).to_string())
}

/// IPv4 comes first, since not every client reads records with IPv6 hosts.
async fn resolve(host: &str) -> Option<IpAddr> {
    let found = tokio::net::lookup_host((host, 0)).await;
    let found =
        found.inspect_err(|cause| tracing::warn!("cannot resolve {host:?} ({cause}); message ids will not name it"));
    found.ok()?.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6)
}

fn outward_ip() -> IpAddr {
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.retain(|interface| !interface.is_loopback() && !interface.is_link_local());
    // A container bridge is the machine's own address too, but no other machine can reach it.
    let is_bridge =
        |name: &str| ["docker", "br-", "virbr", "cni", "veth"].iter().any(|prefix| name.starts_with(prefix));
    let best = interfaces.iter().min_by_key(|interface| (is_bridge(&interface.name), interface.ip().is_ipv6()));
    best.map_or(Ipv4Addr::LOCALHOST.into(), if_addrs::Interface::ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advertised_address_may_leave_out_the_port_even_in_ipv6() {
        let at = |host: &str, port| Ok(Advertise::At { host: host.into(), port });
        assert_eq!(Advertise::from_str("mq.example"), at("mq.example", None));
        assert_eq!(Advertise::from_str("10.0.0.5:30911"), at("10.0.0.5", Some(30911)));
        assert_eq!(Advertise::from_str("fd00::1"), at("fd00::1", None));
        assert_eq!(Advertise::from_str("[fd00::1]:30911"), at("fd00::1", Some(30911)));
        for wrong in ["", ":1", "mq:0", "mq:port", "two words"] {
            assert!(Advertise::from_str(wrong).is_err(), "{wrong:?}");
        }
    }
}
