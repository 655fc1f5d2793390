//! What the broker keeps for a client between its calls.

pub(crate) mod heartbeats;
pub(crate) mod membership;
mod relay;
pub(crate) mod renewals;
pub(crate) mod session;
pub(crate) mod sessions;
pub(crate) mod settings;

use sprocket_protocol::Name;

/// Any account can give any client id, so that alone must not lead to what is kept for another's client.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ClientKey {
    pub(crate) account: Option<Name>,
    pub(crate) id: Name,
}
