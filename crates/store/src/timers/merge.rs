//! Several runs read as one.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use sprocket_state::TimerKey;

use super::{Run, Timer};
use crate::Result;

const READ_AT_ONCE: u64 = 256;

/// Yields each key once, in order. A timer and its cancellation come out as one cancelled timer.
pub(crate) struct View {
    cursors: Vec<Cursor>,
    pub(crate) keys: RangeInclusive<TimerKey>,
}

struct Cursor {
    run: Run,
    /// The first timer that has not been read, once the place to start has been found.
    next: Option<u64>,
    ahead: VecDeque<Timer>,
}

impl View {
    pub(crate) fn new(runs: impl IntoIterator<Item = Run>, keys: RangeInclusive<TimerKey>) -> Self {
        Self { cursors: runs.into_iter().map(|run| Cursor { run, next: None, ahead: VecDeque::new() }).collect(), keys }
    }

    fn advance(&mut self) -> Result<Option<Timer>> {
        self.cursors.iter_mut().try_for_each(|cursor| cursor.fill(*self.keys.start()))?;
        let least = self.cursors.iter().filter_map(|cursor| cursor.ahead.front()).map(|timer| timer.key).min();
        let Some(key) = least.filter(|key| key <= self.keys.end()) else { return Ok(None) };
        let entries = self.cursors.iter_mut().filter_map(|cursor| cursor.ahead.pop_front_if(|timer| timer.key == key));
        Ok(entries.max_by_key(|timer| timer.is_cancelled))
    }
}

impl Iterator for View {
    type Item = Result<Timer>;

    fn next(&mut self) -> Option<Result<Timer>> {
        self.advance().transpose()
    }
}

impl Cursor {
    fn fill(&mut self, start: TimerKey) -> Result<()> {
        let next = self.next.map_or_else(|| self.run.seek(start), Ok)?;
        self.next = Some(next);
        if self.ahead.is_empty() && next < self.run.info.length {
            self.ahead = self.run.read(next, READ_AT_ONCE)?.into();
            self.next = Some(next + self.ahead.len() as u64);
        }
        Ok(())
    }
}
