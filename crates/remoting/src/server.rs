//! Serving frames on accepted connections, on one network thread or several.

use std::sync::Arc;

use sprocket_access::{Cluster, Networks, log_refusal};
use sprocket_net::{
    Acceptor, Balancer, ConnectionSlot, FramePools, Limits, Listener, ServerTls, Stream, Transport, Unsent, run_on,
};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::connection::Connection;
use crate::context::{ConnectionContext, Role};
use crate::tls_only::{TLS_ONLY, TlsOnly};
use crate::{Http2Connection, Http2Service, Service};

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
        Self::start_on(&[Handle::current()], transport, listeners, |_| service.clone(), None, limits)
    }

    /// Spreads connections over these threads' runtimes, each with its own service. The first must be the present one,
    /// which accepts. The limits hold for all of them together.
    pub fn start_on(
        runtimes: &[Handle],
        transport: &Transport,
        listeners: impl IntoIterator<Item = Listener>,
        service_of: impl Fn(usize) -> Arc<dyn Service>,
        http2: Option<Arc<dyn Http2Service>>,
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

        let server_tls = transport.server_tls.clone();
        let server_tls = if http2.is_some() { server_tls.map(ServerTls::offering_http2) } else { server_tls };

        let serve = move |stream: Stream, slot: ConnectionSlot| {
            let refusing = tls_only.as_ref().filter(|_| stream.plain_socket().is_some());
            let assignment = balancer.as_ref().filter(|_| refusing.is_none()).map(Balancer::assign);
            let thread = assignment.as_ref().map_or(0, |to| to.thread());
            let runtime = assignment.as_ref().filter(|_| thread > 0).map(|to| to.runtime(thread).clone());
            let (mut frames, mut other) = (None, None);
            // Either fails only for a connection that is gone already.
            match (if let Some(runtime) = &runtime { stream.move_to(runtime) } else { Ok(stream) }, &http2) {
                (Ok(stream), Some(http2)) if stream.is_http2() => {
                    let refusal = refusal_of(&stream, &slot, refusing.is_some());
                    let (unsent, frame_pools, idle_timeout) =
                        (unsent.clone(), frame_pools.clone(), limits.idle_timeout);
                    let connection =
                        Http2Connection { stream, slot, thread, refusal, idle_timeout, unsent, frame_pools };
                    other = Some((
                        run_on(&runtime.unwrap_or_else(Handle::current), http2.clone().serve(connection)),
                        assignment,
                    ));
                }
                (stream, _) => {
                    let context = refusing.unwrap_or(&contexts[thread]).clone();
                    frames = stream
                        .and_then(|stream| Connection::new(stream, context, Some(slot), assignment))
                        .ok()
                        .map(Box::new);
                }
            }
            let contexts = contexts.clone();
            async move {
                match other {
                    Some((served, _assignment)) => _ = served.await,
                    None => follow(frames, contexts).await,
                }
            }
        };
        let tls_threads = runtimes.len().div_ceil(NETWORK_THREADS_PER_TLS_THREAD);
        let transport = Transport { server_tls, ..transport.clone() };
        Self { acceptor: Acceptor::with_tls_threads(listeners, &transport, limits, tls_threads, serve), _balancing }
    }

    /// Counts the open connections, from any thread.
    pub fn connections(&self) -> impl Fn() -> usize + Send + Sync + use<> {
        self.acceptor.connections()
    }

    /// Like dropping it, but returns only once the ports are free and the connections closed.
    pub async fn stop(self) {
        self.acceptor.stop().await;
    }
}

/// For a connection that has no way to prove the cluster's secret.
fn refusal_of(stream: &Stream, slot: &ConnectionSlot, lacks_tls: bool) -> Option<String> {
    let disallowed = slot.is_disallowed().then(|| Networks::refusal(stream.address().ip())).inspect(log_refusal);
    disallowed.map(|refusal| refusal.remark).or_else(|| lacks_tls.then(|| TLS_ONLY.into()))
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
