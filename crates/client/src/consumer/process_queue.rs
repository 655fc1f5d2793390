//! One queue that this consumer holds, shared by its puller, the rebalancer, and the deliveries that came from it.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;
use sprocket_protocol::QueueOffset;
use tokio::sync::Notify;

use super::Context;
use super::offset_tracker::{DeliveryToken, OffsetTracker};
use super::start_offset::StartOffset;
use crate::routes::ReplicaSet;
use crate::{Queue, Received};

pub(super) struct ProcessQueue {
    pub(super) queue: Queue,
    pub(super) context: Arc<Context>,
    state: Mutex<State>,
    /// Signalled when the puller may pull again.
    pub(super) room: Notify,
    /// Signalled when a pull that is under way has become pointless.
    pub(super) interruption: Notify,
}

pub(super) struct State {
    pub(super) tracker: OffsetTracker<Received>,
    pub(super) replicas: ReplicaSet,
    /// Until when the queue's lock is surely ours. `None` if it needs none.
    pub(super) lease: Option<Instant>,
    /// Messages are passed over until one comes that was stored at or after this time.
    pub(super) not_before: Option<SystemTime>,
    pub(super) pulled_at: SystemTime,
    /// Whether it is among those that wait for the application. Being there at most once bounds that list.
    is_listed: bool,
}

impl State {
    pub(super) fn is_lease_expired(&self) -> bool {
        self.lease.is_some_and(|until| until <= Instant::now())
    }
}

impl ProcessQueue {
    pub(super) fn new(context: Arc<Context>, queue: Queue, replicas: ReplicaSet, start: StartOffset) -> Arc<Self> {
        let mut tracker = OffsetTracker::new(start.offset, context.settings.prefetch, context.settings.is_ordered);
        tracker.committed = start.is_committed.then_some(start.offset);
        let (not_before, pulled_at) = (start.not_before, SystemTime::now());
        let state = Mutex::new(State { tracker, replicas, lease: None, not_before, pulled_at, is_listed: false });
        Arc::new(Self { queue, context, state, room: Notify::new(), interruption: Notify::new() })
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.lock())
    }

    pub(super) fn is_closed(&self) -> bool {
        self.read(|state| state.tracker.is_closed())
    }

    /// Whether the application has any of its messages unsettled.
    pub(super) fn is_in_use(&self) -> bool {
        self.read(|state| state.tracker.is_in_use())
    }

    /// Makes a change, and wakes whoever can go on after it.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let had_room = state.tracker.room().is_some();
        let result = change(&mut state);
        if !state.is_listed && state.tracker.can_deliver() && !state.is_lease_expired() {
            state.is_listed = self.context.ready.send(self.clone()).is_ok();
        }
        if !had_room && state.tracker.room().is_some() {
            self.room.notify_one();
        }
        result
    }

    /// For one that has just come off the list. If it has more, it goes to the back, so that queues take turns.
    pub(super) fn deliver(self: &Arc<Self>) -> Option<(DeliveryToken, Received)> {
        self.update(|state| {
            state.is_listed = false;
            if state.is_lease_expired() { None } else { state.tracker.deliver() }
        })
    }

    pub(super) fn settle(self: &Arc<Self>, token: DeliveryToken, is_acknowledged: bool) {
        let can_be_released = self.update(|State { tracker, .. }| {
            tracker.settle(token, is_acknowledged);
            tracker.is_closed() && !tracker.is_in_use()
        });
        if can_be_released {
            self.context.rebalance_needed.notify_one();
        }
    }

    /// Delivers the message again after a pause.
    pub(super) fn put_back(self: &Arc<Self>, token: DeliveryToken, message: Received) {
        self.settle(token, false);
        let (process_queue, pause) = (Arc::downgrade(self), self.context.settings.retry_pause);
        self.context.runtime.spawn(async move {
            tokio::time::sleep(pause).await;
            if let Some(process_queue) = process_queue.upgrade() {
                process_queue.update(|state| state.tracker.put_back(token, message));
            }
        });
    }

    pub(super) fn restart_at(self: &Arc<Self>, offset: QueueOffset, not_before: Option<SystemTime>) {
        self.update(|state| {
            state.tracker.restart_at(offset);
            state.not_before = not_before;
        });
        self.interruption.notify_waiters();
    }

    pub(super) fn set_replicas(self: &Arc<Self>, replicas: &ReplicaSet) {
        if self.read(|state| state.replicas != *replicas) {
            // A new master may not have our offset.
            self.update(|state| (state.replicas, state.tracker.committed) = (replicas.clone(), None));
            self.interruption.notify_waiters();
        }
    }

    pub(super) fn close(self: &Arc<Self>) {
        self.update(|state| state.tracker.close());
        self.interruption.notify_waiters();
    }
}
