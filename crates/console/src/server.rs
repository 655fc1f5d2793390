//! The HTTP thread, and its connections.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use sprocket_remoting::{Descriptor, Listener, Outsiders, ServerTls};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::access::{ClientInfo, METRICS_PATH};
use crate::state::AppState;
use crate::{StartError, routes};

const MAX_CONNECTIONS: usize = 256;
/// The threads that render pages and metrics. This bounds what HTTP can take from the broker.
const WORKERS: usize = 2;
const MAX_HEAD_SIZE: usize = 64 << 10;
/// For a request's head to arrive, and for the last answer of a connection to be read.
const IO_TIMEOUT: Duration = Duration::from_secs(30);
/// So that a peer which never finishes its request, or never reads, frees its slot.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(60);
/// The first byte of a TLS connection, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

/// Returns once the port is bound. The thread ends when `stopped` does.
pub(crate) fn start(
    address: SocketAddr,
    state: Arc<AppState>,
    stopped: oneshot::Receiver<()>,
) -> Result<(SocketAddr, JoinHandle<()>), StartError> {
    let (report, bound) = mpsc::sync_channel(1);
    let run = move || {
        let prepare = || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime = builder.enable_all().max_blocking_threads(WORKERS).thread_name("http-worker").build()?;
            let listener = runtime.block_on(async { Listener::bind(address) })?;
            Ok((runtime, listener))
        };
        let (runtime, listener) = match prepare() {
            Ok(prepared) => prepared,
            Err(error) => return drop(report.send(Err(error))),
        };
        let _ = report.send(Ok(listener.address()));
        runtime.block_on(async {
            tokio::select! {
                _ = stopped => {}
                () = accept(listener.into_socket(), &state) => {}
                () = state.trends.keep_sampling(|| state.broker().ok()) => {}
            }
        });
        runtime.shutdown_background();
    };
    let thread = std::thread::Builder::new().name("http".into()).spawn(run)?;
    let bound: Result<_, StartError> = bound.recv().expect("the thread reports before it ends");
    Ok((bound?, thread))
}

async fn accept(listener: TcpListener, state: &Arc<AppState>) {
    // A broker that nobody asks spends no memory on routes.
    let (mut router, mut connections) = (None, JoinSet::new());
    let (mut oldest_first, mut outsiders) = (VecDeque::<AbortHandle>::new(), Outsiders::default());
    loop {
        let accepted = tokio::select! {
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        let Ok((stream, peer)) =
            accepted.inspect_err(|cause| tracing::debug!("cannot accept an HTTP connection: {cause}"))
        else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        oldest_first.retain(|connection| !connection.is_finished());
        let is_full = oldest_first.len() >= MAX_CONNECTIONS || Descriptor::none_left_for(oldest_first.len());
        let is_outsider = !state.access.serves(peer.ip(), METRICS_PATH);
        if is_outsider && (is_full || !outsiders.admit(peer.ip(), Instant::now())) {
            continue;
        }
        // Idle connections must not keep a health check out, or a sound broker would be restarted.
        if is_full {
            oldest_first.pop_front().inspect(AbortHandle::abort);
            // It keeps its descriptor until its task has run.
            tokio::task::yield_now().await;
        }
        let router = router.get_or_insert_with(|| routes::router(state.clone()));
        let (descriptor, serving) =
            (Descriptor::take(), serve_connection(stream, peer, state.server_tls.clone(), router.clone()));
        oldest_first.push_back(connections.spawn(async move {
            let _ = timeout(if is_outsider { Outsiders::STAY } else { Duration::MAX }, serving).await;
            drop(descriptor);
        }));
    }
}

/// However a connection fails, there is nobody to tell.
async fn serve_connection(stream: TcpStream, peer: SocketAddr, tls: Option<ServerTls>, router: Router) {
    let _ = stream.set_nodelay(true);
    let client = ClientInfo { address: peer.ip().to_canonical(), skips_tls: false };
    let Some(tls) = tls else { return serve_http(stream, client, router).await };
    let mut first = [0];
    let Ok(Ok(_)) = timeout(IO_TIMEOUT, stream.peek(&mut first)).await else { return };
    if first != [TLS_HANDSHAKE] {
        serve_http(stream, ClientInfo { skips_tls: true, ..client }, router).await;
    } else if let Ok(Ok(stream)) = timeout(IO_TIMEOUT, TlsAcceptor::from(tls.config()).accept(stream)).await {
        serve_http(stream, client, router).await;
    }
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin + 'static, client: ClientInfo, router: Router) {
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
