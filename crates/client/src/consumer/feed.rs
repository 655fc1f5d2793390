//! One queue that this consumer holds, shared by its puller, the member, and the deliveries that came from it.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;
use sprocket_protocol::QueueOffset;
use tokio::sync::Notify;

use super::Context;
use super::offsets::Place;
use super::progress::{Progress, Ticket};
use crate::routes::Replicas;
use crate::{Queue, Received};

pub(super) struct Feed {
    pub(super) queue: Queue,
    pub(super) context: Arc<Context>,
    state: Mutex<State>,
    /// Signalled when the puller may pull again.
    pub(super) room: Notify,
    /// Signalled when a pull that is under way has become pointless.
    pub(super) interruption: Notify,
}

pub(super) struct State {
    pub(super) progress: Progress<Received>,
    pub(super) replicas: Replicas,
    /// Until when the queue's lock is surely ours. `None` if it needs none.
    pub(super) lease: Option<Instant>,
    /// Messages are passed over until one comes that was stored at or after this time.
    pub(super) not_before: Option<SystemTime>,
    pub(super) pulled_at: SystemTime,
    /// Whether the feed is among those that wait for the application. Being there at most once bounds that list.
    is_listed: bool,
}

impl State {
    pub(super) fn has_lapsed(&self) -> bool {
        self.lease.is_some_and(|until| until <= Instant::now())
    }
}

impl Feed {
    pub(super) fn new(context: Arc<Context>, queue: Queue, replicas: Replicas, start: Place) -> Arc<Self> {
        let mut progress = Progress::new(start.offset, context.settings.prefetch, context.settings.is_ordered);
        progress.committed = start.is_committed.then_some(start.offset);
        let (not_before, pulled_at) = (start.not_before, SystemTime::now());
        let state = Mutex::new(State { progress, replicas, lease: None, not_before, pulled_at, is_listed: false });
        Arc::new(Self { queue, context, state, room: Notify::new(), interruption: Notify::new() })
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.lock())
    }

    pub(super) fn is_closed(&self) -> bool {
        self.read(|state| state.progress.is_closed())
    }

    /// Whether the application has any of its messages in hand.
    pub(super) fn is_in_use(&self) -> bool {
        self.read(|state| state.progress.is_in_use())
    }

    /// Makes a change, and wakes whoever can go on after it.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let had_room = state.progress.room().is_some();
        let result = change(&mut state);
        if !state.is_listed && state.progress.can_deliver() && !state.has_lapsed() {
            state.is_listed = self.context.ready.send(self.clone()).is_ok();
        }
        if !had_room && state.progress.room().is_some() {
            self.room.notify_one();
        }
        result
    }

    /// For a feed that has just come off the list. If it has more, it goes to the back, so that queues take turns.
    pub(super) fn deliver(self: &Arc<Self>) -> Option<(Ticket, Received)> {
        self.update(|state| {
            state.is_listed = false;
            if state.has_lapsed() { None } else { state.progress.deliver() }
        })
    }

    pub(super) fn settle(self: &Arc<Self>, ticket: Ticket, is_acknowledged: bool) {
        let is_free_to_go = self.update(|State { progress, .. }| {
            progress.settle(ticket, is_acknowledged);
            progress.is_closed() && !progress.is_in_use()
        });
        if is_free_to_go {
            self.context.news.notify_one();
        }
    }

    /// Delivers the message again after a pause.
    pub(super) fn put_back(self: &Arc<Self>, ticket: Ticket, message: Received) {
        self.settle(ticket, false);
        let (feed, pause) = (Arc::downgrade(self), self.context.settings.retry_pause);
        self.context.runtime.spawn(async move {
            tokio::time::sleep(pause).await;
            if let Some(feed) = feed.upgrade() {
                feed.update(|state| state.progress.put_back(ticket, message));
            }
        });
    }

    pub(super) fn restart_at(self: &Arc<Self>, offset: QueueOffset, not_before: Option<SystemTime>) {
        self.update(|state| {
            state.progress.restart_at(offset);
            state.not_before = not_before;
        });
        self.interruption.notify_waiters();
    }

    pub(super) fn set_replicas(self: &Arc<Self>, replicas: &Replicas) {
        if self.read(|state| state.replicas != *replicas) {
            // A new master may not have our offset.
            self.update(|state| (state.replicas, state.progress.committed) = (replicas.clone(), None));
            self.interruption.notify_waiters();
        }
    }

    pub(super) fn close(self: &Arc<Self>) {
        self.update(|state| state.progress.close());
        self.interruption.notify_waiters();
    }
}
