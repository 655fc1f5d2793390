//! Telling every name server about this broker and its topics: at once on a change, and then periodically.

mod name_servers;
mod topics;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sprocket_broker::{Broker, Identity, LiveSettings, RouteChanges, inspect};
use sprocket_protocol::bodies::{DataVersion, Epoch, MASTER_ID, TopicRoute, permission};
use sprocket_protocol::requests::{GetClusterInfo, GetRoute, UnregisterBroker};
use sprocket_protocol::{Refusal, Status};
use sprocket_remoting::{CallError, Link, PeerId, Transport};
use sprocket_replication::{Replica, Role};
use sprocket_store::Store;
use sprocket_sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use name_servers::{NameServer, NameServers};
use topics::{AdvertisedTopics, Outcome, Registration};

/// Clients wait 3 s for most answers, so a name server that is down may hold one up only for less than that.
const MAX_WAIT: Duration = Duration::from_millis(1500);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Registrar {
    store: Arc<Store>,
    settings: LiveSettings,
    identity: Arc<Identity>,
    name_servers: NameServers,
    changes: Arc<RouteChanges>,
    replica: Arc<Replica>,
    /// What a name server last told a slave: its master's address for clients, and for slaves.
    master: Mutex<Option<(String, String)>>,
}

/// The last registration that succeeded.
struct Base {
    connection: PeerId,
    topics: AdvertisedTopics,
}

impl Registrar {
    pub(crate) fn new(broker: &Broker, transport: &Transport) -> Self {
        Self {
            store: broker.store.clone(),
            settings: broker.settings.clone(),
            identity: broker.identity.clone(),
            name_servers: NameServers::new(broker.settings.clone(), transport.clone()),
            changes: broker.route_changes.clone(),
            replica: broker.replica.clone(),
            master: Mutex::default(),
        }
    }

    /// Each name server has a task of its own, so that one which is down delays no other.
    pub(crate) fn start(self: &Arc<Self>) -> JoinSet<()> {
        let (registrar, mut lists) = (self.clone(), self.name_servers.present.subscribe());
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            loop {
                let task = |name_server: &Arc<NameServer>| {
                    let (registrar, name_server) = (registrar.clone(), name_server.clone());
                    async move { registrar.keep_registered(&name_server).await }
                };
                // All register anew, as an address that was dropped may have led to the same name server as another.
                let _until_it_changes: JoinSet<()> = lists.borrow_and_update().iter().map(task).collect();
                let _ = lists.changed().await;
            }
        });
        let registrar = self.clone();
        tasks.spawn(async move {
            loop {
                registrar.name_servers.refresh().await;
                sleep(RETRY_AFTER).await;
            }
        });
        tasks
    }

    pub(crate) fn statuses(&self) -> impl Iterator<Item = inspect::NameServer> {
        let all = self.name_servers.all().into_iter();
        all.map(|server| inspect::NameServer { address: server.label(), knows_broker: server.knows_us() })
    }

    pub(crate) fn master(&self) -> Option<(String, String)> {
        self.master.lock().clone()
    }

    /// The addresses of this replica set's slaves, from the first name server that knows of any.
    pub(crate) async fn slaves(&self) -> Vec<String> {
        for name_server in self.name_servers.best_first().await {
            let link = &name_server.link;
            let cluster = async { link.peer().await?.call(&GetClusterInfo {}, MAX_WAIT).await }.await;
            if let Some(mut group) = cluster.ok().and_then(|mut all| all.broker_addr_table.remove(&self.identity.name))
            {
                group.broker_addrs.retain(|id, address| *id != MASTER_ID && *address != self.identity.address);
                return group.broker_addrs.into_values().collect();
            }
        }
        Vec::new()
    }

    /// Waits, though not for long, until the name servers know all that has been announced.
    pub(crate) async fn caught_up(&self) {
        let changes = *self.changes.subscribe().borrow();
        let all_told = async {
            self.name_servers.follow_settings().await;
            for name_server in self.name_servers.all() {
                let _ = name_server.told.subscribe().wait_for(|told| *told >= changes).await;
            }
        };
        let _ = timeout(MAX_WAIT, all_told).await;
    }

    /// A topic's route over the whole cluster, from the first name server that gives one.
    pub(crate) async fn route(&self, topic: &str) -> Result<TopicRoute, Refusal> {
        let mut failure = Status::SYSTEM_ERROR.because("the broker has no name server; set namesrvAddr");
        for name_server in self.name_servers.best_first().await {
            let link = &name_server.link;
            let request = GetRoute { topic, standard_json_only: false };
            match async { link.peer().await?.call(&request, MAX_WAIT).await }.await {
                Ok(route) => return Ok(route),
                Err(CallError::Refused(refusal)) => failure = refusal,
                Err(error) => failure = Status::SYSTEM_ERROR.because(error),
            }
        }
        Err(failure)
    }

    /// With all name servers at once, so that silent ones cannot make a stop outlast a container's grace period.
    pub(crate) async fn unregister(&self) {
        let Some((broker_id, _)) = self.id_and_epoch() else { return };
        let mut calls = JoinSet::new();
        for name_server in self.name_servers.all() {
            let identity = self.identity.clone();
            calls.spawn(async move {
                let Identity { cluster, name, address, .. } = &*identity;
                let request = UnregisterBroker { broker_name: name, broker_address: address, cluster, broker_id };
                name_server.link.peer().await?.call(&request, MAX_WAIT).await
            });
        }
        // If this fails, closing the connection has the same effect.
        let _ = timeout(MAX_WAIT, calls.join_all()).await;
    }

    async fn keep_registered(&self, name_server: &NameServer) {
        let (mut changes, mut is_failing, mut base) = (self.changes.subscribe(), false, None);
        loop {
            let (change, started) = (*changes.borrow_and_update(), Instant::now());
            let Some((id, epoch)) = self.id_and_epoch() else {
                let _ = changes.changed().await;
                continue;
            };
            let outcome = self.register(&name_server.link, id, epoch, &mut base).await;
            name_server.knows_us.store(outcome.is_ok(), Ordering::Relaxed);
            name_server.told.send_replace(change);
            let address = name_server.label();
            match (&outcome, is_failing) {
                (Err(cause), _) => tracing::warn!("cannot register with name server {address}: {cause}; retrying"),
                (Ok(()), true) => tracing::info!("registered with name server {address}"),
                _ => {}
            }
            is_failing = outcome.is_err();
            // A whole table of many topics is slow to send, and a burst of new ones must not keep that going.
            let took = started.elapsed();
            if took > Duration::from_millis(5) {
                sleep((2 * took).min(RETRY_AFTER)).await;
            }
            let period = if is_failing { RETRY_AFTER } else { self.settings.get().register_name_server_period };
            // Registering is also how a slave asks where its master is.
            let until_without_master = async {
                sleep(RETRY_AFTER / 2).await;
                while self.replica.is_linked() {
                    sleep(RETRY_AFTER / 2).await;
                }
            };
            tokio::select! {
                () = sleep(period) => {}
                () = until_without_master, if id != MASTER_ID => {}
                _ = changes.changed() => {}
                () = name_server.connection.closed.notified() => sleep(RETRY_AFTER / 4).await,
            }
        }
    }

    fn id_and_epoch(&self) -> Option<(u64, Epoch)> {
        match self.changes.role() {
            Role::Undecided => None,
            Role::AwaitingSlave => Some((MASTER_ID, 0)),
            Role::Master { epoch } => Some((MASTER_ID, epoch)),
            Role::Slave { id } => Some((id, 0)),
        }
    }

    /// `base` is what the name server has of ours, if it accepts changes to that.
    async fn register(
        &self,
        link: &Link,
        broker_id: u64,
        epoch: Epoch,
        base: &mut Option<Base>,
    ) -> Result<(), CallError> {
        // After a failure nobody knows what it has, and a new connection may lead to another server.
        let (earlier, peer) = (base.take(), link.peer().await?);
        let earlier = earlier.filter(|earlier| earlier.connection == peer.id).map(|earlier| earlier.topics);
        let (topics, timeout) = (self.topics(epoch), self.settings.get().register_broker_timeout_mills);
        let registration = Registration { peer: &peer, timeout, identity: &self.identity, broker_id, topics: &topics };
        let outcome = registration.send(earlier.as_ref()).await;
        if let Err(CallError::TimedOut(..)) = outcome {
            peer.close();
        }
        let Outcome { accepts_changes, master } = outcome?;
        *base = accepts_changes.then_some(Base { connection: peer.id, topics });
        if master.is_some() {
            *self.master.lock() = master;
        }
        Ok(())
    }

    fn topics(&self, epoch: Epoch) -> AdvertisedTopics {
        let catalog = Arc::clone(&self.store.catalog());
        let withheld = if catalog.drain.is_some() { permission::WRITE } else { 0 };
        let allowed = u32::from(self.settings.get().broker_permission) & !withheld;
        let is_limited = allowed & permission::READ_WRITE != permission::READ_WRITE;
        let version = DataVersion {
            counter: catalog.topics_version.counter,
            // Name servers skip a table whose version they know, and the permission is not part of the state.
            timestamp: catalog.topics_version.timestamp.max(self.settings.changed_at()),
            // Of two masters, name servers keep the one with the greater.
            state_version: epoch as i64,
        };
        AdvertisedTopics { catalog, permission_mask: if is_limited { allowed } else { u32::MAX }, version }
    }
}
