//! The broker's side of replication. The log itself is shipped by `sprocket_replication`, on a thread of its own.

pub(crate) mod host;
pub(crate) mod master_client;
pub(crate) mod slave_lag;
pub(crate) mod slave_sync;
pub(crate) mod startup;
pub(crate) mod tcp;
