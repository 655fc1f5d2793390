//! A broker's HTTP port: `/healthz`, `/readyz`, `/metrics` and the web console. A name server's has the first three.
//!
//! It runs on a thread of its own. The probes and the metrics read this broker through [`Inspector`]. The console and
//! the API are views of `sprocket_admin`, which asks every broker as any client would, in the user's name.
//!
//! `routes` lists what is served, `port` and `access` decide from where, and `login` for whom. Pages are rendered here,
//! charts included; the script fetches a page again to keep it live.

// Proving that a handler is `Send` follows its futures down to the socket.
#![recursion_limit = "256"]

#[macro_use]
mod language;

mod access;
mod api;
mod body;
mod chart;
mod clock;
mod connections;
mod display;
mod login;
mod memory;
mod metrics;
mod name_server;
mod pages;
mod port;
mod probes;
mod problem;
mod routes;
mod scrapes;
mod server;
mod session;
mod state;
mod store_times;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use sprocket_access::Gate;
use sprocket_broker::inspect::Inspector;
use sprocket_net::{BindError, TlsError, Transport};
use sprocket_settings::BrokerSettings;

use crate::access::Access;
pub use crate::name_server::NameServerPort;
use crate::port::PortRules;
use crate::server::{Addresses, HttpServer};
use crate::state::{AppState, Phase};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error("cannot serve HTTP on {}: {}; stop what is using it, or set httpPort", .0.address, .0.cause)]
    Bind(#[from] BindError),
    #[error(
        "cannot serve metrics on {}: {}; stop what is using it, or set metricsPromExporterPort or \
         metricsPromExporterHost",
        .0.address,
        .0.cause
    )]
    BindMetrics(BindError),
    #[error("cannot find the address of metricsPromExporterHost {0}: {1}; remove the setting to use bindAddress")]
    MetricsHost(String, io::Error),
    #[error("cannot start the HTTP thread: {0}")]
    Thread(#[from] io::Error),
    #[error(transparent)]
    Settings(#[from] sprocket_settings::Error),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// Serves until it is dropped.
pub struct Console {
    server: HttpServer,
    state: Arc<AppState>,
}

impl Console {
    /// Start this before the broker, so that a long recovery shows as alive but not ready.
    pub fn start(settings: &BrokerSettings) -> Result<Self, StartError> {
        let port = settings.http_port.unwrap_or(settings.listen_port.saturating_sub(1));
        let proxies = settings.proxy_protocol_addresses.clone();
        let gate = Gate { networks: settings.networks(), proxies, ..Gate::default() };
        let transport = Transport::open(settings.tls.config()?, &gate)?;
        let rules = PortRules { transport, scrapers: settings.metrics_allowed_addresses.clone() };
        let state = Arc::new(AppState::new(Access::new(settings), rules));
        let http = SocketAddr::new(settings.bind_address, port);
        let addresses = Addresses { http, metrics: metrics::own_address(settings, http)? };
        Ok(Self { server: HttpServer::start(addresses, state.clone())?, state })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.addresses.http
    }

    /// The port for metrics alone, if there is one.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.server.addresses.metrics
    }

    /// Where a browser on this machine finds it.
    pub fn url(&self) -> String {
        self.state.rules.url(self.address())
    }

    pub fn attach(&self, broker: Inspector) {
        self.state.enter(Phase::Serving(broker));
    }

    /// From now on the broker is reported as stopping.
    pub fn detach(&self) {
        self.state.enter(Phase::Stopping);
    }
}
