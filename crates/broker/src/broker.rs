//! Starting and stopping a broker.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_protocol::Refusal;
use sprocket_remoting::{BindError, Limits, Listener, Server};
use sprocket_settings::BrokerSettings;
use sprocket_store::Store;
use sprocket_store::disk::{Disk, OsDisk};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use crate::capabilities::Capabilities;
use crate::dispatch::Dispatcher;
use crate::identity::{Advertise, Identity};
use crate::inspect::Inspector;
use crate::live_settings::LiveSettings;
use crate::workers::Workers;
use crate::{admin, clock, retention, storage};

/// How often gathered offsets are journalled, and held pulls checked for their time.
const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SWEEP: u64 = 10;
const MAINTENANCE_PERIOD: Duration = Duration::from_millis(100);
/// The VIP port lies this far below the main one.
const VIP_DISTANCE: u16 = 2;

#[non_exhaustive]
pub struct Options {
    pub settings: BrokerSettings,
    /// Where changes made at run time are saved.
    pub settings_file: Option<PathBuf>,
    pub advertise: Advertise,
    /// Topics to create unless they exist, each with its number of queues.
    pub topics: Vec<(String, u32)>,
    pub disk: Arc<dyn Disk>,
}

impl Options {
    pub fn new(settings: BrokerSettings) -> Self {
        Self {
            settings,
            settings_file: None,
            advertise: Advertise::default(),
            topics: Vec::new(),
            disk: Arc::new(OsDisk),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] sprocket_store::Error),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error("cannot create topics and groups: {}", .0.remark)]
    Setup(Refusal),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

/// A running broker. Dropping it is like killing it; [`Self::stop`] is the clean way.
pub struct Broker {
    address: SocketAddr,
    server: Server,
    registration: JoinSet<()>,
    tasks: JoinSet<()>,
    workers: Workers,
    capabilities: Arc<Capabilities>,
}

impl Broker {
    /// Recovers the store and starts serving. Returns once the name servers that are up know the topics.
    pub async fn start(options: Options) -> Result<Self, StartError> {
        let store =
            Arc::new(Store::open(options.disk.clone(), storage::store_config(&options.settings), clock::now())?);
        // The first error is the one to report; without the close, the next start merely recovers.
        Self::serve(store.clone(), options).await.inspect_err(|_| _ = store.close())
    }

    /// The address of the main port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn inspector(&self) -> Inspector {
        Inspector::new(self.capabilities.clone())
    }

    /// Leaves the routes, answers what has been accepted, and closes the store.
    pub async fn stop(mut self) -> Result<(), sprocket_store::Error> {
        let Capabilities { store, journal, offsets, registrar, .. } = &*self.capabilities;
        self.registration.shutdown().await;
        registrar.unregister().await;

        // Nothing from here to the last answer awaits, so no request is read in between.
        drop(self.workers);
        if let Err(refusal) = offsets.journal_commits() {
            tracing::warn!(
                "the latest consumer offsets are not saved, so some messages will repeat: {}",
                refusal.remark
            );
        }
        store.stop_appends();
        journal.commit(&|_| {});
        let synced = store.sync();
        journal.commit(&|_| {});

        self.server.stop().await;
        self.tasks.shutdown().await;
        synced.and_then(|_| store.close())
    }

    async fn serve(store: Arc<Store>, options: Options) -> Result<Self, StartError> {
        let Options { settings, settings_file, advertise, topics, disk } = options;
        let listeners = bind(SocketAddr::new(settings.bind_address, settings.listen_port))?;
        let address = listeners[0].address();
        let identity = Arc::new(Identity::new(&settings, &advertise, address).await);
        let limits = Limits {
            connections: settings.max_connections,
            idle_timeout: settings.server_channel_max_idle_time_seconds,
        };
        if settings.namesrv_addr.is_empty() {
            tracing::warn!("no name server is set, so clients cannot find this broker; set namesrvAddr or pass -n");
        }
        let settings =
            LiveSettings::new(BrokerSettings { listen_port: address.port(), ..settings }, settings_file, clock::now());
        let capabilities = Arc::new(Capabilities::new(store, disk, settings, identity));
        install(&capabilities, &topics).map_err(StartError::Setup)?;

        let workers = start_workers(&capabilities).map_err(StartError::Thread)?;
        let mut tasks = JoinSet::new();
        let (journal, pulls) = (capabilities.journal.clone(), capabilities.pulls.clone());
        tasks.spawn(async move { journal.run(|arrivals| pulls.wake(arrivals)).await });
        tasks.spawn(tick(capabilities.clone()));
        let server = Server::start(listeners, Arc::new(Dispatcher(capabilities.clone())), limits);
        let registration = capabilities.registrar.start();
        capabilities.registrar.caught_up().await;
        Ok(Self { address, server, registration, tasks, workers, capabilities })
    }
}

/// The main port, then the VIP port.
fn bind(address: SocketAddr) -> Result<Vec<Listener>, BindError> {
    let both = || {
        let main = Listener::bind(address)?;
        let vip_port = main.address().port().checked_sub(VIP_DISTANCE).filter(|port| *port > 0);
        let vip = vip_port.map(|port| Listener::bind(SocketAddr::new(address.ip(), port))).transpose()?;
        Ok([main].into_iter().chain(vip).collect())
    };
    // A port that the system picks may have its neighbour taken.
    let retries = if address.port() == 0 { 32 } else { 0 };
    (0..retries).find_map(|_| both().ok()).map_or_else(both, Ok)
}

fn install(broker: &Capabilities, topics: &[(String, u32)]) -> Result<(), Refusal> {
    broker.topics.install_system_topics()?;
    broker.groups.install_system_groups()?;
    topics.iter().try_for_each(|(topic, queues)| broker.topics.ensure(topic, *queues).map(drop))
}

fn start_workers(capabilities: &Arc<Capabilities>) -> io::Result<Workers> {
    let (mut workers, settings) = (Workers::default(), capabilities.settings.get());
    let mut spawn = |name, alarm, first_wait, step: fn(&Capabilities) -> sprocket_store::Result<Duration>| {
        let broker = capabilities.clone();
        workers.spawn(name, alarm, first_wait, move || step(&broker))
    };
    let (sync_alarm, schedule_alarm) = (capabilities.journal.sync_alarm.clone(), capabilities.scheduler.alarm.clone());
    spawn("sync", sync_alarm, settings.flush_interval_commit_log, |broker| broker.journal.sync())?;
    spawn("schedule", schedule_alarm, Duration::ZERO, |broker| broker.scheduler.deliver())?;
    spawn("checkpoint", Arc::default(), MAINTENANCE_PERIOD, |broker| {
        broker.store.maintain(clock::now()).map(|()| MAINTENANCE_PERIOD)
    })?;
    spawn("retention", Arc::default(), settings.clean_resource_interval, |broker| {
        let _turn = broker.expiring.lock();
        retention::run(&broker.store, &broker.journal, &broker.settings.get())
            .inspect(|_| broker.traffic.note_expiry(&broker.store))
    })?;
    spawn("check-back", Arc::default(), settings.transaction_check_interval, |broker| {
        broker.transactions.check_back()
    })?;
    spawn("meters", Arc::default(), Duration::ZERO, |broker| Ok(broker.meters.sample(clock::now())))?;
    Ok(workers)
}

/// The network thread's own periodic work.
async fn tick(broker: Arc<Capabilities>) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for count in 0u64.. {
        broker.meters.note_lag(ticks.tick().await.elapsed());
        // Offsets that cannot be journalled now stay in memory for the next tick, and the store has said why.
        let _ = broker.offsets.journal_commits();
        broker.pulls.expire(Instant::now());
        if count % TICKS_PER_SWEEP == 0 {
            broker.clients.expire(clock::now());
            broker.locks.drop_expired(Instant::now());
            admin::follow_up_resets(&broker.offsets, &broker.clients, &broker.identity, Instant::now());
        }
    }
}
