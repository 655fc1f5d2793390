//! `/metrics`. Names that start with `rocketmq_` are those that Apache 5.5 exports, with its labels.

mod consumers;
pub(crate) mod name_server;
mod node;
mod port;
mod process;
mod text;
mod traffic;

use std::collections::HashSet;
use std::sync::Arc;

use axum::extract::{Extension, State};
use axum::http::HeaderMap;
use axum::response::Response;
use sprocket_broker::inspect::Inspector;
use sprocket_protocol::Name;

pub(crate) use self::port::own_address;
use self::text::Exposition;
use crate::access::ClientInfo;
use crate::login;
use crate::state::AppState;

/// The topics and groups that the label `is_system` is true for.
struct SystemNames {
    topics: HashSet<Name>,
    groups: HashSet<Name>,
}

impl SystemNames {
    fn label(&self, topic: &str, group: &str) -> (&'static str, &'static str) {
        ("is_system", flag(self.topics.contains(topic) || self.groups.contains(group)))
    }
}

fn flag(is_so: bool) -> &'static str {
    if is_so { "true" } else { "false" }
}

pub(crate) async fn scrape(
    State(state): State<Arc<AppState>>,
    Extension(client): Extension<ClientInfo>,
    headers: HeaderMap,
) -> Response {
    let admit = |broker: Inspector| login::admit_scraper(broker.accounts().as_deref(), &state.rules, client, &headers);
    let (admitted, own) = (state.broker().and_then(admit), state.clone());
    state.scrapes.answer(admitted, &headers, move |compress| Ok(render(&own, &own.broker()?, compress))).await
}

fn render(state: &AppState, broker: &Inspector, compress: bool) -> Vec<u8> {
    let (info, topics, groups, counts) = (broker.info(), broker.topics(), broker.groups(), broker.counts());
    let system = SystemNames {
        topics: topics.iter().filter(|topic| topic.is_system).map(|topic| topic.name.clone()).collect(),
        groups: groups.iter().filter(|group| group.is_system).map(|group| group.name.clone()).collect(),
    };
    let mut out =
        Exposition::new(&[("cluster", &info.cluster), ("node_type", "broker"), ("node_id", &info.name)], compress);
    out.gauge("rocketmq_topic_number", "Topics, the broker's own included.").put(&[], topics.len());
    out.gauge("rocketmq_consumer_group_number", "Consumer groups, the broker's own included.").put(&[], groups.len());
    node::status(&mut out, broker, &counts);
    node::replication(&mut out, broker);
    let storage = broker.storage();
    node::storage(&mut out, &storage);
    node::damage(&mut out, &storage, broker.settings().scrub_interval);
    node::pending(&mut out, &broker.pending(), &counts);
    traffic::flows(&mut out, &counts, &system);
    traffic::events(&mut out, &counts, &system);
    consumers::lag(&mut out, broker, &mut state.store_times.lock(), &system);
    consumers::connections(&mut out, &groups, &broker.producers());
    consumers::problems(&mut out, &groups);
    process::usage(&mut out);
    out.finish()
}
