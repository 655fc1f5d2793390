//! A POP consumer's settings.

use std::time::Duration;

use super::PopConsumer;
use super::lease::check_length;
use crate::{ConsumerBuilder, Endpoint, Error, Selector, StartFrom};

/// Leaves a message that has waited in the inbox the time to be renewed.
const MIN_INVISIBLE_TIME: Duration = Duration::from_secs(1);

/// The settings of a [`PopConsumer`]. All members of a group need the same subscriptions, and the same mode.
#[derive(Clone, Debug)]
#[must_use]
pub struct PopConsumerBuilder {
    member: ConsumerBuilder,
    times: LeaseTimes,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LeaseTimes {
    pub(super) invisible: Duration,
    pub(super) renew_for: Duration,
}

impl PopConsumerBuilder {
    pub(super) fn new(endpoint: Endpoint, group: String) -> Self {
        Self {
            member: ConsumerBuilder { is_pop: true, ..ConsumerBuilder::new(endpoint, group) },
            times: LeaseTimes { invisible: Duration::from_secs(30), renew_for: Duration::from_mins(15) },
        }
    }

    /// Adds all of a topic's messages.
    pub fn subscribe(self, topic: impl Into<String>) -> Self {
        self.select(topic, Selector::all())
    }

    /// Adds some of a topic's messages. A topic has one selector: the last that was given.
    pub fn select(self, topic: impl Into<String>, selector: Selector) -> Self {
        Self { member: self.member.select(topic, selector), ..self }
    }

    /// Where to start in a queue in which the group has no offset yet.
    pub fn start_from(self, start_from: StartFrom) -> Self {
        Self { member: self.member.start_from(start_from), ..self }
    }

    /// Gives the group a message only once the one before it with the same
    /// [ordering key](crate::Message::ordering_key) has been acknowledged, however often that one is retried.
    ///
    /// Messages without a key wait for the one before them in their queue. On Apache, all messages do.
    pub fn ordered(self) -> Self {
        Self { member: self.member.ordered(), ..self }
    }

    /// How long a pop or a renewal hides a message from the group, and so how long the messages of a member that has
    /// died stay hidden. It may be from 1 s to 24 h. The default is 30 s.
    pub fn invisible_time(self, invisible: Duration) -> Self {
        Self { times: LeaseTimes { invisible, ..self.times }, ..self }
    }

    /// For this long after a message is received, its lease is renewed whenever half of the invisible time is left. The
    /// default is 15 min, and zero turns renewal off.
    pub fn renew_for(self, renew_for: Duration) -> Self {
        Self { times: LeaseTimes { renew_for, ..self.times }, ..self }
    }

    /// Joins the group. A name server must answer now, and brokers must have POP and not refuse the group or its
    /// selectors. Topics and brokers that are missing are waited for.
    pub async fn start(self) -> Result<PopConsumer, Error> {
        self.member.check()?;
        check_length("the invisible time", self.times.invisible, MIN_INVISIBLE_TIME)?;
        PopConsumer::start(self.member, self.times).await
    }
}
