//! Which thread reads for a pull. One that finds its records out of reach moves on to the next lane.
//!
//! | Reach | Thread | Why not the one before |
//! |---|---|---|
//! | The log's end | Network | |
//! | The page cache | `backlog` | A consumer that is behind asks as fast as it is served, which holds up sends |
//! | The disk | Blocking pool | A consumer that is a little behind must not wait for those that are far behind |

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sprocket_remoting::Weight;
use sprocket_store::Reach;
use tokio::runtime::Handle;

use super::{OpenPull, Pulls};
use crate::workers::Alarm;

/// What a pull counts against its connection while it waits for a thread. That bounds how many do.
const WAITING_WEIGHT: usize = 16 << 10;
/// How long the `backlog` thread keeps a core that the network thread may be waiting for. Each yield forfeits the rest
/// of a time slice, so with much less, a busy core would leave consumers too little to ever catch up.
const BACKLOG_TURN: Duration = Duration::from_micros(500);

pub(crate) struct Lanes {
    pub(crate) backlog_alarm: Arc<Alarm>,
    backlog: Mutex<VecDeque<(OpenPull, Weight)>>,
    runtime: Handle,
}

impl Lanes {
    pub(super) fn new() -> Self {
        Self { backlog_alarm: Arc::default(), backlog: Mutex::default(), runtime: Handle::current() }
    }
}

impl Pulls {
    /// With no sends to hold up, the network thread saves the hand-off and reads from the page cache itself.
    pub(super) fn first_reach(&self) -> Reach {
        if self.topics.journal.expects_sends() { Reach::End } else { Reach::Memory }
    }

    pub(super) fn go_beyond(self: &Arc<Self>, reach: Reach, pull: OpenPull) {
        let weight = pull.responder.peer().weigh(WAITING_WEIGHT);
        if reach == Reach::End {
            self.lanes.backlog.lock().push_back((pull, weight));
            return self.lanes.backlog_alarm.ring();
        }
        let pulls = self.clone();
        self.lanes.runtime.spawn_blocking(move || {
            let _share = pulls.turns.share();
            pulls.attempt(pull, Reach::Disk);
            drop(weight);
        });
    }

    /// One step of the `backlog` thread.
    pub(crate) fn read_backlog(self: &Arc<Self>) -> Duration {
        let began = Instant::now();
        while began.elapsed() < BACKLOG_TURN {
            let Some((pull, _weight)) = self.lanes.backlog.lock().pop_front() else { return Duration::MAX };
            self.attempt(pull, Reach::Memory);
        }
        std::thread::yield_now();
        Duration::ZERO
    }
}
