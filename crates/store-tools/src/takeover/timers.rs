//! Finding Apache 5's pending timers, and writing them again as our own.
//!
//! Apache reads the timer topic into `timerlog`, where each unit names a record and the time at which to look at it
//! again. Pending is what it has not read yet, and each unit whose time it has not reached. A recall is a timer too.

use std::collections::{BTreeMap, BTreeSet};

use sprocket_protocol::names::TIMER_TOPIC;
use sprocket_protocol::properties::{REAL_TOPIC, TIMER_CANCELS, TIMER_DUE, UNIQUE_KEY};
use sprocket_protocol::record::{MAGIC_BLANK, Message, Record};
use sprocket_protocol::{LogOffset, Millis};
use sprocket_state::TimerKey;
use sprocket_store::Result;
use sprocket_store::disk::IfMissing;
use sprocket_store::internals::files::numbered;
use sprocket_store::internals::timers::{MAX_TIMER_ROUNDING, TIMER_LOG, TimerCheckpoint};

use super::apache_store::ApacheStore;
use super::revive::is_for_revive_log;

const UNIT_SIZE: usize = 52;
const UNITS_AT_ONCE: usize = 16 << 10;

/// The records that are pending in Apache's wheel.
#[derive(Default)]
pub(super) struct Units {
    pub(super) offsets: Vec<LogOffset>,
    /// How many more there would be, had their log files not been deleted.
    expired: u64,
}

/// One of the records of a timer. Apache rolls a distant one, writing it again each time that its wheel comes round.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TimerRoll {
    unique_key: Option<String>,
    born_at: Millis,
    due: Millis,
    rolls: u32,
}

impl TimerRoll {
    fn of(record: &Record<'_>, due: Millis) -> Self {
        let properties = record.message.properties;
        let rolls = properties.get("TIMER_ROLL_TIMES").and_then(|rolls| rolls.parse().ok()).unwrap_or(0);
        Self { unique_key: properties.get(UNIQUE_KEY).map(str::to_owned), born_at: record.message.born_at, due, rolls }
    }
}

impl ApacheStore<'_> {
    /// Returns how many there were.
    pub(super) fn adopt_timers(&self, now: Millis) -> Result<usize> {
        let checkpoint = self.store.import_timer_checkpoint()?.unwrap_or_default();
        let end = self.store.state().own_from;
        let Units { mut offsets, expired } = self.units_from(checkpoint.read_until, end)?;
        if expired > 0 {
            tracing::error!("{expired} pending timers are lost, because Apache has deleted their log files");
        }
        self.each_message(TIMER_TOPIC, 0, checkpoint.next, |record| {
            offsets.extend(is_pending(&checkpoint, record).then_some(record.placement.log_offset));
        })?;
        offsets.sort_unstable();
        offsets.dedup();

        let (mut timers, mut recalls, mut rolled) = (Vec::new(), BTreeSet::new(), BTreeMap::<TimerRoll, usize>::new());
        for offset in offsets.into_iter().rev() {
            let Some(record) = self.store.read_unless_damaged(offset)? else { continue };
            let record = record.record();
            match (TimerKey::of(&record), record.message.properties.get(TIMER_CANCELS)) {
                (Some(key), Some(recalled)) => _ = recalls.insert((recalled.to_owned(), key.due / 1000)),
                // The plan has made leases of these.
                (Some(_), None) if is_for_revive_log(&record) => {}
                (Some(key), None) => {
                    // A killed Apache may have written a timer again, and not yet noted that it has passed the old one.
                    let roll = TimerRoll::of(&record, key.due);
                    match rolled.get_mut(&roll).filter(|successors| **successors > 0) {
                        Some(successors) => *successors -= 1,
                        None => timers.push(key),
                    }
                    if let Some(rolls) = roll.rolls.checked_sub(1) {
                        *rolled.entry(TimerRoll { rolls, ..roll }).or_default() += 1;
                    }
                }
                (None, _) => {}
            }
        }

        let mut adopted = 0;
        for key in timers.into_iter().rev() {
            let Some(record) = self.store.read_unless_damaged(key.offset)? else { continue };
            let message = record.record().message;
            let [topic, id] = [REAL_TOPIC, UNIQUE_KEY].map(|name| message.properties.get(name).unwrap_or_default());
            // Some releases name the message with its topic, and some without.
            if [format!("{topic}+{id}"), id.to_owned()].into_iter().any(|id| recalls.contains(&(id, key.due / 1000))) {
                continue;
            }
            let properties = message.properties.without(&[TIMER_DUE]).with(TIMER_DUE, exact_due(key.due));
            self.store.append_pending(&Message { properties: properties.view(), ..message }, now)?;
            adopted += 1;
        }
        Ok(adopted)
    }

    /// The records of the units whose time is `time` or later.
    pub(super) fn units_from(&self, time: Millis, end: LogOffset) -> Result<Units> {
        let (directory, start, mut found) = (self.layout.root.join(TIMER_LOG), self.log.start(), Units::default());
        for number in self.files.list_numbered(&directory)? {
            let file = self.files.open(&directory.join(numbered(number)), IfMissing::Fail)?;
            let size = file.size()?;
            for at in (0..size).step_by(UNIT_SIZE * UNITS_AT_ONCE) {
                let bytes = file.read_vec(at, (UNIT_SIZE * UNITS_AT_ONCE).min((size - at) as usize))?;
                let mut units = bytes.as_chunks().0.iter().filter_map(decode).peekable();
                if units.peek().is_none() {
                    break;
                }
                for (_, offset) in units.filter(|(due, offset)| *due >= time && *offset < end) {
                    if offset < start { found.expired += 1 } else { found.offsets.push(offset) }
                }
            }
        }
        Ok(found)
    }
}

/// A unit's time and record; `None` for what is no unit.
fn decode(unit: &[u8; UNIT_SIZE]) -> Option<(Millis, LogOffset)> {
    let int = |at: usize| i32::from_be_bytes(std::array::from_fn(|index| unit[at + index]));
    let long = |at: usize| i64::from_be_bytes(std::array::from_fn(|index| unit[at + index]));
    let is_unit = int(0) == UNIT_SIZE as i32 && int(12) != MAGIC_BLANK as i32;
    is_unit.then(|| (long(16).saturating_add(int(24).into()), LogOffset(long(28) as u64)))
}

/// For a record that the wheel has not read. A slave's lags behind its master's, which has delivered what was in
/// it and due.
pub(super) fn is_pending(checkpoint: &TimerCheckpoint, record: &Record<'_>) -> bool {
    let is_due = TimerKey::of(record).is_some_and(|key| key.due < checkpoint.read_until);
    !is_due || record.placement.queue_offset >= checkpoint.next_on_master
}

/// Apache rounds a due time down to its precision, 100 ms to 1 s, and delivers once that much more has passed. A time
/// that is not round is exact already, and so is the result, however often a store changes hands.
fn exact_due(due: Millis) -> Millis {
    match due {
        // Apache looks for a recalled timer in the second that its handle names, so it must stay there.
        _ if due % 1000 == 0 => due.saturating_add(999),
        _ if due % 100 == 0 => due.saturating_add(MAX_TIMER_ROUNDING),
        _ => due,
    }
}
