//! What all calls share, and starting and stopping it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sprocket_broker::ConnectionId;
use sprocket_broker_remoting::{Host, StartHttp2};
use sprocket_remoting::{Http2Connection, Http2Service, Task};
use sprocket_sync::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::clients::renewals::Renewals;
use crate::clients::sessions::Sessions;
use crate::cluster::Cluster;
use crate::http2::connection::Load;
use crate::http2::driver;

/// How long a stop waits for clients to take the last replies.
const STOP_GRACE: Duration = Duration::from_secs(1);

/// What becomes of a call about a topic that no broker has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnknownTopics {
    Refuse,
    /// Unless `autoCreateTopicEnable` is off.
    Create,
}

pub(crate) struct FrontEnd {
    pub(crate) host: Arc<Host>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) sessions: Sessions,
    pub(crate) renewals: Arc<Renewals>,
    pub(crate) load: Arc<Load>,
    /// Each connection has a receiver.
    is_stopping: watch::Sender<bool>,
    last_connection_id: AtomicU64,
    /// Each network thread's, which ends once it has released its last reply.
    writers: Mutex<JoinSet<()>>,
    _upkeep: JoinSet<()>,
}

/// For [`Options::http2`](sprocket_broker_remoting::Options::http2).
pub fn front_end(unknown_topics: UnknownTopics) -> StartHttp2 {
    Box::new(move |host| {
        let (host, mut upkeep) = (Arc::new(host), JoinSet::new());
        let (cluster, writers) = Cluster::start(&host, unknown_topics);
        let renewals = Arc::new(Renewals::new(cluster.clone()));
        upkeep.spawn(cluster.routes.clone().keep_fresh());
        upkeep.spawn(renewals.clone().run());
        Arc::new(FrontEnd {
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
        })
    })
}

impl FrontEnd {
    pub(crate) fn new_connection_id(&self) -> ConnectionId {
        ConnectionId(self.last_connection_id.fetch_sub(1, Ordering::Relaxed))
    }

    pub(crate) async fn until_stopping(&self) {
        _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }
}

impl Http2Service for FrontEnd {
    fn serve(self: Arc<Self>, connection: Http2Connection) -> Task<'static> {
        let awaited_by_stop = self.is_stopping.subscribe();
        let running = Box::pin(driver::run(self, connection));
        Box::pin(async move {
            running.await;
            drop(awaited_by_stop);
        })
    }

    fn stop(&self) -> Task<'_> {
        let mut writers = std::mem::take(&mut *self.writers.lock());
        Box::pin(async move {
            while writers.join_next().await.is_some() {}
            self.is_stopping.send_replace(true);
            _ = tokio::time::timeout(STOP_GRACE, self.is_stopping.closed()).await;
        })
    }
}
