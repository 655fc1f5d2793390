//! A client's connection, as far as the broker knows it. Each front end supplies its own.

use std::any::Any;
use std::net::SocketAddr;

use sprocket_protocol::Millis;
use sprocket_protocol::record::{Message, Placement};
use sprocket_state::CommittedOffsets;

/// Never reused within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    pub id: ConnectionId,
    pub address: SocketAddr,
    /// The address on which the client reached the broker.
    pub local_address: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Remoting,
    Grpc,
}

/// What the broker tells a client unasked. No call waits, and an error says why nothing was sent.
pub trait ClientChannel: Any + Send + Sync {
    /// The group's members have changed, so the consumer should share out the queues again.
    fn notify_rebalance(&self, group: &str) -> Result<(), String>;

    /// Asks a producer what became of a transaction. `half` is where the message waits.
    fn check_transaction(&self, message: &Message<'_>, half: Placement) -> Result<(), String>;

    /// Has a push consumer go on from these offsets, which an operator chose by `time` or else by number.
    fn reset_offsets(&self, offsets: &CommittedOffsets, time: Option<Millis>) -> Result<(), String>;
}
