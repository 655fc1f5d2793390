//! Consuming as one member of a clustering group.
//!
//! One task, the [`Member`], keeps the membership, takes and gives up queues, and commits offsets. Each queue that
//! it holds has a task that pulls, and all of those feed one bounded channel that the application reads.

mod allocation;
mod delivery;
mod member;
mod progress;
mod queue;

use std::collections::BTreeSet;

use sprocket_protocol::names;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

pub use delivery::Delivery;
use delivery::Fetched;
use member::Member;

use crate::Error;

/// Messages that wait for the application, besides the one reply that each queue may hold.
const PREFETCH: usize = 32;

/// Where a group starts in a queue in which it has no offset yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartFrom {
    /// The oldest message that is kept.
    First,
    /// The next message to arrive. A queue that is created after the consumer starts is read from its beginning.
    ///
    /// Apache 4.9 starts a new group at the beginning of a young queue even so.
    #[default]
    Last,
}

#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    name_servers: String,
    group: String,
    topics: BTreeSet<String>,
    start_from: StartFrom,
}

impl ConsumerBuilder {
    /// Adds all of a topic's messages. Every member of a group must subscribe to the same topics.
    pub fn subscribe(mut self, topic: impl Into<String>) -> Self {
        self.topics.insert(topic.into());
        self
    }

    pub fn start_from(self, start_from: StartFrom) -> Self {
        Self { start_from, ..self }
    }

    /// Joins the group. A name server must answer now; topics and brokers that are missing are waited for.
    pub async fn start(self) -> Result<Consumer, Error> {
        names::check_group(&self.group).map_err(Error::bad_name)?;
        self.topics.iter().try_for_each(|topic| names::check_topic(topic)).map_err(Error::bad_name)?;
        if self.topics.is_empty() {
            return Err(Error::invalid("the consumer has no topic; subscribe to one"));
        }
        let (outlet, fetched) = mpsc::channel(PREFETCH);
        let (stop, stopped) = oneshot::channel();
        let member = Member::join(self, outlet).await?;
        Ok(Consumer { fetched, stop, member: tokio::spawn(member.run(stopped)) })
    }
}

/// A member of a group, which shares the queues of its topics with the other members, Java's among them.
///
/// Each message is delivered at least once: the group's offset in a queue never passes a message that has not been
/// acknowledged. When a queue moves to another member, the latest messages may be delivered again there.
///
/// Trouble with servers is logged through `tracing`, and outlasted. Dropping the consumer stops it in the background.
pub struct Consumer {
    fetched: mpsc::Receiver<Fetched>,
    stop: oneshot::Sender<()>,
    member: JoinHandle<Result<(), Error>>,
}

impl Consumer {
    /// `name_servers` is one or more `HOST:PORT`, separated by `;` or `,`.
    pub fn builder(name_servers: impl Into<String>, group: impl Into<String>) -> ConsumerBuilder {
        let (name_servers, group) = (name_servers.into(), group.into());
        ConsumerBuilder { name_servers, group, topics: BTreeSet::new(), start_from: StartFrom::default() }
    }

    /// Waits for the next message. Those of one queue come in order. Cancelling this loses nothing.
    pub async fn receive(&mut self) -> Result<Delivery, Error> {
        loop {
            let fetched = self.fetched.recv().await.expect("the member runs until it is stopped");
            if fetched.is_wanted() {
                return fetched.open();
            }
        }
    }

    /// Commits what has been acknowledged and leaves the group. An error means that some of it was not committed.
    pub async fn stop(self) -> Result<(), Error> {
        drop(self.stop);
        self.member.await.expect("the member runs until it is stopped")
    }
}
