//! Which name servers the broker registers with: those that `namesrvAddr` stands for at present.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sprocket_broker::LiveSettings;
use sprocket_protocol::Refusal;
use sprocket_remoting::{Call, Link, MAX_SERVERS, Peer, ServerList, Service, Target, Transport};
use sprocket_sync::Mutex;
use tokio::sync::{Notify, watch};

/// For a name's first answer. It leaves time to register before a request that waits for that is answered.
const MAX_LOOKUP_WAIT: Duration = Duration::from_secs(1);

pub(super) struct NameServers {
    settings: LiveSettings,
    transport: Transport,
    list: ServerList,
    /// The `namesrvAddr` that `present` was made from.
    listed: Mutex<Vec<String>>,
    pub(super) present: watch::Sender<Vec<Arc<NameServer>>>,
}

pub(super) struct NameServer {
    /// Its label changes when others join or leave its name.
    target: Mutex<Target>,
    pub(super) link: Link,
    pub(super) connection: Arc<Connection>,
    /// The last change that it was told of, or that we failed to tell it of.
    pub(super) told: watch::Sender<u64>,
    pub(super) knows_us: AtomicBool,
}

/// A name server forgets a broker whose connection closes, so that is a reason to register again.
#[derive(Default)]
pub(super) struct Connection {
    pub(super) closed: Notify,
}

impl Service for Connection {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        Err(call.unsupported())
    }

    fn disconnected(&self, _: &Peer) {
        self.closed.notify_one();
    }
}

impl NameServer {
    fn new(target: &Target, transport: &Transport) -> Self {
        let connection = Arc::new(Connection::default());
        let link = Link::to(target.clone(), connection.clone()).over(transport);
        let (told, knows_us) = Default::default();
        Self { target: Mutex::new(target.clone()), link, connection, told, knows_us }
    }

    pub(super) fn label(&self) -> String {
        self.target.lock().label.clone()
    }

    pub(super) fn knows_us(&self) -> bool {
        self.knows_us.load(Ordering::Relaxed)
    }
}

impl NameServers {
    /// There are none until the first refresh.
    pub(super) fn new(settings: LiveSettings, transport: Transport) -> Self {
        let (list, listed, present) = Default::default();
        Self { settings, transport, list, listed, present }
    }

    pub(super) fn all(&self) -> Vec<Arc<NameServer>> {
        self.present.borrow().clone()
    }

    /// For a question that any can answer. One that is down, or has just started, comes last.
    pub(super) async fn best_first(&self) -> Vec<Arc<NameServer>> {
        self.follow_settings().await;
        let (known, others): (Vec<_>, _) = self.all().into_iter().partition(|server| server.knows_us());
        [known, others].concat()
    }

    /// Returns at once unless `namesrvAddr` has changed.
    pub(super) async fn follow_settings(&self) {
        if *self.listed.lock() != self.settings.get().namesrv_addr {
            self.refresh().await;
        }
    }

    /// Takes up `namesrvAddr`, and what DNS says of it. A name server that is dropped forgets the broker, because its
    /// connection closes.
    pub(super) async fn refresh(&self) {
        if !self.all().iter().all(|server| server.knows_us()) {
            self.list.note_failure();
        }
        let listed = self.settings.get().namesrv_addr.clone();
        self.list.set(&listed);
        let targets = self.list.resolve(MAX_LOOKUP_WAIT).await;
        self.present.send_if_modified(|present| {
            // The setting has changed meanwhile, and another refresh is on its way.
            if listed != self.settings.get().namesrv_addr {
                return false;
            }
            let wanted = self.merge(present, &targets, &listed);
            *self.listed.lock() = listed;
            let has_changed = !present.iter().map(Arc::as_ptr).eq(wanted.iter().map(Arc::as_ptr));
            *present = wanted;
            has_changed
        });
    }

    /// One that only DNS has dropped stays while it answers: it may still have clients, who need their routes.
    fn merge(&self, present: &[Arc<NameServer>], targets: &[Target], listed: &[String]) -> Vec<Arc<NameServer>> {
        let kept_or_new = |target: &Target| {
            let kept = present.iter().find(|server| server.target.lock().is_same_server(target));
            kept.inspect(|server| server.target.lock().clone_from(target));
            kept.cloned().unwrap_or_else(|| Arc::new(NameServer::new(target, &self.transport)))
        };
        let mut wanted: Vec<_> = targets.iter().map(kept_or_new).collect();
        for server in present.iter().filter(|server| server.knows_us()) {
            let mut own = server.target.lock();
            let is_left_out = listed.contains(&own.listed) && targets.iter().all(|it| it.address() != own.address());
            if let Some(address) = own.address().filter(|_| is_left_out && wanted.len() < targets.len() + MAX_SERVERS) {
                own.label = address.to_string();
                wanted.push(server.clone());
            }
        }
        wanted
    }
}
