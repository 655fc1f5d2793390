//! Between the protocol's messages and the log's. The properties are those that Apache's proxy stores.

pub(crate) mod gzip;
pub(crate) mod handles;
pub(crate) mod incoming;
pub(crate) mod outgoing;
pub(crate) mod topic_type;

use sprocket_protocol::properties::*;

/// Whether a property is RocketMQ's own. A producer may not set it, and a consumer does not get it among the user's.
fn is_reserved(name: &str) -> bool {
    #[rustfmt::skip]
    let is_reserved = matches!(name,
        TAGS | KEYS | UNIQUE_KEY | CLUSTER | REGION | TRACE_ON | POP_RECEIPT | BORN_HOST | BORN_AT | CHECKSUM | SOURCE
        | REAL_TOPIC | REAL_QUEUE | RETRY_TOPIC | ORIGIN_MESSAGE_ID | TRANSACTIONAL | PRODUCER_GROUP
        | SHARDING_KEY | PRIORITY | LITE_TOPIC
        | DELAY_LEVEL | TIMER_DELAY_SECONDS | TIMER_DELAY_MILLIS | TIMER_DELIVER_AT | TIMER_DUE | TIMER_CANCELS
        | REPLY_TO_CLIENT | CORRELATION_ID | REQUEST_LIFETIME | MESSAGE_TYPE | PUSH_REPLY_TIME
        // Only Apache's servers and clients use the rest.
        | "TIMER_ENQUEUE_MS" | "TIMER_DEQUEUE_MS" | "TIMER_ROLL_TIMES" | "TIMER_DELAY_LEVEL" | "ARRIVE_TIME"
        | "WAIT" | "MIN_OFFSET" | "MAX_OFFSET" | "RECONSUME_TIME" | "MAX_RECONSUME_TIMES" | "CONSUME_START_TIME"
        | "POP_CK_OFFSET" | "1ST_POP_TIME" | "DLQ_ORIGIN_TOPIC" | "DLQ_ORIGIN_MESSAGE_ID" | "TRAN_PREPARED_QUEUE_OFFSET"
        | "BUYER_ID" | "TRANSFER_FLAG" | "CORRECTION_FLAG" | "MQ2_FLAG" | "DUP_INFO" | "EXTEND_UNIQ_INFO"
        | "INSTANCE_ID" | "INNER_MULTI_QUEUE_OFFSET"
    );
    is_reserved
}
