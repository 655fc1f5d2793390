//! The broker: one module for each capability, over one [`sprocket_store::Store`].
//!
//! To follow a send from socket to reply, read `dispatch`, `send` and `journal`. To follow a pull, `pull`.
//!
//! Requests are handled on the network thread, in the read buffer, unless they may have to wait: `dispatch` says
//! which go to the blocking pool. The threads in `workers` sync the log, take checkpoints and do what falls due.

mod access;
mod admin;
mod assignment;
mod broker;
mod capabilities;
mod clients;
mod clock;
mod dispatch;
mod filter;
mod groups;
mod identity;
pub mod inspect;
mod journal;
mod live_settings;
mod locks;
mod lookup;
mod memory;
mod offsets;
mod ports;
mod pull;
mod refusals;
mod registration;
mod replication;
mod reply;
mod retention;
mod retry;
mod schedule;
mod scrub;
mod send;
mod slave_lag;
mod storage;
mod topics;
mod traffic;
mod transactions;
mod turns;
mod workers;

pub use broker::{Broker, Options, StartError};
pub use identity::Advertise;
pub use replication::{Tcp, check as check_role};
pub use sprocket_replication::Fatal;
pub use storage::store_config;
