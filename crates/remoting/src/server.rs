//! Serving frames on accepted connections.

use std::sync::Arc;

use sprocket_access::Cluster;
use sprocket_net::{Acceptor, Limits, Listener, Stream, Transport};

use crate::Service;
use crate::connection::Connection;
use crate::context::{ConnectionContext, Role};
use crate::large_frames::FramePools;
use crate::tls_only::TlsOnly;

/// Serves until it is dropped, which closes its ports and connections.
pub struct Server(Acceptor);

impl Server {
    /// Without TLS, and in no cluster.
    pub fn start(listeners: impl IntoIterator<Item = Listener>, service: Arc<dyn Service>, limits: Limits) -> Self {
        Self::start_over(&Transport::default(), listeners, service, limits)
    }

    pub fn start_over(
        transport: &Transport,
        listeners: impl IntoIterator<Item = Listener>,
        service: Arc<dyn Service>,
        limits: Limits,
    ) -> Self {
        let frame_pools = FramePools::default();
        let context = |service, cluster| {
            let role = Role::Server { idle_timeout: limits.idle_timeout };
            let (unsent, frame_pools) = (Arc::default(), frame_pools.clone());
            Arc::new(ConnectionContext { service, role, unsent, frame_pools, cluster, credentials: None })
        };
        let usual = context(service, transport.cluster.clone());
        let plain =
            if transport.enforces_tls() { context(Arc::new(TlsOnly), Cluster::default()) } else { usual.clone() };
        let serve = move |stream: Stream, slot| {
            let context = if stream.plain_socket().is_some() { &plain } else { &usual };
            let connection = Connection::new(stream, context.clone(), Some(slot));
            async {
                // It fails only for a connection that is gone already.
                if let Ok(connection) = connection {
                    connection.run().await;
                }
            }
        };
        Self(Acceptor::start(listeners, transport, limits, serve))
    }

    /// Like dropping it, but returns only once the ports are free.
    pub async fn stop(self) {
        self.0.stop().await;
    }
}
