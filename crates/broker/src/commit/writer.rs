//! One network thread's writes, from staging them to releasing their replies.

use std::sync::Arc;

use sprocket_replication::WriteRejection;
use sprocket_sync::Mutex;
use tokio::time::Instant;

use crate::clients::channel::Connection;
use crate::commit::group_commit::{GroupCommit, Participant, Waiter};
use crate::commit::inbox::{Inbox, Ticket};
use crate::commit::quiesce::Share;
use crate::commit::verdict::Verdict;
use crate::consume::pop::receipts::{MessageReceipt, Receipts, StagedAcks};
use crate::error::{Error, Result};
use crate::produce::message::{NewMessage, Receipt};
use crate::produce::send::Sends;
use crate::produce::staged::{Outcomes, StagedSends};

/// A front end's replies to writes, in the order in which they were held. No call may block.
pub trait HeldReplies: Send + 'static {
    /// Whatever it needs to answer one send or ack.
    type Caller: Send;

    /// The send is appended, and must not be acknowledged before it is released.
    fn hold(&mut self, caller: Self::Caller, receipt: Receipt<'_>);

    /// The same for an ack.
    fn hold_ack(&mut self, caller: Self::Caller);

    /// The send or ack was staged, but could not be appended.
    fn refuse(&mut self, caller: Self::Caller, error: Error);

    fn count(&self) -> usize;

    /// Answers the oldest.
    fn release(&mut self, count: usize, verdict: &Verdict);
}

/// A front end has one for each network thread, and runs its task there.
pub struct Writer<R: HeldReplies> {
    thread: usize,
    sends: Arc<Sends>,
    receipts: Arc<Receipts>,
    commit: Arc<GroupCommit>,
    inbox: Arc<Inbox>,
    /// Only the blocking pool ever contends for it.
    pending: Mutex<Pending<R>>,
}

struct Pending<R: HeldReplies> {
    staged: StagedSends<R::Caller>,
    acks: StagedAcks<R::Caller>,
    held: Held<R>,
}

struct Held<R> {
    replies: R,
    released: Ticket,
    /// The sends that were held since a verdict was last asked for.
    new_sends: u64,
    has_new_acks: bool,
    /// The clock is read once for a turn, so each of its sends counts as having waited as long as the first.
    since: Option<Instant>,
    /// Set once the task has ended, while the connections are yet to be closed.
    is_closed: bool,
}

impl<R: HeldReplies> Writer<R> {
    pub(crate) fn new(
        thread: usize,
        sends: Arc<Sends>,
        receipts: Arc<Receipts>,
        commit: Arc<GroupCommit>,
        replies: R,
    ) -> Self {
        let held = Held { replies, released: 0, new_sends: 0, has_new_acks: false, since: None, is_closed: false };
        let pending = Mutex::new(Pending { staged: StagedSends::default(), acks: StagedAcks::default(), held });
        Self { thread, sends, receipts, inbox: commit.new_inbox(), commit, pending }
    }

    /// Its task. It ends when the broker has stopped and every reply is released.
    pub async fn run(&self) {
        self.commit.take_part(self.thread, &self.inbox, self).await;
        let mut pending = self.pending.lock();
        pending.refuse_staged(closed());
        pending.held.close();
    }

    /// Takes a send, which is appended after all earlier ones, at the latest when the thread has read all its ready
    /// connections. After an error, it is for the front end to answer.
    ///
    /// Whether the producer may publish to the topic is for the front end to check.
    #[inline]
    pub fn send(&self, _: &Share<'_>, message: &NewMessage<'_>, from: &Connection, caller: R::Caller) -> Result<()> {
        let Pending { staged, held, .. } = &mut *self.pending.lock();
        self.begin_turn(held)?;
        let taken = self.sends.take(staged, message, from, caller, held);
        self.request_verdict(held);
        taken
    }

    /// Takes one request's acks, as it does a send. The answer is an error if any receipt is stale.
    pub fn ack<'a>(
        &self,
        _: &Share<'_>,
        receipts: impl IntoIterator<Item = MessageReceipt<'a>>,
        caller: R::Caller,
    ) -> Result<()> {
        let pending = &mut *self.pending.lock();
        self.begin_turn(&mut pending.held)?;
        self.receipts.stage(&mut pending.acks, receipts, caller)?;
        if pending.acks.is_full() {
            self.append_staged(pending);
        }
        Ok(())
    }

    /// Appends the staged sends and acks now, so that another request cannot overtake them.
    pub fn flush(&self, _: &Share<'_>) {
        self.append_staged(&mut self.pending.lock());
    }

    /// Has `hold` add a reply that is released once all that is appended has its verdict. Call it on any thread, under
    /// the same share as the append.
    pub fn hold_for_change(&self, hold: impl FnOnce(&mut R)) {
        let held = &mut self.pending.lock().held;
        hold(&mut held.replies);
        if held.is_closed {
            return held.close();
        }
        self.commit.request_verdict(self.waiter(held, 0));
        self.inbox.ask_to_commit();
    }

    #[inline]
    fn begin_turn(&self, held: &mut Held<R>) -> Result<()> {
        if held.is_closed {
            return Err(closed());
        }
        if held.since.is_none() {
            held.since = Some(Instant::now());
            self.inbox.ask_to_commit();
        }
        Ok(())
    }

    fn append_staged(&self, Pending { staged, acks, held }: &mut Pending<R>) {
        self.sends.append_staged(staged, held);
        self.receipts.append(acks, |caller, outcome| held.answer_ack(caller, outcome));
        self.request_verdict(held);
    }

    /// It must come under the same share as the append, or the verdict could be for a log that was truncated since.
    #[inline]
    fn request_verdict(&self, held: &mut Held<R>) {
        let sends = std::mem::take(&mut held.new_sends);
        if std::mem::take(&mut held.has_new_acks) || sends > 0 {
            self.commit.request_verdict(self.waiter(held, sends));
        }
    }

    fn waiter(&self, held: &Held<R>, sends: u64) -> Waiter {
        let (ticket, since) = (held.released + held.replies.count() as u64, held.since.unwrap_or_else(Instant::now));
        Waiter { inbox: self.inbox.clone(), ticket, sends, since }
    }
}

impl<R: HeldReplies> Participant for Writer<R> {
    fn before_commit(&self, share: Option<&Share<'_>>) {
        let pending = &mut *self.pending.lock();
        match share {
            Some(_) => self.append_staged(pending),
            None => pending.refuse_staged(WriteRejection::NotMaster.into()),
        }
        pending.held.since = None;
    }

    fn decided(&self, ticket: Ticket, verdict: &Verdict) {
        let Held { replies, released, .. } = &mut self.pending.lock().held;
        replies.release((ticket - std::mem::replace(released, ticket)) as usize, verdict);
    }
}

impl<R: HeldReplies> Pending<R> {
    fn refuse_staged(&mut self, error: Error) {
        self.acks.refuse_all(&error, |caller, outcome| self.held.answer_ack(caller, outcome));
        self.staged.refuse_all(error, &mut self.held);
    }
}

impl<R: HeldReplies> Held<R> {
    fn answer_ack(&mut self, caller: R::Caller, outcome: Result<()>) {
        self.has_new_acks |= outcome.is_ok();
        match outcome {
            Ok(()) => self.replies.hold_ack(caller),
            Err(error) => self.replies.refuse(caller, error),
        }
    }

    /// No verdict will come any more.
    fn close(&mut self) {
        self.is_closed = true;
        self.replies.release(self.replies.count(), &Verdict::Failed(closed()));
    }
}

impl<R: HeldReplies> Outcomes<R::Caller> for Held<R> {
    #[inline]
    fn appended(&mut self, caller: R::Caller, receipt: Receipt<'_>) {
        self.new_sends += 1;
        self.replies.hold(caller, receipt);
    }

    fn refused(&mut self, caller: R::Caller, error: Error) {
        self.replies.refuse(caller, error);
    }
}

fn closed() -> Error {
    sprocket_store::Error::Closed.into()
}
