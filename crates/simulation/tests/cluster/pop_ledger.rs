//! What POP consumers were given and have acknowledged, and whether that kept POP's promises.
//!
//! A **mark** is a message that is sent right after an ack or an ordered pop. If the mark is acknowledged, so is all
//! before it; and if the settings allow the mark's loss, they allow theirs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use sprocket_protocol::bodies::Epoch;
use sprocket_protocol::properties::SHARDING_KEY;
use sprocket_protocol::record::Record;

use crate::ledger::{Kept, Violation, name};

pub(crate) const UNORDERED: &str = "P";
pub(crate) const ORDERED: &str = "F";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Message {
    pub(crate) queue: u32,
    offset: u64,
    name: String,
    message_group: Option<String>,
}

impl Message {
    pub(crate) fn of(record: &Record<'_>) -> Self {
        let message_group = record.message.properties.get(SHARDING_KEY).map(str::to_owned);
        Self { queue: record.message.queue, offset: record.placement.queue_offset.0, name: name(record), message_group }
    }

    pub(crate) fn must_keep_order_with(&self, other: &Self) -> bool {
        let groups = self.message_group.as_ref().zip(other.message_group.as_ref());
        self.queue == other.queue && groups.is_none_or(|(own, others)| own == others)
    }

    fn must_precede(&self, other: &Self) -> bool {
        self.must_keep_order_with(other) && self.offset < other.offset
    }
}

pub(crate) enum Event {
    /// Only an ordered pop has a mark, and reaches its consumer only if that is acknowledged.
    Popped {
        messages: Vec<Message>,
        mark: Option<String>,
    },
    Acked {
        message: Message,
        mark: Option<String>,
    },
    /// These had expired before the group came to them.
    Expired {
        queue: u32,
        offsets: Range<u64>,
    },
}

/// By group, in the order of time.
#[derive(Default)]
pub(crate) struct PopLedger(BTreeMap<&'static str, Vec<(Epoch, Event)>>);

impl PopLedger {
    pub(crate) fn note(&mut self, group: &'static str, epoch: Epoch, event: Event) {
        self.0.entry(group).or_default().push((epoch, event));
    }

    /// `has_settled` says that the groups have consumed all that they could.
    pub(crate) fn audit(&self, kept: &Kept, has_settled: bool) -> Result<(), Violation> {
        [UNORDERED, ORDERED].into_iter().try_for_each(|group| {
            let events = self.0.get(group).map_or(&[][..], Vec::as_slice);
            let mut history = History::default();
            for (epoch, event) in events {
                history.note(kept, *epoch, event).map_err(|broken| broken(group))?;
            }
            match kept.messages.iter().find(|message| has_settled && !history.is_finished(message)) {
                Some(message) => Err(Violation::LostByPop(format!("{group} never acknowledged {message:?}"))),
                None => Ok(()),
            }
        })
    }
}

#[derive(Default)]
struct History<'a> {
    acked: BTreeSet<&'a Message>,
    /// Each with the epoch in which its ack was acknowledged.
    safely_acked: BTreeMap<&'a Message, Epoch>,
    /// The batches that have reached an ordered consumer.
    batches: Vec<&'a [Message]>,
    expired: Vec<(u32, &'a Range<u64>)>,
}

impl<'a> History<'a> {
    fn note(&mut self, kept: &Kept, epoch: Epoch, event: &'a Event) -> Result<(), impl Fn(&str) -> Violation + use<>> {
        let broken = |violation: fn(String) -> Violation, what: String| {
            Err(move |group: &str| violation(format!("in group {group} and epoch {epoch}, {what}")))
        };
        let is_kept = |mark: &Option<String>| mark.as_ref().is_some_and(|mark| kept.acknowledged.contains(mark));
        match event {
            Event::Expired { queue, offsets } => self.expired.push((*queue, offsets)),
            Event::Acked { message, mark } => {
                self.acked.insert(message);
                self.safely_acked.extend(is_kept(mark).then_some((message, epoch)));
            }
            Event::Popped { messages, mark } => {
                // A deposed master cannot know of its successor's acks.
                if let Some(back) = messages.iter().find(|it| self.safely_acked.get(it).is_some_and(|of| *of <= epoch))
                {
                    return broken(Violation::Returned, format!("{back:?} returns after its ack"));
                }
                for (index, message) in messages.iter().enumerate().filter(|_| is_kept(mark)) {
                    let mut earlier = kept.messages.iter().filter(|other| other.must_precede(message));
                    if let Some(other) = earlier.find(|it| !self.is_finished(it) && !messages[..index].contains(it)) {
                        return broken(Violation::OutOfOrder, format!("{message:?} comes before {other:?}"));
                    }
                    let without_it = self.batches.iter().filter(|batch| !batch.contains(message));
                    if let Some(other) = without_it.flat_map(|batch| *batch).find(|other| message.must_precede(other)) {
                        return broken(Violation::OutOfOrder, format!("{message:?} comes after {other:?}"));
                    }
                }
                self.batches.extend(is_kept(mark).then_some(&messages[..]));
            }
        }
        Ok(())
    }

    fn is_finished(&self, message: &Message) -> bool {
        let has_expired =
            |(queue, offsets): &(u32, &Range<u64>)| *queue == message.queue && offsets.contains(&message.offset);
        self.acked.contains(message) || self.expired.iter().any(has_expired)
    }
}
