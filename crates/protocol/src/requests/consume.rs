//! Requests that read messages, or keep track of how far a group has read.

use crate::content::{content, requests};
use crate::{LogOffset, Millis, QueueOffset};

/// The bits of a pull's system flags.
pub mod pull_flags {
    /// `commit_offset` is to be stored.
    pub const COMMIT: i32 = 0x1;
    /// If there is nothing to read, wait for it.
    pub const HOLD: i32 = 0x2;
    /// Use the pull's own expression, not the one from the group's heartbeats.
    pub const SUBSCRIPTION: i32 = 0x4;
}

requests! {
    PULL_MESSAGE = 11 | LITE_PULL_MESSAGE = 361 => PullMessages<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue: i32 = "queueId",
        offset: i64 = "queueOffset",
        max_messages: i32 = "maxMsgNums",
        system_flags: i32 = "sysFlag",
        commit_offset: i64 = "commitOffset" => -1,
        hold_millis: i64 = "suspendTimeoutMillis" => 0,
        expression: &'a str = "subscription" => "",
        expression_type: &'a str = "expressionType" => "TAG",
        subscription_version: i64 = "subVersion" => 0,
        /// A channel within the topic, which has offsets of its own.
        lite_topic: Option<&'a str> = "liteTopic",
    } -> Pulled<'a>, needs [Subscribe(topic), Join(group)];

    QUERY_CONSUMER_OFFSET = 14 => QueryConsumerOffset<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue: u32 = "queueId",
        zero_if_not_found: bool = "setZeroIfNotFound" => true,
    } -> Offset, needs [Subscribe(topic), Join(group)];

    UPDATE_CONSUMER_OFFSET = 15 => UpdateConsumerOffset<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue: u32 = "queueId",
        offset: i64 = "commitOffset",
    } -> (), needs [Subscribe(topic), Join(group)];

    SEARCH_OFFSET_BY_TIMESTAMP = 29 => SearchOffset<'a> {
        topic: &'a str = "topic",
        queue: u32 = "queueId",
        timestamp: Millis = "timestamp",
        /// `UPPER` for the last message at or before the time; otherwise the first at or after it.
        boundary: Option<&'a str> = "boundaryType",
        lite_topic: Option<&'a str> = "liteTopic",
    } -> Offset, needs [Topic(topic)];

    GET_MAX_OFFSET = 30 => GetMaxOffset<'a> {
        topic: &'a str = "topic",
        queue: u32 = "queueId",
    } -> Offset, needs [Topic(topic)];

    GET_MIN_OFFSET = 31 => GetMinOffset<'a> {
        topic: &'a str = "topic",
        queue: u32 = "queueId",
    } -> Offset, needs [Topic(topic)];

    GET_EARLIEST_MSG_STORETIME = 32 => GetEarliestStoreTime<'a> {
        topic: &'a str = "topic",
        queue: u32 = "queueId",
    } -> Timestamp, needs [Topic(topic)];

    QUERY_MESSAGE = 12 => QueryMessages<'a> {
        topic: &'a str = "topic",
        key: &'a str = "key",
        max_messages: i32 = "maxNum",
        from: Millis = "beginTimestamp",
        until: Millis = "endTimestamp",
        by_unique_key: bool = "_UNIQUE_KEY_QUERY" => false,
        /// `T` if the key is a tag, and `U` for a unique key. `by_unique_key` overrides it.
        index_type: Option<&'a str> = "indexType",
        /// Where the previous page ended, in the terms of Apache's RocksDB index.
        last_key: Option<&'a str> = "lastKey",
    } -> QueryResult, needs [Subscribe(topic)];

    /// Fetches the record at a log offset.
    VIEW_MESSAGE_BY_ID = 33 => ViewMessage {
        offset: i64 = "offset",
    } -> Vec<u8>, needs Record;
}

content! {
    /// Comes with success, and also with the three codes for "nothing found".
    struct Pulled<'a> {
        next_offset: QueueOffset = "nextBeginOffset",
        min_offset: QueueOffset = "minOffset",
        max_offset: QueueOffset = "maxOffset",
        suggested_broker: u64 = "suggestWhichBrokerId",
        ..records: &'a [u8]
    }

    struct Offset {
        offset: QueueOffset = "offset",
    }

    struct Timestamp {
        timestamp: Millis = "timestamp",
    }

    struct QueryResult {
        indexed_until: Millis = "indexLastUpdateTimestamp",
        indexed_through: LogOffset = "indexLastUpdatePhyoffset",
        ..records: Vec<u8>
    }
}
