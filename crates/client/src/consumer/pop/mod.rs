//! Consuming by POP, where brokers lease single messages to whichever member asks.
//!
//! One task, the [`Supervisor`], keeps the membership and the list of `sources`: each topic at each master. A source has
//! a `poller` task, which pops into the `inbox` while the application wants a message. Each `delivery` that the
//! application holds has a task that alone uses its `lease`.

mod builder;
mod delivery;
mod inbox;
mod lease;
mod poller;
mod sources;
mod supervisor;

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::Stream;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use builder::LeaseTimes;
pub use builder::PopConsumerBuilder;
pub use delivery::PopDelivery;
use inbox::Inbox;
use sources::Sources;
use supervisor::Supervisor;

use super::{ConsumerBuilder, Context};
use crate::{Endpoint, Error};

/// A member of a group that shares its topics message by message. It needs Sprocket or Apache 5.
///
/// A broker leases each message to one member, and hides it from the others until it is acknowledged or the lease ends.
/// So a group can have more members than queues, and a slow member holds up only the messages that it has. Each message
/// is delivered at least once. A group must not have [`Consumer`](crate::Consumer)s as well.
///
/// Trouble with servers is logged through `tracing`, and outlasted. Dropping the consumer stops it in the background.
/// It is also an endless [`Stream`] of what [`receive`](Self::receive) returns.
///
/// ```no_run
/// use std::time::Duration;
///
/// use sprocket_client::PopConsumer;
///
/// # async fn render(_: &[u8]) -> bool { true }
/// # async fn example() -> Result<(), sprocket_client::Error> {
/// let mut consumer = PopConsumer::builder("127.0.0.1:9876", "renderers").subscribe("videos").start().await?;
/// let delivery = consumer.receive().await?;
/// match render(delivery.body()).await {
///     true => delivery.acknowledge().await?,
///     false => delivery.retry_after(Duration::from_secs(10)).await?,
/// }
/// consumer.stop().await
/// # }
/// ```
pub struct PopConsumer {
    context: Arc<PopContext>,
    inbox: Arc<Inbox>,
    stop: oneshot::Sender<()>,
    supervisor: JoinHandle<Result<(), Error>>,
}

/// What all parts of one POP consumer know.
struct PopContext {
    member: Arc<Context>,
    times: LeaseTimes,
    sources: watch::Sender<Sources>,
}

impl PopConsumer {
    pub fn builder(endpoint: impl Into<Endpoint>, group: impl Into<String>) -> PopConsumerBuilder {
        PopConsumerBuilder::new(endpoint.into(), group.into())
    }

    async fn start(settings: ConsumerBuilder, times: LeaseTimes) -> Result<Self, Error> {
        let context = Arc::new(PopContext { member: Context::new(settings).0, times, sources: Default::default() });
        let (inbox, (stop, stopped)) = (Arc::<Inbox>::default(), oneshot::channel());
        let supervisor = tokio::spawn(Supervisor::join(context.clone(), inbox.clone()).await?.run(stopped));
        Ok(Self { context, inbox, stop, supervisor })
    }

    /// Waits for the next message, from any master of any of the topics.
    ///
    /// Cancelling this loses nothing. A message that has been popped waits half a second for the next call, and then
    /// goes back to the group. The only error is [`Error::Unreadable`], after which the consumer can go on.
    pub async fn receive(&mut self) -> Result<PopDelivery, Error> {
        poll_fn(|context| self.poll_receive(context)).await
    }

    /// Gives back the messages that were popped and not received, and leaves the group. An error means that some of
    /// them stay hidden until their leases end.
    ///
    /// Deliveries that are still out can be settled afterwards. If this is cancelled, it goes on in the background.
    pub async fn stop(self) -> Result<(), Error> {
        drop(self.stop);
        self.supervisor.await.expect("the supervisor runs until it is stopped")
    }

    fn poll_receive(&self, context: &mut task::Context<'_>) -> Poll<Result<PopDelivery, Error>> {
        self.inbox.poll_take(context).map(|(message, lease)| PopDelivery::new(message, lease))
    }
}

impl Stream for PopConsumer {
    type Item = Result<PopDelivery, Error>;

    fn poll_next(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_receive(context).map(Some)
    }
}

impl fmt::Debug for PopConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let member = &self.context.member;
        f.debug_struct("PopConsumer").field("group", &member.group).field("id", &member.id).finish_non_exhaustive()
    }
}
