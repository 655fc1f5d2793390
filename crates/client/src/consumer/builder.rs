//! A consumer's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use sprocket_protocol::names;

use super::offset_tracker::Prefetch;
use super::{Consumer, Selector};
use crate::{Endpoint, Error};

/// A place in a queue: where a group starts if it has no offset there yet, or where a consumer seeks to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartFrom {
    /// The oldest message that is kept.
    First,
    /// The next message to arrive. A queue that appears later, because it is new or its broker was away, is read from
    /// a minute before the consumer started.
    #[default]
    Last,
    /// The first message that was stored at or after this time, by the broker's clock.
    Time(SystemTime),
}

/// The settings of a [`Consumer`]. All members of a group need the same subscriptions, and the same mode.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    pub(super) endpoint: Endpoint,
    pub(super) group: String,
    pub(super) selectors: BTreeMap<String, Selector>,
    pub(super) start_from: StartFrom,
    pub(super) is_ordered: bool,
    pub(super) is_broadcast: bool,
    pub(super) is_pop: bool,
    pub(super) offsets_file: Option<PathBuf>,
    pub(super) prefetch: Prefetch,
    pub(super) max_retries: Option<u32>,
    pub(super) retry_pause: Duration,
}

impl ConsumerBuilder {
    pub(super) fn new(endpoint: Endpoint, group: String) -> Self {
        Self {
            endpoint,
            group,
            selectors: BTreeMap::new(),
            start_from: StartFrom::default(),
            is_ordered: false,
            is_broadcast: false,
            is_pop: false,
            offsets_file: None,
            prefetch: Prefetch { messages: 1024, bytes: 4 << 20 },
            max_retries: None,
            retry_pause: Duration::from_secs(1),
        }
    }

    /// Adds all of a topic's messages.
    pub fn subscribe(self, topic: impl Into<String>) -> Self {
        self.select(topic, Selector::all())
    }

    /// Adds some of a topic's messages. A topic has one selector: the last that was given.
    pub fn select(mut self, topic: impl Into<String>, selector: Selector) -> Self {
        self.selectors.insert(topic.into(), selector);
        self
    }

    /// Where to start in a queue in which the group has no offset yet.
    pub fn start_from(self, start_from: StartFrom) -> Self {
        Self { start_from, ..self }
    }

    /// Delivers a queue's next message only once the one before is done with, and locks the queue at its broker
    /// against the group's other members. Different queues still go on side by side.
    pub fn ordered(self) -> Self {
        Self { is_ordered: true, ..self }
    }

    /// Receives every message, instead of a share. Brokers keep no offsets for such a consumer, so it starts afresh
    /// each time unless it has an [`offsets_file`](Self::offsets_file).
    pub fn broadcast(self) -> Self {
        Self { is_broadcast: true, ..self }
    }

    /// Where a broadcast consumer keeps its offsets, in the form of the Java client's `offsets.json`. Each consumer
    /// needs a file of its own.
    pub fn offsets_file(self, path: impl Into<PathBuf>) -> Self {
        Self { offsets_file: Some(path.into()), ..self }
    }

    /// A queue is not pulled from while this many of its messages are unacknowledged, delivered or not. The default is
    /// 1,024.
    pub fn prefetch(self, messages: usize) -> Self {
        Self { prefetch: Prefetch { messages, ..self.prefetch }, ..self }
    }

    /// The same in bytes as they are stored, which one pull may overshoot. The default is 4 MiB.
    pub fn prefetch_bytes(self, bytes: usize) -> Self {
        Self { prefetch: Prefetch { bytes, ..self.prefetch }, ..self }
    }

    /// After this many [retries](super::Delivery::retry), the next makes a message a dead letter.
    ///
    /// The default is the group's setting at the broker, usually 16. An ordered or broadcast consumer has no limit.
    pub fn max_retries(self, retries: u32) -> Self {
        Self { max_retries: Some(retries), ..self }
    }

    /// How long a message rests before this consumer delivers it again: after its delivery was dropped, or after a
    /// retry in an ordered or broadcast consumer. The default is 1 s.
    pub fn retry_pause(self, pause: Duration) -> Self {
        Self { retry_pause: pause, ..self }
    }

    /// Joins the group. A name server must answer now, and brokers must not refuse the group or its selectors. Topics
    /// and brokers that are missing are waited for.
    pub async fn start(self) -> Result<Consumer, Error> {
        self.check()?;
        Consumer::start(self).await
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        names::check_group(&self.group).map_err(Error::bad_name)?;
        for (topic, selector) in &self.selectors {
            names::check_topic(topic).map_err(Error::bad_name)?;
            selector.check()?;
        }
        if self.selectors.is_empty() {
            return Err(Error::invalid("the consumer has no topic; subscribe to one"));
        }
        if self.prefetch.messages == 0 || self.prefetch.bytes == 0 {
            return Err(Error::invalid("a consumer's prefetch must be more than zero"));
        }
        if self.offsets_file.is_some() && !self.is_broadcast {
            return Err(Error::invalid("only a broadcast consumer has an offsets file; brokers keep those of others"));
        }
        Ok(())
    }

    pub(super) fn takes_locks(&self) -> bool {
        self.is_ordered && !self.is_broadcast
    }
}
