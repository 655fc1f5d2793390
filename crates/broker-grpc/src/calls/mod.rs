//! Which path is which call.

mod call;
mod delivery;
mod leases;
mod receive;
mod routes;
mod send;
mod telemetry;

use std::sync::Arc;

use sprocket_remoting::Task;

use self::call::{Call, Unary, refuse};
use crate::failure::Result;
use crate::front_end::FrontEnd;
use crate::http2::connection::Connection;
use crate::http2::metadata::Metadata;
use crate::http2::replies::{GrpcCode, Messages, Replies};
use crate::http2::requests::Requests;
use crate::proto::*;

pub(crate) fn start<'a>(
    front: &'a FrontEnd,
    connection: &'a Arc<Connection>,
    metadata: &Metadata,
    requests: Requests<'a>,
    mut replies: Replies,
) -> Task<'a> {
    let call = Call::new(front, connection, metadata);
    macro_rules! unary {
        ($request:ty) => {
            Box::pin(unary::<$request>(front, call, requests, replies))
        };
    }
    match metadata.path().strip_prefix(SERVICE).unwrap_or_default() {
        "SendMessage" => unary!(SendMessageRequest),
        "AckMessage" => unary!(AckMessageRequest),
        "ReceiveMessage" => Box::pin(receive::serve(front, call, requests, replies)),
        "ChangeInvisibleDuration" => unary!(ChangeInvisibleDurationRequest),
        "ForwardMessageToDeadLetterQueue" => unary!(ForwardMessageToDeadLetterQueueRequest),
        "EndTransaction" => unary!(EndTransactionRequest),
        "RecallMessage" => unary!(RecallMessageRequest),
        "QueryRoute" => unary!(QueryRouteRequest),
        "QueryAssignment" => unary!(QueryAssignmentRequest),
        "Telemetry" => Box::pin(telemetry::serve(front, metadata.language(), call, requests, replies)),
        "Heartbeat" => unary!(HeartbeatRequest),
        "NotifyClientTermination" => unary!(NotifyClientTerminationRequest),
        "SyncLiteSubscription" => unary!(SyncLiteSubscriptionRequest),
        _ => {
            replies.fail(GrpcCode::Unimplemented, "Sprocket does not serve this call");
            Box::pin(async {})
        }
    }
}

async fn unary<R: Unary>(front: &FrontEnd, call: Result<Call<'_>>, requests: Requests<'_>, mut replies: Replies) {
    let served = async {
        let call = call?;
        let (request, _memory) = call.read::<R>(requests).await?;
        request.serve(&call).await
    };
    let reply = match served.await {
        Ok(response) => Messages::of(&response),
        Err(failure) => Messages::of(&StatusResponse { status: refuse(front, failure) }),
    };
    replies.send(reply);
    replies.finish();
}
