//! What passes on a client's telemetry stream.

use super::{Endpoints, FilterExpression, Message, Resource, Status, Time, messages};

pub mod client_type {
    pub const PRODUCER: i32 = 1;
    pub const PUSH_CONSUMER: i32 = 2;
    pub const SIMPLE_CONSUMER: i32 = 3;
    pub const LITE_PUSH_CONSUMER: i32 = 5;
    pub const LITE_SIMPLE_CONSUMER: i32 = 6;
}

messages! {
    /// It has at most one field beside the status.
    TelemetryCommand {
        1 [message, optional] status: Option<Status>,
        2 [message, optional] settings: Option<Settings>,
        5 [message, optional] check_transaction: Option<CheckTransaction>,
    }

    CheckTransaction {
        1 [message, required] message: Message,
        2 [string] transaction_id: String,
    }

    /// A client sends its own, and is sent them back with the server's parts filled in.
    Settings {
        1 [int32, optional] client_type: Option<i32>,
        2 [message, optional] access_point: Option<Endpoints>,
        3 [message, optional] retry_policy: Option<RetryPolicy>,
        4 [message, optional] request_timeout: Option<Time>,
        5 [message, optional] publishing: Option<Publishing>,
        6 [message, optional] subscription: Option<Subscription>,
        7 [message, required] user_agent: UserAgent,
        /// Empty, which tells the client to send no metrics.
        8 [message, required] metrics: (),
    }

    RetryPolicy {
        1 [int32] max_attempts: i32,
        2 [message, optional] exponential: Option<ExponentialBackoff>,
        3 [message, optional] listed: Option<ListedBackoff>,
    }

    ExponentialBackoff {
        1 [message, required] initial: Time,
        2 [message, required] max: Time,
        3 [float] multiplier: f32,
    }

    ListedBackoff {
        1 [message, repeated] delays: Vec<Time>,
    }

    Publishing {
        1 [message, repeated] topics: Vec<Resource>,
        2 [int32] max_body_size: i32,
        3 [bool] validates_message_type: bool,
    }

    Subscription {
        1 [message, required] group: Resource,
        2 [message, repeated] entries: Vec<SubscriptionEntry>,
        3 [bool, optional] is_fifo: Option<bool>,
        4 [int32, optional] batch_size: Option<i32>,
        5 [message, optional] long_polling_timeout: Option<Time>,
        6 [int32, optional] max_lite_topics: Option<i32>,
        7 [int32, optional] max_lite_topic_size: Option<i32>,
    }

    SubscriptionEntry {
        1 [message, required] topic: Resource,
        2 [message, required] filter: FilterExpression,
    }

    UserAgent {
        2 [string] version: String,
    }
}

impl Settings {
    pub(crate) fn is_lite(&self) -> bool {
        matches!(self.client_type, Some(client_type::LITE_PUSH_CONSUMER | client_type::LITE_SIMPLE_CONSUMER))
    }
}
