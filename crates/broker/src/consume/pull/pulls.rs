//! Which thread reads for a pull, and when. One that finds its records out of reach moves on to the next thread.
//! Each network thread has its own long polls, and its own `backlog` thread.
//!
//! | Reach | Thread | Why not the one before |
//! |---|---|---|
//! | The log's end | Network | |
//! | The page cache | `backlog` | A consumer that is behind asks as fast as it is served, which holds up sends |
//! | The disk | Blocking pool | A consumer that is a little behind must not wait for those that are far behind |

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_access::Caller;
use sprocket_protocol::LogOffset;
use sprocket_replication::Replica;
use sprocket_store::{QueueId, ReadTier, Store};
use sprocket_sync::{Mutex, Padded};
use tokio::runtime::Handle;

use crate::clients::channel::{Connection, ConnectionId};
use crate::commit::arrivals::Arrivals;
use crate::commit::group_commit::GroupCommit;
use crate::commit::quiesce::QuiesceLock;
use crate::consume::pull::admission::PullAdmission;
use crate::consume::pull::long_polls::LongPolls;
use crate::consume::pull::open_pull::OpenPull;
use crate::consume::pull::reader::{Next, PullReader};
use crate::consume::pull::request::{PullRequest, PullResponder};
use crate::error::{ErrorKind, Result};
use sprocket_sync::Wakeup;

/// How long the `backlog` thread keeps a core that the network thread may be waiting for. Each yield forfeits the rest
/// of a time slice, so with much less, a busy core would leave consumers too little to ever catch up.
const BACKLOG_TIME_SLICE: Duration = Duration::from_micros(500);
/// Well within the 10 s that clients wait for a pull.
const MAX_WAIT_FOR_MEMORY: Duration = Duration::from_secs(2);
const MAX_WAIT_FOR_REPAIR: Duration = Duration::from_secs(2);

pub struct Pulls {
    admission: PullAdmission,
    reader: PullReader,
    store: Arc<Store>,
    replica: Arc<Replica>,
    commit: Arc<GroupCommit>,
    quiesce: Arc<QuiesceLock>,
    arrivals: Arc<Arrivals>,
    threads: Box<[Padded<OfThread>]>,
    /// Thread 0's, whose blocking pool all threads share.
    runtime: Handle,
}

struct OfThread {
    long_polls: Mutex<LongPolls>,
    backlog: Mutex<VecDeque<OpenPull>>,
    backlog_wakeup: Arc<Wakeup>,
}

impl Pulls {
    pub(crate) fn new(
        admission: PullAdmission,
        reader: PullReader,
        store: Arc<Store>,
        replica: Arc<Replica>,
        commit: Arc<GroupCommit>,
        quiesce: Arc<QuiesceLock>,
        arrivals: Arc<Arrivals>,
    ) -> Self {
        let threads = LongPolls::per_thread(admission.settings.get().network_threads(), &arrivals).map(|long_polls| {
            let (backlog, backlog_wakeup) = Default::default();
            Padded(OfThread { long_polls: Mutex::new(long_polls), backlog, backlog_wakeup })
        });
        let (threads, runtime) = (threads.collect(), Handle::current());
        Self { admission, reader, store, replica, commit, quiesce, arrivals, threads, runtime }
    }

    /// The responder gets the answer, now or later. Call this on network thread `thread`; it never waits.
    pub fn pull(
        self: &Arc<Self>,
        thread: usize,
        request: &PullRequest<'_>,
        from: Connection,
        caller: Caller,
        mut responder: impl PullResponder,
    ) {
        let mut pull = match self.admission.admit(thread, request, from, caller) {
            Err(error) => return responder.answer(Err(error)),
            Ok(pull) if request.offset.is_none() => return responder.answer(Ok(self.reader.start_of_queue(&pull))),
            Ok(pull) => pull,
        };
        let max_tier = self.first_tier();
        match self.reader.attempt(&mut pull, &mut responder, max_tier) {
            Ok(Next::Answer(result)) => responder.answer(Ok(result)),
            next => self.proceed(OpenPull { pull, responder: Box::new(responder) }, next, max_tier),
        }
    }

    /// Call it on the old thread when a connection goes to another. The long polls that it has waiting go along.
    pub fn moved(self: &Arc<Self>, connection: ConnectionId, from: usize, to: usize) {
        let moving = self.threads[from].long_polls.lock().take_of(connection);
        for mut open in moving {
            open.pull.thread = to;
            self.resume(open);
        }
    }

    /// A network thread's task, which tries its long polls again when their queues have new messages.
    pub(crate) async fn run(self: &Arc<Self>, thread: usize) {
        loop {
            self.arrivals.wait(thread).await;
            if let Some(_share) = self.quiesce.try_share(thread) {
                self.wake(thread, &self.arrivals.take(thread));
            }
        }
    }

    /// Tries every long poll on a topic again, as something other than its messages has changed.
    pub(crate) fn wake_topic(self: &Arc<Self>, topic: &str) {
        self.take_from_all(|polls| polls.take_on_topic(topic)).into_iter().for_each(|open| self.resume(open));
    }

    /// Answers the long polls whose time is up, whatever their thread, so that idle threads need no timer.
    pub(crate) fn expire(self: &Arc<Self>, now: Instant) {
        for mut open in self.take_from_all(|polls| polls.take_expired(now)) {
            open.pull.wait_until = None;
            self.resume(open);
        }
    }

    pub(crate) fn disconnected(&self, connection: ConnectionId) {
        self.take_from_all(|polls| polls.take_of(connection));
    }

    pub(crate) fn backlog_wakeup(&self, thread: usize) -> &Arc<Wakeup> {
        &self.threads[thread].backlog_wakeup
    }

    /// One step of a network thread's `backlog` thread.
    pub(crate) fn read_backlog(self: &Arc<Self>, thread: usize) -> Duration {
        let began = Instant::now();
        while began.elapsed() < BACKLOG_TIME_SLICE {
            let Some(open) = self.threads[thread].backlog.lock().pop_front() else { return Duration::MAX };
            self.attempt(open, ReadTier::Memory);
        }
        std::thread::yield_now();
        Duration::ZERO
    }

    fn wake(self: &Arc<Self>, thread: usize, queues: &[QueueId]) {
        let woken = self.threads[thread].long_polls.lock().take_on(queues);
        woken.into_iter().for_each(|open| self.resume(open));
    }

    fn take_from_all(&self, take: impl Fn(&mut LongPolls) -> Vec<OpenPull>) -> Vec<OpenPull> {
        self.threads.iter().flat_map(|thread| take(&mut thread.long_polls.lock())).collect()
    }

    /// With no sends to hold up, the network thread saves the hand-off and reads from the page cache itself.
    fn first_tier(&self) -> ReadTier {
        if self.commit.expects_sends() { ReadTier::End } else { ReadTier::Memory }
    }

    fn resume(self: &Arc<Self>, open: OpenPull) {
        match self.admission.readmit(&open.pull) {
            Ok(()) if open.pull.caller.is_outdated() => self.have_repeated(open, "the accounts have changed"),
            Ok(()) => self.attempt(open, self.first_tier()),
            Err(error) => open.responder.finish(Err(error)),
        }
    }

    fn attempt(self: &Arc<Self>, mut open: OpenPull, max_tier: ReadTier) {
        let next = self.reader.attempt(&mut open.pull, &mut *open.responder, max_tier);
        self.proceed(open, next, max_tier);
    }

    fn proceed(self: &Arc<Self>, open: OpenPull, next: Result<Next>, max_tier: ReadTier) {
        match next {
            Err(error) => open.responder.finish(Err(error)),
            Ok(Next::Answer(result)) => open.responder.finish(Ok(result)),
            Ok(Next::ReadFurther) if max_tier == ReadTier::End => self.read_from_page_cache(open),
            Ok(Next::ReadFurther) => self.read_from_disk(open),
            Ok(Next::WaitForMessage { until }) => self.wait_for_message(open, until),
            Ok(Next::WaitForMemory { bytes }) => self.wait_for_memory(open, bytes),
            Ok(Next::WaitForRepair { offset, damage }) => self.wait_for_repair(open, offset, damage),
        }
    }

    fn read_from_page_cache(&self, mut open: OpenPull) {
        open.responder.set_queued(true);
        let thread = &self.threads[open.pull.thread];
        thread.backlog.lock().push_back(open);
        thread.backlog_wakeup.wake();
    }

    fn read_from_disk(self: &Arc<Self>, mut open: OpenPull) {
        open.responder.set_queued(true);
        let pulls = self.clone();
        self.runtime.spawn_blocking(move || {
            let _share = pulls.quiesce.share();
            pulls.attempt(open, ReadTier::Disk);
        });
    }

    fn wait_for_message(self: &Arc<Self>, mut open: OpenPull, until: Instant) {
        open.responder.set_queued(false);
        let (topic, queue, from) = (open.pull.position.1.clone(), open.pull.position.2, open.pull.from);
        let thread = open.pull.thread;
        let refused = self.threads[thread].long_polls.lock().insert(until, open);
        if let Some(open) = refused {
            return open.responder.finish(Err(ErrorKind::Busy.because("too many pulls are waiting for messages")));
        }
        // A message that became visible between the read and now has woken nobody, nor has the topic's deletion.
        if self.store.bounds(&topic, queue).visible > from || self.store.catalog().topic(&topic).is_none() {
            self.wake(thread, &[QueueId { topic, queue }]);
        }
    }

    fn wait_for_memory(self: &Arc<Self>, mut open: OpenPull, bytes: usize) {
        open.responder.set_queued(true);
        let pulls = self.clone();
        self.runtime.spawn(async move {
            let reserved = tokio::time::timeout(MAX_WAIT_FOR_MEMORY, open.responder.wait_to_reserve(bytes)).await;
            match reserved {
                Ok(()) => pulls.read_from_disk(open),
                Err(_) => pulls.have_repeated(open, "the broker has no memory for more replies now"),
            }
        });
    }

    fn wait_for_repair(self: &Arc<Self>, mut open: OpenPull, offset: LogOffset, damage: sprocket_store::Error) {
        open.responder.set_queued(true);
        let deadline = *open.pull.repair_deadline.get_or_insert_with(|| Instant::now() + MAX_WAIT_FOR_REPAIR);
        let pulls = self.clone();
        self.runtime.spawn(async move {
            let repaired = tokio::time::timeout_at(deadline.into(), pulls.replica.until_repaired(offset)).await;
            match repaired.is_ok() && Instant::now() < deadline {
                true => pulls.read_from_disk(open),
                false => open.responder.finish(Err(damage.into())),
            }
        });
    }

    fn have_repeated(&self, OpenPull { pull, responder }: OpenPull, reason: &'static str) {
        responder.finish(Ok(self.reader.repeat(&pull, reason)));
    }
}
