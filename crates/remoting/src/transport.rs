//! How a process secures its connections.

use sprocket_access::{Cluster, Credentials, Networks};

use crate::{ClientTls, ServerTls};

/// The default is plain, anonymous and open to all. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Transport {
    /// For connections that it accepts.
    pub server_tls: Option<ServerTls>,
    /// For connections that it makes.
    pub client_tls: Option<ClientTls>,
    /// With a secret, it connects only to nodes that prove that too, or whose address is listed.
    pub cluster: Cluster,
    /// Whom it serves, beside nodes that prove the secret.
    pub networks: Networks,
    /// Signs each request that it makes.
    pub credentials: Option<Credentials>,
}
