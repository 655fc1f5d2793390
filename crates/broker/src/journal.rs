//! Group commit: everything that changes the log is answered from here, once it is as safe as the settings promise.
//!
//! A handler appends, encodes its reply and leaves it here. The commit task is woken by the first of them, and so runs
//! after all the connections that were ready: one write covers them all. The replies then wait for a sync
//! or for slaves, if the settings say so, while the next batch gathers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sprocket_protocol::frame::{Envelope, Header, take_frame};
use sprocket_protocol::{Content, LogOffset, Refusal, Status};
use sprocket_remoting::{Peer, Responder};
use sprocket_replication::{Replica, Verdict, WriteRejection};
use sprocket_settings::{BrokerSettings, FlushDiskType};
use sprocket_state::Change;
use sprocket_store::{Error, QueueId, Store, Written};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::clock;
use crate::inspect::Latencies;
use crate::live_settings::LiveSettings;
use crate::refusals::{OrRefuse, refusal, unwilling};
use crate::turns::Turns;
use crate::workers::Alarm;

/// Batches that cannot be read yet are merged beyond this many.
const MAX_UNSEEN: usize = 1024;
/// How long after a send more of them are expected.
const SENDS_EXPECTED_FOR: Duration = Duration::from_secs(1);

/// What a reply is for, which decides what it says when the disk or a slave is slow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stored {
    /// A producer is told that its message is stored, but not as safely as it should be.
    Message,
    /// Clients have no such answer for anything else, and the change does hold.
    State,
}

pub(crate) struct Journal {
    store: Arc<Store>,
    pub(crate) replica: Arc<Replica>,
    pub(crate) turns: Arc<Turns>,
    settings: LiveSettings,
    open: Mutex<Replies>,
    waiting: Mutex<Waiting>,
    has_work: Notify,
    last_send_at: Mutex<Option<Instant>>,
    pub(crate) sync_alarm: Arc<Alarm>,
    pub(crate) send_latencies: Mutex<Latencies>,
    pub(crate) sync_latencies: Mutex<Latencies>,
}

/// Encoded replies, end to end, and whom each stretch of them is for.
#[derive(Default)]
struct Replies {
    frames: Vec<u8>,
    stretches: Vec<Stretch>,
    /// The clock is read once for a batch, so each of its sends counts as having waited as long as the first.
    first_at: Option<Instant>,
    sends: u64,
}

struct Stretch {
    peer: Arc<Peer>,
    stored: Stored,
    length: usize,
}

/// Batches that are written, oldest first.
#[derive(Default)]
struct Waiting {
    unanswered: VecDeque<Batch>,
    /// Each with its end, and the queues that it adds to. Under asynchronous failover they are answered first.
    unseen: VecDeque<(LogOffset, Vec<QueueId>)>,
}

struct Batch {
    end: LogOffset,
    replies: Replies,
    written_at: Instant,
}

enum Outcome {
    Safe,
    /// Stored, with a code that says what is lacking.
    Unsafe(Refusal),
    Failed(Refusal),
}

impl Journal {
    pub(crate) fn new(store: Arc<Store>, replica: Arc<Replica>, turns: Arc<Turns>, settings: LiveSettings) -> Self {
        Self {
            store,
            replica,
            turns,
            settings,
            open: Mutex::default(),
            waiting: Mutex::default(),
            has_work: Notify::new(),
            last_send_at: Mutex::default(),
            sync_alarm: Arc::default(),
            send_latencies: Mutex::default(),
            sync_latencies: Mutex::default(),
        }
    }

    /// Appends a change of state, and has it written.
    pub(crate) fn record(&self, change: &Change) -> Result<(), Refusal> {
        self.store.sequencer(clock::now()).and_then(|mut sequencer| sequencer.change(change)).or_refuse()?;
        self.wake();
        Ok(())
    }

    /// Has what was appended written, though nobody waits for it.
    pub(crate) fn wake(&self) {
        self.has_work.notify_one();
    }

    pub(crate) fn expects_sends(&self) -> bool {
        self.last_send_at.lock().is_some_and(|at| at.elapsed() < SENDS_EXPECTED_FOR)
    }

    /// Sends `reply` once everything appended so far is safe.
    pub(crate) fn acknowledge<'a>(&self, responder: Responder, stored: Stored, reply: &impl Content<'a>) {
        let mut open = self.open.lock();
        let is_first = open.stretches.is_empty();
        let start = open.frames.len();
        let peer = responder.promise(reply, &mut open.frames);
        let length = open.frames.len() - start;
        match open.stretches.last_mut() {
            Some(last) if last.peer.id == peer.id && last.stored == stored => last.length += length,
            _ => open.stretches.push(Stretch { peer, stored, length }),
        }
        open.sends += u64::from(stored == Stored::Message);
        if is_first {
            open.first_at = Some(Instant::now());
            self.wake();
        }
    }

    /// The commit task. `on_visible` is told which queues have new messages for readers.
    pub(crate) async fn run(&self, on_visible: impl Fn(&[QueueId])) {
        loop {
            match self.commit(&on_visible) {
                None => self.has_work.notified().await,
                Some(deadline) => _ = tokio::time::timeout_at(deadline, self.has_work.notified()).await,
            }
        }
    }

    /// Writes the open batch, and answers all that can be answered. Returns when the oldest of the rest times out.
    pub(crate) fn commit(&self, on_visible: &impl Fn(&[QueueId])) -> Option<Instant> {
        if self.turns.is_suspended() {
            return None;
        }
        // Replies are taken before the batch is, so the batch holds every record that they speak of.
        let (replies, settings) = (self.open.lock().take(), self.settings.get());
        let Written { end, arrivals } = match self.store.close_batch() {
            Ok(written) => written,
            Err(error) => {
                self.fail(replies, refusal(error));
                return None;
            }
        };
        let is_eager = settings.flush_disk_type == FlushDiskType::SyncFlush || !settings.flush_commit_log_timed;
        if (self.replica.note_written() || is_eager) && end > self.store.marks().synced {
            self.sync_alarm.ring();
        }

        let (mut waiting, now) = (self.waiting.lock(), Instant::now());
        if !replies.stretches.is_empty() || !arrivals.is_empty() {
            waiting.unanswered.push_back(Batch { end, replies, written_at: now });
            waiting.expect(end, arrivals);
        }
        let mut deadline = None;
        while let Some(batch) = waiting.unanswered.pop_front() {
            match self.outcome(&batch, &settings, now) {
                Ok(outcome) => self.answer(batch.replies, &outcome),
                Err(at_the_latest) => {
                    waiting.unanswered.push_front(batch);
                    deadline = Some(at_the_latest);
                    break;
                }
            }
        }
        let visible = self.store.marks().visible;
        while let Some((_, arrivals)) = waiting.unseen.pop_front_if(|(end, _)| *end <= visible) {
            on_visible(&arrivals);
        }
        deadline
    }

    /// Refuses all that is unanswered, because the log is about to change under it.
    pub(crate) fn refuse_waiting(&self) {
        let replies = self.open.lock().take();
        self.fail(replies, unwilling(WriteRejection::NotMaster));
        self.waiting.lock().unseen.iter_mut().for_each(|(end, _)| *end = LogOffset(0));
    }

    /// What a batch is to be answered with, or else when that will be known at the latest.
    fn outcome(&self, batch: &Batch, settings: &BrokerSettings, now: Instant) -> Result<Outcome, Instant> {
        let is_unsynced = settings.flush_disk_type == FlushDiskType::SyncFlush && batch.end > self.store.marks().synced;
        let [for_disk, for_slaves] =
            [settings.sync_flush_timeout, settings.slave_timeout].map(|timeout| batch.written_at + timeout);
        if is_unsynced && now < for_disk {
            return Err(for_disk);
        }
        let stored = |status: Status, lack| Outcome::Unsafe(status.because(format_args!("stored, but {lack}")));
        Ok(match self.replica.judge(batch.end, now >= for_slaves) {
            Verdict::Pending => return Err(for_slaves),
            Verdict::Void(cause) => Outcome::Failed(unwilling(cause)),
            Verdict::NoSlave => {
                stored(Status::SLAVE_NOT_AVAILABLE, "no slave is connected and within haMaxGapNotInSync")
            }
            Verdict::SlaveTimedOut => stored(Status::FLUSH_SLAVE_TIMEOUT, "no slave had it within slaveTimeout"),
            Verdict::Safe if is_unsynced => stored(Status::FLUSH_DISK_TIMEOUT, "not synced within syncFlushTimeout"),
            Verdict::Safe => Outcome::Safe,
        })
    }

    fn fail(&self, newest: Replies, failure: Refusal) {
        let (earlier, outcome) = (std::mem::take(&mut self.waiting.lock().unanswered), Outcome::Failed(failure));
        earlier
            .into_iter()
            .map(|batch| batch.replies)
            .chain([newest])
            .for_each(|replies| self.answer(replies, &outcome));
    }

    /// One step of the thread that syncs the log.
    pub(crate) fn sync(&self) -> Result<Duration, Error> {
        let (settings, started) = (self.settings.get(), Instant::now());
        let (before, synced) = (self.store.marks().synced, self.store.sync());
        if synced.as_ref().is_ok_and(|synced| *synced > before) {
            self.sync_latencies.lock().add_each(1, started.elapsed());
        }
        // A store that failed to sync refuses the next batch too, which is how those waiting get to hear of it.
        if !synced.as_ref().is_ok_and(|synced| *synced == before) {
            self.wake();
        }
        if let (Ok(synced), FlushDiskType::SyncFlush) = (&synced, settings.flush_disk_type)
            && *synced > before
        {
            self.store.expect_sync_of(*synced - before);
        }
        synced.map(|_| settings.flush_interval_commit_log.saturating_sub(started.elapsed()))
    }

    fn answer(&self, replies: Replies, outcome: &Outcome) {
        if let Some(first_at) = replies.first_at.filter(|_| replies.sends > 0) {
            let now = Instant::now();
            *self.last_send_at.lock() = Some(now);
            self.send_latencies.lock().add_each(replies.sends, now - first_at);
        }
        replies.send(outcome);
    }
}

impl Waiting {
    fn expect(&mut self, end: LogOffset, mut arrivals: Vec<QueueId>) {
        if self.unseen.len() >= MAX_UNSEEN {
            arrivals.extend(self.unseen.pop_back().into_iter().flat_map(|(_, earlier)| earlier));
            arrivals.sort_unstable();
            arrivals.dedup();
        }
        self.unseen.push_back((end, arrivals));
    }
}

impl Replies {
    /// The next batch is likely to be about as large as this one.
    fn take(&mut self) -> Self {
        let (frames, stretches) = (Vec::with_capacity(self.frames.len()), Vec::with_capacity(self.stretches.len()));
        std::mem::replace(self, Self { frames, stretches, ..Self::default() })
    }

    fn send(self, outcome: &Outcome) {
        let mut rest = self.frames.as_slice();
        for Stretch { peer, stored, length } in self.stretches {
            let frames = rest.split_off(..length).expect("the stretches add up to the frames");
            match (outcome, stored) {
                (Outcome::Safe, _) | (Outcome::Unsafe(_), Stored::State) => peer.fulfil(length, frames),
                (Outcome::Unsafe(lack), Stored::Message) => peer.fulfil(length, &reworded(&peer, frames, lack, true)),
                (Outcome::Failed(failure), _) => peer.fulfil(length, &reworded(&peer, frames, failure, false)),
            }
        }
    }
}

/// The same replies with another status. They were encoded as successes, because nearly all of them are.
fn reworded(peer: &Peer, mut frames: &[u8], Refusal { status, remark }: &Refusal, is_stored: bool) -> Vec<u8> {
    let (mut header, mut out) = (Header::default(), Vec::new());
    while let Ok(Some(body)) = take_frame(&mut frames, &mut header) {
        peer.note_refusal(*status);
        let envelope = Envelope::response_to(&header).with_status(*status, remark);
        if is_stored { envelope.write(&(&header, body), &mut out) } else { envelope.write(&(), &mut out) }
    }
    out
}
