use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ProxyMode {
    Open,
    /// Whatever a client sends takes this long.
    Slow(Duration),
    /// As when a machine dies: connections stay open, and nothing gets through.
    Frozen,
    /// Requests get through, but a reply closes its connection instead.
    LosesReplies,
    /// As when a process dies: connections close.
    Shut,
}

/// A proxy on loopback in front of one server.
pub(super) struct Proxy {
    pub(super) address: SocketAddr,
    state: watch::Sender<(ProxyMode, Option<SocketAddr>)>,
    requests: Arc<AtomicUsize>,
    _task: JoinSet<()>,
}

impl Proxy {
    pub(super) async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (state, watched)) = (listener.local_addr().unwrap(), watch::channel((ProxyMode::Open, None)));
        let requests = Arc::new(AtomicUsize::new(0));
        let counted = requests.clone();
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, watched.clone(), counted.clone()));
            }
        };
        Self { address, state, requests, _task: JoinSet::from_iter([accept]) }
    }

    pub(super) fn lead_to(&self, server: SocketAddr) {
        self.state.send_modify(|state| state.1 = Some(server));
    }

    pub(super) fn set(&self, mode: ProxyMode) {
        self.state.send_modify(|state| state.0 = mode);
    }

    /// How often clients have sent something, whether or not it got through.
    pub(super) fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}

async fn relay(
    mut client: TcpStream,
    mut state: watch::Receiver<(ProxyMode, Option<SocketAddr>)>,
    requests: Arc<AtomicUsize>,
) -> io::Result<()> {
    let Some(server) = state.borrow().1 else { return Ok(()) };
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let (current, mut buffer) = (state.clone(), vec![0; 1 << 16]);
    let forward = async {
        while let size @ 1.. = from_client.read(&mut buffer).await? {
            requests.fetch_add(1, Ordering::SeqCst);
            let mode = current.borrow().0;
            match mode {
                ProxyMode::Open | ProxyMode::LosesReplies => {}
                ProxyMode::Slow(delay) => tokio::time::sleep(delay).await,
                ProxyMode::Frozen | ProxyMode::Shut => std::future::pending().await,
            }
            to_server.write_all(&buffer[..size]).await?;
        }
        Ok(())
    };
    let back = async {
        let mut buffer = vec![0; 1 << 16];
        while let size @ 1.. = from_server.read(&mut buffer).await? {
            if current.borrow().0 == ProxyMode::LosesReplies {
                break;
            }
            to_client.write_all(&buffer[..size]).await?;
        }
        Ok(())
    };
    tokio::select! {
        _ = state.wait_for(|state| state.0 == ProxyMode::Shut) => Ok(()),
        ended = forward => ended,
        ended = back => ended,
    }
}
