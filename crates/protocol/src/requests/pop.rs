//! POP: requests that lease messages to a consumer, and that end or extend those leases.

use crate::bodies::{BatchAcks, LeaseReport};
use crate::content::{content, requests};
use crate::pop::{PopReceipt, TopicMarker, main_topic};
use crate::properties::POP_RECEIPT;
use crate::record::Record;
use crate::{Millis, QueueOffset};

requests! {
    /// The reply also comes with the codes for "nothing found" and "too many".
    POP_MESSAGE = 200_050 => PopMessages<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        /// -1 for any.
        queue: i32 = "queueId",
        max_messages: i32 = "maxMsgNums",
        invisible_millis: i64 = "invisibleTime",
        wait_millis: i64 = "pollTime",
        /// The client's clock, from which Apache measures the wait. 0 stands for the broker's.
        born_at: Millis = "bornTime" => 0,
        /// Where a group with no offset starts: 0 for the first message, and otherwise at the end.
        init_mode: i32 = "initMode",
        expression_type: Option<&'a str> = "expType",
        expression: Option<&'a str> = "exp",
        is_ordered: bool = "order" => false,
        /// An ordered pop that repeats this is given the same messages again.
        attempt_id: Option<&'a str> = "attemptId",
    } -> Popped<'a>, needs [Subscribe(topic), Join(group)];

    ACK_MESSAGE = 200_051 => AckMessage<'a> {
        group: &'a str = "consumerGroup",
        /// See [`PopReceipt::topic`](crate::pop::PopReceipt::topic).
        topic: &'a str = "topic",
        queue: i32 = "queueId",
        offset: i64 = "offset",
        /// A [`PopReceipt`](crate::pop::PopReceipt).
        receipt: &'a str = "extraInfo",
        lite_topic: Option<&'a str> = "liteTopic",
    } -> (), needs [Subscribe(main_topic(topic, group)), Join(group)];

    BATCH_ACK_MESSAGE = 200_151 => AckMessages { ..batch: Option<BatchAcks> } -> (), needs {
        let acks = batch.iter().flat_map(|batch| &batch.acks);
        acks.flat_map(|ack| [Subscribe(&ack.topic), Join(&ack.group)])
    };

    /// Shows what a pop would get, and leases nothing.
    PEEK_MESSAGE = 200_052 => PeekMessages<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue: i32 = "queueId",
        max_messages: i32 = "maxMsgNums",
    } -> Popped<'a>, needs [Subscribe(topic), Join(group)];

    CHANGE_MESSAGE_INVISIBLETIME = 200_053 => ChangeInvisibleTime<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue: i32 = "queueId",
        offset: i64 = "offset",
        receipt: &'a str = "extraInfo",
        /// From now.
        invisible_millis: i64 = "invisibleTime",
        /// The next delivery is not to count as a retry.
        is_suspended: bool = "suspend" => false,
        /// Sprocket's own. With `true` the receipt stays valid, and `suspend` is ignored.
        keeps_receipt: Option<bool> = "keepReceipt",
        lite_topic: Option<&'a str> = "liteTopic",
    } -> InvisibleTimeChanged, needs [Subscribe(main_topic(topic, group)), Join(group)];

    /// Asks whether a pop would get a message, and can wait until it would.
    NOTIFICATION = 200_054 => AwaitMessage<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue: i32 = "queueId",
        wait_millis: i64 = "pollTime",
        born_at: Millis = "bornTime" => 0,
        is_ordered: bool = "order" => false,
        attempt_id: Option<&'a str> = "attemptId",
        expression_type: Option<&'a str> = "expType",
        expression: Option<&'a str> = "exp",
        is_lite_consumer: bool = "isLiteConsumer" => false,
    } -> MessageNotice, needs [Subscribe(topic), Join(group)];

    /// How many pops of a group are waiting for a message.
    POLLING_INFO = 200_055 => CountWaitingPops<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        /// -1 for those that read any queue.
        queue: i32 = "queueId",
    } -> WaitingPops, needs [Topic(topic), Group(group)];

    // Sprocket's own.

    /// The reply is empty unless the group has popped the message and not acknowledged it.
    GET_LEASE = 90_005 => GetLease<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        queue: u32 = "queueId",
        offset: QueueOffset = "offset",
    } -> Option<LeaseReport>, needs [Topic(topic), Group(group)];
}

content! {
    /// [`crate::pop`] has the form of the three lists, and makes receipts of them.
    struct Popped<'a> {
        popped_at: Millis = "popTime",
        invisible_millis: i64 = "invisibleTime",
        revive_queue: i32 = "reviveQid",
        /// How many messages have yet to be popped.
        rest: u64 = "restNum",
        start_offsets: Option<&'a str> = "startOffsetInfo",
        message_offsets: Option<&'a str> = "msgOffsetInfo",
        order_counts: Option<&'a str> = "orderCountInfo",
        ..records: &'a [u8]
    }

    /// The parts of the message's new receipt.
    struct InvisibleTimeChanged {
        popped_at: Millis = "popTime",
        /// From `popped_at`.
        invisible_millis: i64 = "invisibleTime",
        revive_queue: i32 = "reviveQid",
    }

    struct MessageNotice {
        has_message: bool = "hasMsg",
        is_polling_full: bool = "pollingFull" => false,
    }

    struct WaitingPops {
        count: u32 = "pollingNum",
    }
}

impl Popped<'_> {
    /// The receipt for one of its records. `broker` is the name of the broker that sent it.
    pub fn receipt<'r>(&self, record: &Record<'r>, broker: &'r str) -> Option<PopReceipt<'r>> {
        if let Some(own) = record.message.properties.get(POP_RECEIPT) {
            return PopReceipt::parse(own);
        }
        let (marker, queue) = (TopicMarker::of(record.message.topic), record.message.queue);
        let start = QueueOffset(listed(self.start_offsets?, marker, &queue.to_string())?);
        let Self { popped_at, invisible_millis, revive_queue, .. } = *self;
        let offset = record.placement.queue_offset;
        Some(PopReceipt { start, popped_at, invisible_millis, revive_queue, marker, broker, queue, offset })
    }

    /// How often one of its records has been delivered before.
    pub fn redeliveries(&self, Record { message, placement, .. }: &Record<'_>) -> u32 {
        let key = format!("qo{}%{}", message.queue, placement.queue_offset);
        let counted = self.order_counts.and_then(|counts| listed(counts, TopicMarker::of(message.topic), &key));
        counted.unwrap_or(message.reconsume_times.max(0) as u64) as u32
    }
}

fn listed(list: &str, marker: TopicMarker, key: &str) -> Option<u64> {
    list.split(';').find_map(|entry| {
        let mut parts = entry.split(' ');
        (TopicMarker::parse(parts.next()?)? == marker && parts.next()? == key).then(|| parts.next()?.parse().ok())?
    })
}
