//! Who is connected, and what the broker pushes to them.

pub(crate) mod channel;
pub(crate) mod filter;
pub(crate) mod heartbeats;
pub(crate) mod registry;
