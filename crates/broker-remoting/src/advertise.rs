//! Where clients are told to find the broker.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use sprocket_broker::Identity;
use sprocket_settings::BrokerSettings;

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
    Identity { cluster, name, address: join(host, port), replication_address, ip, port }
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
