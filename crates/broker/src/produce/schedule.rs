//! The one scheduler, for delay levels and timers alike.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use sprocket_protocol::Millis;
use sprocket_store::{Error, Store};

use crate::clock;
use crate::commit::appender::Appender;
use sprocket_sync::Wakeup;

/// Messages due within this of each other go out together.
const MIN_SLEEP: Duration = Duration::from_millis(5);
/// Sleeps are measured by a clock that does not jump, and due times by one that does.
const MAX_SLEEP: Duration = Duration::from_secs(1);

pub(crate) struct Scheduler {
    store: Arc<Store>,
    appender: Arc<Appender>,
    /// When the thread will next run; while it is running, never.
    next_run: AtomicI64,
    pub(crate) wakeup: Arc<Wakeup>,
}

impl Scheduler {
    pub(crate) fn new(store: Arc<Store>, appender: Arc<Appender>) -> Self {
        Self { store, appender, next_run: AtomicI64::new(Millis::MAX), wakeup: Arc::default() }
    }

    /// Notes that a message which is due at this time has been appended.
    pub(crate) fn expect(&self, due: Millis) {
        if due < self.next_run.fetch_min(due, Ordering::SeqCst) && due < clock::now() + clock::millis(MAX_SLEEP) * 2 {
            self.wakeup.wake();
        }
    }

    /// One step of the scheduler's thread.
    pub(crate) fn deliver(&self) -> Result<Duration, Error> {
        self.next_run.store(Millis::MAX, Ordering::SeqCst);
        let now = clock::now_for(&self.store);
        if !self.store.is_leading() {
            return Ok(MAX_SLEEP);
        }
        let delivery = self.store.deliver_due(now);
        if !delivery.as_ref().is_ok_and(|delivery| delivery.settled == 0) {
            self.appender.wake_commit_task();
        }
        let sleep = match delivery?.next_due {
            Some(due) if due <= now => Duration::ZERO,
            Some(due) => clock::duration(due - clock::now()).clamp(MIN_SLEEP, MAX_SLEEP),
            None => MAX_SLEEP,
        };
        self.next_run.fetch_min(clock::now() + clock::millis(sleep), Ordering::SeqCst);
        Ok(sleep)
    }
}
