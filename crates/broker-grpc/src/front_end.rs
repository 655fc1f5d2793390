//! What all calls share, and starting and stopping it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sprocket_broker::ConnectionId;
use sprocket_broker_remoting::Host;
use sprocket_sync::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::clients::renewals::Renewals;
use crate::clients::sessions::Sessions;
use crate::cluster::Cluster;
use crate::cluster::routes::UnknownTopics;
use crate::http2::connection::Load;

/// How long a stop waits for clients to take the last replies.
const STOP_GRACE: Duration = Duration::from_secs(1);

pub(crate) struct FrontEnd {
    pub(crate) host: Arc<Host>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) sessions: Sessions,
    pub(crate) renewals: Arc<Renewals>,
    pub(crate) load: Arc<Load>,
    is_stopping: watch::Sender<bool>,
    last_connection_id: AtomicU64,
    /// Each network thread's, which ends once it has released its last reply.
    writers: Mutex<JoinSet<()>>,
    _upkeep: JoinSet<()>,
}

impl FrontEnd {
    pub(crate) fn start(host: Host, unknown_topics: UnknownTopics) -> Self {
        let (host, mut upkeep) = (Arc::new(host), JoinSet::new());
        let (cluster, writers) = Cluster::start(&host, unknown_topics);
        let renewals = Arc::new(Renewals::new(cluster.clone()));
        upkeep.spawn(cluster.routes.clone().keep_fresh());
        upkeep.spawn(renewals.clone().run());
        Self {
            host,
            cluster,
            sessions: Sessions::default(),
            renewals,
            load: Arc::default(),
            is_stopping: watch::Sender::new(false),
            // Remoting counts up from 0.
            last_connection_id: AtomicU64::new(u64::MAX),
            writers: Mutex::new(writers),
            _upkeep: upkeep,
        }
    }

    pub(crate) async fn stop(&self) {
        let mut writers = std::mem::take(&mut *self.writers.lock());
        while writers.join_next().await.is_some() {}
        self.is_stopping.send_replace(true);
        _ = tokio::time::timeout(STOP_GRACE, self.is_stopping.closed()).await;
    }

    /// A stop waits a moment for all of these to be dropped.
    pub(crate) fn stop_signal(&self) -> watch::Receiver<bool> {
        self.is_stopping.subscribe()
    }

    pub(crate) fn new_connection_id(&self) -> ConnectionId {
        ConnectionId(self.last_connection_id.fetch_sub(1, Ordering::Relaxed))
    }
}
