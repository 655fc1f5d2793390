//! Messages that wait in one of the broker's own topics before they go into their queue.

use std::sync::Arc;

use sprocket_protocol::properties::{
    CHECK_TIMES, DELAY_LEVEL, REAL_QUEUE, REAL_TOPIC, TIMER_DELAY_MILLIS, TIMER_DELAY_SECONDS, TIMER_DELIVER_AT,
    TIMER_DUE,
};
use sprocket_protocol::record::{Message, Placement};
use sprocket_protocol::{Millis, names};
use sprocket_store::Store;

use crate::clock;
use crate::error::Result;
use crate::live_settings::LiveSettings;
use crate::produce::schedule::Scheduler;

/// A delay level overrides a timer, which must not come back to life when the message is sent on.
const STALE_IN_A_DELAY: &[&str] =
    &[REAL_TOPIC, REAL_QUEUE, DELAY_LEVEL, TIMER_DUE, TIMER_DELAY_SECONDS, TIMER_DELAY_MILLIS, TIMER_DELIVER_AT];

/// What a message waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deferral {
    None,
    /// Levels count from 1.
    Delay {
        level: u32,
    },
    Timer {
        due: Millis,
    },
    /// Its transaction's commit.
    Transaction,
}

pub(crate) struct DeferringAppender {
    store: Arc<Store>,
    scheduler: Arc<Scheduler>,
    settings: LiveSettings,
}

impl DeferringAppender {
    pub(crate) fn new(store: Arc<Store>, scheduler: Arc<Scheduler>, settings: LiveSettings) -> Self {
        Self { store, scheduler, settings }
    }

    /// Appends a message to its own queue, or to the one where it waits. Returns where the record went.
    pub(crate) fn append(&self, message: &Message<'_>, deferral: Deferral, now: Millis) -> Result<Placement> {
        let append = |message: &Message<'_>| Ok(self.store.sequencer(now)?.append(message)?);
        let deferred = |stale: &[&str]| {
            message.properties.without(stale).with(REAL_TOPIC, message.topic).with(REAL_QUEUE, message.queue)
        };
        let (topic, queue, properties, due) = match deferral {
            Deferral::None => return append(message),
            Deferral::Delay { level } => {
                let levels = &self.settings.get().message_delay_level;
                let queue = level.clamp(1, levels.len() as u32) - 1;
                let due = now.saturating_add(clock::millis(levels[queue as usize]));
                (names::DELAY_TOPIC, queue, deferred(STALE_IN_A_DELAY).with(DELAY_LEVEL, queue + 1), Some(due))
            }
            Deferral::Timer { due } => {
                (names::TIMER_TOPIC, 0, deferred(&[REAL_TOPIC, REAL_QUEUE, TIMER_DUE]).with(TIMER_DUE, due), Some(due))
            }
            Deferral::Transaction => (names::HALF_TOPIC, 0, deferred(&[REAL_TOPIC, REAL_QUEUE, CHECK_TIMES]), None),
        };
        let placement = append(&Message { topic, queue, properties: properties.view(), ..*message })?;
        if let Some(due) = due {
            self.scheduler.expect(due);
        }
        Ok(placement)
    }
}
