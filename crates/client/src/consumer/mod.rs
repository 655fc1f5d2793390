//! Consuming as one member of a group.
//!
//! One task, the [`Rebalancer`], keeps the `membership`, takes and gives up queues, and commits `offsets`. Each queue
//! that it holds is a [`ProcessQueue`], which a `puller` task fills. Those that have a message to deliver line up in a
//! channel, from which the application takes them in turn.
//!
//! A `pop` consumer holds no queues, and shares only the settings, the `membership` and the `broker_requests`.

mod allocation;
mod background_requests;
mod broker_requests;
mod builder;
mod delivery;
mod error_log;
mod first_commits;
mod handler;
mod locks;
mod membership;
mod offset_tracker;
mod offsets;
mod pop;
mod process_queue;
mod puller;
mod rebalancer;
mod selector;
mod start_offset;

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::Stream;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use sprocket_protocol::bodies::SubscriptionData;
use sprocket_protocol::properties::RETRY_TOPIC;
use sprocket_protocol::{Name, QueueOffset, names};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinHandle;

pub use builder::{ConsumerBuilder, StartFrom};
pub use delivery::Delivery;
pub use pop::{PopConsumer, PopConsumerBuilder, PopDelivery};
use process_queue::ProcessQueue;
use rebalancer::Rebalancer;
pub use selector::Selector;
use start_offset::StartOffset;

use crate::{Endpoint, Error, Queue, Received, ids};

/// How far a broker's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// A member of a group, which shares the queues of its topics with the other members, Java's among them.
///
/// Each message is delivered at least once: the group's offset in a queue never passes a message that has not been
/// acknowledged. When a queue moves to another member, the latest messages may be delivered again there.
///
/// Trouble with servers is logged through `tracing`, and outlasted. Dropping the consumer stops it in the background.
///
/// It is also an endless [`Stream`] of what [`receive`](Self::receive) returns:
///
/// ```no_run
/// use futures_util::TryStreamExt;
///
/// # async fn ship(_: &[u8]) -> bool { true }
/// # async fn example(consumer: sprocket_client::Consumer) -> Result<(), sprocket_client::Error> {
/// let shipping = consumer.try_for_each_concurrent(8, async |delivery| match ship(delivery.body()).await {
///     true => Ok(delivery.acknowledge()),
///     false => delivery.retry().await,
/// });
/// shipping.await
/// # }
/// ```
pub struct Consumer {
    context: Arc<Context>,
    process_queues: Arc<ProcessQueues>,
    ready: mpsc::UnboundedReceiver<Arc<ProcessQueue>>,
    stop: oneshot::Sender<()>,
    rebalancer: JoinHandle<Result<(), Error>>,
}

/// What all parts of one consumer know.
struct Context {
    settings: ConsumerBuilder,
    id: Name,
    group: Name,
    /// Where the group's failed messages come back. The other members count on us for a share of it.
    retry_topic: String,
    started_at: SystemTime,
    ready: mpsc::UnboundedSender<Arc<ProcessQueue>>,
    /// Signalled by every reason to rebalance at once.
    rebalance_needed: Notify,
    /// A delivery may be dropped on any thread.
    runtime: Handle,
}

/// The queues that are held.
#[derive(Default)]
struct ProcessQueues(Mutex<BTreeMap<Queue, Arc<ProcessQueue>>>);

impl Consumer {
    pub fn builder(endpoint: impl Into<Endpoint>, group: impl Into<String>) -> ConsumerBuilder {
        ConsumerBuilder::new(endpoint.into(), group.into())
    }

    async fn start(settings: ConsumerBuilder) -> Result<Self, Error> {
        let ((context, ready), process_queues) = (Context::new(settings), Arc::<ProcessQueues>::default());
        let ((started, has_started), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
        let rebalancer =
            tokio::spawn(Rebalancer::join(context.clone(), process_queues.clone()).await?.run(started, stopped));
        let _ = has_started.await;
        Ok(Self { context, process_queues, ready, stop, rebalancer })
    }

    /// Waits for the next message. Those of one queue come in order, but for retries. Cancelling this loses nothing.
    ///
    /// The only error is [`Error::Unreadable`], after which the consumer can go on.
    pub async fn receive(&mut self) -> Result<Delivery, Error> {
        poll_fn(|context| self.poll_receive(context)).await
    }

    /// The queues that this member holds now, leaving out those of the group's retry topic.
    pub fn queues(&self) -> Vec<Queue> {
        let open = self.process_queues.all().into_iter().filter(|process_queue| !process_queue.is_closed());
        open.map(|process_queue| process_queue.queue.clone())
            .filter(|queue| queue.topic() != self.context.retry_topic)
            .collect()
    }

    /// Reads on from another place in each of the topic's queues that this member holds, and returns those queues.
    ///
    /// The group's offsets follow. Deliveries from before no longer count, acknowledged or not. After an error or a
    /// cancellation no queue has moved.
    pub async fn seek(&self, topic: &str, start: StartFrom) -> Result<Vec<Queue>, Error> {
        if !self.context.settings.selectors.contains_key(topic) {
            return Err(Error::invalid(format!("the consumer does not subscribe to topic {topic:?}")));
        }
        let mut process_queues = self.process_queues.all();
        process_queues.retain(|process_queue| process_queue.queue.topic() == topic && !process_queue.is_closed());
        let replicas: Vec<_> =
            process_queues.iter().map(|process_queue| process_queue.read(|state| state.replicas.clone())).collect();
        let starts = process_queues
            .iter()
            .zip(&replicas)
            .map(|(process_queue, replicas)| StartOffset::locate(&process_queue.queue, replicas, start));
        let starts = try_join_all(starts).await?;
        process_queues
            .iter()
            .zip(starts)
            .for_each(|(process_queue, start)| process_queue.restart_at(start.offset, start.not_before));
        Ok(process_queues.iter().map(|process_queue| process_queue.queue.clone()).collect())
    }

    /// The same for one queue, by offset. The broker moves an offset that is outside the queue to its nearer end.
    pub fn seek_offset(&self, queue: &Queue, offset: u64) -> Result<(), Error> {
        let process_queue = self.process_queues.get(queue).filter(|process_queue| !process_queue.is_closed());
        process_queue.ok_or_else(|| Error::NotHeld { queue: queue.clone() })?.restart_at(QueueOffset(offset), None);
        Ok(())
    }

    /// Commits what has been acknowledged, and leaves the group. An error means that some of it was not committed.
    ///
    /// Settle deliveries first: those that are still out will be delivered again, and in an ordered consumer their
    /// queues stay locked for up to a minute. If this is cancelled, it goes on in the background.
    pub async fn stop(self) -> Result<(), Error> {
        drop(self.stop);
        self.rebalancer.await.expect("the rebalancer runs until it is stopped")
    }

    fn poll_packed(&mut self, context: &mut task::Context<'_>) -> Poll<Delivery> {
        loop {
            let process_queue = ready!(self.ready.poll_recv(context)).expect("the consumer has a sender itself");
            if let Some(delivery) = Delivery::take_from(process_queue) {
                return Poll::Ready(delivery);
            }
        }
    }

    fn poll_receive(&mut self, context: &mut task::Context<'_>) -> Poll<Result<Delivery, Error>> {
        let mut delivery = ready!(self.poll_packed(context));
        Poll::Ready(match delivery.unpack() {
            Ok(()) => Ok(delivery),
            Err(error) => {
                delivery.settle(false);
                Err(error)
            }
        })
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_receive(context).map(Some)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Context { group, id, .. } = &*self.context;
        f.debug_struct("Consumer").field("group", group).field("id", id).finish_non_exhaustive()
    }
}

impl Context {
    fn new(mut settings: ConsumerBuilder) -> (Arc<Self>, mpsc::UnboundedReceiver<Arc<ProcessQueue>>) {
        let ((ready, receiver), retry_topic) = (mpsc::unbounded_channel(), names::retry_topic(&settings.group));
        if !settings.is_broadcast {
            settings.selectors.insert(retry_topic.clone(), Selector::all());
        }
        let context = Self {
            id: ids::client_id().into(),
            group: settings.group.as_str().into(),
            settings,
            retry_topic,
            started_at: SystemTime::now(),
            ready,
            rebalance_needed: Notify::new(),
            runtime: Handle::current(),
        };
        (Arc::new(context), receiver)
    }

    fn subscriptions(&self) -> Vec<SubscriptionData> {
        self.settings.selectors.iter().map(|(topic, selector)| selector.subscription(topic)).collect()
    }

    /// Where to start in a queue that is new, or whose broker was away when we started.
    fn late_start(&self) -> StartFrom {
        match self.settings.start_from {
            StartFrom::Last => StartFrom::Time(self.started_at.checked_sub(CLOCK_SKEW).unwrap_or(UNIX_EPOCH)),
            start => start,
        }
    }

    /// Gives a retried message the topic that it was first sent to.
    fn restore_topic(&self, message: &mut Received) {
        if *message.topic == *self.retry_topic
            && let Some(topic) = message.property(RETRY_TOPIC)
        {
            message.topic = topic.into();
        }
    }
}

impl ProcessQueues {
    fn all(&self) -> Vec<Arc<ProcessQueue>> {
        self.0.lock().values().cloned().collect()
    }

    fn get(&self, queue: &Queue) -> Option<Arc<ProcessQueue>> {
        self.0.lock().get(queue).cloned()
    }

    fn insert(&self, process_queue: Arc<ProcessQueue>) {
        self.0.lock().insert(process_queue.queue.clone(), process_queue);
    }

    fn remove(&self, queue: &Queue) {
        self.0.lock().remove(queue);
    }
}
