//! What replication needs of the world around it.

use std::io;
use std::ops::Range;

use sprocket_protocol::bodies::{Assignment, Report};
use sprocket_protocol::{LogOffset, Millis};
use sprocket_store::LogSlice;

pub trait Net {
    type Wire: Wire;

    /// `address` is `host:port`. A host name is resolved each time.
    fn connect(&self, address: &str) -> impl Future<Output = io::Result<Self::Wire>>;

    /// The same for Apache's replication port, which knows neither TLS nor the cluster's secret.
    fn connect_to_apache(&self, address: &str) -> impl Future<Output = io::Result<Self::Wire>> {
        self.connect(address)
    }

    /// The next node to connect to the replication port, and where it comes from. Safe to cancel.
    fn accept(&self) -> impl Future<Output = io::Result<(Self::Wire, String)>>;
}

/// A connection, which can be read and written at once. Dropping it closes it.
pub trait Wire {
    /// Appends what has arrived, within the buffer's capacity. 0 once the other end has closed. Safe to cancel.
    fn read(&self, buffer: &mut Vec<u8>) -> impl Future<Output = io::Result<usize>>;

    fn write(&self, bytes: &[u8]) -> impl Future<Output = io::Result<()>>;

    fn write_log(&self, header: &[u8], slice: &LogSlice) -> impl Future<Output = io::Result<()>> {
        write_copied(self, header, slice)
    }
}

/// [`Wire::write_log`] through a buffer.
pub async fn write_copied(wire: &(impl Wire + ?Sized), header: &[u8], slice: &LogSlice) -> io::Result<()> {
    let mut frame = Vec::with_capacity(header.len() + slice.length);
    frame.extend_from_slice(header);
    slice.append_to(&mut frame).map_err(io::Error::other)?;
    wire.write(&frame).await
}

/// The broker that owns the store.
pub trait Host {
    fn now(&self) -> Millis;

    /// Does work that may wait for the disk.
    fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> impl Future<Output = T>;

    /// The same, while nothing else uses the store. Every reply that still waits for a verdict is refused first, so
    /// that none is judged in a later term than the one in which it was made.
    fn exclusively<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> impl Future<Output = T>;

    /// More may be readable now, or a verdict may have changed.
    fn progressed(&self);

    /// Finds the master of a slave that has a fixed role. The error is for the log.
    fn locate_master(&self) -> impl Future<Output = Result<Master, String>>;
}

#[derive(Clone, Debug)]
pub struct Master {
    pub replication_address: String,
    /// The extent of its log if it is Apache's broker, whose stream has no handshake to say so.
    pub apache_log: Option<Range<LogOffset>>,
}

pub trait Controller {
    /// Gives up within a second or so. The error is for the log.
    fn report(&self, report: &Report) -> impl Future<Output = Result<Assignment, String>>;
}
