//! The broker on Apache RocketMQ's gRPC protocol, `apache.rocketmq.v2.MessagingService`.
//!
//! A call is authenticated, decoded and authorized, and then goes to the master that it concerns: this broker, or another
//! by way of remoting. So any broker is an access point for the whole cluster. To follow a send, read `http2::driver`,
//! `calls`, `calls::send` and `cluster::local`.
//!
//! | Module | Its job |
//! |---|---|
//! | [`proto`] | The protocol's messages |
//! | `http2` | HTTP/2, gRPC's framing, and the bounds on both |
//! | `calls` | Each call: what it needs, and what it does |
//! | `messages` | Between the protocol's messages and the log's |
//! | `cluster` | Routes, and one interface to this broker and to others |
//! | `clients` | What outlasts a call: sessions, and the renewal of leases |
//! | `front_end`, `service` | What all calls share, and its place in the broker's server |

mod calls;
mod clients;
mod cluster;
mod failure;
mod front_end;
mod http2;
mod messages;
pub mod proto;
mod service;

pub use cluster::routes::UnknownTopics;
pub use service::front_end;

/// Where Apache's proxy listens, and so where its clients' examples look.
pub const USUAL_PORT: u16 = 8081;
