//! Several runs read as one.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::path::Path;

use sprocket_state::TimerKey;

use super::{FIRST_KEY, LAST_KEY, Run, RunInfo, Timer};
use crate::Result;
use crate::files::Files;

const READ_AT_ONCE: u64 = 256;

/// Merges the runs in memory into a file, along with each file that is not much longer than what is merged so far.
/// That keeps the number of runs logarithmic. Returns the runs that are left as they were, and the new one.
pub(crate) fn merge_runs(
    files: &Files,
    directory: &Path,
    last_number: u64,
    mut runs: Vec<Run>,
) -> Result<(Vec<RunInfo>, Option<Run>)> {
    // A damaged run must not stop checkpoints.
    runs.sort_by_key(|run| (run.is_in_memory(), !run.is_damaged(), std::cmp::Reverse(run.info.length)));
    let (mut merging, mut length) = (Vec::new(), 0);
    while let Some(run) = runs.pop_if(|run| run.is_in_memory() || (run.info.length <= 2 * length && !run.is_damaged()))
    {
        length += run.info.length;
        merging.push(run);
    }
    // A cancellation is needed as long as some other run may hold its timer.
    let merged = write_merged(files, directory, last_number, merging, !runs.is_empty())?;
    Ok((runs.iter().map(|run| run.info).collect(), merged))
}

pub(super) fn write_merged(
    files: &Files,
    directory: &Path,
    last_number: u64,
    runs: Vec<Run>,
    with_cancelled: bool,
) -> Result<Option<Run>> {
    let is_spent = |timer: &Timer| timer.is_cancelled && !with_cancelled;
    let timers = View::new(runs, FIRST_KEY..=LAST_KEY).filter(|timer| !timer.as_ref().is_ok_and(is_spent));
    Run::write(files, directory, last_number, timers)
}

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
