//! The console's pages. Each is a function from a [`PageRequest`] to a [`Reply`].

pub(crate) mod cluster;
pub(crate) mod dead_letters;
pub(crate) mod groups;
mod listing;
pub(crate) mod message;
pub(crate) mod overview;
mod rows;
pub(crate) mod search;
pub(crate) mod send;
pub(crate) mod topics;

use std::sync::Arc;

use askama::Template;
use axum::extract::{Extension, Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Redirect, Response};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sprocket_broker::inspect::{BrokerInfo, Scope};
use sprocket_protocol::Need;

use crate::access::ClientInfo;
use crate::changes::Changes;
use crate::chart::Chart;
use crate::display::Text;
use crate::problem::Problem;
use crate::state::AppState;
use crate::view::View;
use crate::{clock, login};

const MAX_FORM_SIZE: usize = 1 << 20;

pub(crate) type Outcome = Result<Reply, Problem>;

pub(crate) struct PageRequest {
    state: Arc<AppState>,
    broker: View,
    query: String,
    form: Bytes,
}

pub(crate) enum Reply {
    Page {
        status: StatusCode,
        section: Option<Section>,
        title: String,
        html: String,
    },
    /// After a change, so that reloading does not make it again.
    SeeOther(String),
    Download {
        name: String,
        bytes: Vec<u8>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Section {
    /// Its path, and its icon's name.
    slug: &'static str,
    name: &'static str,
}

impl Section {
    const OVERVIEW: Self = Self { slug: "", name: "Overview" };
    const CLUSTER: Self = Self { slug: "cluster", name: "Cluster" };
    const TOPICS: Self = Self { slug: "topics", name: "Topics" };
    const GROUPS: Self = Self { slug: "groups", name: "Groups" };
    const MESSAGES: Self = Self { slug: "messages", name: "Messages" };
    const DEAD_LETTERS: Self = Self { slug: "dead-letters", name: "Dead letters" };
    const SEND: Self = Self { slug: "send", name: "Send" };
    const ALL: [Self; 7] =
        [Self::OVERVIEW, Self::CLUSTER, Self::TOPICS, Self::GROUPS, Self::MESSAGES, Self::DEAD_LETTERS, Self::SEND];

    fn is_for_admins(&self) -> bool {
        [Self::OVERVIEW, Self::CLUSTER].contains(self)
    }

    fn page(self, title: &str, content: &impl Template) -> Outcome {
        Ok(Reply::Page { status: StatusCode::OK, section: Some(self), title: title.into(), html: content.render()? })
    }
}

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout {
    section: Option<Section>,
    title: String,
    html: String,
    /// `None` for a user who is refused, and while there is no broker.
    broker: Option<BrokerInfo>,
    is_ready: bool,
    is_slave: bool,
    account: Option<String>,
    is_admin: bool,
}

impl PageRequest {
    fn query<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        parse(self.query.as_bytes())
    }

    fn form<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        parse(&self.form)
    }

    fn changes(&self) -> Result<Changes, Problem> {
        // They stay on this machine, so they need TLS only if the port does.
        Changes::new(&self.broker, self.state.client_tls.clone().filter(|_| self.state.requires_tls()))
    }

    fn charts(&self, scope: Scope) -> Vec<Chart> {
        // A topic's other lines add up all the groups that read it, the user's or not.
        let is_partial = matches!(scope, Scope::Topic(_)) && !self.broker.may(Need::Admin);
        let (trend, now) = (self.state.trends.view(scope), clock::now());
        if is_partial { vec![Chart::arrivals(&trend, now)] } else { Chart::pair(&trend, now).into() }
    }
}

/// Browsers send the fields that were left empty too. They count as absent.
fn parse<T: DeserializeOwned>(fields: &[u8]) -> Result<T, Problem> {
    let is_empty = |field: &[u8]| field.iter().position(|byte| *byte == b'=') == field.len().checked_sub(1);
    let filled: Vec<_> = fields.split(|byte| *byte == b'&').filter(|field| !is_empty(field)).collect();
    serde_urlencoded::from_bytes(&filled.join(&b'&'))
        .map_err(|cause| Problem::bad_request(format_args!("The address or form cannot be read: {cause}.")))
}

fn link(path: &str, fields: impl Serialize) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(fields).expect("the fields are flat"))
}

/// For a page that takes the broker's locks or reads its disk, which it does on a worker.
pub(crate) fn page(
    show: fn(&PageRequest) -> Outcome,
) -> impl Fn(State<Arc<AppState>>, Extension<ClientInfo>, Request) -> BoxFuture<'static, Response> + Clone {
    async_page(move |request| async move { on_worker(move || show(&request)).await })
}

/// For a page that waits for an answer over the network.
pub(crate) fn async_page<F: Future<Output = Outcome> + Send>(
    show: impl Fn(PageRequest) -> F + Copy + Send + Sync + 'static,
) -> impl Fn(State<Arc<AppState>>, Extension<ClientInfo>, Request) -> BoxFuture<'static, Response> + Clone {
    move |State(state): State<Arc<AppState>>, Extension(client): Extension<ClientInfo>, request: Request| {
        Box::pin(async move {
            let log_in =
                |broker| login::account(&broker, client, request.headers()).map(|account| View::new(broker, account));
            let broker = match state.broker().and_then(log_in) {
                Ok(broker) => broker,
                Err(problem) => return respond(Err(problem), None),
            };
            let outcome = async {
                let query = request.uri().query().unwrap_or_default().to_owned();
                let form = axum::body::to_bytes(request.into_body(), MAX_FORM_SIZE).await.map_err(|_| {
                    Problem::bad_request(
                        "The form was cut short, or is over 1 MiB. Send a large message with `sprocket send`.",
                    )
                })?;
                show(PageRequest { broker: broker.clone(), state, query, form }).await
            };
            respond(outcome.await, Some(&broker))
        })
    }
}

async fn on_worker<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work).await.map_err(Problem::failed)?
}

pub(crate) fn respond(outcome: Outcome, broker: Option<&View>) -> Response {
    let reply = outcome.unwrap_or_else(|problem| Reply::Page {
        status: problem.status,
        section: None,
        title: problem.title.into(),
        html: problem.to_string(),
    });
    match reply {
        Reply::Page { status, section, title, html } => {
            let layout = Layout {
                section,
                title,
                html,
                broker: broker.map(View::info),
                is_ready: broker.is_some_and(View::is_ready),
                is_slave: broker.is_some_and(View::is_slave),
                account: broker.and_then(View::account).map(|account| account.name().visible()),
                is_admin: broker.is_some_and(|broker| broker.may(Need::Admin)),
            };
            (status, Html(layout.to_string())).into_response()
        }
        Reply::SeeOther(address) => Redirect::to(&address).into_response(),
        Reply::Download { name, bytes } => {
            let attachment = format!("attachment; filename=\"{name}\"");
            ([(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, &attachment)], bytes).into_response()
        }
    }
}
