//! What the tests of POP share.

use std::time::Duration;

use sprocket_client::{Endpoint, PopConsumer, PopConsumerBuilder, PopDelivery, StartFrom};
use sprocket_protocol::requests::{CountWaitingPops, WaitingPops};
use sprocket_remoting::Link;

use crate::fixture::{Fixture, ask, soon, stays_quiet, text, until};
use crate::servers::PATIENCE;

/// Its leases outlast any test, so a message that comes again was given back.
pub(crate) fn pop_consumer(name_servers: &str, group: &str, topic: &str) -> PopConsumerBuilder {
    let builder = PopConsumer::builder(Endpoint::new(name_servers).timeout(PATIENCE), group).subscribe(topic);
    builder.start_from(StartFrom::First).invisible_time(Duration::from_hours(1))
}

impl Fixture {
    pub(crate) fn pop_consumer(&self) -> PopConsumerBuilder {
        pop_consumer(&self.name_servers, &self.group, &self.topic)
    }

    pub(crate) async fn pop(&self) -> PopConsumer {
        self.pop_consumer().start().await.unwrap()
    }

    /// Sends each number as its digits, with one ordering key.
    pub(crate) async fn send_keyed(&self, key: &str, numbers: impl IntoIterator<Item = u32>) {
        for number in numbers {
            self.producer.send(&self.message(number.to_string()).ordering_key(key)).await.unwrap();
        }
    }
}

pub(crate) async fn next_popped(consumer: &mut PopConsumer) -> PopDelivery {
    soon(consumer.receive()).await.unwrap()
}

/// Acknowledges the delivery, and returns its number and attempt.
pub(crate) async fn finish(delivery: PopDelivery) -> (u32, u32) {
    let seen = (text(delivery.body()).parse().unwrap(), delivery.attempt());
    soon(delivery.acknowledge()).await.unwrap();
    seen
}

/// Acknowledges the next deliveries, and returns their numbers, sorted.
pub(crate) async fn popped_numbers(consumer: &mut PopConsumer, count: usize) -> Vec<u32> {
    let mut numbers = Vec::new();
    while numbers.len() < count {
        numbers.push(finish(next_popped(consumer).await).await.0);
    }
    numbers.sort_unstable();
    numbers
}

/// Cancels a `receive`, and waits until the broker holds its pop.
pub(crate) async fn leave_polling(consumer: &mut PopConsumer, broker: &Link, request: CountWaitingPops<'_>) {
    stays_quiet(consumer, 1).await;
    until_waiting(broker, request, 1).await;
}

pub(crate) async fn until_waiting(broker: &Link, request: CountWaitingPops<'_>, count: u32) {
    until("the long polls", async || ask(broker, &request).await.success::<WaitingPops>().unwrap().count == count)
        .await;
}
