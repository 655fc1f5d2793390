//! The one scheduler, for delay levels and timers alike.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use sprocket_protocol::requests::{RecallMessage, Recalled};
use sprocket_protocol::{Millis, RecallHandle, Refusal, Status};
use sprocket_store::{Error, Store};

use crate::clock;
use crate::identity::Identity;
use crate::journal::Journal;
use crate::refusals::OrRefuse;
use crate::topics::Topics;
use crate::workers::Alarm;

/// Messages due within this of each other go out together.
const MIN_SLEEP: Duration = Duration::from_millis(5);
/// Sleeps are measured by a clock that does not jump, and due times by one that does.
const MAX_SLEEP: Duration = Duration::from_secs(1);

pub(crate) struct Scheduler {
    store: Arc<Store>,
    journal: Arc<Journal>,
    /// When the thread will next look; while it is looking, never.
    next_look: AtomicI64,
    pub(crate) alarm: Arc<Alarm>,
}

impl Scheduler {
    pub(crate) fn new(store: Arc<Store>, journal: Arc<Journal>) -> Self {
        Self { store, journal, next_look: AtomicI64::new(Millis::MAX), alarm: Arc::default() }
    }

    /// Notes that a message which is due at this time has been appended.
    pub(crate) fn expect(&self, due: Millis) {
        if due < self.next_look.fetch_min(due, Ordering::SeqCst) && due < clock::now() + clock::millis(MAX_SLEEP) * 2 {
            self.alarm.ring();
        }
    }

    /// One step of the scheduler's thread.
    pub(crate) fn deliver(&self) -> Result<Duration, Error> {
        self.next_look.store(Millis::MAX, Ordering::SeqCst);
        let now = clock::now_for(&self.store);
        if !self.store.is_leading() {
            return Ok(MAX_SLEEP);
        }
        let delivery = self.store.deliver_due(now);
        if !delivery.as_ref().is_ok_and(|delivery| delivery.settled == 0) {
            self.journal.wake();
        }
        let sleep = match delivery?.next_due {
            Some(due) if due <= now => Duration::ZERO,
            Some(due) => clock::duration(due - clock::now()).clamp(MIN_SLEEP, MAX_SLEEP),
            None => MAX_SLEEP,
        };
        self.next_look.fetch_min(clock::now() + clock::millis(sleep), Ordering::SeqCst);
        Ok(sleep)
    }
}

/// May wait for the disk.
pub(crate) fn recall(topics: &Topics, identity: &Identity, request: &RecallMessage<'_>) -> Result<Recalled, Refusal> {
    let (settings, now) = (topics.settings.get(), clock::now());
    if !settings.recall_message_enable {
        return Err(Status::NO_PERMISSION.because("recall is off; set recallMessageEnable=true"));
    }
    topics.get(request.topic)?;
    let illegal = |remark| Status::ILLEGAL_OPERATION.because(remark);
    let handle =
        RecallHandle::decode(request.handle).ok_or_else(|| illegal("the handle is not one that a send returned"))?;
    if handle.topic != request.topic || handle.broker != *identity.name {
        return Err(illegal("the handle is for another topic or broker"));
    }
    if !topics.store.recall(&handle.topic, handle.due, &handle.unique_key, now).or_refuse()? {
        return Err(illegal("no such message is pending: it has been delivered or recalled already"));
    }
    Ok(Recalled { unique_key: handle.unique_key, region: settings.region_id.clone() })
}
