//! What the connections of one server, or of one link, have in common.

use std::sync::Arc;
use std::time::Duration;

use sprocket_access::{Cluster, Credentials};
use sprocket_net::{FramePools, Unsent};

use crate::Service;

pub(crate) struct ConnectionContext {
    pub(crate) service: Arc<dyn Service>,
    pub(crate) role: Role,
    pub(crate) unsent: Arc<Unsent>,
    pub(crate) frame_pools: FramePools,
    pub(crate) cluster: Cluster,
    pub(crate) credentials: Option<Credentials>,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// Stops reading when its replies pile up, and closes when nothing has moved for this long.
    Server { idle_timeout: Duration },
    /// Always reads: if both ends waited for the other to read, neither would.
    Client,
}
