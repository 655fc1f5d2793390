//! Copies of pending messages. Each names its message as its source, so no crash can part it from what it does to the
//! lease.
//!
//! Before a log file expires, its pending messages go into [`LEASED_TOPIC`], each whole as the body of a record. They
//! keep their queue offsets and receipts. A copy in one of the group's own topics ends the lease instead.

use bytes::Bytes;
use sprocket_protocol::names::{self, LEASED_TOPIC};
use sprocket_protocol::pop::main_topic;
use sprocket_protocol::properties::{
    DELAY_LEVEL, ORIGIN_GROUP, ORIGIN_MESSAGE_ID, PropertiesBuf, REAL_TOPIC, RETRY_TOPIC, SOURCE,
};
use sprocket_protocol::record::{Message, Placement, Record, RecordCrc, flags};
use sprocket_protocol::{LogOffset, Millis, Name};
use sprocket_state::LeasedMessage;

use super::PendingMessage;
use crate::space::Priority;
use crate::{Error, ReadTier, Result, Sequencer, Store};

/// The message that a record of [`LEASED_TOPIC`] holds, with that record's log offset. `None` for any other record.
pub fn original_of_copy(Record { message, placement, .. }: &Record<'_>) -> Option<Bytes> {
    let original = Record::parse(message.body.bytes).ok().filter(|_| message.topic == LEASED_TOPIC)?;
    let (properties, mut bytes) = (original.message.properties.without(&[]), Vec::new());
    let placement = Placement { log_offset: placement.log_offset, ..original.placement };
    Message { properties: properties.view(), ..original.message }.encode(placement, RecordCrc::Absent, &mut bytes);
    Some(bytes.into())
}

impl PendingMessage {
    /// About how much larger its next copy is than its present record. The first copy adds a whole record around it.
    pub(crate) fn copy_overhead(&self) -> u64 {
        if self.copy.is_some() { 0 } else { (200 + self.group.len() + 2 * self.topic.len()) as u64 }
    }
}

impl Store {
    /// Visits the pending messages that a pull cannot reach, of the groups and topics that `is_wanted` holds for. They
    /// have left their queue, or are in a retry topic of Apache's.
    pub fn each_beyond_pull(&self, is_wanted: impl Fn(&Name, &str) -> bool, mut visit: impl FnMut(PendingMessage)) {
        let all = self.state().leases.clone();
        for (group, topic, queue, leases) in all.queues() {
            let is_retry = main_topic(topic, group) != &**topic;
            let pending = leases.iter().map(|it| PendingMessage::new((group, topic, queue), leases, it));
            let mut beyond = pending.take_while(|pending| is_retry || pending.is_before_floor).peekable();
            if beyond.peek().is_some() && is_wanted(group, main_topic(topic, group)) {
                beyond.for_each(&mut visit);
            }
        }
    }

    /// Ends a lease by appending its message to a topic of the group's, unless the lease has changed. May wait for the disk.
    pub fn move_pending(&self, pending: &PendingMessage, to: &str, now: Millis) -> Result<()> {
        self.flush_if_backlogged()?;
        let Some(record) = self.read_one_pending(pending)? else { return Ok(()) };
        let mut sequencer = self.sequencer(now)?;
        match pending.present_lease(sequencer.state()) == Some(pending.lease) {
            true => sequencer.move_pending(pending, &record, to),
            false => Ok(()),
        }
    }

    /// Copies the pending messages that lie before `cut`.
    pub(crate) fn carry_leased(&self, cut: LogOffset, now: Millis) -> Result<()> {
        self.each_leased_before(cut, |pending, _| {
            self.flush_if_backlogged()?;
            let record = match self.read_one_pending(&pending) {
                Err(damage @ Error::DamagedLog { .. }) => {
                    tracing::error!("a message that group {} has not acknowledged is lost: {damage}", pending.group);
                    None
                }
                read => read?,
            };
            let mut sequencer = self.sequencer(now)?;
            let record = record.filter(|_| pending.present_lease(sequencer.state()).is_some());
            record.map_or(Ok(()), |record| sequencer.copy_leased(pending.name(), &record))
        })
    }

    /// Visits each pending message that lies before `cut`, with where it lies.
    pub(crate) fn each_leased_before(
        &self,
        cut: LogOffset,
        mut visit: impl FnMut(PendingMessage, LogOffset) -> Result<()>,
    ) -> Result<()> {
        let all = self.state().leases.clone();
        for (group, topic, queue, leases) in all.queues() {
            let in_old_files = self.queue_end_at(topic, queue, cut)?;
            let last_copy = leases.copies().last().map(|(offset, _)| offset);
            for message in leases.iter().take_while(|(offset, _)| *offset < in_old_files || Some(*offset) <= last_copy)
            {
                let pending @ PendingMessage { offset, copy, .. } =
                    PendingMessage::new((group, topic, queue), leases, message);
                let entry = || Ok::<_, Error>(self.entries_from_disk(topic, queue, |_| offset..offset + 1)?.pop());
                let place =
                    if copy.is_some() { copy } else { entry()?.filter(|it| !it.is_filler()).map(|it| it.offset) };
                place
                    .filter(|place| (self.log.start.get()..cut).contains(place))
                    .map(|place| visit(pending, place))
                    .transpose()?;
            }
        }
        Ok(())
    }

    fn read_one_pending(&self, pending: &PendingMessage) -> Result<Option<Bytes>> {
        Ok(self.read_pending(std::slice::from_ref(pending), 0, ReadTier::Disk)?.pop().flatten())
    }
}

impl Sequencer<'_> {
    pub(super) fn copy_leased(&mut self, name: LeasedMessage<'_>, record: &[u8]) -> Result<()> {
        // Access to the copy goes by the topic that it came from.
        let properties =
            PropertiesBuf::default().with(REAL_TOPIC, main_topic(name.topic, name.group)).with(SOURCE, name);
        let copy = Message { born_at: self.now, properties: properties.view(), ..Message::new(LEASED_TOPIC, record) };
        self.append_as(&copy, Priority::Essential).map(drop)
    }

    /// The copy is like that of a message which a pull consumer has sent back.
    pub(super) fn move_pending(&mut self, pending: &PendingMessage, record: &[u8], to: &str) -> Result<()> {
        let original = Record::parse(record).expect("it parsed when it was read");
        let (message, topic) = (original.message, main_topic(&pending.topic, &pending.group));
        // Outside a group's own topics, the property is the producer's own word.
        let first_topic = message.properties.get(RETRY_TOPIC).filter(|_| names::group_of(topic).is_some());
        let first_id = message.properties.get(ORIGIN_MESSAGE_ID).map_or_else(|| original.id().to_string(), Into::into);
        let properties = (message.properties.without(&[DELAY_LEVEL, RETRY_TOPIC, ORIGIN_MESSAGE_ID, ORIGIN_GROUP]))
            .with(RETRY_TOPIC, first_topic.unwrap_or(topic))
            .with(ORIGIN_MESSAGE_ID, first_id)
            .with(ORIGIN_GROUP, &pending.group)
            .with(SOURCE, pending.name());
        let copy = Message {
            topic: to,
            queue: 0,
            system_flags: message.system_flags & !flags::TRANSACTION,
            reconsume_times: message.reconsume_times.saturating_add(pending.lease.counted_deliveries().into()),
            half_offset: LogOffset(0),
            properties: properties.view(),
            ..message
        };
        self.append_as(&copy, Priority::Delivery { is_from_oldest_file: false }).map(drop)
    }
}
