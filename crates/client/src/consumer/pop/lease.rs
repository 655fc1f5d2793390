//! One message's receipt, and the requests that use it.

use std::sync::Arc;
use std::time::Duration;

use sprocket_protocol::pop::PopReceipt;
use sprocket_protocol::requests::{AckMessage, ChangeInvisibleTime, InvisibleTimeChanged};
use sprocket_protocol::{Request, Status};
use sprocket_remoting::Response;
use tokio::time::Instant;

use super::PopContext;
use super::sources::SourceId;
use crate::remote::Remote;
use crate::{Error, Queue, clock};

/// Well within what Apache's timers, which keep its leases, take by default.
const MAX_LENGTH: Duration = Duration::from_hours(24);

pub(super) fn check_length(what: &str, length: Duration, least: Duration) -> Result<(), Error> {
    match (least..=MAX_LENGTH).contains(&length) {
        true => Ok(()),
        false => Err(Error::invalid(format!("{what} is {length:?}, but must be from {least:?} to 24 h"))),
    }
}

pub(super) struct Lease {
    pub(super) context: Arc<PopContext>,
    pub(super) source: SourceId,
    /// Its broker's name is in `source`.
    receipt: PopReceipt<'static>,
    /// When it was granted or last changed, and for how long.
    since: Instant,
    length: Duration,
}

impl Lease {
    pub(super) fn new(context: Arc<PopContext>, source: SourceId, receipt: PopReceipt<'_>) -> Self {
        let (receipt, length) = (PopReceipt { broker: "", ..receipt }, context.times.invisible);
        Self { context, source, receipt, since: Instant::now(), length }
    }

    pub(super) fn age(&self) -> Duration {
        self.since.elapsed()
    }

    /// Late enough that a renewal never shortens it.
    pub(super) fn renewal_due(&self) -> Instant {
        self.since + self.length - self.length.min(self.context.times.invisible) / 2
    }

    pub(super) async fn acknowledge(&self) -> Result<(), Error> {
        let (group, topic, queue, offset, receipt) = self.fields();
        let request = AckMessage { group, topic: &topic, queue, offset, receipt: &receipt, lite_topic: None };
        let (master, response) = self.send(&request).await?;
        response.success().map_err(|cause| master.error(cause))
    }

    /// Has it end after `length` from now.
    pub(super) async fn change(&mut self, length: Duration) -> Result<(), Error> {
        self.change_as(length, false).await
    }

    /// Ends it for a message that the application has not seen, so that its next delivery is not counted as a retry.
    pub(super) async fn give_back(&mut self) -> Result<(), Error> {
        match self.change_as(Duration::ZERO, true).await {
            Err(Error::StaleReceipt { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    async fn change_as(&mut self, length: Duration, is_suspended: bool) -> Result<(), Error> {
        let ((group, topic, queue, offset, receipt), since) = (self.fields(), Instant::now());
        let (topic, receipt, invisible_millis) = (&*topic, &*receipt, clock::millis(length));
        let request = ChangeInvisibleTime {
            group,
            topic,
            queue,
            offset,
            receipt,
            invisible_millis,
            is_suspended,
            keeps_receipt: None,
            lite_topic: None,
        };
        let (master, response) = self.send(&request).await?;
        let InvisibleTimeChanged { popped_at, invisible_millis, revive_queue } =
            response.success().map_err(|cause| master.error(cause))?;
        let old = self.receipt;
        self.receipt = PopReceipt { start: old.offset, popped_at, invisible_millis, revive_queue, ..old };
        (self.since, self.length) = (since, length);
        Ok(())
    }

    /// The group, topic, queue, offset and receipt by which a request names the message.
    fn fields(&self) -> (&str, String, i32, i64, String) {
        let (group, receipt) =
            (&*self.context.member.group, PopReceipt { broker: &self.source.broker, ..self.receipt });
        let offset = receipt.offset.0.try_into().unwrap_or(i64::MAX);
        (
            group,
            receipt.topic(group, &self.source.topic).into_owned(),
            receipt.queue as i32,
            offset,
            receipt.to_string(),
        )
    }

    /// To whichever broker is the master now, because a lease outlasts a failover.
    async fn send<'a>(&self, request: &impl Request<'a>) -> Result<(Arc<Remote>, Response), Error> {
        let SourceId { topic, broker } = &self.source;
        let master = self.source.master(&self.context.sources.borrow()).ok_or_else(|| Error::no_master(broker))?;
        let response = master.exchange(request, master.timeout).await?;
        if response.header.status() == Status::NO_MESSAGE {
            let queue = Queue::new(topic, broker, self.receipt.queue);
            return Err(Error::StaleReceipt { queue, offset: self.receipt.offset.0 });
        }
        Ok((master, response))
    }
}
