//! QueryRoute and QueryAssignment. Every queue is given the endpoints that the client dialled, as it can reach those.

use std::time::Duration;

use prost::Message;
use sprocket_net::MAX_SMALL_REPLY;
use sprocket_protocol::Need;

use super::call::{Call, Request, Unary, to_consume};
use crate::cluster::messaging::Origin;
use crate::cluster::route::ReplicaSet;
use crate::failure::{Failure, Result};
use crate::proto::*;

/// Clients keep what they are told for seconds anyway.
const MAX_AGE: Duration = Duration::from_millis(500);
/// The most that Node.js, C# and Rust take in a reply.
const MAX_REPLY_SIZE: usize = 4 << 20;
const MAX_ADDRESSES: usize = 256;
const ANY_QUEUE: i32 = -1;

impl Request for QueryRouteRequest {
    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        std::iter::once(Need::Topic(&self.topic.name))
    }
}

impl Unary for QueryRouteRequest {
    type Response = QueryRouteResponse;

    async fn serve(self, Call { front, origin, language, .. }: &Call<'_>) -> Result<QueryRouteResponse> {
        let mut template = queue_at(self.topic, self.endpoints)?;
        let (cluster, topic) = (&front.cluster, &template.topic.name);
        let route = cluster.routes.or_create(origin.thread, topic, MAX_AGE).await?;
        let checks_type = front.host.broker.settings.get().enable_topic_message_type_check;
        let topic_type = match cluster.nearest(origin, &route) {
            Ok(broker) if checks_type => broker.topic_type(origin, topic).await.unwrap_or_default(),
            _ => Default::default(),
        };
        template.accepted_types = topic_type.listed_for(*language)?;
        let ids = |set: &ReplicaSet| 0..set.read_queues.max(set.write_queues).max(1) as i32;
        Ok(QueryRouteResponse { status: Status::ok(), queues: queues(origin, &template, &route.replica_sets, ids)? })
    }
}

impl Request for QueryAssignmentRequest {
    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        to_consume(&self.group, &self.topic)
    }
}

/// All members get the same. A FIFO consumer works through each of its queues in order, so it gets one for each real one.
impl Unary for QueryAssignmentRequest {
    type Response = QueryAssignmentResponse;

    async fn serve(self, Call { front, origin, .. }: &Call<'_>) -> Result<QueryAssignmentResponse> {
        let template = queue_at(self.topic, self.endpoints)?;
        let route = front.cluster.routes.or_create(origin.thread, &template.topic.name, MAX_AGE).await?;
        let is_fifo =
            front.cluster.nearest(origin, &route)?.group(origin, &self.group.name).await?.consume_message_orderly;
        let ids =
            |set: &ReplicaSet| if is_fifo || set.read_queues == 0 { 0..set.read_queues as i32 } else { ANY_QUEUE..0 };
        let queues = queues(origin, &template, &route.replica_sets, ids)?;
        if queues.is_empty() {
            return Err(Code::FORBIDDEN.because("the topic has no readable queue; see `mqadmin updateTopicPerm`"));
        }
        Ok(QueryAssignmentResponse {
            status: Status::ok(),
            assignments: queues.into_iter().map(|queue| Assignment { queue }).collect(),
        })
    }
}

fn queue_at(topic: Resource, endpoints: Endpoints) -> Result<MessageQueue> {
    if !(1..=MAX_ADDRESSES).contains(&endpoints.addresses.len()) {
        return Err(
            Code::ILLEGAL_ACCESS_POINT.because(format_args!("the request must name 1 to {MAX_ADDRESSES} endpoints"))
        );
    }
    Ok(MessageQueue { topic, broker: Broker { name: String::new(), endpoints: Some(endpoints) }, ..Default::default() })
}

/// A replica set without a master is listed too, so that clients need no new route after its failover.
fn queues(
    origin: &Origin,
    template: &MessageQueue,
    replica_sets: &[ReplicaSet],
    ids: impl Fn(&ReplicaSet) -> std::ops::Range<i32>,
) -> Result<Vec<MessageQueue>> {
    let size: usize =
        replica_sets.iter().map(|set| ids(set).len() * (template.encoded_len() + set.name.len() + 16)).sum();
    if size > MAX_REPLY_SIZE {
        return Err(Code::PAYLOAD_TOO_LARGE.because("the route would take over 4 MiB; use fewer queues or endpoints"));
    }
    if size > MAX_SMALL_REPLY && origin.connection.unread.all.reserve(size).is_none()
        || origin.connection.unread.is_backed_up()
    {
        return Err(Failure::no_memory());
    }
    let queues = replica_sets.iter().flat_map(|set| {
        ids(set).map(|id| {
            let permission = match (id < set.read_queues as i32, id < set.write_queues as i32 && set.write_queues > 0) {
                (false, false) => 1,
                (true, false) => 2,
                (false, true) => 3,
                (true, true) => 4,
            };
            let mut queue = MessageQueue { id, permission, ..template.clone() };
            queue.broker.name = set.name.to_string();
            queue
        })
    });
    Ok(queues.collect())
}
