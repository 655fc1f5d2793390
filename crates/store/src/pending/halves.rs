//! Transactions. The first decision is final, because it is checked and recorded under one hold of the sequencer.

use sprocket_protocol::names::{ABANDONED_HALF_TOPIC, DECISION_TOPIC, HALF_TOPIC};
use sprocket_protocol::properties::{CHECK_TIMES, PropertiesBuf, SOURCE, TAGS};
use sprocket_protocol::record::{Message, flags};
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_state::Source;

use super::unless_damaged;
use crate::space::Priority;
use crate::{Result, Sequencer, Store, StoredRecord};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Commit,
    Rollback,
    /// Its producer never said. The message is kept where an operator can find it.
    Abandon,
}

impl Store {
    /// The half message of an undecided transaction. May wait for the disk.
    pub fn half(&self, half: QueueOffset) -> Result<Option<StoredRecord>> {
        self.despite_removals(|| {
            let Some(offset) = self.state().halves.get(&half).map(|half| half.log_offset) else { return Ok(None) };
            self.write_through(offset)?;
            self.read_record(offset).map(Some)
        })
    }

    /// Decides the transaction whose half message [`Self::half`] returned. `false` if it has been decided since.
    pub fn decide(&self, half: &StoredRecord, decision: Decision, now: Millis) -> Result<bool> {
        let held = half.record();
        let (number, half_offset) = (held.placement.queue_offset, held.placement.log_offset);
        let mut sequencer = self.sequencer(now)?;
        let Some(checks) = sequencer.state().halves.get(&number).map(|half| half.checks) else { return Ok(false) };

        let mut properties = held.message.properties.without(&[CHECK_TIMES]);
        if checks > 0 {
            properties = properties.with(CHECK_TIMES, checks);
        }
        let properties = properties.with(SOURCE, Source::Half(number));
        let copy = Message { properties: properties.view(), ..held.message };
        let copy = match (decision, sequencer.destination(&held)) {
            (Decision::Commit, Some((topic, queue))) => {
                Some(Message { topic, queue, half_offset, system_flags: copy.system_flags | flags::COMMITTED, ..copy })
            }
            (Decision::Abandon, _) => Some(Message { topic: ABANDONED_HALF_TOPIC, queue: 0, ..copy }),
            _ => None,
        };
        // A producer that has committed must not be turned away for lack of space, or a check could roll it back.
        copy.map(|copy| sequencer.append_as(&copy, Priority::Essential)).transpose()?;
        sequencer.note_decided(number, now).map(|()| true)
    }

    pub(super) fn carry_halves(&self, cut: LogOffset, now: Millis) -> Result<()> {
        let halves = self.state().halves.clone();
        for (number, half) in halves.iter().filter(|(_, half)| half.log_offset < cut) {
            let held = unless_damaged(self.read_record(half.log_offset))?;
            let mut sequencer = self.sequencer(now)?;
            if let Some(checks) = sequencer.state().halves.get(number).map(|half| half.checks.into()) {
                sequencer.hold_again(held.as_ref(), Source::Half(*number), HALF_TOPIC, (CHECK_TIMES, checks))?;
            }
        }
        Ok(())
    }
}

impl Sequencer<'_> {
    /// The record by which Apache knows that a half message is done with, in the form that 4.9 reads too.
    pub(crate) fn note_decided(&mut self, half: QueueOffset, now: Millis) -> Result<()> {
        let properties = PropertiesBuf::default().with(TAGS, "d").with(SOURCE, Source::Half(half));
        let body = half.to_string();
        let note =
            Message { born_at: now, properties: properties.view(), ..Message::new(DECISION_TOPIC, body.as_bytes()) };
        self.append_as(&note, Priority::Essential).map(drop)
    }
}
