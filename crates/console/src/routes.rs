//! What is served at each path.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Extension, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};

use crate::access::ClientInfo;
use crate::pages::cluster::{catalog, drain};
use crate::pages::{self, page};
use crate::port::{METRICS_PATH, PortRules};
use crate::problem::Problem;
use crate::server::Site;
use crate::state::AppState;
use crate::{api, language, memory, metrics, probes, session};

impl Site for AppState {
    fn rules(&self) -> &Arc<PortRules> {
        &self.rules
    }

    fn router(self: Arc<Self>) -> Router {
        self.rules.apply(routes(&self), probes::router()).with_state(self)
    }

    fn metrics_router(self: Arc<Self>) -> Router {
        let routes = Router::new()
            .route(METRICS_PATH, get(metrics::scrape))
            .fallback((StatusCode::NOT_FOUND, "this port serves only /metrics; the rest is on httpPort\n"));
        self.rules.apply(routes, Router::new()).with_state(self)
    }

    async fn run(&self) {
        session::keep_roster(self).await;
    }
}

fn routes(state: &Arc<AppState>) -> Router<Arc<AppState>> {
    let console = Router::new()
        .route("/", get(page(pages::overview::show)))
        .route("/cluster", get(page(pages::cluster::show)))
        .route("/cluster/forget", get(page(pages::cluster::forget)).post(page(pages::cluster::forget)))
        .route("/cluster/add-broker", get(page(catalog::add_broker)).post(page(catalog::add_broker)))
        .route("/cluster/export", get(page(catalog::export)))
        .route("/cluster/apply", get(page(catalog::apply)).post(page(catalog::apply)))
        .route("/cluster/drain", get(page(drain::start)).post(page(drain::start)))
        .route("/cluster/draining", get(page(drain::progress)))
        .route("/cluster/undrain", post(page(drain::undo)))
        .route("/topics", get(page(pages::topics::list)))
        .route("/topic", get(page(pages::topics::show)))
        .route("/topic/new", get(page(pages::topics::change::create)).post(page(pages::topics::change::create)))
        .route("/topic/edit", get(page(pages::topics::change::edit)))
        .route("/topic/change", get(page(pages::topics::change::change)).post(page(pages::topics::change::change)))
        .route("/topic/delete", get(page(pages::topics::change::delete)).post(page(pages::topics::change::delete)))
        .route("/topic/tail", get(page(pages::topics::tail::show)))
        .route("/groups", get(page(pages::groups::list)))
        .route("/group", get(page(pages::groups::show)))
        .route("/group/new", get(page(pages::groups::change::create)).post(page(pages::groups::change::create)))
        .route("/group/edit", get(page(pages::groups::change::edit)))
        .route("/group/change", get(page(pages::groups::change::change)).post(page(pages::groups::change::change)))
        .route("/group/delete", get(page(pages::groups::change::delete)).post(page(pages::groups::change::delete)))
        .route("/group/reset", get(page(pages::groups::reset::reset)).post(page(pages::groups::reset::reset)))
        .route("/dead-letters", get(page(pages::dead_letters::show)))
        .route("/dead-letters/settle", get(page(pages::dead_letters::settle)).post(page(pages::dead_letters::settle)))
        .route("/pending", get(page(pages::pending::show)))
        .route("/pending/settle", get(page(pages::pending::settle)).post(page(pages::pending::settle)))
        .route("/messages", get(page(pages::search::show)))
        .route("/message", get(page(pages::message::show)))
        .route("/message/body", get(page(pages::message::download)))
        .route("/send", get(page(pages::send::show)).post(page(pages::send::send)))
        .route("/find", get(page(pages::search::find)))
        .route("/status", get(page(pages::layout::status)))
        .fallback(page(async |_| Err(Problem::not_found(t!("There is no such page.")))))
        .layer(from_fn_with_state(state.clone(), guard))
        .layer(from_fn(language::choose));
    Router::new()
        .route(METRICS_PATH, get(metrics::scrape))
        // The page that refuses a user needs these too.
        .route("/console.css", asset("text/css", include_str!("../assets/console.css")))
        .route("/console.js", asset("text/javascript", include_str!("../assets/console.js")))
        .route("/charts.js", asset("text/javascript", include_str!("../assets/charts.js")))
        .route("/dom.js", asset("text/javascript", include_str!("../assets/dom.js")))
        .route("/live.js", asset("text/javascript", include_str!("../assets/live.js")))
        .route("/steps.js", asset("text/javascript", include_str!("../assets/steps.js")))
        .route("/theme.js", asset("text/javascript", include_str!("../assets/theme.js")))
        .route("/times.js", asset("text/javascript", include_str!("../assets/times.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .merge(console.merge(api::router(state.clone())).layer(from_fn(memory::limit)))
}

async fn guard(
    State(state): State<Arc<AppState>>,
    Extension(client): Extension<ClientInfo>,
    request: Request,
    next: Next,
) -> Response {
    match state.access.admit(client, request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(problem) => pages::layout::refuse(problem, request.method()),
    }
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter<Arc<AppState>> {
    get(async move |request: HeaderMap| {
        let version = format!("\"{:08x}\"", crc32fast::hash(text.as_bytes()));
        let is_known = request.get(header::IF_NONE_MATCH).is_some_and(|known| *known == version);
        let headers = ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-cache")], [(header::ETAG, version)]);
        if is_known { (StatusCode::NOT_MODIFIED, headers, "") } else { (StatusCode::OK, headers, text) }
    })
}
