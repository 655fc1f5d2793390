//! A message on its way to the application.

use std::sync::Arc;

use bytes::Bytes;
use sprocket_protocol::record::Record;

use super::progress::Ticket;
use super::queue::Queue;
use crate::Error;
use crate::compression::original_body;

/// The system flags of a whole batch in one record, which only Apache 5's batch queues hold.
const UNSPLIT_BATCH: i32 = 0xC0;

/// A pulled message. Its body stays compressed until the application asks for it.
pub(super) struct Fetched {
    queue: Arc<Queue>,
    ticket: Ticket,
    system_flags: i32,
    stored_body: Bytes,
}

impl Fetched {
    /// `record` lies in `reply`.
    pub(super) fn new(queue: Arc<Queue>, ticket: Ticket, record: &Record<'_>, reply: &Bytes) -> Self {
        let stored_body = reply.slice_ref(record.message.body.bytes);
        Self { queue, ticket, system_flags: record.message.system_flags, stored_body }
    }

    /// Not if its queue has since gone to another member, or been reset.
    pub(super) fn is_wanted(&self) -> bool {
        self.queue.honours(self.ticket)
    }

    pub(super) fn open(self) -> Result<Delivery, Error> {
        let Self { queue, ticket, system_flags, stored_body } = self;
        if system_flags & UNSPLIT_BATCH == UNSPLIT_BATCH {
            return Err(queue.unreadable(ticket.offset, "batch queues are not supported"));
        }
        match original_body(system_flags, stored_body) {
            Ok(body) => Ok(Delivery { queue, ticket, body }),
            Err(cause) => Err(queue.unreadable(ticket.offset, format_args!("it does not decompress ({cause})"))),
        }
    }
}

/// A received message. Unless it is acknowledged, whichever member next takes its queue receives it again.
#[must_use = "the group's offset stays at this message until it is acknowledged"]
pub struct Delivery {
    queue: Arc<Queue>,
    ticket: Ticket,
    body: Bytes,
}

impl Delivery {
    /// The body as it was sent, decompressed if need be.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// Marks the message as done. That is committed about once a second, and when the consumer stops.
    pub fn acknowledge(self) {
        self.queue.acknowledge(self.ticket);
    }
}
