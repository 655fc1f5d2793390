//! Starting and stopping a broker.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_access::Gate;
use sprocket_protocol::Refusal;
use sprocket_remoting::{BindError, Limits, Server, Transport};
use sprocket_replication::{Fatal, Replica, Role};
use sprocket_settings::BrokerSettings;
use sprocket_store::Store;
use sprocket_store::disk::{Disk, OsDisk};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use crate::capabilities::Capabilities;
use crate::dispatch::Dispatcher;
use crate::identity::{Advertise, Identity};
use crate::inspect::Inspector;
use crate::live_settings::LiveSettings;
use crate::ports::Ports;
use crate::replication::{self, Replicator, Upstream};
use crate::slave_lag::SlaveLag;
use crate::workers::Workers;
use crate::{admin, clock, retention, scrub, storage};

/// How often gathered offsets are journalled, and held pulls checked for their time.
const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SWEEP: u64 = 10;
const MAINTENANCE_PERIOD: Duration = Duration::from_millis(100);

#[non_exhaustive]
pub struct Options {
    pub settings: BrokerSettings,
    /// Where changes made at run time are saved.
    pub settings_file: Option<PathBuf>,
    pub advertise: Advertise,
    /// Topics to create unless they exist, each with its number of queues.
    pub topics: Vec<(String, u32)>,
    pub disk: Arc<dyn Disk>,
    /// Changes when the machine restarts, which tells a replica that it may have lost what it had not synced.
    pub boot_id: Option<String>,
    /// Ends a start that waits for other replicas to repair the store.
    pub stop_waiting: Arc<Notify>,
}

impl Options {
    pub fn new(settings: BrokerSettings) -> Self {
        Self {
            settings,
            settings_file: None,
            advertise: Advertise::default(),
            topics: Vec::new(),
            disk: Arc::new(OsDisk),
            boot_id: replication::boot_id(),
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
    Sizes(#[from] sprocket_store::repair::Error),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Access(#[from] sprocket_settings::Error),
    #[error(transparent)]
    Tls(#[from] sprocket_remoting::TlsError),
    #[error("{0}")]
    Role(&'static str),
    #[error(transparent)]
    Replica(#[from] Fatal),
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
    replicator: Replicator,
    pub(crate) capabilities: Arc<Capabilities>,
}

impl Broker {
    /// Recovers the store, with other replicas' help if need be, and starts serving. Returns once the name servers that are up know the topics.
    pub async fn start(mut options: Options) -> Result<Self, StartError> {
        replication::check(&options.settings)?;
        let gate = options.settings.gate()?;
        let transport = Transport::open(options.settings.tls.config()?, &gate)?;
        let config = storage::examine(&options.disk, &mut options.settings)?;
        let store = loop {
            match Store::open(options.disk.clone(), config.clone(), clock::now()) {
                Ok(store) => break Arc::new(store),
                Err(failure) => replication::repair_store(failure, &config, &options, &transport).await?,
            }
        };
        // The first error is the one to report; without the close, the next start merely recovers.
        Self::serve(store.clone(), gate, transport, options).await.inspect_err(|_| _ = store.close())
    }

    /// The address of the main port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn inspector(&self) -> Inspector {
        Inspector::new(self.capabilities.clone())
    }

    /// Returns only if the broker cannot go on as a replica, as when its log has diverged. It should then be stopped.
    pub async fn failure(&self) -> Arc<Fatal> {
        match self.replicator.ended().await {
            Some(failure) => failure,
            None => std::future::pending().await,
        }
    }

    /// Leaves the routes, lets slaves catch up, answers what has been accepted, and closes the store.
    pub async fn stop(mut self) -> Result<(), sprocket_store::Error> {
        let Capabilities { store, replica, journal, offsets, registrar, .. } = &*self.capabilities;
        self.registration.shutdown().await;
        registrar.unregister().await;
        if let Err(refusal) = offsets.journal_commits() {
            tracing::warn!(
                "the latest consumer offsets are not saved, so some messages will repeat: {}",
                refusal.remark
            );
        }
        store.stop_appends();
        if !self.capabilities.settings.get().enable_controller_mode {
            // Closing the store tries again, and reports a failure.
            let _ = store.gather_few_timers();
        }
        journal.commit(&|_| {});
        replica.leave();
        self.replicator.ended().await;

        // Nothing from here to the last answer awaits, so no request is read in between.
        drop(self.workers);
        journal.commit(&|_| {});
        let synced = store.sync();
        journal.commit(&|_| {});
        journal.refuse_waiting();

        self.server.stop().await;
        self.tasks.shutdown().await;
        synced?;
        offsets.overlay.save(store).and(store.close())?;
        replica.note_closed()
    }

    async fn serve(store: Arc<Store>, gate: Gate, transport: Transport, options: Options) -> Result<Self, StartError> {
        let Options { settings, settings_file, advertise, topics, disk, boot_id, .. } = options;
        let ports = Ports::bind(&settings)?;
        let identity = Arc::new(Identity::new(&settings, &advertise, &ports).await);
        let (address, Ports { clients, slaves }) = (ports.clients[0].address(), ports);
        let limits = Limits {
            connections: settings.max_connections,
            idle_timeout: settings.server_channel_max_idle_time_seconds,
        };
        if settings.namesrv_addr.is_empty() {
            tracing::warn!("no name server is set, so clients cannot find this broker; set namesrvAddr or pass -n");
        }
        let replica = Replica::open(store.clone(), replication::config(&settings, &identity, boot_id), clock::now())?;
        let role = replica.role();
        let settings =
            LiveSettings::new(BrokerSettings { listen_port: address.port(), ..settings }, settings_file, clock::now());
        let capabilities =
            Arc::new(Capabilities::new(store, Arc::new(replica), disk, settings, identity, gate, transport)?);
        replication::assume_role(&capabilities, role).map_err(StartError::Setup)?;
        for (topic, queues) in &topics {
            capabilities.topics.ensure(topic, *queues).map_err(StartError::Setup)?;
        }
        let is_always_master = matches!(role, Role::Master { .. } | Role::AwaitingSlave);
        if is_always_master {
            replication::collect_slaves_offsets(&capabilities).await;
        }

        let workers = start_workers(&capabilities).map_err(StartError::Thread)?;
        let replicator = Replicator::start(capabilities.clone(), slaves).map_err(StartError::Thread)?;
        let mut tasks = JoinSet::new();
        let (journal, pulls) = (capabilities.journal.clone(), capabilities.pulls.clone());
        tasks.spawn(async move { journal.run(|arrivals| pulls.wake(arrivals)).await });
        tasks.spawn(tick(capabilities.clone()));
        tasks.spawn(replication::follow_roles(capabilities.clone(), role));
        if !is_always_master {
            tasks.spawn(Upstream::run(capabilities.clone()));
        }
        if let Role::Slave { .. } = role {
            tasks.spawn(SlaveLag::watch(capabilities.clone()));
        }
        let server =
            Server::start_over(&capabilities.transport, clients, Arc::new(Dispatcher(capabilities.clone())), limits);
        let registration = capabilities.registrar.start();
        capabilities.registrar.caught_up().await;
        Ok(Self { address, server, registration, tasks, workers, replicator, capabilities })
    }
}

fn start_workers(capabilities: &Arc<Capabilities>) -> io::Result<Workers> {
    let (mut workers, settings) = (Workers::default(), capabilities.settings.get());
    let mut spawn = |name, alarm, first_wait, step: fn(&Capabilities) -> sprocket_store::Result<Duration>| {
        let broker = capabilities.clone();
        workers.spawn(name, alarm, first_wait, move || {
            let _share = broker.turns.share();
            step(&broker)
        })
    };
    let (sync_alarm, schedule_alarm) = (capabilities.journal.sync_alarm.clone(), capabilities.scheduler.alarm.clone());
    spawn("sync", sync_alarm, settings.flush_interval_commit_log, |broker| broker.journal.sync())?;
    spawn("schedule", schedule_alarm, Duration::ZERO, |broker| broker.scheduler.deliver())?;
    let backlog_alarm = capabilities.pulls.lanes.backlog_alarm.clone();
    spawn("backlog", backlog_alarm, Duration::MAX, |broker| Ok(broker.pulls.read_backlog()))?;
    spawn("checkpoint", capabilities.waiting_sends.checkpoint_alarm.clone(), MAINTENANCE_PERIOD, |broker| {
        let saved = broker.offsets.overlay.save(&broker.store);
        broker.store.maintain(clock::now()).and(saved).map(|()| MAINTENANCE_PERIOD)
    })?;
    spawn("retention", Arc::default(), settings.clean_resource_interval, |broker| {
        let _turn = broker.expiring.lock();
        retention::run(&broker.store, &broker.journal, &broker.settings.get())
            .inspect(|_| broker.traffic.note_expiry(&broker.store, &broker.offsets))
    })?;
    spawn("scrub", capabilities.scrub_alarm.clone(), scrub::first_wait(&settings), |broker| {
        scrub::run(&broker.store, &broker.settings.get())
    })?;
    spawn("check-back", Arc::default(), Duration::ZERO, |broker| broker.transactions.check_back())?;
    spawn("meters", Arc::default(), Duration::ZERO, |broker| Ok(broker.meters.sample(clock::now())))?;
    Ok(workers)
}

/// The network thread's own periodic work.
async fn tick(broker: Arc<Capabilities>) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut announced = None;
    for count in 0u64.. {
        broker.meters.note_lag(ticks.tick().await.elapsed());
        if broker.turns.is_suspended() {
            continue;
        }
        // A slave's topics change without any request.
        let version = (!broker.store.is_leading()).then(|| broker.store.state().topics_version);
        if std::mem::replace(&mut announced, version) != version {
            broker.registrar.announce();
        }
        // Offsets that cannot be journalled now stay in memory for the next tick, and the store has said why.
        let _ = broker.offsets.journal_commits();
        broker.pulls.expire(Instant::now());
        if count % TICKS_PER_SWEEP == 0 {
            broker.clients.expire(Instant::now());
            // Nobody waits for the records of a clock's step, or of consumers that have rejoined.
            broker.journal.wake();
            broker.locks.drop_expired(Instant::now());
            admin::follow_up_resets(&broker.offsets, &broker.clients, &broker.identity, Instant::now());
        }
    }
}
