//! Group commit: one write for all that was appended, and a verdict once it is as safe as the settings promise.
//!
//! A thread appends, holds its replies, asks for a verdict, and then *commits*, unless another thread is doing so. It
//! writes every thread's records, and decides every thread's batches. A batch waits for a sync or for slaves, if the
//! settings say so, while the next one gathers.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use sprocket_protocol::LogOffset;
use sprocket_replication::{Replica, Verdict as ReplicaVerdict, WriteRejection};
use sprocket_settings::{BrokerSettings, FlushDiskType};
use sprocket_store::{QueueId, Store, Written};
use sprocket_sync::{Mutex, Wakeup};
use tokio::time::{Instant, timeout_at};

use crate::commit::appender::Appender;
use crate::commit::arrivals::Arrivals;
use crate::commit::inbox::{Inbox, Ticket};
use crate::commit::quiesce::{QuiesceLock, Share};
use crate::commit::verdict::Verdict;
use crate::live_settings::LiveSettings;
use crate::stats::traffic::Traffic;

/// Batches that cannot be read yet are merged beyond this many.
const MAX_INVISIBLE_BATCHES: usize = 1024;
/// How long after a send more of them are expected.
const SENDS_EXPECTED_FOR: Duration = Duration::from_secs(1);

pub struct GroupCommit {
    store: Arc<Store>,
    replica: Arc<Replica>,
    appender: Arc<Appender>,
    quiesce: Arc<QuiesceLock>,
    arrivals: Arc<Arrivals>,
    traffic: Arc<Traffic>,
    settings: LiveSettings,
    /// Held throughout a commit, and taken before `requests`.
    written: Mutex<WrittenBatches>,
    requests: Mutex<Requests>,
    inboxes: Mutex<Vec<Weak<Inbox>>>,
    started_at: Instant,
    /// In milliseconds since then.
    expects_sends_until: AtomicU64,
    pub(crate) sync_wakeup: Arc<Wakeup>,
}

/// What a task does around its commits.
pub(crate) trait Participant: Sync {
    /// Its last chance to append. There is no share while the store is quiesced.
    fn before_commit(&self, _share: Option<&Share<'_>>) {}

    fn decided(&self, _ticket: Ticket, _verdict: &Verdict) {}
}

impl Participant for () {}

/// A thread's request for a verdict.
pub(crate) struct Waiter {
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) ticket: Ticket,
    pub(crate) sends: u64,
    pub(crate) since: Instant,
}

#[derive(Default)]
struct Requests {
    /// For the open batch. Each thread has at most one.
    waiters: Vec<Waiter>,
    is_committing: bool,
    /// A task that found another committing, and so is to be asked when that has finished.
    next: Option<Arc<Inbox>>,
    /// The task that will be woken by the next verdict in any case, and so may as well work it out.
    longest_waiting: Option<Arc<Inbox>>,
}

/// Oldest first.
#[derive(Default)]
struct WrittenBatches {
    undecided: VecDeque<Batch>,
    waiters: VecDeque<Waiter>,
    /// Each with its end, and the queues that it adds to. Under asynchronous failover the verdict comes first.
    invisible: VecDeque<(LogOffset, Vec<QueueId>)>,
}

struct Batch {
    end: LogOffset,
    waiters: usize,
    written_at: Instant,
}

/// What follows from a commit. Waking a thread takes a system call, so it is left until the next can commit.
#[derive(Default)]
struct Effects<'a> {
    /// The committing task's own, which needs no waking.
    own: Option<&'a Arc<Inbox>>,
    with_verdicts: Vec<Arc<Inbox>>,
    visible: Vec<QueueId>,
    needs_sync: bool,
    /// When the next verdict is due at the latest.
    deadline: Option<Instant>,
}

impl GroupCommit {
    pub(crate) fn new(
        store: Arc<Store>,
        replica: Arc<Replica>,
        appender: Arc<Appender>,
        quiesce: Arc<QuiesceLock>,
        arrivals: Arc<Arrivals>,
        traffic: Arc<Traffic>,
        settings: LiveSettings,
    ) -> Self {
        Self {
            inboxes: Mutex::new(vec![Arc::downgrade(&appender.inbox)]),
            store,
            replica,
            appender,
            quiesce,
            arrivals,
            traffic,
            settings,
            written: Mutex::default(),
            requests: Mutex::default(),
            started_at: Instant::now(),
            expects_sends_until: AtomicU64::new(0),
            sync_wakeup: Arc::default(),
        }
    }

    /// Has some thread commit, because the disk, a slave or the controller has made progress.
    #[track_caller]
    pub fn wake(&self) {
        let longest_waiting = self.requests.lock().longest_waiting.clone();
        longest_waiting.as_ref().unwrap_or(&self.appender.inbox).ask_to_commit();
    }

    pub(crate) fn expects_sends(&self) -> bool {
        self.started_at.elapsed() < Duration::from_millis(self.expects_sends_until.load(Ordering::Relaxed))
    }

    pub(crate) fn new_inbox(&self) -> Arc<Inbox> {
        let inbox = Arc::default();
        self.inboxes.lock().push(Arc::downgrade(&inbox));
        inbox
    }

    /// Asks for a verdict on all that has been appended. The waiter's task must commit afterwards.
    pub(crate) fn request_verdict(&self, waiter: Waiter) {
        let waiters = &mut self.requests.lock().waiters;
        match waiters.iter_mut().find(|earlier| Arc::ptr_eq(&earlier.inbox, &waiter.inbox)) {
            Some(earlier) => (earlier.ticket, earlier.sends) = (waiter.ticket, earlier.sends + waiter.sends),
            None => waiters.push(waiter),
        }
    }

    /// The task on thread 0 that commits what nobody waits for.
    pub(crate) async fn run(&self) {
        self.take_part(0, &self.appender.inbox, &()).await;
    }

    /// A task's loop: it commits when it is asked to, and passes on its verdicts.
    ///
    /// The first request of a turn wakes it, so it runs after all the connections of its thread that were ready.
    pub(crate) async fn take_part(&self, thread: usize, inbox: &Arc<Inbox>, participant: &impl Participant) {
        let (mut deadline, mut is_overdue, has_other_threads) =
            (None, false, self.settings.get().network_threads() > 1);
        loop {
            // Read first, because the last verdicts come before it is set.
            let is_closed = inbox.is_closed();
            if inbox.take_wish_to_commit() || is_overdue {
                let share = self.quiesce.try_share(thread);
                participant.before_commit(share.as_ref());
                // Quiescing fails all that waits, and ends with a wake-up.
                deadline = share.and_then(|_share| self.commit_unless_busy(inbox));
            }
            while let Some((ticket, verdict)) = inbox.take_verdict() {
                participant.decided(ticket, &verdict);
            }
            // After the replies, so that it overlaps with the clients' work too.
            if has_other_threads && let Some(_share) = self.quiesce.try_share(thread) {
                self.store.prepare_writes();
            }
            is_overdue = match deadline {
                _ if is_closed => return,
                Some(deadline) => timeout_at(deadline, inbox.signal.wait()).await.is_err(),
                None => {
                    inbox.signal.wait().await;
                    false
                }
            };
        }
    }

    /// Waits for any other commit.
    pub(crate) fn commit_now(&self) {
        let mut effects = Effects::default();
        self.commit(&mut effects);
        self.carry_out(&effects);
    }

    /// Fails all that has no verdict yet, because the log is about to change under it. The store must be quiesced.
    pub(crate) fn abandon_undecided(&self) {
        let (mut written, mut effects) = (self.written.lock(), Effects::default());
        written.waiters.extend(self.requests.lock().waiters.drain(..));
        self.fail_all(&mut written, Verdict::Failed(WriteRejection::NotMaster.into()), &mut effects);
        written.invisible.iter_mut().for_each(|(end, _)| *end = LogOffset(0));
        drop(written);
        self.carry_out(&effects);
    }

    /// For a store that takes no more appends: syncs, gives every write its verdict, and has the tasks end after that.
    pub(crate) fn finish(&self) -> sprocket_store::Result<()> {
        // Quiescing waits for any thread that has appended, but has yet to ask for its verdict.
        self.quiesce.exclusively(|| {
            self.commit_now();
            let synced = self.store.sync();
            self.commit_now();
            self.abandon_undecided();
            self.inboxes.lock().iter().filter_map(Weak::upgrade).for_each(|inbox| inbox.close());
            synced.map(drop)
        })
    }

    /// One step of the thread that syncs the log.
    pub(crate) fn sync(&self) -> sprocket_store::Result<Duration> {
        let (settings, started) = (self.settings.get(), Instant::now());
        let (before, synced) = (self.store.marks().synced, self.store.sync());
        if synced.as_ref().is_ok_and(|synced| *synced > before) {
            self.traffic.note_sync(started.elapsed());
        }
        // Even if another thread's sync got there first, for that wakes nobody. And a store that failed to sync refuses
        // the next batch too, which is how those waiting get to hear of it.
        self.wake();
        if let (Ok(synced), FlushDiskType::SyncFlush) = (&synced, settings.flush_disk_type)
            && *synced > before
        {
            self.store.expect_sync_of(*synced - before);
        }
        synced.map(|_| settings.flush_interval_commit_log.saturating_sub(started.elapsed()))
    }

    /// Returns when to try again at the latest. If another thread is committing, that one sees to it.
    fn commit_unless_busy(&self, own: &Arc<Inbox>) -> Option<Instant> {
        let mut requests = self.requests.lock();
        if std::mem::replace(&mut requests.is_committing, true) {
            requests.next.get_or_insert_with(|| own.clone());
            return None;
        }
        drop(requests);
        let mut effects = Effects { own: Some(own), ..Effects::default() };
        let longest_waiting = self.commit(&mut effects);
        let mut requests = self.requests.lock();
        (requests.is_committing, requests.longest_waiting) = (false, longest_waiting);
        let next = requests.next.take();
        drop(requests);
        // Going on here instead could keep this thread from its own connections for ever.
        next.inspect(|next| next.ask_to_commit());
        self.carry_out(&effects);
        effects.deadline
    }

    /// Writes the open batch, and gives each verdict that is known. Returns who waits for the next.
    fn commit(&self, effects: &mut Effects<'_>) -> Option<Arc<Inbox>> {
        let (settings, written) = (self.settings.load(), &mut *self.written.lock());
        // The waiters are taken before the batch is, so the batch holds every record that they wait for.
        let earlier = written.waiters.len();
        written.waiters.extend(self.requests.lock().waiters.drain(..));
        let Written { end, arrivals } = match self.store.close_batch() {
            Ok(batch) => batch,
            Err(error) => {
                self.fail_all(written, Verdict::Failed(error.into()), effects);
                return None;
            }
        };
        let is_eager = settings.flush_disk_type == FlushDiskType::SyncFlush || !settings.flush_commit_log_timed;
        effects.needs_sync = (self.replica.note_written() || is_eager) && end > self.store.marks().synced;

        let (waiters, now) = (written.waiters.len() - earlier, Instant::now());
        if waiters > 0 || !arrivals.is_empty() {
            written.push(Batch { end, waiters, written_at: now }, arrivals);
        }
        while let Some(batch @ &Batch { waiters, .. }) = written.undecided.front() {
            match self.decide(batch, &settings, now) {
                Ok(verdict) => {
                    written.waiters.drain(..waiters).for_each(|waiter| self.tell(waiter, &verdict, now, effects))
                }
                Err(at_the_latest) => {
                    effects.deadline = Some(at_the_latest);
                    break;
                }
            }
            written.undecided.pop_front();
        }
        let visible = self.store.marks().visible;
        while let Some((_, mut arrivals)) = written.invisible.pop_front_if(|(end, _)| *end <= visible) {
            arrivals.append(&mut effects.visible);
            effects.visible = arrivals;
        }
        written.waiters.front().map(|waiter| waiter.inbox.clone())
    }

    /// A batch's verdict, or else when that will be known at the latest.
    fn decide(&self, batch: &Batch, settings: &BrokerSettings, now: Instant) -> Result<Verdict, Instant> {
        let is_unsynced = settings.flush_disk_type == FlushDiskType::SyncFlush && batch.end > self.store.marks().synced;
        let [for_disk, for_slaves] =
            [settings.sync_flush_timeout, settings.slave_timeout].map(|timeout| batch.written_at + timeout);
        if is_unsynced && now < for_disk {
            return Err(for_disk);
        }
        Ok(match self.replica.judge(batch.end, now >= for_slaves) {
            ReplicaVerdict::Pending => return Err(for_slaves),
            ReplicaVerdict::Void(cause) => Verdict::Failed(cause.into()),
            ReplicaVerdict::NoSlave => Verdict::NoSlave,
            ReplicaVerdict::SlaveTimedOut => Verdict::SlaveTimedOut,
            ReplicaVerdict::Safe if is_unsynced => Verdict::SyncTimedOut,
            ReplicaVerdict::Safe => Verdict::Committed,
        })
    }

    fn fail_all(&self, written: &mut WrittenBatches, failure: Verdict, effects: &mut Effects<'_>) {
        written.undecided.clear();
        written.waiters.drain(..).for_each(|waiter| self.tell(waiter, &failure, Instant::now(), effects));
    }

    fn tell(
        &self,
        Waiter { inbox, ticket, sends, since }: Waiter,
        verdict: &Verdict,
        now: Instant,
        effects: &mut Effects<'_>,
    ) {
        if sends > 0 {
            let until = now - self.started_at + SENDS_EXPECTED_FOR;
            self.expects_sends_until.store(until.as_millis() as u64, Ordering::Relaxed);
            self.traffic.note_send_latency(sends, now - since);
        }
        inbox.put(ticket, verdict.clone());
        if !effects.own.into_iter().chain(&effects.with_verdicts).any(|told| Arc::ptr_eq(told, &inbox)) {
            effects.with_verdicts.push(inbox);
        }
    }

    fn carry_out(&self, effects: &Effects<'_>) {
        if effects.needs_sync {
            self.sync_wakeup.wake();
        }
        effects.with_verdicts.iter().for_each(|inbox| inbox.signal.wake());
        self.arrivals.announce(&effects.visible);
    }
}

impl WrittenBatches {
    fn push(&mut self, batch: Batch, mut arrivals: Vec<QueueId>) {
        if self.invisible.len() >= MAX_INVISIBLE_BATCHES {
            arrivals.extend(self.invisible.pop_back().into_iter().flat_map(|(_, earlier)| earlier));
            arrivals.sort_unstable();
            arrivals.dedup();
        }
        self.invisible.push_back((batch.end, arrivals));
        self.undecided.push_back(batch);
    }
}
