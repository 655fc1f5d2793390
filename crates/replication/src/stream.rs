//! The bytes on a replication connection.
//!
//! ```text
//! slave to master   i64 how far it has the log; the first one says where to start
//! master to slave   i64 log offset   i32 length   [i64 committed]   that many bytes of the log, cut anywhere
//! ```
//!
//! That is Apache's stream. A Sprocket slave of a Sprocket master first sends -1, which is no offset. A handshake
//! follows, each message an `i32` length and JSON, and then the same stream with the field in brackets.
//!
//! A connection for repairs has the same opening, and then the exchange in `repair::exchange`.
//!
//! Before all that, a slave that has the cluster's secret sends -2, and the two prove the secret to each other.

use std::io;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sprocket_protocol::LogOffset;
use tokio::time::timeout;

use crate::error::ConnectionError;
use crate::{Config, Net, StreamSettings, Wire};

/// What a Sprocket slave sends first.
pub const GREETING: LogOffset = LogOffset(u64::MAX);
/// What comes before that from a slave that has the cluster's secret.
pub const OFFER_OF_PROOF: LogOffset = LogOffset(u64::MAX - 1);
pub(crate) const MAX_CONNECTIONS: usize = 256;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
pub(crate) const SPROCKET_STREAM: StreamSettings =
    StreamSettings { heartbeat: Duration::from_millis(250), timeout: Duration::from_secs(5), frame_size: 1 << 20 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Apache,
    Sprocket,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FrameHeader {
    pub(crate) offset: LogOffset,
    pub(crate) length: usize,
    pub(crate) committed: LogOffset,
}

impl Protocol {
    pub(crate) fn stream_settings(self, config: &Config) -> StreamSettings {
        match self {
            Self::Apache => config.apache_stream,
            Self::Sprocket => SPROCKET_STREAM,
        }
    }

    pub(crate) fn encode(self, FrameHeader { offset, length, committed }: FrameHeader, out: &mut Vec<u8>) {
        out.extend(offset.0.to_be_bytes());
        out.extend((length as u32).to_be_bytes());
        if self == Self::Sprocket {
            out.extend(committed.0.to_be_bytes());
        }
    }

    /// The header that `bytes` start with, and what follows it.
    pub(crate) fn decode(self, bytes: &[u8]) -> Option<(FrameHeader, &[u8])> {
        let (offset, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (committed, rest) = if self == Self::Sprocket { rest.split_first_chunk()? } else { (&[0; 8], rest) };
        let [offset, committed] = [offset, committed].map(|bytes| LogOffset(u64::from_be_bytes(*bytes)));
        Some((FrameHeader { offset, length: u32::from_be_bytes(*length) as usize, committed }, rest))
    }
}

/// The reading side of a connection.
pub(crate) struct WireReader<'a, W> {
    pub(crate) wire: &'a W,
    pub(crate) unread: Vec<u8>,
    pub(crate) timeout: Duration,
}

impl<'a, W: Wire> WireReader<'a, W> {
    pub(crate) fn new(wire: &'a W, timeout: Duration) -> Self {
        Self { wire, unread: Vec::new(), timeout }
    }

    /// Waits for more bytes, and takes about `room` at the most.
    pub(crate) async fn fill(&mut self, room: usize) -> io::Result<()> {
        self.unread.reserve(room);
        match timeout(self.timeout, self.wire.read(&mut self.unread)).await {
            Err(_) => Err(io::Error::other(format!("it was silent for {:?}", self.timeout))),
            Ok(Ok(0)) => Err(io::Error::other("it closed the connection")),
            Ok(read) => read.map(drop),
        }
    }

    pub(crate) async fn offset(&mut self) -> io::Result<LogOffset> {
        Ok(LogOffset(u64::from_be_bytes(self.array().await?)))
    }

    /// Skips to the last offset that has arrived.
    pub(crate) async fn newest_offset(&mut self) -> io::Result<LogOffset> {
        self.at_least(8).await?;
        self.unread.drain(..(self.unread.len() / 8 - 1) * 8);
        self.offset().await
    }

    pub(crate) async fn message<T: DeserializeOwned>(&mut self, max_size: usize) -> io::Result<T> {
        serde_json::from_slice(&self.sized(max_size).await?)
            .map_err(|cause| io::Error::other(format!("its handshake cannot be read: {cause}")))
    }

    /// Bytes that follow their length.
    pub(crate) async fn sized(&mut self, max_size: usize) -> io::Result<Vec<u8>> {
        let length = u32::from_be_bytes(self.array().await?) as usize;
        if length > max_size {
            return Err(io::Error::other(format!("its handshake has {length} bytes; the limit is {max_size}")));
        }
        self.at_least(length).await?;
        let rest = self.unread.split_off(length);
        Ok(std::mem::replace(&mut self.unread, rest))
    }

    async fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.at_least(N).await?;
        let array = std::array::from_fn(|index| self.unread[index]);
        self.unread.drain(..N);
        Ok(array)
    }

    async fn at_least(&mut self, length: usize) -> io::Result<()> {
        while self.unread.len() < length {
            self.fill(1024).await?;
        }
        Ok(())
    }
}

pub(crate) async fn connect<N: Net>(net: &N, address: &str, protocol: Protocol) -> Result<N::Wire, ConnectionError> {
    let connected = match protocol {
        Protocol::Sprocket => timeout(CONNECT_TIMEOUT, net.connect(address)).await,
        Protocol::Apache => timeout(CONNECT_TIMEOUT, net.connect_to_apache(address)).await,
    };
    let connected = connected.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    connected.map_err(|cause| ConnectionError::Transient(format!("{address} cannot be reached ({cause})")))
}

pub(crate) async fn write_offset(wire: &impl Wire, offset: LogOffset) -> io::Result<()> {
    write_soon(wire, &offset.0.to_be_bytes()).await
}

pub(crate) async fn write_message(wire: &impl Wire, message: &impl Serialize) -> io::Result<()> {
    write_sized(wire, &serde_json::to_vec(message)?).await
}

pub(crate) async fn write_sized(wire: &impl Wire, bytes: &[u8]) -> io::Result<()> {
    write_soon(wire, &[&(bytes.len() as u32).to_be_bytes(), bytes].concat()).await
}

/// For writes beside which nothing reads, and so nothing would notice that the other end is gone.
async fn write_soon(wire: &impl Wire, bytes: &[u8]) -> io::Result<()> {
    for piece in bytes.chunks(SPROCKET_STREAM.frame_size) {
        timeout(SPROCKET_STREAM.timeout, wire.write(piece))
            .await
            .map_err(|_| io::Error::other("it has stopped reading"))??;
    }
    Ok(())
}
