//! POP consumers. They take their receipts to whichever broker will have them, and let some messages run out.

use std::collections::BTreeMap;

use sprocket_protocol::bodies::{FeatureLevel, TopicConfig};
use sprocket_protocol::record::{Message as Draft, Record, RecordCrc};
use sprocket_protocol::{Millis, Name};
use sprocket_state::{Change, ReceiptStatus};
use sprocket_store::{LeaseReceipt, Pop, QueueChoice, ReadTier, Result, Shortfall, Store};

use crate::broker::Broker;
use crate::chance;
use crate::plan::Sabotage;
use crate::pop_ledger::{Event, Message, ORDERED, UNORDERED};
use crate::work::{QUEUES, TOPIC};

pub(crate) const MARK_TOPIC: &str = "marks";

/// A message that a consumer has yet to answer for.
pub(crate) struct Held {
    group: &'static str,
    message: Message,
    receipt: LeaseReceipt,
}

/// Until when one broker has promised to hide each message, and after how many of its suspensions that was.
#[derive(Default)]
pub(crate) struct Hidden(BTreeMap<(&'static str, Message), Millis>, u64);

/// Whether both groups have acknowledged all that the store has.
pub(crate) fn are_drained(store: &Store) -> bool {
    let has_more = |group| store.survey(group, TOPIC, None, false, 0).ready().next().is_some();
    store.feature_level() == FeatureLevel::FIRST
        || (store.state().leases.pending() == 0 && ![UNORDERED, ORDERED].into_iter().any(has_more))
}

impl Broker {
    pub(crate) fn serve_poppers(&self, hidden: &mut Hidden) -> Result<()> {
        if hidden.1 != self.suspensions.get() {
            *hidden = Hidden(BTreeMap::new(), self.suspensions.get());
        }
        if self.replica.admit().is_err()
            || !self.store.is_readable()
            || self.store.feature_level() == FeatureLevel::FIRST
        {
            return Ok(());
        }
        let (held, is_calm) = (self.world.held.take(), !self.world.is_sending.get());
        for held in held {
            match chance::below(if is_calm { 1 } else { 20 }) {
                0..12 => self.ack(&held, hidden)?,
                12 => self.extend(held, hidden)?,
                13 => {}
                _ => self.world.held.borrow_mut().push(held),
            }
        }
        [UNORDERED, ORDERED].into_iter().try_for_each(|group| self.pop(group, hidden))
    }

    fn pop(&self, group: &'static str, Hidden(hidden, _): &mut Hidden) -> Result<()> {
        let (name, topic, now) = (Name::from(group), Name::from(TOPIC), self.world.now(self.node));
        for queue in 0..QUEUES {
            let next = self.store.state().leases_in(group, TOPIC, queue).map_or(0, |leases| leases.next().0);
            let offsets = next..self.store.bounds(TOPIC, queue).start.0;
            (!offsets.is_empty()).then(|| self.note(group, Event::Expired { queue, offsets }));
        }
        let invisible_for = chance::one_of(&[300, 2000, 9000]);
        let pop = Pop {
            group: &name,
            topic: &topic,
            queues: QueueChoice::Any(chance::below(2) as usize),
            is_ordered: group == ORDERED,
            starts_at_first: true,
            max_messages: if self.world.is_sending.get() { chance::one_of(&[1, 4, 32]) } else { 32 },
            max_bytes: 1 << 20,
            filter: None,
            invisible_for: Some(invisible_for),
            max_pending: 1 << 20,
            max_redeliveries: None,
            repeated: &[],
        };
        let popped = self.store.pop(&pop, ReadTier::Disk, now, &mut |_| true)?;
        let messages =
            Vec::from_iter(popped.messages.iter().map(|it| Message::of(&Record::parse(&it.record).unwrap())));
        for message in &messages {
            let is_rival =
                |other: &Message| other == message || (group == ORDERED && other.must_keep_order_with(message));
            if let Some(((_, other), _)) =
                hidden.iter().find(|((of, it), until)| *of == group && is_rival(it) && now < **until)
            {
                self.world
                    .fail(self.node, format_args!("{group} is given {message:?} while a consumer holds {other:?}"));
            }
        }
        hidden.extend(messages.iter().map(|message| ((group, message.clone()), now + invisible_for)));
        self.world
            .count("messages popped again", popped.messages.iter().filter(|it| it.redeliveries > 0).count() as u64);
        self.world.count(
            "copies of expired messages popped",
            popped.messages.iter().filter(|it| !it.is_as_stored).count() as u64,
        );
        let receipts = messages.iter().cloned().zip(popped.receipts(&name));
        self.world.held.borrow_mut().extend(receipts.map(|(message, receipt)| Held { group, message, receipt }));
        if !messages.is_empty() {
            let mark = (group == ORDERED && popped.needs_verdict).then(|| self.mark()).flatten();
            self.note(group, Event::Popped { messages, mark });
        }
        if let Some(Shortfall::Failed(error)) = popped.shortfall { Err(error) } else { Ok(()) }
    }

    fn ack(&self, Held { group, message, receipt }: &Held, Hidden(hidden, _): &mut Hidden) -> Result<()> {
        let ack = || self.store.acknowledge(std::slice::from_ref(receipt), self.world.now(self.node));
        let is_ignored = self.world.plan.sabotage == Some(Sabotage::Acks) && chance::percent(2);
        let status = if is_ignored { None } else { Some(ack()?[0]) };
        if matches!(status, None | Some(ReceiptStatus::Valid(_))) {
            hidden.remove(&(*group, message.clone()));
            self.note(group, Event::Acked { message: message.clone(), mark: self.mark() });
        }
        self.world.count(if status == Some(ReceiptStatus::Stale) { "stale acks" } else { "acks" }, 1);
        Ok(())
    }

    fn extend(&self, mut held: Held, Hidden(hidden, _): &mut Hidden) -> Result<()> {
        let (now, invisible_for) = (self.world.now(self.node), chance::one_of(&[0, 5000]));
        if let Some(extension) = self.store.extend(&held.receipt, invisible_for, false, now)? {
            hidden.insert((held.group, held.message.clone()), now + invisible_for);
            held.receipt.popped_at = extension.popped_at;
            self.world.held.borrow_mut().push(held);
        }
        Ok(())
    }

    /// `None` if the disk is too full for it.
    fn mark(&self) -> Option<String> {
        let name = format!("k{}", self.world.count("marks", 1));
        let (mut sequencer, mark) =
            (self.store.sequencer(self.world.now(self.node)).ok()?, Draft::new(MARK_TOPIC, name.as_bytes()));
        if sequencer.state().topic(MARK_TOPIC).is_none() {
            sequencer.change(&Change::PutTopic(TopicConfig::new(MARK_TOPIC, 1, 6))).ok()?;
        }
        let start = sequencer.append(&mark).ok()?.log_offset;
        self.open.borrow_mut().push(start..start + mark.record_size(RecordCrc::Present) as u64);
        Some(name)
    }

    fn note(&self, group: &'static str, event: Event) {
        self.world.pop_ledger.borrow_mut().note(group, self.epoch(), event);
    }
}
