//! Timers: messages that are due at any millisecond.

use std::collections::BTreeMap;

use sprocket_protocol::names::TIMER_TOPIC;
use sprocket_protocol::properties::{REAL_TOPIC, TIMER_DUE, UNIQUE_KEY};
use sprocket_protocol::{LogOffset, Millis};
use sprocket_state::{Change, Source, TimerKey};

use super::{Delivery, ROUND, unless_damaged};
use crate::handback::TimerProgress;
use crate::takeover::{ROUNDING, is_last_of_its_second};
use crate::timers::{FIRST_KEY, LAST_KEY, Timer, View, after, id_hash};
use crate::{Result, Store, StoredRecord};

impl Store {
    /// Cancels the timer message with this due time and unique key. `false` if no such message is pending.
    pub fn recall(&self, topic: &str, due: Millis, unique_key: &str, now: Millis) -> Result<bool> {
        let mut is_recalled = false;
        // A handle that Apache gave out has the time before a take-over rounded it up.
        let last = TimerKey { due: due.saturating_add(ROUNDING), ..LAST_KEY };
        // A send that was retried may have stored the message twice.
        self.each_timer(TimerKey { due, ..FIRST_KEY }, last, |timer| {
            if timer.id_hash == id_hash(unique_key)
                && let Some(held) = self.read_timer(timer)?
                && let properties = held.record().message.properties
                && (properties.get(REAL_TOPIC), properties.get(UNIQUE_KEY)) == (Some(topic), Some(unique_key))
            {
                self.sequencer(now)?.change(&Change::Settled(Source::Timer(timer.key)))?;
                is_recalled = true;
            }
            Ok(())
        })?;
        Ok(is_recalled)
    }

    /// How many timers are pending, and when the first is due. Reads their whole index.
    pub fn count_timers(&self) -> Result<(u64, Option<Millis>)> {
        let (mut count, mut first_due) = (0, None);
        self.each_timer(FIRST_KEY, LAST_KEY, |timer| {
            (count, first_due) = (count + 1, first_due.or(Some(timer.key.due)));
            Ok(())
        })?;
        Ok((count, first_due))
    }

    /// The same count by the topic that they are bound for. Reads each of them.
    pub fn count_timers_by_topic(&self) -> Result<BTreeMap<String, u64>> {
        let mut counts = BTreeMap::new();
        self.each_timer(FIRST_KEY, LAST_KEY, |timer| {
            if let Some(held) = self.read_timer(timer)?
                && let Some(topic) = held.record().message.properties.get(REAL_TOPIC)
            {
                *counts.entry(topic.to_owned()).or_default() += 1;
            }
            Ok(())
        })?;
        Ok(counts)
    }

    /// How far delivery has got, as an Apache slave asks: in the form of `config/timercheck`.
    pub fn timer_checkpoint(&self, now: Millis) -> Vec<u8> {
        // While the scheduler has timers in hand, `earliest` leaves them out.
        let _settling = self.settling.lock();
        let tables = &self.head.lock().tables;
        // Apache's wheel has slots of up to a second, and the slot that it is told of counts as undelivered.
        let read_until = tables.timers.earliest.due.clamp(0, now) / 1000 * 1000;
        let next = tables.queues.end(TIMER_TOPIC, 0);
        TimerProgress { read_until, next, next_on_master: next }.encode()
    }

    /// Since the store was opened.
    pub fn timers_delivered(&self) -> u64 {
        self.head.lock().tables.timers.delivered
    }

    pub(super) fn deliver_timers(&self, now: Millis) -> Result<Delivery> {
        let now = now - Millis::from(is_last_of_its_second(now));
        let mut head = self.head.lock();
        let timers = &mut head.tables.timers;
        let mut settled = 0;
        if timers.earliest.due <= now {
            // From here on `earliest` shows only what is added meanwhile.
            let view = timers.view(FIRST_KEY..=LAST_KEY);
            timers.earliest = LAST_KEY;
            drop(head);
            let stopped_at = self.deliver_round(view, now, &mut settled);
            head = self.head.lock();
            let earliest = &mut head.tables.timers.earliest;
            *earliest = (*earliest).min(*stopped_at.as_ref().unwrap_or(&FIRST_KEY));
            stopped_at?;
        }
        let earliest = head.tables.timers.earliest;
        let next_due = earliest.due.saturating_add(is_last_of_its_second(earliest.due).into());
        Ok(Delivery { settled, next_due: (earliest != LAST_KEY).then_some(next_due) })
    }

    /// Returns a key that is not after any timer of the view that is still pending.
    fn deliver_round(&self, mut view: View, now: Millis, settled: &mut usize) -> Result<TimerKey> {
        let (mut cancelled, mut stopped_at) = (None, *view.keys.end());
        for (count, timer) in view.by_ref().enumerate() {
            let timer = timer?;
            if timer.key.due > now || count == ROUND {
                stopped_at = timer.key;
                break;
            }
            if timer.is_cancelled {
                cancelled = Some(timer.key);
            } else if self.settle_through(timer.key, self.read_timer(timer)?.as_ref(), now)? {
                (cancelled, *settled) = (None, *settled + 1);
            } else {
                return Ok(FIRST_KEY);
            }
        }
        match cancelled {
            Some(key) if !self.settle_through(key, None, now)? => Ok(FIRST_KEY),
            _ => Ok(stopped_at),
        }
    }

    /// `false` if an earlier timer has been added since the view was taken, which this would settle too.
    fn settle_through(&self, key: TimerKey, held: Option<&StoredRecord>, now: Millis) -> Result<bool> {
        let mut sequencer = self.sequencer(now)?;
        let is_first = key < sequencer.head.tables.timers.earliest;
        if is_first {
            sequencer.release(held, Source::Timers(key))?;
            sequencer.head.tables.timers.delivered += u64::from(held.is_some());
        }
        Ok(is_first)
    }

    pub(crate) fn carry_timers(&self, cut: LogOffset, now: Millis) -> Result<()> {
        self.each_timer(FIRST_KEY, LAST_KEY, |timer| {
            if timer.key.offset < cut {
                self.spill_if_backlogged()?;
                let (held, due) = (self.read_timer(timer)?, (TIMER_DUE, timer.key.due));
                self.sequencer(now)?.hold_again(held.as_ref(), Source::Timer(timer.key), TIMER_TOPIC, due)?;
            }
            Ok(())
        })
    }

    /// Visits the pending timers from `from` through `last`, and lets deliveries in between.
    pub(super) fn each_timer(
        &self,
        mut from: TimerKey,
        last: TimerKey,
        mut visit: impl FnMut(Timer) -> Result<()>,
    ) -> Result<()> {
        loop {
            let settling = self.settling.lock();
            let mut view = self.head.lock().tables.timers.view(from..=last);
            let mut reached = *view.keys.end();
            for (count, timer) in view.by_ref().enumerate() {
                let timer = timer?;
                if !timer.is_cancelled {
                    visit(timer)?;
                }
                if count == 8 * ROUND {
                    reached = timer.key;
                    break;
                }
            }
            if reached == last {
                return Ok(());
            }
            from = after(reached);
            parking_lot::MutexGuard::unlock_fair(settling);
        }
    }

    fn read_timer(&self, timer: Timer) -> Result<Option<StoredRecord>> {
        if timer.key.offset < self.log.start.get() {
            tracing::error!("a timer message is lost: the log file with offset {} was removed", timer.key.offset);
            return Ok(None);
        }
        self.write_through(timer.key.offset)?;
        unless_damaged(self.read_record(timer.key.offset))
    }
}
