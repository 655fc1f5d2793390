//! What a consumer does with a message: AckMessage, ChangeInvisibleDuration and ForwardMessageToDeadLetterQueue.

use std::time::Duration;

use futures_util::future::join_all;
use sprocket_broker::{ExtensionKind, clock};
use sprocket_protocol::{Millis, Name, Need};
use sprocket_settings::BrokerSettings;

use super::call::{Call, Request, Unary, done, refuse, to_consume};
use crate::cluster::Master;
use crate::failure::Result;
use crate::http2::connection::CALL_SIZE;
use crate::messages::handles::Lease;
use crate::proto::*;

const MAX_ACKS: usize = 1024;
/// How long a message stays invisible while it is made a dead letter.
const WHILE_COPYING: Millis = 30_000;

impl Request for AckMessageRequest {
    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        to_consume(&self.group, &self.topic)
    }
}

impl Unary for AckMessageRequest {
    type Response = AckMessageResponse;

    async fn serve(self, call: &Call<'_>) -> Result<AckMessageResponse> {
        if !(1..=MAX_ACKS).contains(&self.entries.len()) {
            return Err(Code::BAD_REQUEST.because(format_args!("acknowledge 1 to {MAX_ACKS} messages at once")));
        }
        let _open = (self.entries.len() > 1)
            .then(|| call.origin.connection.hold(self.entries.len() * CALL_SIZE))
            .transpose()?;
        let names: &(Name, Name) = &(self.group.name.into(), self.topic.name.into());
        let each: Vec<_> = self.entries.into_iter().map(|entry| ack(call, names, entry)).collect();
        let entries = join_all(each).await;
        let status = match entries.iter().all(|entry| entry.status.code == entries[0].status.code) {
            true => entries[0].status.clone(),
            false => Code::MULTIPLE_RESULTS.because("the entries have different results").into(),
        };
        Ok(AckMessageResponse { status, entries })
    }
}

async fn ack(
    Call { front, origin, client, .. }: &Call<'_>,
    (group, topic): &(Name, Name),
    entry: AckEntry,
) -> AckResult {
    let AckEntry { message_id, receipt_handle } = entry;
    let acked = async {
        let lease = Lease::parse(group, topic, &receipt_handle)?;
        front.renewals.settle(client, lease, |lease| async move { front.cluster.ack(origin, &lease).await }).await
    };
    let status = acked.await.map_or_else(|failure| refuse(front, failure), |()| Status::ok());
    AckResult { message_id, receipt_handle, status }
}

impl Request for ChangeInvisibleDurationRequest {
    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        to_consume(&self.group, &self.topic)
    }
}

impl Unary for ChangeInvisibleDurationRequest {
    type Response = ChangeInvisibleDurationResponse;

    async fn serve(self, Call { front, origin, client, .. }: &Call<'_>) -> Result<Self::Response> {
        let invisible_for = check_invisibility(self.invisible_for, Duration::ZERO, &front.host.broker.settings.get())?;
        let lease = Lease::parse(&self.group.name.into(), &self.topic.name.into(), &self.receipt_handle)?;
        let kind = if self.is_suspended { ExtensionKind::Suspension } else { ExtensionKind::Change };
        let extend = |lease| async move { front.cluster.extend(origin, &lease, invisible_for, kind).await };
        Ok(match front.renewals.settle(client, lease, extend).await {
            Ok(lease) => ChangeInvisibleDurationResponse { status: Status::ok(), receipt_handle: lease.handle() },
            // Java's client takes the handle from the response even after a failure.
            Err(failure) => {
                ChangeInvisibleDurationResponse { status: refuse(front, failure), receipt_handle: self.receipt_handle }
            }
        })
    }
}

pub(super) fn check_invisibility(time: Time, least: Duration, settings: &BrokerSettings) -> Result<Millis> {
    let (least, most) = (clock::millis(least), clock::millis(settings.max_invisible_time_mills));
    match time.millis() {
        time if (least..=most).contains(&time) => Ok(time),
        time => Err(Code::ILLEGAL_INVISIBLE_TIME.because(format_args!(
            "the invisible time is {time} ms, but must be {least} to {most}; see minInvisibleTimeMillsForRecv and \
             maxInvisibleTimeMills"
        ))),
    }
}

impl Request for ForwardMessageToDeadLetterQueueRequest {
    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        to_consume(&self.group, &self.topic)
    }
}

impl Unary for ForwardMessageToDeadLetterQueueRequest {
    type Response = StatusResponse;

    async fn serve(self, Call { front, origin, client, .. }: &Call<'_>) -> Result<StatusResponse> {
        let lease = Lease::parse(&self.group.name.into(), &self.topic.name.into(), &self.receipt_handle)?;
        let (cluster, id) = (&front.cluster, &*self.message_id);
        // The handle's log offset is only the client's word, and an empty id would match any message there.
        if id.is_empty() {
            return Err(Code::ILLEGAL_MESSAGE_ID.because("the message's id is missing"));
        }
        let give_up = |lease| async move {
            // This shows that the message is still the consumer's, and keeps it so.
            let lease = &cluster.extend(origin, &lease, WHILE_COPYING, ExtensionKind::Renewal).await?;
            // A new master may lack the copy, so it is asked for both.
            let copy_and_ack = |master: Master| async move {
                master.copy_to_dead_letters(origin, lease, id).await?;
                master.ack(origin, lease).await
            };
            cluster.on_master(origin, lease.place(), copy_and_ack).await
        };
        front.renewals.settle(client, lease, give_up).await.map(|()| done())
    }
}
