//! The name server. Brokers tell it which topics they hold, and clients ask it where a topic is.
//!
//! Routes live in memory only, as brokers register again every 30 s: Apache's with their whole tables, and Sprocket's
//! with what has changed. The key-value table and the settings live in files, and a change to either is answered once
//! it has been saved. A name server may also host a member of the controller, with which it shares only the process,
//! the accounts and TLS.

mod address;
mod changes;
mod handlers;
mod monitor;
mod readiness;
mod routes;
mod values;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sprocket_access::Gate;
use sprocket_controller::{Client, Controller, MemberConfig, Relay, Stopped};
use sprocket_protocol::Name;
use sprocket_remoting::{BindError, Limits, Listener, PeerId, Server, TlsError, Transport};
use sprocket_settings::{NamedListener, NamesrvSettings, Sources};
use tokio::task::JoinHandle;

use crate::changes::{Configuration, Saver};
use crate::handlers::Handlers;
pub use crate::monitor::{Monitor, ReplicaSetFigures};
pub use crate::readiness::Readiness;
use crate::routes::RouteTable;
use crate::values::Values;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Access(#[from] sprocket_settings::Error),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Controller(#[from] sprocket_controller::StartError),
    #[error("cannot read the key-value file {path}: {cause}; check its permissions, or point kvConfigPath elsewhere")]
    UnreadableValues { path: PathBuf, cause: std::io::Error },
    #[error("the key-value file {path} is damaged: {cause}; restore it, or move it away to start without its values")]
    DamagedValues { path: PathBuf, cause: String },
}

/// Serves until it is stopped or dropped.
pub struct NameServer {
    address: SocketAddr,
    listeners: Vec<(Name, SocketAddr)>,
    server: Server,
    saver: JoinHandle<()>,
    controller: Option<Controller>,
    monitor: Arc<Monitor>,
}

impl NameServer {
    /// Must be called inside a tokio runtime. Without `sources`, a change of settings lasts until it stops.
    pub fn start(settings: NamesrvSettings, sources: Option<Sources>) -> Result<Self, StartError> {
        let gate = settings.gate()?;
        let transport = Transport::open(settings.tls.config()?, &gate)?;
        let values = Values::load(&settings.kv_config_path)?;
        let listener = Listener::bind((settings.bind_address, settings.listen_port).into())?;
        let address = listener.address();
        let bind = |NamedListener { name, address, .. }| Listener::bind(address).map(|bound| bound.named(&name));
        let named: Vec<_> = settings.named_listeners()?.into_iter().map(bind).collect::<Result<_, _>>()?;
        let listeners: Vec<_> = named.iter().filter_map(|it| Some((it.name()?.clone(), it.address()))).collect();
        let names = listeners.iter().map(|(name, _)| name.clone()).collect();
        let advertised = settings.advertised_listeners.clone();
        let limits = Limits {
            connections: settings.max_connections,
            idle_timeout: settings.server_channel_max_idle_time_seconds,
        };
        let controller = settings
            .enable_controller_in_namesrv
            .then(|| start_controller(&settings, &transport, &gate))
            .transpose()?;
        let members: Vec<_> = settings.controller_peers.values().cloned().collect();
        let relay = controller.as_ref().map(|_| Relay::new(Client::new(&members, &transport)));

        let routes = Arc::default();
        tokio::spawn(expire_brokers(Arc::downgrade(&routes), settings.scan_not_active_broker_interval));
        let mut sources = sources.unwrap_or_default();
        sources.drop_outdated();
        let configuration = Arc::new(Mutex::new(Configuration { settings, sources, values }));
        let (changes, saver) = Saver::start(configuration.clone());
        let (access, weak_routes) = ((gate.clone(), transport.clone()), Arc::downgrade(&routes));
        let handlers = Arc::new(Handlers {
            gate,
            routes,
            configuration,
            changes,
            listeners: names,
            advertised,
            controller: relay,
        });
        let server = Server::start_over(&transport, [listener].into_iter().chain(named), handlers, limits);
        let member = controller.as_ref().map(Controller::member);
        let monitor = Arc::new(Monitor::new(access, weak_routes, member, server.connections()));
        Ok(Self { address, listeners, server, saver, controller, monitor })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The named ones, with the addresses that they are bound to.
    pub fn listeners(&self) -> &[(Name, SocketAddr)] {
        &self.listeners
    }

    pub fn controller_address(&self) -> Option<SocketAddr> {
        self.controller.as_ref().map(Controller::address)
    }

    /// Call it once, on the name server's runtime. Without it nothing is checked.
    pub fn start_monitor(&self) -> Arc<Monitor> {
        tokio::spawn(self.monitor.clone().keep_checking());
        self.monitor.clone()
    }

    /// Returns only if its member of the controller cannot go on. The name server should then be stopped.
    pub async fn failure(&self) -> Stopped {
        match &self.controller {
            Some(controller) => controller.failure().await,
            None => std::future::pending().await,
        }
    }

    /// Returns once the port is free, the connections are closed and every accepted change is saved.
    pub async fn stop(self) {
        self.server.stop().await;
        if let Some(controller) = self.controller {
            controller.stop().await;
        }
        // The saver ends when the last connection has let go of the handlers.
        if let Err(cause) = self.saver.await {
            tracing::error!("saving changes ended abnormally: {cause}");
        }
    }
}

fn start_controller(
    settings: &NamesrvSettings,
    transport: &Transport,
    gate: &Gate,
) -> Result<Controller, sprocket_controller::StartError> {
    let member_config = MemberConfig {
        group: settings.controller_group.clone().unwrap_or_default(),
        name: settings.controller_self_id.clone().unwrap_or_default(),
        peers: settings.controller_peers.clone(),
    };
    Controller::start(
        member_config,
        settings.bind_address,
        &settings.controller_directory(),
        transport.clone(),
        gate.clone(),
    )
}

async fn expire_brokers(routes: Weak<Mutex<RouteTable<PeerId>>>, period: Duration) {
    loop {
        tokio::time::sleep(period).await;
        let Some(routes) = routes.upgrade() else { return };
        routes.lock().expire(Instant::now());
    }
}
