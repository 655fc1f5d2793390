//! Serving frames on accepted connections, on one network thread or several.

use std::sync::Arc;

use sprocket_access::Cluster;
use sprocket_net::{Acceptor, Balancer, Limits, Listener, Stream, Transport, run_on};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::Service;
use crate::connection::Connection;
use crate::context::{ConnectionContext, Role};
use crate::large_frames::FramePools;
use crate::tls_only::TlsOnly;
use crate::unsent::Unsent;

/// For each thread that does TLS handshakes.
const NETWORK_THREADS_PER_TLS_THREAD: usize = 4;

/// Serves until it is dropped, which closes its ports and connections.
pub struct Server {
    acceptor: Acceptor,
    _balancing: JoinSet<()>,
}

impl Server {
    /// Without TLS, and in no cluster.
    pub fn start(listeners: impl IntoIterator<Item = Listener>, service: Arc<dyn Service>, limits: Limits) -> Self {
        Self::start_over(&Transport::default(), listeners, service, limits)
    }

    /// On this thread alone.
    pub fn start_over(
        transport: &Transport,
        listeners: impl IntoIterator<Item = Listener>,
        service: Arc<dyn Service>,
        limits: Limits,
    ) -> Self {
        Self::start_on(&[Handle::current()], transport, listeners, |_| service.clone(), limits)
    }

    /// Spreads connections over these threads' runtimes, each with its own service. The first must be the present one,
    /// which accepts. The limits hold for all of them together.
    pub fn start_on(
        runtimes: &[Handle],
        transport: &Transport,
        listeners: impl IntoIterator<Item = Listener>,
        service_of: impl Fn(usize) -> Arc<dyn Service>,
        limits: Limits,
    ) -> Self {
        let (unsent, frame_pools) = (Arc::<Unsent>::default(), FramePools::default());
        let context = |service, cluster| {
            let role = Role::Server { idle_timeout: limits.idle_timeout };
            let (unsent, frame_pools) = (unsent.clone(), frame_pools.clone());
            Arc::new(ConnectionContext { service, role, unsent, frame_pools, cluster, credentials: None })
        };
        let contexts: Arc<[_]> =
            (0..runtimes.len()).map(|thread| context(service_of(thread), transport.cluster.clone())).collect();
        let tls_only = transport.enforces_tls().then(|| context(Arc::new(TlsOnly), Cluster::default()));
        let balancer = (runtimes.len() > 1).then(|| Balancer::new(runtimes));
        let _balancing = balancer.iter().cloned().map(Balancer::run).collect();

        let serve = move |stream: Stream, slot| {
            let refusing = tls_only.as_ref().filter(|_| stream.plain_socket().is_some());
            let assignment = balancer.as_ref().filter(|_| refusing.is_none()).map(Balancer::assign);
            let context = refusing.unwrap_or(&contexts[assignment.as_ref().map_or(0, |to| to.thread())]);
            let stream = match &assignment {
                Some(assignment) if assignment.thread() > 0 => stream.move_to(assignment.runtime(assignment.thread())),
                _ => Ok(stream),
            };
            // It fails only for a connection that is gone already.
            let connection = stream.and_then(|stream| Connection::new(stream, context.clone(), Some(slot), assignment));
            follow(connection.ok().map(Box::new), contexts.clone())
        };
        let tls_threads = runtimes.len().div_ceil(NETWORK_THREADS_PER_TLS_THREAD);
        Self { acceptor: Acceptor::with_tls_threads(listeners, transport, limits, tls_threads, serve), _balancing }
    }

    /// Like dropping it, but returns only once the ports are free and the connections closed.
    pub async fn stop(self) {
        self.acceptor.stop().await;
    }
}

/// Runs a connection on one thread after another, until it ends. Dropping this ends it, wherever it is.
async fn follow(mut next: Option<Box<Connection>>, contexts: Arc<[Arc<ConnectionContext>]>) {
    while let Some(mut connection) = next {
        let (elsewhere, contexts) = (connection.other_runtime(), contexts.clone());
        let run = async move { connection.run_until_moved(&contexts).await.then_some(connection) };
        next = match elsewhere {
            Some(runtime) => run_on(&runtime, run).await.flatten(),
            None => run.await,
        };
    }
}
