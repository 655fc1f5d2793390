//! The reply to a pop, a peek or a notification.

use std::sync::Arc;

use bytes::Bytes;
use sprocket_broker::{ErrorKind, PopPurpose, PopResponder, PopResult, Writer};
use sprocket_protocol::pop::{ORDERED, PopLists, PopReceipt, TopicMarker};
use sprocket_protocol::properties::POP_RECEIPT;
use sprocket_protocol::record::{MAX_PROPERTIES_SIZE, Message, Record, RecordCrc};
use sprocket_protocol::requests::{MessageNotice, Popped};
use sprocket_protocol::{Name, Status};
use sprocket_store::PoppedMessage;

use crate::held_replies::HeldFrames;
use crate::reply_limits::LimitedReply;
use crate::sendfile;
use crate::status::refusal;

/// With its name, and the longest that a broker can have.
const MAX_RECEIPT_SIZE: usize = 384;

pub(super) struct PopContext {
    pub(super) writer: Arc<Writer<HeldFrames>>,
    pub(super) broker: Name,
    pub(super) purpose: PopPurpose,
    pub(super) is_ordered: bool,
}

impl PopResponder for LimitedReply<PopContext> {
    fn answer(self: Box<Self>, result: sprocket_broker::Result<PopResult>) {
        let Self { responder, store, context, .. } = *self;
        // Clients read the fields of a reply that says "too many" too.
        let (result, too_many) = match result {
            Ok(result) => (result, None),
            Err(error) if error.kind == ErrorKind::TooManyPops => (PopResult::default(), Some(refusal(error))),
            Err(error) => return responder.refuse(&refusal(error)),
        };
        let (invisible_millis, if_none) = match context.purpose {
            PopPurpose::Lease { invisible_for } => (invisible_for, Status::POLLING_TIMEOUT),
            PopPurpose::Peek => (0, Status::PULL_NOT_FOUND),
            PopPurpose::Notice => {
                let notice = MessageNotice { has_message: result.has_message, is_polling_full: too_many.is_some() };
                return responder.answer(Ok(notice));
            }
        };
        let mut reply = Popped {
            popped_at: if context.purpose == PopPurpose::Peek { 0 } else { result.popped_at },
            invisible_millis,
            revive_queue: if context.is_ordered { ORDERED } else { 0 },
            rest: result.unseen,
            start_offsets: None,
            message_offsets: None,
            order_counts: None,
            records: &[],
        };
        if let Some(too_many) = too_many {
            responder.peer().note_refusal(too_many.status);
            return responder.answer_with(too_many.status, &too_many.remark, &reply, Vec::new());
        }
        let lists = context.lists(&result.messages);
        if context.purpose != PopPurpose::Peek {
            (reply.start_offsets, reply.message_offsets) = (Some(&*lists.start_offsets), Some(&*lists.message_offsets));
            reply.order_counts = context.is_ordered.then_some(&lists.order_counts);
        }
        let are_as_stored = result.messages.iter().all(|message| message.is_as_stored && !context.marks(message));
        let records: Vec<_> = result.messages.into_iter().map(|message| context.record(message, &reply)).collect();
        if records.is_empty() {
            responder.answer_with(if_none, "NO_MESSAGE_IN_QUEUE", &reply, records);
        } else if result.needs_verdict {
            let reply = Popped { records: &records.concat(), ..reply };
            context.writer.hold_for_change(|held| held.hold_pop(responder, &reply));
        } else {
            let zero_copy = |record: &[u8]| are_as_stored.then(|| sendfile::zero_copy(&store, record))?;
            responder.answer_zero_copy(Status::SUCCESS, "FOUND", &reply, records, zero_copy);
        }
    }
}

impl PopContext {
    /// Whether the record itself must say that it is delivered again. An ordered pop says so in a list.
    fn marks(&self, message: &PoppedMessage) -> bool {
        message.redeliveries > 0 && !self.is_ordered
    }

    /// Properties have a limit, which a record that is near it cannot add to.
    fn brings_receipt(&self, message: &PoppedMessage) -> bool {
        let has_room = |record: Record<'_>| record.message.properties.0.len() + MAX_RECEIPT_SIZE <= MAX_PROPERTIES_SIZE;
        self.marks(message) && self.purpose != PopPurpose::Peek && Record::parse(&message.record).is_ok_and(has_room)
    }

    fn lists(&self, messages: &[PoppedMessage]) -> PopLists {
        let (mut lists, queue_of) = (PopLists::default(), |it: &PoppedMessage| (TopicMarker::of(&it.topic), it.queue));
        let mut queues: Vec<_> = Vec::new();
        for queue in messages
            .chunk_by(|one, next| one.queue == next.queue && one.topic == next.topic)
            .map(|run| queue_of(&run[0]))
        {
            queues.extend((!queues.contains(&queue)).then_some(queue));
        }
        for queue in queues {
            let own = messages.iter().filter(|message| queue_of(message) == queue);
            // A batch of acks has a bit for each offset from the start, and a redelivered message may lie far back.
            let start =
                own.clone().map(|message| (self.brings_receipt(message), message.offset)).min().unwrap_or_default().1;
            lists.add_queue(queue, start, own.map(|message| (message.offset, message.redeliveries.into())));
        }
        lists
    }

    /// A redelivered message has its count raised and brings its own receipt, as Apache's copies do.
    fn record(&self, popped: PoppedMessage, reply: &Popped<'_>) -> Bytes {
        let Some(Record { message, placement, .. }) =
            self.marks(&popped).then(|| Record::parse(&popped.record).ok()).flatten()
        else {
            return popped.record;
        };
        let &Popped { popped_at, invisible_millis, revive_queue, .. } = reply;
        let &PoppedMessage { ref topic, queue, offset, redeliveries, .. } = &popped;
        let (marker, broker) = (TopicMarker::of(topic), &*self.broker);
        let (mut properties, mut bytes) = (message.properties.without(&[]), Vec::new());
        if self.brings_receipt(&popped) {
            let receipt =
                PopReceipt { start: offset, popped_at, invisible_millis, revive_queue, marker, broker, queue, offset };
            properties = properties.with(POP_RECEIPT, receipt);
        }
        let reconsume_times = message.reconsume_times.saturating_add(redeliveries.into());
        Message { properties: properties.view(), reconsume_times, ..message }.encode(
            placement,
            RecordCrc::Absent,
            &mut bytes,
        );
        bytes.into()
    }
}
