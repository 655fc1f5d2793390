//! A message as a broker has stored it.

use std::fmt::Display;
use std::time::SystemTime;

use bytes::Bytes;
use sprocket_protocol::bodies::MessageQueue;
use sprocket_protocol::properties::{CHECKSUM, KEYS, Properties, SOURCE, TAGS, UNIQUE_KEY};
use sprocket_protocol::record::Record;
use sprocket_protocol::{MessageId, Millis, Name, QueueOffset};

use crate::compression::original_body;
use crate::{Error, Queue, clock};

/// The system flags of a whole batch in one record, which only Apache 5's batch queues hold.
const UNSPLIT_BATCH: i32 = 0xC0;

/// A message that came from a broker. A clone shares the body.
#[derive(Clone, Debug)]
pub struct Received {
    pub(crate) queue: Queue,
    pub(crate) offset: QueueOffset,
    pub(crate) topic: Name,
    pub(crate) retries: u32,
    pub(crate) stored_as: MessageId,
    id: Box<str>,
    system_flags: i32,
    stored_body: Bytes,
    body: Bytes,
    properties: Box<str>,
    flag: i32,
    born_at: Millis,
    stored_at: Millis,
}

impl Received {
    pub(crate) fn decode(broker_name: &Name, record: &Record<'_>) -> Result<Self, Error> {
        let (topic, queue_id) = (record.message.topic.into(), record.message.queue);
        let queue = Queue(MessageQueue { broker_name: broker_name.clone(), queue_id, topic });
        let mut message = Self::as_stored(queue, record, Bytes::copy_from_slice(record.message.body.bytes));
        message.unpack().map(|()| message)
    }

    /// Not for an application to see until it is [unpacked](Self::unpack).
    pub(crate) fn as_stored(queue: Queue, record: &Record<'_>, stored_body: Bytes) -> Self {
        let Record { message, placement, .. } = record;
        Self {
            topic: queue.0.topic.clone(),
            queue,
            offset: placement.queue_offset,
            retries: message.reconsume_times.max(0) as u32,
            stored_as: record.id(),
            id: message.properties.get(UNIQUE_KEY).map_or_else(|| record.id().to_string().into(), Box::from),
            system_flags: message.system_flags,
            stored_body,
            body: Bytes::new(),
            properties: message.properties.0.into(),
            flag: message.flag,
            born_at: message.born_at,
            stored_at: placement.stored_at,
        }
    }

    pub(crate) fn unpack(&mut self) -> Result<(), Error> {
        let unreadable = |reason: &dyn Display| Error::unreadable(&self.queue, self.offset, reason);
        if self.system_flags & UNSPLIT_BATCH == UNSPLIT_BATCH {
            return Err(unreadable(&"batch queues are not supported"));
        }
        self.body = original_body(self.system_flags, self.stored_body.clone())
            .map_err(|cause| unreadable(&format_args!("it does not decompress ({cause})")))?;
        Ok(())
    }

    /// A copy that takes no more memory than it did when it was pulled.
    pub(crate) fn packed(&self) -> Self {
        Self { body: Bytes::new(), ..self.clone() }
    }

    /// The id that its producer gave it. Duplicates and retries have the same one.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The id of this stored copy: a broker's address and a place in its log.
    pub fn offset_id(&self) -> String {
        self.stored_as.to_string()
    }

    /// The topic that it was sent to, even if it has come back through the group's retry topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The body as it was sent, decompressed if need be.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    pub fn tag(&self) -> Option<&str> {
        self.property(TAGS)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.property(KEYS).unwrap_or_default().split(' ').filter(|key| !key.is_empty())
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        Properties(&self.properties).get(name)
    }

    /// Names and values, RocketMQ's own among them.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        Properties(&self.properties).iter().filter(|(name, _)| !matches!(*name, CHECKSUM | SOURCE))
    }

    pub fn flag(&self) -> i32 {
        self.flag
    }

    /// The queue that it was read from.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Its number in that queue.
    pub fn offset(&self) -> u64 {
        self.offset.0
    }

    /// How often it has been [retried](crate::Delivery::retry), or under POP delivered before.
    pub fn retries(&self) -> u32 {
        self.retries
    }

    /// When it was sent, by the producer's clock.
    pub fn born_at(&self) -> SystemTime {
        clock::from_wire(self.born_at)
    }

    /// When it was stored, by the broker's clock.
    pub fn stored_at(&self) -> SystemTime {
        clock::from_wire(self.stored_at)
    }
}
