//! The HTTP thread, and its connections.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, LazyLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use sprocket_net::{Acceptor, Limits, Listener, Stream};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::StartError;
use crate::access::ClientInfo;
use crate::port::PortRules;

const LIMITS: Limits = Limits { connections: 256, idle_timeout: IO_TIMEOUT };
/// The threads that render metrics. This bounds what HTTP can take from its server.
const WORKERS: usize = 2;
const MAX_HEAD_SIZE: usize = 64 << 10;
/// For a request's head to arrive, and for the last answer of a connection to be read.
const IO_TIMEOUT: Duration = Duration::from_secs(30);
/// So that a peer which never finishes its request, or never reads, frees its slot.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(crate) struct Addresses {
    pub(crate) http: SocketAddr,
    /// A second port, for metrics alone.
    pub(crate) metrics: Option<SocketAddr>,
}

/// What one kind of server puts on its HTTP ports.
pub(crate) trait Site: Send + Sync + 'static {
    fn rules(&self) -> &Arc<PortRules>;

    fn router(self: Arc<Self>) -> Router;

    /// For [`Addresses::metrics`].
    fn metrics_router(self: Arc<Self>) -> Router {
        self.router()
    }

    /// Work that goes on beside the requests. The ports close if it ends.
    async fn run(&self) {
        std::future::pending().await
    }
}

/// Serves until it is dropped.
pub(crate) struct HttpServer {
    pub(crate) addresses: Addresses,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl HttpServer {
    /// Returns once the ports are bound.
    pub(crate) fn start(addresses: Addresses, site: Arc<impl Site>) -> Result<Self, StartError> {
        let (stop, stopped) = oneshot::channel();
        let (addresses, thread) = spawn(addresses, site, stopped)?;
        Ok(Self { addresses, running: Some((stop, thread)) })
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic has been reported where it happened.
            let _ = thread.join();
        }
    }
}

/// The thread ends when `stopped` does.
fn spawn<S: Site>(
    addresses: Addresses,
    site: Arc<S>,
    stopped: oneshot::Receiver<()>,
) -> Result<(Addresses, JoinHandle<()>), StartError> {
    let (report, bound) = mpsc::sync_channel(1);
    let run = move || {
        let prepare = || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime = builder.enable_all().max_blocking_threads(WORKERS).thread_name("http-worker").build()?;
            let listener = runtime.block_on(async { Listener::bind(addresses.http) })?;
            let metrics = runtime.block_on(async { addresses.metrics.map(Listener::bind).transpose() });
            Ok((runtime, listener, metrics.map_err(StartError::BindMetrics)?))
        };
        let (runtime, listener, metrics) = match prepare() {
            Ok(prepared) => prepared,
            Err(error) => return drop(report.send(Err(error))),
        };
        let _ =
            report.send(Ok(Addresses { http: listener.address(), metrics: metrics.as_ref().map(Listener::address) }));
        runtime.block_on(async {
            let _acceptor = accept(listener, site.clone(), S::router);
            let _metrics = metrics.map(|listener| accept(listener, site.clone(), S::metrics_router));
            tokio::select! {
                _ = stopped => {}
                () = site.run() => {}
            }
        });
        runtime.shutdown_background();
    };
    let thread = std::thread::Builder::new().name("http".into()).spawn(run)?;
    let bound: Result<_, StartError> = bound.recv().expect("the thread reports before it ends");
    Ok((bound?, thread))
}

fn accept<S: Site>(listener: Listener, site: Arc<S>, routes: fn(Arc<S>) -> Router) -> Acceptor {
    let transport = site.rules().accepting();
    // A server that nobody asks spends no memory on routes.
    let router = LazyLock::new(move || routes(site));
    let offers_tls = transport.server_tls.is_some();
    // No slot is ever established, so at the limit an old connection is closed and a health check gets in.
    Acceptor::start([listener], &transport, LIMITS, move |stream, slot| {
        let skips_tls = offers_tls && stream.plain_socket().is_some();
        let (client, router) = (ClientInfo { address: stream.address().ip(), skips_tls }, router.clone());
        async move {
            serve_http(stream, client, router).await;
            drop(slot);
        }
    })
}

/// However a connection fails, there is nobody to tell.
async fn serve_http(stream: Stream, client: ClientInfo, router: Router) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.extensions_mut().insert(client);
        router.call(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IO_TIMEOUT).max_buf_size(MAX_HEAD_SIZE);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(MAX_CONNECTION_AGE, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(IO_TIMEOUT, connection).await;
    }
}
