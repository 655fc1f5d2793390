//! What every HTTP port has in common, a broker's or a name server's: whom it serves, and where it demands TLS.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::{Extension, Request, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use sprocket_access::{AllowList, Networks, log_refusal};
use sprocket_net::{Transport, reachable};

use crate::access::ClientInfo;

pub(crate) const METRICS_PATH: &str = "/metrics";

/// Should users' text ever get into a page as markup, it could still run and fetch nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub(crate) struct PortRules {
    /// With the networks that are served at every path.
    pub(crate) transport: Transport,
    /// `metricsAllowedAddresses`.
    pub(crate) scrapers: AllowList,
}

impl PortRules {
    /// For the acceptor, which has to let the scrapers in too.
    pub(crate) fn accepting(&self) -> Transport {
        Transport { networks: self.transport.networks.and(self.scrapers.clone()), ..self.transport.clone() }
    }

    /// Where a client on this machine finds the port.
    pub(crate) fn url(&self, address: SocketAddr) -> String {
        format!("{}://{}", if self.transport.enforces_tls() { "https" } else { "http" }, reachable(address))
    }

    /// The probes are served in plain text too: a prober often has no certificate to show, and they tell no secret.
    pub(crate) fn apply<S: Clone + Send + Sync + 'static>(
        self: &Arc<Self>,
        routes: Router<S>,
        probes: Router<S>,
    ) -> Router<S> {
        routes
            .layer(from_fn_with_state(self.clone(), require_tls))
            .merge(probes)
            .layer(from_fn_with_state(self.clone(), refuse_outsiders))
            .layer(map_response(add_security_headers))
    }

    fn serves(&self, address: IpAddr, path: &str) -> bool {
        self.transport.networks.contains(address) || (path == METRICS_PATH && self.scrapers.contains(address))
    }
}

async fn refuse_outsiders(
    State(rules): State<Arc<PortRules>>,
    Extension(client): Extension<ClientInfo>,
    request: Request,
    next: Next,
) -> Response {
    if rules.serves(client.address, request.uri().path()) {
        return next.run(request).await;
    }
    let refusal = Networks::refusal(client.address);
    log_refusal(&refusal);
    (StatusCode::FORBIDDEN, [(header::CONNECTION, "close")], refusal.remark + "\n").into_response()
}

async fn require_tls(
    State(rules): State<Arc<PortRules>>,
    Extension(client): Extension<ClientInfo>,
    request: Request,
    next: Next,
) -> Response {
    if client.skips_tls && rules.transport.enforces_tls() {
        return (StatusCode::FORBIDDEN, "tls.server.mode is enforcing, so use https:// on this same port\n")
            .into_response();
    }
    next.run(request).await
}

async fn add_security_headers(mut response: Response) -> Response {
    const HEADERS: [(HeaderName, &str); 4] = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static(r#"Basic realm="Sprocket", charset="UTF-8""#);
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}
