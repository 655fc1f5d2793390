//! The ports that a broker listens on, which lie around `listenPort`.

use std::net::SocketAddr;

use sprocket_remoting::{BindError, Listener};
use sprocket_settings::{BrokerRole, BrokerSettings, HostPort, NamedListener};

/// The VIP port lies this far below the main one.
const VIP_DISTANCE: u16 = 2;

pub(crate) struct Ports {
    /// The main port, then the VIP port.
    pub(crate) clients: Vec<Listener>,
    /// One more for clients. It takes the same protocols as the others.
    pub(crate) grpc: Option<Listener>,
    /// More for clients, each with the address that they are told, if that is set.
    pub(crate) named: Vec<(Listener, Option<HostPort>)>,
    /// `None` on a broker that is always a slave.
    pub(crate) slaves: Option<Listener>,
}

impl Ports {
    pub(crate) fn bind(
        settings: &BrokerSettings,
        named: Vec<NamedListener>,
        grpc_port_if_free: Option<u16>,
    ) -> Result<Self, BindError> {
        let bind = |port| Listener::bind(SocketAddr::new(settings.bind_address, port));
        let may_lead = settings.enable_controller_mode || settings.broker_role != BrokerRole::Slave;
        let all = || {
            let main = bind(settings.listen_port)?;
            let port = main.address().port();
            let vip = port.checked_sub(VIP_DISTANCE).filter(|port| *port > 0).map(bind).transpose()?;
            let for_slaves = if settings.ha_listen_port > 0 { settings.ha_listen_port } else { port.wrapping_add(1) };
            let slaves = may_lead.then(|| bind(for_slaves)).transpose()?;
            Ok(Self { clients: [main].into_iter().chain(vip).collect(), grpc: None, named: Vec::new(), slaves })
        };
        // A port that the system picks may have a neighbour taken.
        let retries = if settings.listen_port == 0 { 32 } else { 0 };
        let ports = (0..retries).find_map(|_| all().ok()).map_or_else(all, Ok)?;
        let bind_named = |NamedListener { name, address, advertised }| {
            Listener::bind(address).map(|bound| (bound.named(&name), advertised))
        };
        let named: Vec<_> = named.into_iter().map(bind_named).collect::<Result<_, _>>()?;
        let grpc = match settings.grpc_server_port {
            Some(port) if port == ports.clients[0].address().port() => None,
            Some(port) => Some(bind(port)?),
            None => grpc_port_if_free.map(bind).transpose().unwrap_or_else(|BindError { address, cause }| {
                tracing::warn!("cannot listen on {address}: {cause}; gRPC clients can use the broker's own port");
                None
            }),
        };
        Ok(Self { grpc, named, ..ports })
    }
}
