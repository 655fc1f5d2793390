//! A producer and a consumer for Sprocket and Apache RocketMQ alike. Both run on Tokio.
//!
//! ```no_run
//! use sprocket_client::{Consumer, Message, Producer, StartFrom};
//!
//! # async fn example() -> Result<(), sprocket_client::Error> {
//! let producer = Producer::builder("127.0.0.1:9876").build()?;
//! producer.send(&Message::new("orders", "order 7 is paid").tag("paid")).await?;
//!
//! let builder = Consumer::builder("127.0.0.1:9876", "billing").subscribe("orders");
//! let mut consumer = builder.start_from(StartFrom::First).start().await?;
//! let delivery = consumer.receive().await?;
//! println!("{}", String::from_utf8_lossy(delivery.body()));
//! delivery.acknowledge();
//! consumer.stop().await
//! # }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Tag, order or delay a message | [`Message`] |
//! | Send a batch, or without waiting | [`Producer::send_batch`], [`Producer::send_one_way`] |
//! | Tie a message to a local transaction | [`Producer::prepare`] |
//! | Wait for a consumer's answer | [`Producer::request`] |
//! | Have a function handle each message | [`Consumer::handle`] |
//! | Filter, broadcast or consume in order | [`ConsumerBuilder`] |
//! | Retry a message, or give up on it | [`Delivery`] |
//! | Share messages one by one, and not by queue | [`PopConsumer`] |
//! | Sign requests, or use TLS | [`Endpoint`] |

mod clock;
mod compression;
mod consumer;
mod endpoint;
mod error;
mod heartbeats;
mod ids;
mod message;
mod name_servers;
mod producer;
mod queue;
mod received;
mod remote;
mod routes;
mod tls;

pub use compression::Compression;
pub use consumer::{
    Consumer, ConsumerBuilder, Delivery, PopConsumer, PopConsumerBuilder, PopDelivery, Selector, StartFrom,
};
pub use endpoint::Endpoint;
pub use error::Error;
pub use message::Message;
pub use producer::{Decision, Producer, ProducerBuilder, Receipt, Reply, Selection, Transaction};
pub use queue::Queue;
pub use received::Received;
pub use tls::Tls;

// For Sprocket's own tools, and no part of the API.
#[doc(hidden)]
pub use {
    compression::{body_reader, original_body},
    ids::unique_key,
    name_servers::NameServers,
    remote::Remote,
};
