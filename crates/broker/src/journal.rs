//! Group commit: everything that changes the log is answered from here, once it is as safe as the settings promise.
//!
//! A handler appends, encodes its reply and leaves it here. The commit task is woken by the first of them, and so runs
//! after all the connections that were ready: one write covers them all. Under `SYNC_FLUSH` the replies then wait for
//! a sync, while the next batch gathers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sprocket_protocol::frame::{Envelope, Header, take_frame};
use sprocket_protocol::{Content, LogOffset, Refusal, Status};
use sprocket_remoting::{Peer, Responder};
use sprocket_settings::FlushDiskType;
use sprocket_state::Change;
use sprocket_store::{Error, QueueId, Store};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::clock;
use crate::inspect::Latencies;
use crate::live_settings::LiveSettings;
use crate::refusals::{OrRefuse, refusal};
use crate::workers::Alarm;

/// What a reply is for, which decides what it says when the disk is slow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stored {
    /// A producer is told that its message is stored but not synced yet.
    Message,
    /// Clients have no such answer for anything else, and the change does hold.
    State,
}

pub(crate) struct Journal {
    store: Arc<Store>,
    settings: LiveSettings,
    open: Mutex<Replies>,
    /// Batches that are written and wait for a sync, oldest first.
    unsynced: Mutex<VecDeque<Batch>>,
    has_work: Notify,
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

struct Batch {
    end: LogOffset,
    replies: Replies,
    arrivals: Vec<QueueId>,
    deadline: Instant,
}

enum Outcome<'a> {
    Safe,
    SyncTimedOut,
    Failed(&'a Refusal),
}

impl Journal {
    pub(crate) fn new(store: Arc<Store>, settings: LiveSettings) -> Self {
        Self {
            store,
            settings,
            open: Mutex::default(),
            unsynced: Mutex::default(),
            has_work: Notify::new(),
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
        // Replies are taken before the batch is, so the batch holds every record that they speak of.
        let replies = self.open.lock().take();
        let settings = self.settings.get();
        let written = match self.store.close_batch() {
            Ok(written) => written,
            Err(error) => {
                let failure = refusal(error);
                let waiting = std::mem::take(&mut *self.unsynced.lock()).into_iter().map(|batch| batch.replies);
                waiting.chain([replies]).for_each(|replies| self.answer(replies, &Outcome::Failed(&failure)));
                return None;
            }
        };
        let is_synchronous = settings.flush_disk_type == FlushDiskType::SyncFlush;
        if (is_synchronous || !settings.flush_commit_log_timed) && written.end > self.store.marks().synced {
            self.sync_alarm.ring();
        }
        if !is_synchronous {
            self.store.publish(written.end);
            self.answer(replies, &Outcome::Safe);
            on_visible(&written.arrivals);
            return None;
        }

        let (mut unsynced, now) = (self.unsynced.lock(), Instant::now());
        if !replies.stretches.is_empty() || !written.arrivals.is_empty() {
            let deadline = now + settings.sync_flush_timeout;
            unsynced.push_back(Batch { end: written.end, replies, arrivals: written.arrivals, deadline });
        }
        let synced = self.store.marks().synced;
        while let Some(batch) = unsynced.pop_front_if(|batch| batch.end <= synced || batch.deadline <= now) {
            self.store.publish(batch.end);
            self.answer(batch.replies, if batch.end <= synced { &Outcome::Safe } else { &Outcome::SyncTimedOut });
            on_visible(&batch.arrivals);
        }
        unsynced.front().map(|batch| batch.deadline)
    }

    /// One step of the thread that syncs the log.
    pub(crate) fn sync(&self) -> Result<Duration, Error> {
        let (settings, started) = (self.settings.get(), Instant::now());
        let (before, synced) = (self.store.marks().synced, self.store.sync());
        if synced.as_ref().is_ok_and(|synced| *synced > before) {
            self.sync_latencies.lock().add_each(1, started.elapsed());
        }
        // A store that failed to sync refuses the next batch too, which is how those waiting get to hear of it.
        if settings.flush_disk_type == FlushDiskType::SyncFlush {
            self.wake();
        }
        synced.map(|_| settings.flush_interval_commit_log.saturating_sub(started.elapsed()))
    }

    fn answer(&self, replies: Replies, outcome: &Outcome<'_>) {
        if let Some(first_at) = replies.first_at {
            self.send_latencies.lock().add_each(replies.sends, first_at.elapsed());
        }
        replies.send(outcome);
    }
}

impl Replies {
    /// The next batch is likely to be about as large as this one.
    fn take(&mut self) -> Self {
        let (frames, stretches) = (Vec::with_capacity(self.frames.len()), Vec::with_capacity(self.stretches.len()));
        std::mem::replace(self, Self { frames, stretches, ..Self::default() })
    }

    fn send(self, outcome: &Outcome<'_>) {
        let mut rest = self.frames.as_slice();
        for Stretch { peer, stored, length } in self.stretches {
            let frames = rest.split_off(..length).expect("the stretches add up to the frames");
            match (outcome, stored) {
                (Outcome::Safe, _) | (Outcome::SyncTimedOut, Stored::State) => peer.fulfil(length, frames),
                (Outcome::SyncTimedOut, Stored::Message) => {
                    let slow = Status::FLUSH_DISK_TIMEOUT.because("stored, but not synced within syncFlushTimeout");
                    peer.fulfil(length, &reworded(&peer, frames, &slow));
                }
                (Outcome::Failed(failure), _) => peer.fulfil(length, &reworded(&peer, frames, failure)),
            }
        }
    }
}

/// The same replies with another status. They were encoded as successes, because nearly all of them are.
fn reworded(peer: &Peer, mut frames: &[u8], Refusal { status, remark }: &Refusal) -> Vec<u8> {
    let (mut header, mut out) = (Header::default(), Vec::new());
    while let Ok(Some(body)) = take_frame(&mut frames, &mut header) {
        peer.note_refusal(*status);
        let envelope = Envelope::response_to(&header).with_status(*status, remark);
        match *status {
            Status::FLUSH_DISK_TIMEOUT => envelope.write(&(&header, body), &mut out),
            _ => envelope.write(&(), &mut out),
        }
    }
    out
}
