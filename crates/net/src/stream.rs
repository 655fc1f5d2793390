//! The bytes of one connection, plain or in TLS.

use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, ServerConnection};
use sprocket_protocol::Name;
use sprocket_sync::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

use crate::dns::Lookup;
use crate::tls::TlsSession;
use crate::{ClientTls, ServerTls};

/// A lost machine never closes its connections, and the kernel would resend to it for a quarter of an hour. Its server
/// may be back long before that, under the same name at another address.
#[cfg(target_os = "linux")]
const MAX_UNACKNOWLEDGED: std::time::Duration = std::time::Duration::from_secs(30);

/// It can be read and written at once. Dropping it closes it.
pub struct Stream {
    pub(crate) socket: TcpStream,
    session: Option<Mutex<Box<TlsSession>>>,
    address: SocketAddr,
    /// What the client connected to, if that was a proxy.
    dialled: Option<SocketAddr>,
    pub(crate) listener: Option<Name>,
    pub(crate) is_http2: bool,
}

impl Stream {
    /// `address` is `host:port`.
    pub async fn connect(address: &str, tls: Option<&ClientTls>) -> io::Result<Self> {
        let (host, port) = sprocket_protocol::host_and_port(address)?;
        Self::connect_to(host, &Lookup::of(host).wait(port).await.map_err(io::Error::other)?, tls).await
    }

    /// To the first of `addresses` that accepts. Its certificate must be for `host`.
    pub(crate) async fn connect_to(host: &str, addresses: &[SocketAddr], tls: Option<&ClientTls>) -> io::Result<Self> {
        let stream = Self::plain(TcpStream::connect(addresses).await?)?;
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&stream.socket).set_tcp_user_timeout(Some(MAX_UNACKNOWLEDGED))?;
        let Some(tls) = tls else { return Ok(stream) };
        let name = ServerName::try_from(host.to_owned()).unwrap_or_else(|_| stream.address.ip().into());
        let session = TlsSession::new(ClientConnection::new(tls.config(), name).map_err(io::Error::other)?);
        stream.secured(session, |_| {}).await.map_err(|cause| match cause.kind() {
            ErrorKind::InvalidData => cause,
            kind => io::Error::new(kind, format!("{cause}; its tls.server.mode may be disabled")),
        })
    }

    pub(crate) fn plain(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let address = canonical(socket.peer_addr()?);
        Ok(Self { address, socket, session: None, dialled: None, listener: None, is_http2: false })
    }

    pub(crate) fn set_ends(&mut self, client: SocketAddr, dialled: SocketAddr) {
        (self.address, self.dialled) = (client, Some(dialled));
    }

    pub(crate) async fn accept_tls(self, tls: &ServerTls, on_read: impl FnMut(usize)) -> io::Result<Self> {
        let session = TlsSession::new(ServerConnection::new(tls.config()).map_err(io::Error::other)?);
        self.secured(session, on_read).await
    }

    async fn secured(self, mut session: Box<TlsSession>, on_read: impl FnMut(usize)) -> io::Result<Self> {
        session.handshake(&self.socket, on_read).await?;
        Ok(Self { is_http2: session.is_http2(), session: Some(Mutex::new(session)), ..self })
    }

    /// Has that runtime watch the socket, so that a task there is woken without another thread's help.
    pub fn move_to(self, runtime: &Handle) -> io::Result<Self> {
        let (socket, _entered) = (self.socket.into_std()?, runtime.enter());
        Ok(Self { socket: TcpStream::from_std(socket)?, ..self })
    }

    /// The other end's, or that of the client for which a proxy has connected.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// For an accepted stream: whether it begins like HTTP/2's preface, or has asked for HTTP/2 in its TLS handshake.
    pub fn is_http2(&self) -> bool {
        self.is_http2
    }

    /// The address that the other end, or a proxy's client, has connected to.
    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.dialled.map_or_else(|| self.socket.local_addr().map(canonical), Ok)
    }

    /// Its address, if that may earn it rights. A named listener is for forwarded ports, whose clients all seem to have
    /// the forwarder's, so there only the one in a proxy's header does.
    pub fn trustworthy_ip(&self) -> Option<IpAddr> {
        (self.listener.is_none() || self.dialled.is_some()).then_some(self.address.ip())
    }

    /// The name of the listener that accepted it, if that has one.
    pub fn listener(&self) -> Option<&Name> {
        self.listener.as_ref()
    }

    /// The socket, unless writing to it would go around TLS.
    pub fn plain_socket(&self) -> Option<&TcpStream> {
        self.session.is_none().then_some(&self.socket)
    }

    /// For doing its reads and writes by hand. The session may hold bytes that came with the end of the handshake.
    pub fn into_parts(self) -> (TcpStream, Option<Box<TlsSession>>) {
        (self.socket, self.session.map(Mutex::into_inner))
    }

    /// Appends what has arrived, within the buffer's capacity. 0 once the other end has closed. Safe to cancel.
    pub async fn read(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        // Bytes that never stop coming must not keep the thread's other tasks waiting.
        tokio::task::coop::consume_budget().await;
        loop {
            // A session may hold bytes while the socket has none.
            let read = match &self.session {
                Some(session) => session.lock().read(&self.socket, buffer),
                None => self.socket.try_read_buf(buffer),
            };
            match read {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.socket.readable().await?,
                read => return read,
            }
        }
    }

    /// Reads no further than these bytes.
    pub async fn read_array<const N: usize>(&self) -> io::Result<[u8; N]> {
        let bytes = self.read_exactly(N).await?;
        Ok(std::array::from_fn(|index| bytes[index]))
    }

    pub async fn read_exactly(&self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            if self.read(&mut bytes).await? == 0 {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection"));
            }
        }
        Ok(bytes)
    }

    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() || self.session.as_ref().is_some_and(|session| session.lock().unsent() > 0) {
            let write = || match &self.session {
                Some(session) => session.lock().write(&self.socket, &[IoSlice::new(bytes)]),
                None => self.socket.try_write(bytes),
            };
            let written = self.socket.async_io(Interest::WRITABLE, write).await?;
            bytes = &bytes[written..];
        }
        Ok(())
    }

    /// Ties a proof to this connection's TLS session, so that it is worthless to one who stands in between.
    pub(crate) fn channel_binding(&self) -> io::Result<Option<[u8; 32]>> {
        self.session.as_ref().map(|session| session.lock().channel_binding()).transpose()
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { socket, session, .. } = self.get_mut();
        let Some(session) = session else { return Pin::new(socket).poll_read(context, buffer) };
        let read = || session.get_mut().read_into(socket, buffer.initialize_unfilled());
        poll_io(read, || socket.poll_read_ready(context)).map_ok(|count| buffer.advance(count))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, session, .. } = self.get_mut();
        let Some(session) = session else { return Pin::new(socket).poll_write_vectored(context, slices) };
        poll_io(|| session.get_mut().write(socket, slices), || socket.poll_write_ready(context))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, session: Some(session), .. } = self.get_mut() else { return Poll::Ready(Ok(())) };
        poll_io(|| session.get_mut().flush(socket), || socket.poll_write_ready(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(session) = &self.session {
            session.lock().close(&self.socket);
        }
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

/// Tries first, because a session may hold bytes while the socket has none.
pub(crate) fn poll_io<T>(
    mut attempt: impl FnMut() -> io::Result<T>,
    mut poll_ready: impl FnMut() -> Poll<io::Result<()>>,
) -> Poll<io::Result<T>> {
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => ready!(poll_ready())?,
            done => return Poll::Ready(done),
        }
    }
}

/// A dual-stack socket shows IPv4 peers as mapped addresses, which not every client can read in a record.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
