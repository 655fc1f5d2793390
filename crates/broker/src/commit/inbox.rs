//! What other threads leave for a task that takes part in group commit.

use std::collections::VecDeque;

use sprocket_sync::{Mutex, Signal};

use crate::commit::verdict::Verdict;

/// How many replies a writer has held since it started. A verdict for a ticket is for all of those.
///
/// An offset would not do: after a truncation, a verdict that was still on its way would cover new records.
pub(crate) type Ticket = u64;

#[derive(Default)]
pub(crate) struct Inbox {
    contents: Mutex<Contents>,
    /// Whoever adds to the contents must wake this afterwards, unless it is the task itself.
    pub(crate) signal: Signal,
}

#[derive(Default)]
struct Contents {
    wants_commit: bool,
    /// Oldest first.
    verdicts: VecDeque<(Ticket, Verdict)>,
    is_closed: bool,
}

impl Inbox {
    /// Has the task run group commit.
    #[track_caller]
    pub(crate) fn ask_to_commit(&self) {
        self.contents.lock().wants_commit = true;
        self.signal.wake();
    }

    pub(crate) fn take_wish_to_commit(&self) -> bool {
        std::mem::take(&mut self.contents.lock().wants_commit)
    }

    pub(crate) fn put(&self, ticket: Ticket, verdict: Verdict) {
        self.contents.lock().verdicts.push_back((ticket, verdict));
    }

    pub(crate) fn take_verdict(&self) -> Option<(Ticket, Verdict)> {
        self.contents.lock().verdicts.pop_front()
    }

    /// Has the task end, once it has taken the verdicts so far.
    pub(crate) fn close(&self) {
        self.contents.lock().is_closed = true;
        self.signal.wake();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.contents.lock().is_closed
    }
}
