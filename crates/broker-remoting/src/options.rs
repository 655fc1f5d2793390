//! What a broker is started with, and why it may not start.

use std::io;
use std::sync::Arc;

use sprocket_broker::OpenError;
use sprocket_remoting::{BindError, TlsError};
use sprocket_replication::Fatal;
use sprocket_settings::{BrokerSettings, Sources};
use sprocket_store::disk::{Disk, OsDisk};
use tokio::sync::Notify;

use crate::advertise::Advertise;
use crate::second_front_end::StartHttp2;

#[non_exhaustive]
pub struct Options {
    pub settings: BrokerSettings,
    /// Where the settings came from, and where changes made at run time are saved.
    pub sources: Sources,
    pub advertise: Advertise,
    /// Topics to create unless they exist, each with its number of queues.
    pub topics: Vec<(String, u32)>,
    /// Without it, the broker serves only remoting.
    pub http2: Option<StartHttp2>,
    /// Stands in for a `grpcServerPort` that is not set, unless something else is listening on it.
    pub grpc_port_if_free: Option<u16>,
    pub disk: Arc<dyn Disk>,
    /// See [`sprocket_broker::boot_id`].
    pub boot_id: Option<String>,
    /// Ends a start that waits for other replicas to repair the store.
    pub stop_waiting: Arc<Notify>,
}

impl Options {
    pub fn new(settings: BrokerSettings) -> Self {
        Self {
            settings,
            sources: Sources::default(),
            advertise: Advertise::default(),
            topics: Vec::new(),
            http2: None,
            grpc_port_if_free: None,
            disk: Arc::new(OsDisk),
            boot_id: sprocket_broker::boot_id(),
            stop_waiting: Arc::default(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] sprocket_store::Error),
    #[error(transparent)]
    Sizes(#[from] sprocket_store_tools::Error),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Access(#[from] sprocket_settings::Error),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Role(sprocket_broker::Error),
    #[error(transparent)]
    Replica(#[from] Fatal),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}
