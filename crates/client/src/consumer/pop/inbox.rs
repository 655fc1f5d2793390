//! Messages that have been popped and not yet received, and whether the application wants more.

use std::collections::{BTreeSet, VecDeque};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use sprocket_protocol::pop::MAX_MESSAGES;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::lease::Lease;
use super::sources::SourceId;
use crate::Received;

/// How long a message waits for the application, while other members could be working on it.
pub(super) const MAX_WAIT: Duration = Duration::from_millis(500);
/// A pop asks for as many messages as the application took in this time.
const PACE_WINDOW: Duration = Duration::from_millis(100);

/// It holds at most one pop's messages for each source, because pops start only while it is empty.
#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    /// The application has found nothing here, and nothing has come since. Changed only under the lock.
    is_wanted: watch::Sender<bool>,
    /// The sources whose messages were taken back, and that have not been popped since.
    passed_over: watch::Sender<BTreeSet<SourceId>>,
}

#[derive(Default)]
struct State {
    messages: VecDeque<(Received, Lease)>,
    receiver: Option<Waker>,
    /// When the latest messages were taken.
    taken_at: VecDeque<Instant>,
}

impl Inbox {
    pub(super) fn poll_take(&self, context: &mut Context<'_>) -> Poll<(Received, Lease)> {
        let mut state = self.state.lock();
        // If the process was paused, the others' leases may have ended.
        let fresh = state.messages.iter().position(|(_, lease)| lease.age() < MAX_WAIT);
        let Some(taken) = fresh.and_then(|index| state.messages.remove(index)) else {
            state.receiver = Some(context.waker().clone());
            self.is_wanted.send_if_modified(|is_wanted| !std::mem::replace(is_wanted, true));
            return Poll::Pending;
        };
        state.taken_at.truncate(MAX_MESSAGES - 1);
        state.taken_at.push_front(Instant::now());
        Poll::Ready(taken)
    }

    pub(super) fn is_wanted(&self) -> bool {
        *self.is_wanted.borrow()
    }

    pub(super) async fn until_wanted(&self) {
        _ = self.is_wanted.subscribe().wait_for(|is_wanted| *is_wanted).await;
    }

    /// Without this, a slow application would get only the messages of the nearest master.
    pub(super) async fn let_passed_over_go_first(&self, source: &SourceId) {
        let is_its_turn = |sources: &BTreeSet<_>| sources.is_empty() || sources.contains(source);
        if timeout(MAX_WAIT, self.passed_over.subscribe().wait_for(is_its_turn)).await.is_err() {
            self.passed_over.send_modify(BTreeSet::clear);
        }
    }

    pub(super) fn note_turn(&self, source: &SourceId) {
        self.passed_over.send_if_modified(|sources| sources.remove(source));
    }

    /// How many messages to pop, so that a slow application does not take what it cannot get to.
    pub(super) fn batch_size(&self) -> usize {
        self.state.lock().taken_at.iter().take_while(|at| at.elapsed() < PACE_WINDOW).count().max(1)
    }

    pub(super) fn put(&self, messages: Vec<(Received, Lease)>) {
        let mut state = self.state.lock();
        state.messages.extend(messages);
        self.is_wanted.send_replace(false);
        state.receiver.take().inspect(|receiver| receiver.wake_by_ref());
    }

    /// Removes what is left of a source's messages.
    pub(super) fn take_back(&self, source: &SourceId) -> Vec<Lease> {
        let messages = &mut self.state.lock().messages;
        let (its, others): (VecDeque<_>, _) = messages.drain(..).partition(|(_, lease)| lease.source == *source);
        *messages = others;
        self.passed_over.send_if_modified(|sources| !its.is_empty() && sources.insert(source.clone()));
        its.into_iter().map(|(_, lease)| lease).collect()
    }
}
