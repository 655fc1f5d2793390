//! The wiring: each capability is given the others that it uses. Only dispatch and start-up see them all.

use std::sync::Arc;

use parking_lot::Mutex;
use sprocket_access::Gate;
use sprocket_remoting::Transport;
use sprocket_replication::Replica;
use sprocket_store::Store;
use sprocket_store::disk::Disk;
use tokio::sync::Semaphore;

use crate::admin::Meters;
use crate::clients::Clients;
use crate::clock;
use crate::groups::Groups;
use crate::identity::Identity;
use crate::journal::Journal;
use crate::live_settings::LiveSettings;
use crate::locks::Locks;
use crate::offsets::Offsets;
use crate::pull::Pulls;
use crate::registration::Registrar;
use crate::replication::{Term, Upstream};
use crate::retry::DeadLetters;
use crate::schedule::Scheduler;
use crate::send::{Sends, WaitingSends};
use crate::slave_lag::SlaveLag;
use crate::topics::Topics;
use crate::traffic::Traffic;
use crate::transactions::Transactions;
use crate::turns::Turns;
use crate::workers::Alarm;

/// How many queries by key or id run at once. Each can have tens of megabytes in hand.
const MAX_LOOKUPS: usize = 4;

pub(crate) struct Capabilities {
    pub(crate) gate: Gate,
    pub(crate) transport: Transport,
    pub(crate) store: Arc<Store>,
    pub(crate) replica: Arc<Replica>,
    pub(crate) turns: Arc<Turns>,
    pub(crate) term: Term,
    pub(crate) upstream: Upstream,
    pub(crate) slave_lag: SlaveLag,
    pub(crate) settings: LiveSettings,
    pub(crate) identity: Arc<Identity>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) registrar: Arc<Registrar>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) offsets: Arc<Offsets>,
    pub(crate) locks: Arc<Locks>,
    pub(crate) traffic: Arc<Traffic>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) dead_letters: Arc<DeadLetters>,
    pub(crate) sends: Sends,
    pub(crate) waiting_sends: WaitingSends,
    pub(crate) pulls: Arc<Pulls>,
    pub(crate) transactions: Transactions,
    pub(crate) meters: Meters,
    pub(crate) lookups: Arc<Semaphore>,
    pub(crate) disk: Arc<dyn Disk>,
    /// Held while old files are deleted, which an operator can ask for at any time.
    pub(crate) expiring: Mutex<()>,
    pub(crate) scrub_alarm: Arc<Alarm>,
}

impl Capabilities {
    pub(crate) fn new(
        store: Arc<Store>,
        replica: Arc<Replica>,
        disk: Arc<dyn Disk>,
        settings: LiveSettings,
        identity: Arc<Identity>,
        gate: Gate,
        transport: Transport,
    ) -> sprocket_store::Result<Self> {
        let turns = Arc::<Turns>::default();
        let journal = Arc::new(Journal::new(store.clone(), replica.clone(), turns.clone(), settings.clone()));
        let registrar =
            Arc::new(Registrar::new(store.clone(), replica.clone(), settings.clone(), identity.clone(), &transport));
        let topics = Topics {
            store: store.clone(),
            journal: journal.clone(),
            registrar: registrar.clone(),
            settings: settings.clone(),
        };
        let topics = Arc::new(topics);
        let groups = Arc::new(Groups { store: store.clone(), journal: journal.clone(), settings: settings.clone() });
        let clients = Arc::new(Clients::new(topics.clone(), groups.clone()));
        let offsets = Arc::new(Offsets::new(topics.clone(), groups.clone())?);
        let (locks, traffic) = (Arc::<Locks>::default(), Arc::<Traffic>::default());
        let scheduler = Arc::new(Scheduler::new(store.clone(), journal.clone()));
        let dead_letters =
            Arc::new(DeadLetters { topics: topics.clone(), groups: groups.clone(), locks: locks.clone() });
        Ok(Self {
            upstream: Upstream::new(registrar.clone(), settings.clone(), transport.clone()),
            term: Term::default(),
            slave_lag: SlaveLag::default(),
            sends: Sends {
                store: store.clone(),
                journal: journal.clone(),
                topics: topics.clone(),
                dead_letters: dead_letters.clone(),
                scheduler: scheduler.clone(),
                traffic: traffic.clone(),
                identity: identity.clone(),
                settings: settings.clone(),
                turn: 0.into(),
            },
            waiting_sends: WaitingSends::default(),
            pulls: Arc::new(Pulls::new(
                topics.clone(),
                groups.clone(),
                clients.clone(),
                offsets.clone(),
                traffic.clone(),
            )),
            transactions: Transactions {
                gate: gate.clone(),
                store: store.clone(),
                journal: journal.clone(),
                clients: clients.clone(),
                traffic: traffic.clone(),
                identity: identity.clone(),
                settings: settings.clone(),
                immunities: Mutex::default(),
            },
            meters: Meters::new(store.clone(), journal.clone(), traffic.clone(), clock::now()),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
            expiring: Mutex::default(),
            scrub_alarm: Arc::default(),
            gate,
            transport,
            disk,
            store,
            settings,
            identity,
            journal,
            registrar,
            topics,
            groups,
            clients,
            offsets,
            locks,
            traffic,
            scheduler,
            dead_letters,
            replica,
            turns,
        })
    }
}
