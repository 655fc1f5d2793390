//! Sending messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use jiff::ZonedDateTime;
use parking_lot::Mutex;
use sprocket_protocol::names::TEMPLATE_TOPIC;
use sprocket_protocol::requests::{SendMessage, SendReceipt};
use sprocket_protocol::{Name, Status};

use crate::ids::{self, UniqueKeys};
use crate::routes::{Destination, Router};
use crate::{Error, Message};

const GROUP: &str = "sprocket-producer";
const ATTEMPTS: usize = 3;
const ROUTE_LIFETIME: Duration = Duration::from_secs(30);
/// How many queues a topic gets on a broker that creates it for us.
const NEW_TOPIC_QUEUES: u32 = 4;
/// Apache 5's answer while it shuts down.
const GO_AWAY: Status = Status(1500);

#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerBuilder {
    name_servers: String,
    timeout: Duration,
}

impl ProducerBuilder {
    /// How long each attempt waits for the broker. The default, 10 s, outlasts a broker's own wait for its disk.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Connections are made when they are first needed.
    pub fn build(self) -> Result<Producer, Error> {
        let router = Router::new(&self.name_servers, Arc::new(()))?;
        Ok(Producer { router, timeout: self.timeout, keys: UniqueKeys::new(), topics: Mutex::default() })
    }
}

/// Sends to any topic, from any number of tasks.
pub struct Producer {
    router: Router,
    timeout: Duration,
    keys: UniqueKeys,
    topics: Mutex<HashMap<String, Arc<Rotation>>>,
}

/// Where a message was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The id that consumers see, and that the message can be looked up by.
    pub id: String,
    pub broker: String,
    pub queue: u32,
    pub offset: u64,
}

impl Producer {
    /// `name_servers` is one or more `HOST:PORT`, separated by `;` or `,`.
    pub fn builder(name_servers: impl Into<String>) -> ProducerBuilder {
        ProducerBuilder { name_servers: name_servers.into(), timeout: Duration::from_secs(10) }
    }

    /// Sends to the topic's queues in turn. A topic that does not exist is created, if a broker allows that.
    ///
    /// A failed attempt is repeated twice, on another broker if there is one. So a message may be stored more than
    /// once, always under the same id.
    pub async fn send(&self, message: &Message) -> Result<Receipt, Error> {
        let now = ZonedDateTime::now();
        let id = self.keys.next(&now);
        let properties = message.checked_properties(&id)?;
        let mut request = SendMessage {
            producer_group: GROUP,
            topic: &message.topic,
            template: TEMPLATE_TOPIC,
            template_queues: NEW_TOPIC_QUEUES as i32,
            queue: 0,
            system_flags: 0,
            born_at: now.timestamp().as_millisecond(),
            flag: 0,
            properties: properties.view().0,
            reconsume_times: Some(0),
            max_reconsume_times: None,
            batch: false,
            body: &message.body,
        };
        let mut failed_brokers = Vec::new();
        loop {
            let rotation = self.rotation(&message.topic, !failed_brokers.is_empty()).await?;
            let destination = rotation.next(&failed_brokers);
            request.queue = destination.queue as i32;
            match self.attempt(&request, destination, &id).await {
                Err(error) if failed_brokers.len() + 1 < ATTEMPTS && is_worth_retrying(&error) => {
                    tracing::debug!("trying a send again: {error}");
                    failed_brokers.push(destination.broker_name.clone());
                }
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self, request: &SendMessage<'_>, to: &Destination, id: &str) -> Result<Receipt, Error> {
        let response = to.master.exchange(request, self.timeout).await?;
        let reason = match response.header.status() {
            Status::FLUSH_DISK_TIMEOUT => "did not get it onto its disk in time",
            Status::SLAVE_NOT_AVAILABLE => "has no slave to copy it to",
            Status::FLUSH_SLAVE_TIMEOUT => "did not copy it to a slave in time",
            _ => {
                let stored: SendReceipt = response.success().map_err(|cause| to.master.error(cause))?;
                let (queue, offset) = (stored.queue, stored.queue_offset.0);
                return Ok(Receipt { id: id.to_owned(), broker: to.broker_name.to_string(), queue, offset });
            }
        };
        Err(Error::Unconfirmed { reason: reason.to_owned() })
    }

    async fn rotation(&self, topic: &str, is_suspect: bool) -> Result<Arc<Rotation>, Error> {
        let known = self.topics.lock().get(topic).cloned();
        let queues = match &known {
            Some(known) if !is_suspect && known.fetched.elapsed() < ROUTE_LIFETIME => return Ok(known.clone()),
            Some(known) => match self.write_queues(topic).await {
                // Brokers keep working while the name servers are away.
                Err(Error::NoNameServer { .. }) => known.queues.clone(),
                fetched => fetched?,
            },
            None => self.write_queues(topic).await?,
        };
        // A random start, or producers that send one message each would all fill the first queue.
        let turn = known.map_or_else(|| ids::random() as usize, |known| known.turn.load(Ordering::Relaxed));
        let rotation = Arc::new(Rotation { queues, turn: turn.into(), fetched: Instant::now() });
        self.topics.lock().insert(topic.to_owned(), rotation.clone());
        Ok(rotation)
    }

    async fn write_queues(&self, topic: &str) -> Result<Vec<Destination>, Error> {
        let queues = match self.router.route(topic).await? {
            Some(route) => route.write_queues(u32::MAX),
            None => {
                let template = self.router.route(TEMPLATE_TOPIC).await?;
                template.ok_or_else(|| Error::NoSuchTopic { topic: topic.to_owned() })?.write_queues(NEW_TOPIC_QUEUES)
            }
        };
        if queues.is_empty() { Err(Error::NotWritable { topic: topic.to_owned() }) } else { Ok(queues) }
    }
}

fn is_worth_retrying(error: &Error) -> bool {
    const OF_ONE_BROKER: [Status; 6] = [
        Status::SYSTEM_ERROR,
        Status::SYSTEM_BUSY,
        Status::SERVICE_NOT_AVAILABLE,
        Status::NO_PERMISSION,
        Status::TOPIC_NOT_EXIST,
        GO_AWAY,
    ];
    matches!(error, Error::Network { .. }) || OF_ONE_BROKER.iter().any(|status| error.is_refusal(*status))
}

/// A topic's write queues, of which there is at least one, and whose turn it is.
struct Rotation {
    queues: Vec<Destination>,
    turn: AtomicUsize,
    fetched: Instant,
}

impl Rotation {
    /// Passes over the `avoided` brokers, unless there are no others.
    fn next(&self, avoided: &[Name]) -> &Destination {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        let due = &self.queues[turn % self.queues.len()];
        if !avoided.contains(&due.broker_name) {
            return due;
        }
        let others: Vec<_> = self.queues.iter().filter(|queue| !avoided.contains(&queue.broker_name)).collect();
        turn.checked_rem(others.len()).map_or(due, |index| others[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::Remote;

    fn turns(avoided: &[Name]) -> Vec<String> {
        let master = Arc::new(Remote::new("127.0.0.1:1", Arc::new(())));
        let queues = [("a", 0), ("a", 1), ("b", 0), ("b", 1)].map(|(broker, queue)| Destination {
            broker_name: broker.into(),
            master: master.clone(),
            queue,
        });
        let rotation = Rotation { queues: queues.into(), turn: 0.into(), fetched: Instant::now() };
        (0..5).map(|_| rotation.next(avoided)).map(|to| format!("{}{}", to.broker_name, to.queue)).collect()
    }

    #[test]
    fn queues_take_turns() {
        assert_eq!(turns(&[]), ["a0", "a1", "b0", "b1", "a0"]);
    }

    #[test]
    fn a_retry_goes_to_another_broker_if_there_is_one() {
        assert_eq!(turns(&["a".into()]), ["b0", "b1", "b0", "b1", "b0"]);
        assert_eq!(turns(&["a".into(), "b".into()]), turns(&[]));
    }
}
