//! The console's pages. Each is a function from a [`Visit`] to a [`Reply`].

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
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Redirect, Response};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sprocket_broker::inspect::{About, Inspector, Role, Subject};

use crate::chart::Chart;
use crate::clock;
use crate::problem::Problem;
use crate::site::Site;

const LARGEST_FORM: usize = 1 << 20;

pub(crate) type Outcome = Result<Reply, Problem>;

pub(crate) struct Visit {
    site: Arc<Site>,
    broker: Inspector,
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
    /// `None` for a visitor who is refused, and while there is no broker.
    broker: Option<About>,
    is_ready: bool,
    is_slave: bool,
}

impl Visit {
    fn query<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        parse(self.query.as_bytes())
    }

    fn form<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        parse(&self.form)
    }

    fn charts(&self, subject: Subject) -> [Chart; 2] {
        Chart::pair(&self.site.trends.view(subject), clock::now())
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
    show: fn(&Visit) -> Outcome,
) -> impl Fn(State<Arc<Site>>, Request) -> BoxFuture<'static, Response> + Clone {
    async_page(move |visit| async move { on_worker(move || show(&visit)).await })
}

/// For a page that waits for an answer over the network.
pub(crate) fn async_page<F: Future<Output = Outcome> + Send>(
    show: impl Fn(Visit) -> F + Copy + Send + Sync + 'static,
) -> impl Fn(State<Arc<Site>>, Request) -> BoxFuture<'static, Response> + Clone {
    move |State(site): State<Arc<Site>>, request: Request| {
        Box::pin(async move {
            let broker = site.broker().ok();
            let outcome = async {
                let query = request.uri().query().unwrap_or_default().to_owned();
                let form = axum::body::to_bytes(request.into_body(), LARGEST_FORM).await.map_err(|_| {
                    Problem::bad_request(
                        "The form was cut short, or is over 1 MiB. Send a large message with `sprocket send`.",
                    )
                })?;
                show(Visit { broker: site.broker()?, site, query, form }).await
            };
            respond(outcome.await, broker.as_ref())
        })
    }
}

async fn on_worker<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work).await.map_err(Problem::failed)?
}

pub(crate) fn respond(outcome: Outcome, broker: Option<&Inspector>) -> Response {
    let reply = outcome.unwrap_or_else(|problem| Reply::Page {
        status: problem.status,
        section: None,
        title: problem.title.into(),
        html: problem.to_string(),
    });
    match reply {
        Reply::Page { status, section, title, html } => {
            let is_ready = broker.is_some_and(|broker| broker.why_not_ready().is_none());
            let is_slave = broker.is_some_and(|broker| matches!(broker.replication().role, Role::Slave { .. }));
            let layout = Layout { section, title, html, broker: broker.map(Inspector::about), is_ready, is_slave };
            (status, Html(layout.to_string())).into_response()
        }
        Reply::SeeOther(address) => Redirect::to(&address).into_response(),
        Reply::Download { name, bytes } => {
            let attachment = format!("attachment; filename=\"{name}\"");
            ([(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, &attachment)], bytes).into_response()
        }
    }
}
