//! A broker's HTTP port: `/healthz`, `/readyz`, `/metrics` and the web console.
//!
//! It runs on a thread of its own. The probes and the metrics read this broker through [`Inspector`]. The console and
//! the API are views of `sprocket_admin`, which asks every broker as any client would, in the user's name.
//!
//! `routes` lists what is served, `access` decides from where, and `login` for whom. Pages are rendered here, charts
//! included; the script fetches a page again to keep it live.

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
mod pages;
mod problem;
mod routes;
mod server;
mod session;
mod state;
mod store_times;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;

use sprocket_access::Gate;
use sprocket_broker::inspect::Inspector;
use sprocket_net::{BindError, TlsError, Transport, reachable};
use sprocket_settings::BrokerSettings;
use tokio::sync::oneshot;

use crate::access::Access;
use crate::server::Addresses;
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
    addresses: Addresses,
    state: Arc<AppState>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Console {
    /// Start this before the broker, so that a long recovery shows as alive but not ready.
    pub fn start(settings: &BrokerSettings) -> Result<Self, StartError> {
        let port = settings.http_port.unwrap_or(settings.listen_port.saturating_sub(1));
        let networks = settings.networks().and(settings.metrics_allowed_addresses.clone());
        let proxies = settings.proxy_protocol_addresses.clone();
        let transport = Transport::open(settings.tls.config()?, &Gate { networks, proxies, ..Gate::default() })?;
        let state =
            Arc::new(AppState::new(Access::new(settings), transport.server_tls.clone(), transport.client_tls.clone()));
        let (stop, stopped) = oneshot::channel();
        let http = SocketAddr::new(settings.bind_address, port);
        let addresses = Addresses { http, metrics: metrics::own_address(settings, http)? };
        let (addresses, thread) = server::start(addresses, transport, state.clone(), stopped)?;
        Ok(Self { addresses, state, running: Some((stop, thread)) })
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses.http
    }

    /// The port for metrics alone, if there is one.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.addresses.metrics
    }

    /// Where a browser on this machine finds it.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.state.requires_tls() { "https" } else { "http" }, reachable(self.address()))
    }

    pub fn attach(&self, broker: Inspector) {
        self.state.enter(Phase::Serving(broker));
    }

    /// From now on the broker is reported as stopping.
    pub fn detach(&self) {
        self.state.enter(Phase::Stopping);
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic has been reported where it happened.
            let _ = thread.join();
        }
    }
}
