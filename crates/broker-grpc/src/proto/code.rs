//! The codes in a [`Status`](super::Status).

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub i32);

impl Code {
    pub const OK: Self = Self(20000);
    pub const MULTIPLE_RESULTS: Self = Self(30000);
    pub const BAD_REQUEST: Self = Self(40000);
    pub const ILLEGAL_ACCESS_POINT: Self = Self(40001);
    pub const ILLEGAL_TOPIC: Self = Self(40002);
    pub const ILLEGAL_CONSUMER_GROUP: Self = Self(40003);
    pub const ILLEGAL_MESSAGE_TAG: Self = Self(40004);
    pub const ILLEGAL_MESSAGE_KEY: Self = Self(40005);
    pub const ILLEGAL_MESSAGE_GROUP: Self = Self(40006);
    pub const ILLEGAL_MESSAGE_PROPERTY_KEY: Self = Self(40007);
    pub const INVALID_TRANSACTION_ID: Self = Self(40008);
    pub const ILLEGAL_MESSAGE_ID: Self = Self(40009);
    pub const ILLEGAL_FILTER_EXPRESSION: Self = Self(40010);
    pub const ILLEGAL_INVISIBLE_TIME: Self = Self(40011);
    pub const ILLEGAL_DELIVERY_TIME: Self = Self(40012);
    pub const INVALID_RECEIPT_HANDLE: Self = Self(40013);
    pub const MESSAGE_PROPERTY_CONFLICT_WITH_TYPE: Self = Self(40014);
    pub const UNRECOGNIZED_CLIENT_TYPE: Self = Self(40015);
    pub const MESSAGE_CORRUPTED: Self = Self(40016);
    pub const CLIENT_ID_REQUIRED: Self = Self(40017);
    pub const UNAUTHORIZED: Self = Self(40100);
    pub const FORBIDDEN: Self = Self(40300);
    pub const NOT_FOUND: Self = Self(40400);
    pub const MESSAGE_NOT_FOUND: Self = Self(40401);
    pub const TOPIC_NOT_FOUND: Self = Self(40402);
    pub const CONSUMER_GROUP_NOT_FOUND: Self = Self(40403);
    pub const PAYLOAD_TOO_LARGE: Self = Self(41300);
    pub const MESSAGE_BODY_TOO_LARGE: Self = Self(41301);
    pub const MESSAGE_BODY_EMPTY: Self = Self(41302);
    pub const TOO_MANY_REQUESTS: Self = Self(42900);
    pub const MESSAGE_PROPERTIES_TOO_LARGE: Self = Self(43101);
    pub const INTERNAL_SERVER_ERROR: Self = Self(50001);
    pub const HA_NOT_AVAILABLE: Self = Self(50002);
    pub const PROXY_TIMEOUT: Self = Self(50400);
    pub const MASTER_PERSISTENCE_TIMEOUT: Self = Self(50401);
    pub const SLAVE_PERSISTENCE_TIMEOUT: Self = Self(50402);
    pub const UNSUPPORTED: Self = Self(50500);
}
