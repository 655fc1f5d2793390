//! The calls' requests and responses.

use super::{Endpoints, FilterExpression, Message, MessageQueue, Resource, Status, Time, messages};

/// The start of every call's path.
pub const SERVICE: &str = "/apache.rocketmq.v2.MessagingService/";

messages! {
    /// Every response begins like this, so it can refuse any call.
    StatusResponse {
        1 [message, required] status: Status,
    }

    QueryRouteRequest {
        1 [message, required] topic: Resource,
        2 [message, required] endpoints: Endpoints,
    }

    QueryRouteResponse {
        1 [message, required] status: Status,
        2 [message, repeated] queues: Vec<MessageQueue>,
    }

    QueryAssignmentRequest {
        1 [message, required] topic: Resource,
        2 [message, required] group: Resource,
        3 [message, required] endpoints: Endpoints,
    }

    QueryAssignmentResponse {
        1 [message, required] status: Status,
        2 [message, repeated] assignments: Vec<Assignment>,
    }

    Assignment {
        1 [message, required] queue: MessageQueue,
    }

    HeartbeatRequest {
        1 [message, optional] group: Option<Resource>,
    }

    NotifyClientTerminationRequest {
        1 [message, optional] group: Option<Resource>,
    }

    SendMessageRequest {
        1 [message, repeated] messages: Vec<Message>,
    }

    /// A send, read so that it takes no memory.
    SendCount {
        1 [message, repeated] messages: Vec<()>,
    }

    /// The same with only the bodies.
    SendBodies {
        1 [message, repeated] messages: Vec<MessageBody>,
    }

    MessageBody {
        4 [bytes = "bytes"] body: bytes::Bytes,
    }

    SendMessageResponse {
        1 [message, required] status: Status,
        2 [message, repeated] entries: Vec<SendResult>,
    }

    SendResult {
        1 [message, required] status: Status,
        2 [string] message_id: String,
        3 [string] transaction_id: String,
        4 [int64] offset: i64,
        5 [string] recall_handle: String,
    }

    EndTransactionRequest {
        1 [message, required] topic: Resource,
        2 [string] message_id: String,
        3 [string] transaction_id: String,
        /// 1 to commit and 2 to roll back. 0 says that the producer does not know yet.
        4 [int32] resolution: i32,
        /// 2 in answer to a check-back.
        5 [int32] source: i32,
    }

    RecallMessageRequest {
        1 [message, required] topic: Resource,
        2 [string] recall_handle: String,
    }

    RecallMessageResponse {
        1 [message, required] status: Status,
        2 [string] message_id: String,
    }

    ReceiveMessageRequest {
        1 [message, required] group: Resource,
        2 [message, required] queue: MessageQueue,
        3 [message, required] filter: FilterExpression,
        4 [int32] batch_size: i32,
        5 [message, optional] invisible_for: Option<Time>,
        6 [bool] is_renewed: bool,
        7 [message, optional] long_polling_timeout: Option<Time>,
        8 [string, optional] attempt_id: Option<String>,
    }

    /// Each has one of its fields: first the status, then the messages, and last the time.
    ReceiveMessageResponse {
        1 [message, optional] status: Option<Status>,
        2 [message, optional] message: Option<Message>,
        3 [message, optional] delivered_at: Option<Time>,
    }

    AckMessageRequest {
        1 [message, required] group: Resource,
        2 [message, required] topic: Resource,
        3 [message, repeated] entries: Vec<AckEntry>,
    }

    AckEntry {
        1 [string] message_id: String,
        2 [string] receipt_handle: String,
    }

    AckMessageResponse {
        1 [message, required] status: Status,
        2 [message, repeated] entries: Vec<AckResult>,
    }

    AckResult {
        1 [string] message_id: String,
        2 [string] receipt_handle: String,
        3 [message, required] status: Status,
    }

    ChangeInvisibleDurationRequest {
        1 [message, required] group: Resource,
        2 [message, required] topic: Resource,
        3 [string] receipt_handle: String,
        4 [message, required] invisible_for: Time,
        7 [bool] is_suspended: bool,
    }

    ChangeInvisibleDurationResponse {
        1 [message, required] status: Status,
        2 [string] receipt_handle: String,
    }

    ForwardMessageToDeadLetterQueueRequest {
        1 [message, required] group: Resource,
        2 [message, required] topic: Resource,
        3 [string] receipt_handle: String,
        4 [string] message_id: String,
    }

    SyncLiteSubscriptionRequest {
        2 [message, required] topic: Resource,
        3 [message, required] group: Resource,
    }
}
