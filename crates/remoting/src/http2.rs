//! Connections that speak HTTP/2 on a server's ports. They count against its limits, and another protocol serves them.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use sprocket_net::{ConnectionSlot, FramePools, Stream, Unsent};

pub type Task<'a> = Pin<Box<dyn Future<Output = ()> + Send + 'a>>;

pub trait Http2Service: Send + Sync + 'static {
    /// The task runs on the connection's network thread, and dropping it must close the connection.
    fn serve(self: Arc<Self>, connection: Http2Connection) -> Task<'static>;

    /// Answers the requests that this server has stored. The connections are closed next.
    fn stop(&self) -> Task<'_>;
}

pub struct Http2Connection {
    pub stream: Stream,
    pub slot: ConnectionSlot,
    pub thread: usize,
    /// Why none of its requests may be served.
    pub refusal: Option<String>,
    /// Zero keeps it open for ever.
    pub idle_timeout: Duration,
    /// These two are shared with all the server's other connections.
    pub unsent: Arc<Unsent>,
    pub frame_pools: FramePools,
}
