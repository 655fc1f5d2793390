//! Telemetry, Heartbeat and NotifyClientTermination. A client is a member of its groups while its telemetry stream is open.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use sprocket_protocol::{Language, Need};

use super::call::{Call, Request, Unary, done, refuse, to_consume};
use crate::clients::membership::Membership;
use crate::clients::session::Session;
use crate::clients::{heartbeats, settings};
use crate::failure::{Failure, Result};
use crate::front_end::FrontEnd;
use crate::http2::replies::{GrpcCode, Messages, Replies};
use crate::http2::requests::Requests;
use crate::http2::streams::STREAM_WINDOW;
use crate::proto::*;

impl Request for TelemetryCommand {
    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        let published = self.settings.iter().flat_map(|it| &it.publishing).flat_map(|it| &it.topics);
        let subscriptions = self.settings.iter().flat_map(|it| &it.subscription);
        let subscribed =
            subscriptions.clone().flat_map(|it| &it.entries).map(|entry| Need::Subscribe(&entry.topic.name));
        let groups = subscriptions.map(|it| Need::Join(&it.group.name));
        published.map(|topic| Need::Publish(&topic.name)).chain(subscribed).chain(groups)
    }
}

pub(super) async fn serve(
    front: &FrontEnd,
    language: Language,
    call: Result<Call<'_>>,
    requests: Requests<'_>,
    mut replies: Replies,
) {
    let call = match call {
        Ok(call) => call,
        Err(failure) => return fail(front, language, &mut replies, failure),
    };
    let broker = &front.host.broker;
    let session = Session::new(front.new_connection_id(), &call.origin, language, broker, replies);
    let session = front.sessions.open(&call.client, session, broker);
    let ended = tokio::select! {
        biased;
        ended = answer_commands(&call, &session, requests) => ended,
        failure = heartbeats::keep_up(&front.cluster, &call.origin, &session) => Err(failure),
    };
    let replies = &mut *session.replies.lock();
    match ended {
        Ok(()) => replies.finish(),
        Err(failure) => fail(front, language, replies, failure),
    }
}

async fn answer_commands(call: &Call<'_>, session: &Arc<Session>, requests: Requests<'_>) -> Result<()> {
    // The latest settings are kept, and so go on counting.
    let mut _memory = None;
    while let Some((bytes, memory)) = requests.next(TelemetryCommand::MAX_SIZE).await? {
        // The other commands answer questions that are never put.
        let Some(given) = call.decode::<TelemetryCommand>(bytes)?.settings.map(Box::new) else { continue };
        _memory = Some(memory);
        Box::pin(answer_settings(call, session, given)).await?;
        // Many may have arrived at once.
        tokio::task::yield_now().await;
    }
    Ok(())
}

async fn answer_settings(call: &Call<'_>, session: &Arc<Session>, given: Box<Settings>) -> Result<()> {
    // The stream is not read meanwhile.
    let _unread = call.origin.connection.hold(STREAM_WINDOW)?;
    session.is_lite.store(given.is_lite(), Ordering::Relaxed);
    session.join(Membership::of(&call.client.id, call.language, &given)?, &call.front.host.broker)?;
    let settings = Some(settings::complete(&call.front.cluster, &call.origin, call.language, *given).await?);
    session
        .push(&TelemetryCommand { status: Some(Status::ok()), settings, check_transaction: None })
        .map_err(Failure::unavailable)
}

/// Most clients notice only a failure of the call itself. Node.js's notices only a command's status, and can die of the other.
fn fail(front: &FrontEnd, language: Language, replies: &mut Replies, failure: Failure) {
    let code = match failure.code {
        Code::UNAUTHORIZED | Code::FORBIDDEN => GrpcCode::PermissionDenied,
        Code(40000..42000) => GrpcCode::InvalidArgument,
        _ => GrpcCode::Unavailable,
    };
    // A stream that breaks is no refusal.
    let status = if replies.is_gone() { failure.into() } else { refuse(front, failure) };
    if language == Language::NodeJs {
        replies.send(Messages::of(&StatusResponse { status }));
        replies.finish();
    } else {
        replies.fail(code, &status.message);
    }
}

fn to_join(group: &Option<Resource>) -> impl Iterator<Item = Need<'_>> {
    group.iter().filter(|group| !group.name.is_empty()).map(|group| Need::Join(&group.name))
}

impl Request for HeartbeatRequest {
    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        to_join(&self.group)
    }
}

impl Unary for HeartbeatRequest {
    type Response = StatusResponse;

    async fn serve(self, Call { front, origin, client, .. }: &Call<'_>) -> Result<StatusResponse> {
        front.renewals.note_alive(client, origin);
        let unknown = || Code::UNRECOGNIZED_CLIENT_TYPE.because("this client has no telemetry stream to this broker");
        // A proxy may have given that stream a connection of its own.
        front.sessions.get(client).ok_or_else(unknown)?.connection.note_activity();
        Ok(done())
    }
}

impl Request for NotifyClientTerminationRequest {
    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        to_join(&self.group)
    }
}

impl Unary for NotifyClientTerminationRequest {
    type Response = StatusResponse;

    async fn serve(self, Call { front, client, .. }: &Call<'_>) -> Result<StatusResponse> {
        front.renewals.note_terminated(client);
        front.sessions.get(client).inspect(|session| session.leave(&front.host.broker));
        Ok(done())
    }
}

impl Request for SyncLiteSubscriptionRequest {
    fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        to_consume(&self.group, &self.topic)
    }
}

impl Unary for SyncLiteSubscriptionRequest {
    type Response = StatusResponse;

    async fn serve(self, _: &Call<'_>) -> Result<StatusResponse> {
        Err(Failure::lite_topics())
    }
}
