//! Group commit: one write for all that was appended, and a verdict once it is as safe as the settings promise.
//!
//! A front end appends, holds its reply, and asks for a verdict. The commit task is woken by the first to ask, and so
//! runs after all the connections that were ready. The batch then waits for a sync or for slaves, if the settings say
//! so, while the next one gathers.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use sprocket_protocol::LogOffset;
use sprocket_replication::{Replica, Verdict as ReplicaVerdict, WriteRejection};
use sprocket_settings::{BrokerSettings, FlushDiskType};
use sprocket_store::{QueueId, Store, Written};
use tokio::time::Instant;

use crate::commit::appender::Appender;
use crate::commit::quiesce::QuiesceLock;
use crate::commit::verdict::{Verdict, VerdictListener};
use crate::error::Error;
use crate::live_settings::LiveSettings;
use crate::stats::traffic::Traffic;
use crate::wakeup::Wakeup;

/// Batches that cannot be read yet are merged beyond this many.
const MAX_INVISIBLE_BATCHES: usize = 1024;
/// How long after a send more of them are expected.
const SENDS_EXPECTED_FOR: Duration = Duration::from_secs(1);

/// What a caller waits for a verdict on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    /// A producer's message, or batch of them.
    Send,
    /// Anything else, such as a topic, an offset or a transaction's decision.
    Change,
}

pub struct GroupCommit {
    store: Arc<Store>,
    replica: Arc<Replica>,
    appender: Arc<Appender>,
    quiesce: Arc<QuiesceLock>,
    traffic: Arc<Traffic>,
    settings: LiveSettings,
    listeners: RwLock<Vec<Weak<dyn VerdictListener>>>,
    /// Those who wait for the open batch.
    waiters: Mutex<Option<Waiters>>,
    written: Mutex<WrittenBatches>,
    last_send_at: Mutex<Option<Instant>>,
    pub(crate) sync_wakeup: Arc<Wakeup>,
}

#[derive(Clone, Copy)]
struct Waiters {
    /// The clock is read once for a batch, so each of its sends counts as having waited as long as the first.
    since: Instant,
    sends: u64,
}

/// Oldest first.
#[derive(Default)]
struct WrittenBatches {
    undecided: VecDeque<Batch>,
    /// Each with its end, and the queues that it adds to. Under asynchronous failover the verdict comes first.
    invisible: VecDeque<(LogOffset, Vec<QueueId>)>,
}

struct Batch {
    end: LogOffset,
    waiters: Option<Waiters>,
    written_at: Instant,
}

impl GroupCommit {
    pub(crate) fn new(
        store: Arc<Store>,
        replica: Arc<Replica>,
        appender: Arc<Appender>,
        quiesce: Arc<QuiesceLock>,
        traffic: Arc<Traffic>,
        settings: LiveSettings,
    ) -> Self {
        Self {
            store,
            replica,
            appender,
            quiesce,
            traffic,
            settings,
            listeners: RwLock::default(),
            waiters: Mutex::default(),
            written: Mutex::default(),
            last_send_at: Mutex::default(),
            sync_wakeup: Arc::default(),
        }
    }

    /// The listener hears every verdict for as long as its owner keeps it.
    pub fn subscribe(&self, listener: &Arc<impl VerdictListener + 'static>) {
        self.listeners.write().push(Arc::<_>::downgrade(listener) as _);
    }

    /// The offset to wait for after a change of state: the end of all that has been appended.
    pub fn end(&self) -> LogOffset {
        self.store.appended_end()
    }

    /// Asks for a verdict on all that has been appended. Call it once the listener is ready for that verdict.
    ///
    /// The log must not be truncated between an append and this call: make both in one turn of the network thread, or
    /// under one [`QuiesceLock::share`].
    pub fn request_verdict(&self, write: Write) {
        let mut waiters = self.waiters.lock();
        let waiters = waiters.get_or_insert_with(|| {
            self.appender.wake_commit_task();
            Waiters { since: Instant::now(), sends: 0 }
        });
        waiters.sends += u64::from(write == Write::Send);
    }

    /// Wakes the commit task, because a slave or the controller has made progress.
    pub fn wake(&self) {
        self.appender.wake_commit_task();
    }

    pub(crate) fn expects_sends(&self) -> bool {
        self.last_send_at.lock().is_some_and(|at| at.elapsed() < SENDS_EXPECTED_FOR)
    }

    /// The commit task. `on_visible` is told which queues have new messages for readers.
    pub(crate) async fn run(&self, on_visible: impl Fn(&[QueueId])) {
        loop {
            match self.commit(&on_visible) {
                None => self.appender.woken().await,
                Some(deadline) => _ = tokio::time::timeout_at(deadline, self.appender.woken()).await,
            }
        }
    }

    /// Writes the open batch, and announces each verdict that is known. Returns when the next one times out.
    pub(crate) fn commit(&self, on_visible: &impl Fn(&[QueueId])) -> Option<Instant> {
        if self.quiesce.is_quiesced() {
            return None;
        }
        // The waiters are taken before the batch is, so the batch holds every record that they wait for.
        let (waiters, settings) = (self.waiters.lock().take(), self.settings.get());
        let Written { end, arrivals } = match self.store.close_batch() {
            Ok(written) => written,
            Err(error) => {
                self.fail_all(waiters, error.into());
                return None;
            }
        };
        let is_eager = settings.flush_disk_type == FlushDiskType::SyncFlush || !settings.flush_commit_log_timed;
        if (self.replica.note_written() || is_eager) && end > self.store.marks().synced {
            self.sync_wakeup.wake();
        }

        let (mut written, now) = (self.written.lock(), Instant::now());
        if waiters.is_some() || !arrivals.is_empty() {
            written.push(Batch { end, waiters, written_at: now }, arrivals);
        }
        let mut deadline = None;
        while let Some(batch) = written.undecided.front() {
            match self.decide(batch, &settings, now) {
                Ok(verdict) => {
                    self.note_latency(batch.waiters);
                    self.announce(batch.end, &verdict);
                    written.undecided.pop_front();
                }
                Err(at_the_latest) => {
                    deadline = Some(at_the_latest);
                    break;
                }
            }
        }
        let visible = self.store.marks().visible;
        while let Some((_, arrivals)) = written.invisible.pop_front_if(|(end, _)| *end <= visible) {
            on_visible(&arrivals);
        }
        deadline
    }

    /// Fails all that has no verdict yet, because the log is about to change under it.
    pub(crate) fn abandon_undecided(&self) {
        let waiters = self.waiters.lock().take();
        self.fail_all(waiters, WriteRejection::NotMaster.into());
        self.written.lock().invisible.iter_mut().for_each(|(end, _)| *end = LogOffset(0));
    }

    /// One step of the thread that syncs the log.
    pub(crate) fn sync(&self) -> sprocket_store::Result<Duration> {
        let (settings, started) = (self.settings.get(), Instant::now());
        let (before, synced) = (self.store.marks().synced, self.store.sync());
        if synced.as_ref().is_ok_and(|synced| *synced > before) {
            self.traffic.note_sync(started.elapsed());
        }
        // A store that failed to sync refuses the next batch too, which is how those waiting get to hear of it.
        if !synced.as_ref().is_ok_and(|synced| *synced == before) {
            self.appender.wake_commit_task();
        }
        if let (Ok(synced), FlushDiskType::SyncFlush) = (&synced, settings.flush_disk_type)
            && *synced > before
        {
            self.store.expect_sync_of(*synced - before);
        }
        synced.map(|_| settings.flush_interval_commit_log.saturating_sub(started.elapsed()))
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

    fn fail_all(&self, newest: Option<Waiters>, failure: Error) {
        let earlier = std::mem::take(&mut self.written.lock().undecided);
        earlier.into_iter().map(|batch| batch.waiters).chain([newest]).for_each(|waiters| self.note_latency(waiters));
        self.announce(LogOffset(u64::MAX), &Verdict::Failed(failure));
    }

    fn announce(&self, end: LogOffset, verdict: &Verdict) {
        self.listeners.read().iter().filter_map(Weak::upgrade).for_each(|listener| listener.decided(end, verdict));
    }

    fn note_latency(&self, waiters: Option<Waiters>) {
        if let Some(Waiters { since, sends: sends @ 1.. }) = waiters {
            let now = Instant::now();
            *self.last_send_at.lock() = Some(now);
            self.traffic.note_send_latency(sends, now - since);
        }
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
