//! What several calls have in common.

use bytes::Bytes;
use sprocket_protocol::Millis;

use super::{Code, messages};

pub mod message_type {
    pub const NORMAL: i32 = 1;
    pub const FIFO: i32 = 2;
    pub const DELAY: i32 = 3;
    pub const TRANSACTION: i32 = 4;
    pub const LITE: i32 = 5;
    pub const PRIORITY: i32 = 6;
}

pub mod encoding {
    pub const IDENTITY: i32 = 1;
    /// Clients mean any kind of compression by it.
    pub const GZIP: i32 = 2;
}

messages! {
    Status {
        1 [int32] code: i32,
        2 [string] message: String,
    }

    /// A timestamp or a duration.
    #[derive(Copy)]
    Time {
        1 [int64] seconds: i64,
        2 [int32] nanos: i32,
    }

    /// A topic or a group. As by Apache, the namespace is ignored.
    Resource {
        1 [string] namespace: String,
        2 [string] name: String,
    }

    FilterExpression {
        1 [int32] kind: i32,
        2 [string] expression: String,
    }

    Address {
        1 [string] host: String,
        2 [int32] port: i32,
    }

    Endpoints {
        /// 1 for IPv4, 2 for IPv6 and 3 for a name.
        1 [int32] scheme: i32,
        2 [message, repeated] addresses: Vec<Address>,
    }

    /// Its id is always that of a master, which is 0.
    Broker {
        1 [string] name: String,
        3 [message, optional] endpoints: Option<Endpoints>,
    }

    MessageQueue {
        1 [message, required] topic: Resource,
        2 [int32] id: i32,
        /// 1 for none, 2 to read, 3 to write and 4 for both.
        3 [int32] permission: i32,
        4 [message, required] broker: Broker,
        5 [int32, repeated] accepted_types: Vec<i32>,
    }

    Digest {
        1 [int32] kind: i32,
        2 [string] checksum: String,
    }

    /// An entry of a map.
    Property {
        1 [string] name: String,
        2 [string] value: String,
    }

    DeadLetterOrigin {
        1 [string] topic: String,
        2 [string] message_id: String,
    }

    SystemProperties {
        1 [string, optional] tag: Option<String>,
        2 [string, repeated] keys: Vec<String>,
        3 [string] message_id: String,
        4 [message, optional] body_digest: Option<Digest>,
        5 [int32] body_encoding: i32,
        6 [int32] message_type: i32,
        7 [message, optional] born_at: Option<Time>,
        8 [string] born_host: String,
        9 [message, optional] stored_at: Option<Time>,
        10 [string] store_host: String,
        11 [message, optional] deliver_at: Option<Time>,
        12 [string, optional] receipt_handle: Option<String>,
        13 [int32] queue_id: i32,
        14 [int64, optional] queue_offset: Option<i64>,
        16 [int32, optional] delivery_attempt: Option<i32>,
        17 [string, optional] message_group: Option<String>,
        18 [string, optional] trace_context: Option<String>,
        /// How long a transaction is left alone before its first check-back.
        19 [message, optional] check_immunity: Option<Time>,
        20 [message, optional] dead_letter_origin: Option<DeadLetterOrigin>,
        21 [string, optional] lite_topic: Option<String>,
        22 [int32, optional] priority: Option<i32>,
    }

    Message {
        1 [message, required] topic: Resource,
        2 [message, repeated] user_properties: Vec<Property>,
        3 [message, required] system_properties: SystemProperties,
        4 [bytes = "bytes"] body: Bytes,
    }
}

impl Status {
    pub fn ok() -> Self {
        Self { code: Code::OK.0, message: "OK".into() }
    }
}

impl Time {
    pub fn from_millis(millis: Millis) -> Self {
        Self { seconds: millis.div_euclid(1000), nanos: millis.rem_euclid(1000) as i32 * 1_000_000 }
    }

    pub fn millis(self) -> Millis {
        self.seconds.saturating_mul(1000).saturating_add((self.nanos / 1_000_000).into())
    }
}

impl Resource {
    pub fn named(name: &str) -> Self {
        Self { namespace: String::new(), name: name.into() }
    }
}

impl FilterExpression {
    pub const SQL: i32 = 2;

    /// Its kind as remoting names that, and the expression.
    pub(crate) fn parts(&self) -> (&str, &str) {
        match self.kind {
            Self::SQL => ("SQL92", &self.expression),
            _ if self.expression.is_empty() => ("TAG", "*"),
            _ => ("TAG", &self.expression),
        }
    }
}

impl Digest {
    pub const CRC32: i32 = 1;
    pub const MD5: i32 = 2;
}
