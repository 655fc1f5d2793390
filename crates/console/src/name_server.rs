//! A name server's HTTP port, which has the probes and the metrics and no console.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Extension, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::get;
use sprocket_namesrv::{Monitor, Readiness};
use sprocket_settings::NamesrvSettings;

use crate::access::ClientInfo;
use crate::metrics;
use crate::port::{METRICS_PATH, PortRules};
use crate::probes::{self, Probed};
use crate::scrapes::Scrapes;
use crate::server::{Addresses, HttpServer, Site};
use crate::{StartError, login};

/// Serves until it is dropped.
pub struct NameServerPort {
    server: HttpServer,
    rules: Arc<PortRules>,
}

struct NameServerState {
    monitor: Arc<Monitor>,
    rules: Arc<PortRules>,
    /// The label `node_id`.
    name: String,
    scrapes: Scrapes,
}

impl NameServerPort {
    pub fn start(settings: &NamesrvSettings, port: u16, monitor: Arc<Monitor>) -> Result<Self, StartError> {
        let scrapers = settings.metrics_allowed_addresses.clone();
        let rules = Arc::new(PortRules { transport: monitor.transport.clone(), scrapers });
        let name = settings.controller_self_id.clone().unwrap_or_default();
        let state = Arc::new(NameServerState { monitor, rules: rules.clone(), name, scrapes: Scrapes::default() });
        let addresses = Addresses { http: SocketAddr::new(settings.bind_address, port), metrics: None };
        Ok(Self { server: HttpServer::start(addresses, state)?, rules })
    }

    /// Where a client on this machine finds it.
    pub fn url(&self) -> String {
        self.rules.url(self.server.addresses.http)
    }
}

impl Site for NameServerState {
    fn rules(&self) -> &Arc<PortRules> {
        &self.rules
    }

    fn router(self: Arc<Self>) -> Router {
        let elsewhere = "a name server serves /healthz, /readyz and /metrics; the console is on a broker's httpPort\n";
        let routes = Router::new().route(METRICS_PATH, get(scrape)).fallback((StatusCode::NOT_FOUND, elsewhere));
        self.rules.apply(routes, probes::router()).with_state(self)
    }
}

impl Probed for NameServerState {
    const OPTIONAL_CHECKS: &[&str] = &["controller", "routes"];

    fn fault(&self) -> Option<String> {
        self.monitor.fault()
    }

    fn why_not_ready(&self, excluded: &[&str]) -> Option<String> {
        let Readiness { controller, routes } = self.monitor.readiness();
        let unless_excluded = |check, failure: Option<String>| failure.filter(|_| !excluded.contains(&check));
        self.fault().or(unless_excluded("controller", controller)).or(unless_excluded("routes", routes))
    }
}

async fn scrape(
    State(state): State<Arc<NameServerState>>,
    Extension(client): Extension<ClientInfo>,
    headers: HeaderMap,
) -> Response {
    let admitted = login::admit_scraper(state.monitor.gate.accounts.as_deref(), &state.rules, client, &headers);
    let own = state.clone();
    let render = move |compress| {
        Ok(metrics::name_server::render(&own.monitor, &own.name, own.why_not_ready(&[]).is_none(), compress))
    };
    state.scrapes.answer(admitted, &headers, render).await
}
