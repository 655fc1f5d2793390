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

pub mod admin;
mod compression;
mod consumer;
mod error;
mod ids;
mod message;
mod producer;
mod remote;
mod routes;

pub use consumer::{Consumer, ConsumerBuilder, Delivery, StartFrom};
pub use error::Error;
pub use message::Message;
pub use producer::{Producer, ProducerBuilder, Receipt};
