//! The controller decides which replica of each replica set is its master.
//!
//! - `elections` has the rules, as a state machine that is told the time.
//! - `raft` makes their changes durable on a majority of members, and `membership` bootstraps and changes them.
//! - A [`ControllerMember`] joins the two. It reaches the world through its [`Environment`] alone, so that a simulation
//!   can run it; [`Controller`] gives it a thread, sockets and a file.
//! - A [`Client`] is how replicas and operators reach the leader, and a name server is their [`Relay`] from outside.

mod client;
mod elections;
mod member;
mod membership;
mod network;
mod raft;
mod relay;
mod server;
mod standing;
mod storage;

pub use client::{Client, Error};
pub use elections::Connection;
pub use member::{ControllerMember, Environment, MemberConfig};
pub use network::{Exchange, Failure, Network};
pub use raft::Executor;
pub use relay::Relay;
pub use server::{Controller, StartError, Stopped};
pub use standing::Standing;
pub use storage::{Records, Saving, Storage};
