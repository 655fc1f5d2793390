//! Requests that store a message, or decide what becomes of one.

use crate::content::{content, requests};
use crate::{LogOffset, MessageIds, Millis, QueueOffset};

requests! {
    /// Stores one message or a batch. `SEND_MESSAGE` and `SEND_REPLY_MESSAGE` spell the fields' names out.
    SEND_MESSAGE_V2 = 310
    | SEND_MESSAGE = 10
    | SEND_BATCH_MESSAGE = 320
    | SEND_REPLY_MESSAGE = 324
    | SEND_REPLY_MESSAGE_V2 = 325 => SendMessage<'a> {
        producer_group: &'a str = "a" | "producerGroup" => "",
        topic: &'a str = "b" | "topic",
        /// The topic to copy if `topic` does not exist yet.
        default_topic: &'a str = "c" | "defaultTopic" => "",
        default_topic_queues: i32 = "d" | "defaultTopicQueueNums" => 4,
        /// Negative for any queue.
        queue: i32 = "e" | "queueId",
        system_flags: i32 = "f" | "sysFlag" => 0,
        born_at: Millis = "g" | "bornTimestamp",
        flag: i32 = "h" | "flag" => 0,
        properties: &'a str = "i" | "properties" => "",
        reconsume_times: Option<i32> = "j" | "reconsumeTimes",
        max_reconsume_times: Option<i32> = "l" | "maxReconsumeTimes",
        /// This decides whether the body is a batch, whatever the code.
        batch: bool = "m" | "batch" => false,
        ..body: &'a [u8]
    } -> SendReceipt<'a>, needs [Publish(topic)];

    /// A consumer hands back a message that it could not process.
    CONSUMER_SEND_MSG_BACK = 36 => SendBack<'a> {
        group: &'a str = "group",
        offset: LogOffset = "offset",
        /// 0 lets the broker choose; negative asks for the dead-letter queue.
        delay_level: i32 = "delayLevel",
        max_reconsume_times: Option<i32> = "maxReconsumeTimes",
        /// Unused, but Apache 5 stores no dead letter without it.
        topic: &'a str = "originTopic" => "",
        /// The message's unique key, or its offset id if it has none. C++ clients leave it out.
        id: Option<&'a str> = "originMsgId",
    } -> (), needs [Join(group), Record];

    END_TRANSACTION = 37 => EndTransaction<'a> {
        producer_group: &'a str = "producerGroup",
        half_queue_offset: QueueOffset = "tranStateTableOffset",
        half_log_offset: LogOffset = "commitLogOffset",
        /// The transaction bits of a record's system flags, or 0 for "not known yet".
        decision: i32 = "commitOrRollback",
        /// Only Apache reads these three.
        topic: &'a str = "topic" => "",
        unique_key: &'a str = "msgId" => "",
        answers_check: bool = "fromTransactionCheck" => false,
    } -> (), needs Record;

    /// The broker asks a producer what became of a transaction. The body is its half message.
    CHECK_TRANSACTION_STATE = 39 => CheckTransaction<'a> {
        topic: &'a str = "topic" => "",
        broker_name: &'a str = "bname" => "",
        half_queue_offset: QueueOffset = "tranStateTableOffset",
        half_log_offset: LogOffset = "commitLogOffset",
        unique_key: &'a str = "msgId",
        transaction_id: &'a str = "transactionId",
        offset_message_id: &'a str = "offsetMsgId",
        ..record: &'a [u8]
    } -> (), needs Admin;

    /// Takes back a timer message that is not due yet.
    RECALL_MESSAGE = 370 => RecallMessage<'a> {
        topic: &'a str = "topic",
        handle: &'a str = "recallHandle",
    } -> Recalled, needs [Publish(topic)];

    /// The broker hands a reply to the producer that is waiting for it.
    PUSH_REPLY_MESSAGE_TO_CLIENT = 326 => PushReply<'a> {
        producer_group: &'a str = "producerGroup",
        topic: &'a str = "topic",
        default_topic: &'a str = "defaultTopic",
        default_topic_queues: i32 = "defaultTopicQueueNums",
        queue: i32 = "queueId",
        system_flags: i32 = "sysFlag",
        born_at: Millis = "bornTimestamp",
        flag: i32 = "flag",
        properties: &'a str = "properties",
        reconsume_times: i32 = "reconsumeTimes",
        unit_mode: bool = "unitMode",
        born_on: &'a str = "bornHost",
        stored_on: &'a str = "storeHost",
        stored_at: Millis = "storeTimestamp",
        ..body: &'a [u8]
    } -> (), needs Admin;
}

content! {
    struct SendReceipt<'a> {
        ids: MessageIds = "msgId",
        queue: u32 = "queueId",
        /// Of the first message. For one that is held back, its place in the holding queue.
        queue_offset: QueueOffset = "queueOffset",
        unique_key: Option<&'a str> = "transactionId",
        recall_handle: Option<&'a str> = "recallHandle",
        region: &'a str = "MSG_REGION" => "",
        trace_on: bool = "TRACE_ON" => true,
    }

    /// The answer to a reply that was handed over but not stored.
    struct UnstoredReceipt<'a> {
        id: &'a str = "msgId",
        queue: u32 = "queueId",
        queue_offset: QueueOffset = "queueOffset",
    }

    struct Recalled {
        unique_key: String = "msgId",
        region: String = "MSG_REGION" => String::new(),
    }
}
