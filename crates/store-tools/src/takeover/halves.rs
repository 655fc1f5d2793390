//! Finding Apache's undecided transactions.
//!
//! Apache reads the half topic and the decision topic from two saved offsets. It writes a half again whenever it
//! checks back, so one transaction can have several, and a decision may name any of them.

use std::collections::{BTreeMap, BTreeSet};

use sprocket_protocol::names::{DECISION_TOPIC, HALF_TOPIC};
use sprocket_protocol::properties::{CHECK_TIMES, UNIQUE_KEY};
use sprocket_protocol::record::Record;
use sprocket_protocol::{Millis, QueueOffset};
use sprocket_state::Half;
use sprocket_store::Result;
use sprocket_store::internals::tables::TransactionOffsets;

use super::apache_store::ApacheStore;

/// On a half that was written again before its first check, the offset of the first one.
const FIRST_HALF: &str = "TRAN_PREPARED_QUEUE_OFFSET";

/// What all the halves of one transaction share.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Transaction {
    Keyed { unique_key: String, born_at: Millis },
    Keyless(QueueOffset),
}

impl ApacheStore<'_> {
    /// Puts the undecided ones into the state. Returns the halves that are done with, though no decision names them.
    pub(super) fn find_halves(&self, next: TransactionOffsets) -> Result<Vec<QueueOffset>> {
        let (halves_end, decisions_end) =
            (self.store.bounds(HALF_TOPIC, 0).end, self.store.bounds(DECISION_TOPIC, 0).end);
        let decisions_from = next.decisions.min(decisions_end);
        let mut decided = BTreeSet::new();
        self.each_message(DECISION_TOPIC, 0, decisions_from, |decision| {
            decided.extend(String::from_utf8_lossy(decision.message.body.bytes).split(',').filter_map(offset_in));
        })?;

        let (mut undecided, mut settled) = (BTreeMap::new(), Vec::new());
        self.each_message(HALF_TOPIC, 0, next.halves, |record| {
            let (number, properties) = (record.placement.queue_offset, record.message.properties);
            let transaction = Transaction::of(record);
            settled.extend(undecided.remove(&transaction).map(|(earlier, _)| earlier));
            if properties.get(FIRST_HALF).and_then(offset_in).is_some_and(|first| decided.contains(&first)) {
                settled.push(number);
            } else if !decided.contains(&number) {
                let checks = properties.get(CHECK_TIMES).and_then(|checks| checks.parse().ok()).unwrap_or(0);
                let (log_offset, touched_at) = (record.placement.log_offset, record.placement.stored_at);
                undecided.insert(transaction, (number, Half { log_offset, touched_at, checks, decisions_from }));
                self.keep_destination(record);
            }
        })?;

        self.store.edit_state(|state| {
            (state.halves, state.halves_end, state.decisions_end) =
                (undecided.into_values().collect(), halves_end, decisions_end);
        });
        Ok(settled)
    }
}

impl Transaction {
    fn of(record: &Record<'_>) -> Self {
        match record.message.properties.get(UNIQUE_KEY) {
            Some(key) => Self::Keyed { unique_key: key.to_owned(), born_at: record.message.born_at },
            None => Self::Keyless(record.placement.queue_offset),
        }
    }
}

fn offset_in(text: &str) -> Option<QueueOffset> {
    text.trim().parse().ok().map(QueueOffset)
}
