//! Finding Apache's undecided transactions.
//!
//! Apache reads the half topic and the decision topic from two saved offsets. It writes a half again whenever it
//! checks back, so one transaction can have several, and a decision may name any of them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sprocket_protocol::names::{DECISION_TOPIC, HALF_TOPIC};
use sprocket_protocol::properties::{CHECK_TIMES, UNIQUE_KEY};
use sprocket_protocol::record::Record;
use sprocket_protocol::{Millis, QueueOffset};
use sprocket_state::Half;

use crate::{Result, Store};

/// On a half that was written again before its first check, the offset of the first one.
const FIRST_HALF: &str = "TRAN_PREPARED_QUEUE_OFFSET";

/// Where Apache would go on reading.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) halves: QueueOffset,
    pub(super) decisions: QueueOffset,
}

/// What all the halves of one transaction share.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Transaction {
    Keyed { unique_key: String, born_at: Millis },
    Keyless(QueueOffset),
}

impl Store {
    /// Puts the undecided ones into the state. Returns the halves that are done with, though no decision names them.
    pub(super) fn find_halves(&self, progress: Progress) -> Result<Vec<QueueOffset>> {
        let (halves_end, decisions_end) = (self.bounds(HALF_TOPIC, 0).end, self.bounds(DECISION_TOPIC, 0).end);
        let decisions_from = progress.decisions.min(decisions_end);
        let mut decided = BTreeSet::new();
        self.each_held(DECISION_TOPIC, 0, decisions_from, |note| {
            decided.extend(String::from_utf8_lossy(note.message.body.bytes).split(',').filter_map(offset_in));
        })?;

        let (mut undecided, mut settled) = (BTreeMap::new(), Vec::new());
        self.each_held(HALF_TOPIC, 0, progress.halves, |held| {
            let (number, properties) = (held.placement.queue_offset, held.message.properties);
            let transaction = Transaction::of(held);
            settled.extend(undecided.remove(&transaction).map(|(earlier, _)| earlier));
            if properties.get(FIRST_HALF).and_then(offset_in).is_some_and(|first| decided.contains(&first)) {
                settled.push(number);
            } else if !decided.contains(&number) {
                let checks = properties.get(CHECK_TIMES).and_then(|checks| checks.parse().ok()).unwrap_or(0);
                let (log_offset, touched_at) = (held.placement.log_offset, held.placement.stored_at);
                undecided.insert(transaction, (number, Half { log_offset, touched_at, checks, decisions_from }));
                self.keep_destination(held);
            }
        })?;

        let state = &mut self.head.lock().tables.state;
        (state.halves, state.halves_end, state.decisions_end) =
            (undecided.into_values().collect(), halves_end, decisions_end);
        Ok(settled)
    }
}

impl Transaction {
    fn of(held: &Record<'_>) -> Self {
        match held.message.properties.get(UNIQUE_KEY) {
            Some(key) => Self::Keyed { unique_key: key.to_owned(), born_at: held.message.born_at },
            None => Self::Keyless(held.placement.queue_offset),
        }
    }
}

fn offset_in(text: &str) -> Option<QueueOffset> {
    text.trim().parse().ok().map(QueueOffset)
}
