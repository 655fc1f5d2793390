//! Connections over real sockets: a test service, and a client that works at the level of bytes.

mod calls;
mod framing;
mod limits;
mod secured;
mod threads;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use sprocket_protocol::frame::{Envelope, Header, take_frame};
use sprocket_protocol::{Refusal, Status};
use sprocket_remoting::{
    Call, CallError, Deferred, Limits, Link, Listener, Peer, Responder, Response, Server, Service, Transport,
};
use sprocket_sync::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const PATIENCE: Duration = Duration::from_secs(60);
const GENEROUS: Limits = Limits { connections: 100, idle_timeout: Duration::ZERO };
const MIB: usize = 1 << 20;

/// Answers with the request's body.
const ECHO: i32 = 1;
/// Leaves the request, counted as 1 MiB, for the test to answer.
const HOLD: i32 = 2;
/// Answers with as many bytes of [`pattern`] as the body says in digits, in many chunks.
const DOWNLOAD: i32 = 3;
/// Answered with four chunks of dots, of which the second and the fourth have a [`ZeroCopy`] that sends dashes.
const DOWNLOAD_ZERO_COPY: i32 = 4;
/// Answers whether the caller is a node.
const STANDING: i32 = 5;
/// These two leave a copy of the request with the test.
const DEFER: i32 = 6;
const RELAY: i32 = 7;
const UNKNOWN: i32 = 99;

#[derive(Default)]
struct Probe {
    handled: AtomicUsize,
    disconnections: AtomicUsize,
    held: Mutex<Vec<(Responder, Vec<u8>)>>,
    deferred: Mutex<Vec<Deferred>>,
}

impl Service for Probe {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        self.handled.fetch_add(1, Ordering::Relaxed);
        match call.header.code {
            ECHO => call.responder().answer(Ok(call.body)),
            STANDING => call.responder().answer(Ok(call.peer.origin().is_node.to_string().into_bytes())),
            HOLD => self.held.lock().push((call.responder().tracked(MIB), call.body.to_vec())),
            DEFER => self.deferred.lock().push(call.defer()),
            RELAY => self.deferred.lock().push(call.defer_for_relay(0)?),
            DOWNLOAD => {
                let bytes = pattern(str::from_utf8(call.body).unwrap().parse().unwrap());
                let (own, rest) = bytes.split_at(bytes.len().min(10));
                let chunks = rest.chunks(3001).flat_map(|chunk| [bytes.slice_ref(chunk), Bytes::new()]).collect();
                call.responder().answer_with(Status::SUCCESS, "", &own, chunks);
            }
            DOWNLOAD_ZERO_COPY => {
                let chunks = [3, 8 * MIB, 4, 1000].map(|size| vec![b'.'; size].into()).to_vec();
                let zero_copy = |chunk: &[u8]| (chunk.len() >= 1000).then(dashes_but_for_the_last_100);
                call.responder().answer_zero_copy(Status::SUCCESS, "", &(), chunks, zero_copy);
            }
            _ => return Err(call.unsupported()),
        }
        Ok(())
    }

    fn disconnected(&self, _: &Peer) {
        self.disconnections.fetch_add(1, Ordering::Relaxed);
    }
}

fn dashes_but_for_the_last_100() -> sprocket_remoting::ZeroCopy {
    Box::new(|socket, left| {
        let dashes = vec![b'-'; (left - 100).min(64 << 10)];
        let mut socket = std::fs::File::from(socket.try_clone_to_owned()?);
        (left > 100).then(|| std::io::Write::write(&mut socket, &dashes)).transpose()
    })
}

impl Probe {
    fn handled(&self) -> usize {
        self.handled.load(Ordering::Relaxed)
    }

    fn disconnections(&self) -> usize {
        self.disconnections.load(Ordering::Relaxed)
    }

    async fn take_held(&self, count: usize) -> Vec<(Responder, Vec<u8>)> {
        until(|| self.held.lock().len() >= count).await;
        std::mem::take(&mut self.held.lock())
    }
}

/// Bytes in which a shift or a swap shows.
fn pattern(length: usize) -> Bytes {
    let mut bytes = Vec::from_iter(0..251_u8).repeat(length / 251 + 1);
    bytes.truncate(length);
    bytes.into()
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.expect("the condition comes to hold");
}

struct Fixture {
    server: Server,
    address: SocketAddr,
    probe: Arc<Probe>,
}

impl Fixture {
    fn start(limits: Limits) -> Self {
        Self::start_on((Ipv4Addr::LOCALHOST, 0).into(), limits)
    }

    fn start_on(address: SocketAddr, limits: Limits) -> Self {
        Self::start_over(&Transport::default(), address, limits)
    }

    fn start_over(transport: &Transport, address: SocketAddr, limits: Limits) -> Self {
        let listener = Listener::bind(address).unwrap();
        let (address, probe) = (listener.address(), Arc::<Probe>::default());
        Self { server: Server::start_over(transport, [listener], probe.clone(), limits), address, probe }
    }

    fn link(&self) -> Link {
        Link::new(self.address.to_string(), Arc::<Probe>::default())
    }

    async fn raw(&self) -> Raw {
        let socket = TcpStream::connect(self.address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Raw { socket, unread: Vec::new() }
    }
}

async fn ask(link: &Link, code: i32, body: &[u8]) -> Result<Bytes, CallError> {
    let response = link.peer().await?.exchange(code, &body, PATIENCE).await?;
    response.success::<()>().map(|()| response.body)
}

fn frame(envelope: Envelope<'_>, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    envelope.write(&body, &mut bytes);
    bytes
}

fn request(code: i32, opaque: i32, body: &[u8]) -> Vec<u8> {
    frame(Envelope::request(code, opaque), body)
}

struct Raw {
    socket: TcpStream,
    unread: Vec<u8>,
}

impl Raw {
    async fn send(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).await.unwrap();
    }

    /// `None` once the server has closed the connection.
    async fn receive(&mut self) -> Option<Response> {
        loop {
            let (mut rest, mut header) = (&self.unread[..], Header::default());
            if let Some(body) = take_frame(&mut rest, &mut header).unwrap().map(Bytes::copy_from_slice) {
                self.unread.drain(..self.unread.len() - rest.len());
                return Some(Response { header, body });
            }
            let read = tokio::time::timeout(PATIENCE, self.socket.read_buf(&mut self.unread));
            read.await.expect("the server answers or closes").ok().filter(|count| *count > 0)?;
        }
    }
}
