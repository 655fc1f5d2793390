//! The controller decides which replica of each group is its master.

mod client;
mod network;

pub use client::{Client, Error};
pub use network::{Exchange, Failure, Network};
