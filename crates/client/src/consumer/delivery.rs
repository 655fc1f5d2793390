//! A message in the application's hands, and the ways to be done with it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use sprocket_protocol::requests::SendBack;

use super::offset_tracker::DeliveryToken;
use super::process_queue::ProcessQueue;
use crate::{Error, Received};

/// As delay levels, these two let the broker choose, and ask for no retry at all.
const NEXT_LEVEL: i32 = 0;
const DEAD: i32 = -1;

/// A [`Received`] message that the group's offset cannot pass until it is acknowledged, retried or made a dead letter.
///
/// One that is just dropped is delivered again, after the [`retry_pause`](super::ConsumerBuilder::retry_pause). So is
/// one whose retry fails or is cancelled. Deliveries can be sent to other tasks, and settled in any order.
#[must_use = "a delivery that is not acknowledged comes again"]
pub struct Delivery {
    process_queue: Arc<ProcessQueue>,
    /// `None` once it is settled.
    token: Option<DeliveryToken>,
    message: Received,
}

impl Delivery {
    /// The application must not see it until it is [unpacked](Self::unpack).
    pub(super) fn take_from(process_queue: Arc<ProcessQueue>) -> Option<Self> {
        let (token, message) = process_queue.deliver()?;
        Some(Self { process_queue, token: Some(token), message })
    }

    pub(super) fn unpack(&mut self) -> Result<(), Error> {
        self.message.unpack()
    }

    /// Settles it for good, unless `is_acknowledged` is false, when the group's offset stays at it.
    pub(super) fn settle(mut self, is_acknowledged: bool) {
        if let Some(token) = self.token.take() {
            self.process_queue.settle(token, is_acknowledged);
        }
    }

    /// Marks the message as done. That is committed about once a second, and when the consumer stops.
    pub fn acknowledge(self) {
        self.settle(true);
    }

    /// Has the message delivered again later, or makes it a dead letter after the
    /// [last retry](super::ConsumerBuilder::max_retries).
    ///
    /// It goes back to the broker, which waits longer each time (by default 10 s, 30 s, 1 min and so on) and then gives
    /// it to any member. An ordered or broadcast consumer keeps it instead, and delivers it again after a pause.
    pub async fn retry(self) -> Result<(), Error> {
        self.retry_at(NEXT_LEVEL).await
    }

    /// The same, but the broker waits for this [delay level](crate::Message::delay_level).
    pub async fn retry_at_level(self, level: u32) -> Result<(), Error> {
        self.retry_at(level.try_into().unwrap_or(i32::MAX)).await
    }

    /// Gives up on the message. The broker keeps it in the topic `%DLQ%` and the group's name.
    pub async fn dead_letter(self) -> Result<(), Error> {
        self.send_back(DEAD).await
    }

    async fn retry_at(mut self, level: i32) -> Result<(), Error> {
        let settings = &self.process_queue.context.settings;
        if !settings.is_ordered && !settings.is_broadcast {
            return self.send_back(level).await;
        }
        if settings.max_retries.is_some_and(|max| self.message.retries >= max) {
            return self.dead_letter().await;
        }
        self.message.retries = self.message.retries.saturating_add(1);
        Ok(())
    }

    async fn send_back(self, delay_level: i32) -> Result<(), Error> {
        let context = &self.process_queue.context;
        let request = SendBack {
            group: &context.group,
            offset: self.message.stored_as.offset,
            delay_level,
            max_reconsume_times: context.settings.max_retries.map(|max| max.try_into().unwrap_or(i32::MAX)),
            topic: &self.message.topic,
            id: Some(self.message.id()),
        };
        let master = self.process_queue.read(|state| state.replicas.master().cloned());
        master.ok_or_else(|| Error::no_master(self.process_queue.queue.broker()))?.call(&request).await?;
        self.acknowledge();
        Ok(())
    }
}

impl Deref for Delivery {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.message
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if let Some(token) = self.token.take() {
            self.process_queue.put_back(token, self.message.packed());
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delivery").field(&self.message).finish()
    }
}
