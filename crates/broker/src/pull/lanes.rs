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
use sprocket_protocol::LogOffset;
use sprocket_remoting::{MAX_SMALL_REPLY, Weight};
use sprocket_store::{Error, Found, Reach};
use tokio::runtime::Handle;

use super::{OpenPull, Pulls};
use crate::refusals::refusal;
use crate::workers::Alarm;

/// What a pull counts against its connection while it waits for a thread. That bounds how many do.
const WAITING_WEIGHT: usize = 16 << 10;
/// How long the `backlog` thread keeps a core that the network thread may be waiting for. Each yield forfeits the rest
/// of a time slice, so with much less, a busy core would leave consumers too little to ever catch up.
const BACKLOG_TURN: Duration = Duration::from_micros(500);
/// More than a reply's header takes.
const HEADER_SIZE: usize = 1 << 10;
/// Well within the 10 s that clients wait for a pull.
const MAX_WAIT_FOR_MEMORY: Duration = Duration::from_secs(2);
const MAX_WAIT_FOR_REPAIR: Duration = Duration::from_secs(2);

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
            pulls.read_from_disk(pull);
            drop(weight);
        });
    }

    /// Gives both back if there is memory for the reply. Otherwise the pull goes on with fewer records or, if its one
    /// record is too much, waits without it.
    pub(super) fn reserve_memory(
        self: &Arc<Self>,
        mut pull: OpenPull,
        found: Found,
        reach: Reach,
    ) -> Option<(OpenPull, Found)> {
        let size = HEADER_SIZE + found.records.iter().map(|record| record.len()).sum::<usize>();
        if pull.responder.reserve(size) {
            return Some((pull, found));
        }
        if found.records.len() > 1 {
            drop(found);
            self.attempt(OpenPull { max_bytes: MAX_SMALL_REPLY - HEADER_SIZE, ..pull }, reach);
            return None;
        }
        self.wait_for_memory(pull, size);
        None
    }

    /// This copies its records, so where memory is scarce it reserves before it reads.
    fn read_from_disk(self: &Arc<Self>, mut pull: OpenPull) {
        let (_, topic, queue) = &pull.position;
        if pull.responder.is_memory_scarce()
            && let Ok([first]) = self.store.entries(topic, *queue, pull.from, 1).as_deref()
            && !first.is_filler()
            && let size = HEADER_SIZE + first.size as usize
            && size > MAX_SMALL_REPLY
            && !pull.responder.reserve(size)
        {
            return self.wait_for_memory(pull, size);
        }
        self.attempt(pull, Reach::Disk);
    }

    fn wait_for_memory(self: &Arc<Self>, mut pull: OpenPull, size: usize) {
        let (pulls, weight) = (self.clone(), pull.responder.peer().weigh(WAITING_WEIGHT));
        self.lanes.runtime.spawn(async move {
            let reserved = tokio::time::timeout(MAX_WAIT_FOR_MEMORY, pull.responder.wait_to_reserve(size)).await;
            match reserved {
                Ok(()) => pulls.go_beyond(Reach::Memory, pull),
                Err(_) => pulls.have_repeated(pull, "the broker has no memory for more replies now"),
            }
            drop(weight);
        });
    }

    pub(super) fn wait_for_repair(self: &Arc<Self>, mut pull: OpenPull, offset: LogOffset, damage: Error) {
        let (pulls, weight) = (self.clone(), pull.responder.peer().weigh(WAITING_WEIGHT));
        let deadline = *pull.repair_deadline.get_or_insert_with(|| Instant::now() + MAX_WAIT_FOR_REPAIR);
        self.lanes.runtime.spawn(async move {
            let repaired = tokio::time::timeout_at(deadline.into(), pulls.replica.until_repaired(offset)).await;
            match repaired.is_ok() && Instant::now() < deadline {
                true => pulls.go_beyond(Reach::Memory, pull),
                false => pull.responder.refuse(&refusal(damage)),
            }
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
