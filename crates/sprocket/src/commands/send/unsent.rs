//! Telling exactly which lines are not known to be stored.

use std::fmt;

/// What became of a line.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LineState {
    Stored,
    InDoubt,
    Unsent,
}

/// Such as `lines 2 to 3 may have been stored; lines 5 and from 9 on were not sent`.
pub(super) struct Unsent {
    /// The numbers of the first and last line of each run. The last run is unsent, and has no end.
    runs: Vec<(LineState, u64, u64)>,
}

impl Unsent {
    /// `states` are those of the last lines that were taken, in order. No line from `rest` on was.
    pub(super) fn new(states: impl IntoIterator<Item = (u64, LineState)>, rest: u64) -> Self {
        let mut runs = Vec::new();
        for (number, state) in states.into_iter().chain([(rest, LineState::Unsent)]) {
            match runs.last_mut() {
                Some((same, _, last)) if *same == state => *last = number,
                _ => runs.push((state, number, number)),
            }
        }
        runs.retain(|(state, ..)| *state != LineState::Stored);
        Self { runs }
    }

    fn list(&self, wanted: LineState) -> Vec<String> {
        let describe = |(index, &(state, first, last)): (usize, &(LineState, u64, u64))| match last {
            _ if state != wanted => None,
            _ if index + 1 == self.runs.len() => Some(format!("from {first} on")),
            _ if last == first => Some(first.to_string()),
            _ => Some(format!("{first} to {last}")),
        };
        self.runs.iter().enumerate().filter_map(describe).collect()
    }
}

impl fmt::Display for Unsent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stopped at line {} (", self.runs[0].1)?;
        match &self.list(LineState::InDoubt)[..] {
            [] => {}
            [one] if !one.contains(' ') => write!(f, "line {one} may have been stored; ")?,
            runs => write!(f, "lines {} may have been stored; ", runs.join(" and "))?,
        }
        write!(f, "lines {} were not sent)", self.list(LineState::Unsent).join(" and "))
    }
}

#[cfg(test)]
mod tests {
    use super::LineState::{InDoubt, Stored};
    use super::*;

    #[test]
    fn runs_of_lines_are_named_and_stored_ones_left_out() {
        let states = [
            (1, Stored),
            (2, InDoubt),
            (3, LineState::Unsent),
            (5, LineState::Unsent),
            (6, Stored),
            (7, LineState::Unsent),
        ];
        assert_eq!(
            Unsent::new(states, 9).to_string(),
            "stopped at line 2 (line 2 may have been stored; lines 3 to 5 and from 7 on were not sent)"
        );
        assert_eq!(Unsent::new([(3, Stored)], 4).to_string(), "stopped at line 4 (lines from 4 on were not sent)");
    }
}
