//! One seeded run: a cluster under load and faults, then healed, and then examined.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use sprocket_protocol::bodies::{FeatureLevel, ReplicaId};
use sprocket_protocol::names::DELAY_TOPIC;
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_replication::Role;
use sprocket_store::{Marks, Store};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};

use crate::broker::Broker;
use crate::controller::ControllerCluster;
use crate::damage::RecordLosses;
use crate::executor::{self, Ending};
use crate::ledger::{Ledger, Log, PromiseKind, Violation};
use crate::machine::Machine;
use crate::network::{Links, Node};
use crate::plan::{Plan, Sabotage, Scheme};
use crate::pop_ledger::PopLedger;
use crate::poppers::{self, Held};
use crate::{chance, faults, work};

const FAULT_PERIOD: Duration = Duration::from_secs(40);
/// For the faults that are under way to pass.
const SETTLE_TIME: Duration = Duration::from_secs(8);
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// How often each thing happened.
pub(crate) type Tally = BTreeMap<&'static str, u64>;

pub(crate) struct World {
    pub(crate) plan: Plan,
    pub(crate) links: Arc<Links>,
    pub(crate) controllers: Arc<ControllerCluster>,
    pub(crate) machines: Vec<Machine>,
    pub(crate) nodes_by_id: RefCell<BTreeMap<ReplicaId, Node>>,
    pub(crate) ledger: RefCell<Ledger>,
    pub(crate) pop_ledger: RefCell<PopLedger>,
    pub(crate) held: RefCell<Vec<Held>>,
    pub(crate) record_losses: RefCell<RecordLosses>,
    pub(crate) is_sending: Cell<bool>,
    pub(crate) is_healed: Cell<bool>,
    /// Signalled when a replica hears of a change to its replica set.
    pub(crate) has_news: Notify,
    tally: RefCell<Tally>,
    failure: RefCell<Option<String>>,
    began: Instant,
}

/// Returns the tally, and a digest of all that clients were told.
pub(crate) fn run(seed: u64, sabotage: Option<Sabotage>) -> Result<(Tally, u32), Violation> {
    chance::seed(seed);
    executor::run(async {
        let world = World::new(Plan::draw(seed, sabotage));
        tracing::info!("{:?}", world.plan);
        let (finish, finished) = oneshot::channel();
        let living = world.clone();
        executor::spawn(async move { _ = finish.send(living.live().await) });
        let last_log = finished.await.unwrap();
        world.machines.iter().for_each(|machine| machine.end(&world, (Ending::Kill, Duration::ZERO)));
        world.controllers.nodes.iter().for_each(|&node| world.controllers.end(node, Ending::Kill));

        // A broken promise comes first, as it is the likely cause of whatever else went wrong.
        let ledger = world.ledger.borrow();
        let kept = ledger.audit(&world.plan, &world.record_losses.borrow(), last_log.as_ref().ok())?;
        world.count("losses that the settings allow", kept.forgiven);
        // The record that was destroyed may have been a lease, an ack or a popped message.
        if !world.record_losses.borrow().has_destroyed_any() {
            world.pop_ledger.borrow().audit(&kept, last_log.is_ok())?;
        }
        last_log?;
        world.count("records repaired", 0);
        world.count(
            "runs that destroyed a record on every replica",
            world.record_losses.borrow().has_destroyed_any().into(),
        );
        world.count("acknowledgements", ledger.count(PromiseKind::Acknowledged));
        world.count("reads", ledger.count(PromiseKind::Readable));
        world.count(if world.plan.members > 0 { "elections" } else { "starts of a fixed master" }, ledger.terms());
        Ok((world.tally.take(), ledger.digest()))
    })
}

impl World {
    fn new(plan: Plan) -> Rc<Self> {
        let links = Links::new(plan.worst_latency, plan.sabotage != Some(Sabotage::Repair));
        Rc::new(Self {
            controllers: ControllerCluster::new(links.clone(), plan.members, plan.worst_sync),
            machines: (0..plan.replicas).map(Machine::new).collect(),
            plan,
            links,
            nodes_by_id: RefCell::default(),
            ledger: RefCell::default(),
            pop_ledger: RefCell::default(),
            held: RefCell::default(),
            record_losses: RefCell::default(),
            is_sending: Cell::new(true),
            is_healed: Cell::new(false),
            has_news: Notify::new(),
            tally: RefCell::default(),
            failure: RefCell::default(),
            began: Instant::now(),
        })
    }

    /// What that machine's clock says.
    pub(crate) fn now(&self, node: Node) -> Millis {
        1_700_000_000_000 + self.began.elapsed().as_millis() as Millis + self.machines[node].clock_skew
    }

    pub(crate) fn brokers(&self) -> impl Iterator<Item = Rc<Broker>> {
        self.machines.iter().filter_map(Machine::broker)
    }

    /// Returns the new total.
    pub(crate) fn count(&self, what: &'static str, more: u64) -> u64 {
        *self.tally.borrow_mut().entry(what).and_modify(|total| *total += more).or_insert(more)
    }

    /// Counts what replication did while it had a store to itself.
    pub(crate) fn count_change(&self, before: Marks, after: Marks) {
        match after.written == after.start {
            true => self.count("logs copied anew", (before.written > before.start).into()),
            false => self.count("logs cut back", (after.written < before.written).into()),
        };
    }

    pub(crate) fn fail(&self, node: Node, cause: impl Display) {
        tracing::error!("{cause}");
        self.failure.borrow_mut().get_or_insert_with(|| format!("node {node}: {cause}"));
    }

    /// Returns the master's log at the end.
    async fn live(self: Rc<Self>) -> Result<Log, Violation> {
        self.controllers.nodes.iter().for_each(|&node| self.controllers.start(node));
        for node in 0..self.plan.replicas {
            let world = self.clone();
            executor::spawn(async move { world.machines[node].supervise(&world).await });
        }
        sleep(chance::millis(0..6000)).await;
        faults::inject(&self, Instant::now() + FAULT_PERIOD).await;

        tracing::info!("all is healed");
        self.is_healed.set(true);
        self.links.mend_all();
        self.machines.iter().for_each(Machine::heal);
        sleep(SETTLE_TIME).await;
        // A master that awaits a slave does not take an empty slave's word, so there an operator has to step in.
        if self.plan.scheme == Scheme::FixedPair
            && self.brokers().any(|it| it.node > 0 && it.store.log_summary().is_empty())
        {
            self.count(
                "waits for a slave overridden",
                self.brokers().filter(|broker| broker.replica.resume()).count() as u64,
            );
        }
        self.until_acknowledged().await?;
        self.finish_upgrade().await?;
        if self.plan.members > 0 && chance::percent(20) {
            self.replace_controller().await?;
        }
        self.is_sending.set(false);
        self.until("all replicas are level", || self.settled_master().is_some()).await?;
        let is_sound =
            |broker: Rc<Broker>| Log::on(&self.machines[broker.node].disk(), broker.store.marks().written.0).is_sound();
        self.until("no log is damaged", || self.brokers().all(is_sound)).await?;
        // For the consumers to catch up.
        sleep(Duration::from_millis(100)).await;
        self.until("all replicas are still level", || self.settled_master().is_some()).await?;

        let master = self.settled_master().unwrap();
        // A record that is lost has left its mark on the replicas that had applied it, and on no others.
        let only_logs = self.record_losses.borrow().has_destroyed_any();
        if self.record_losses.borrow().has_revived_any {
            self.count("runs whose restore brought back a destroyed record", 1);
        } else {
            self.brokers().try_for_each(|broker| compare(&master.store, &broker.store, broker.node, only_logs))?;
        }
        Ok(Log::on(&self.machines[master.node].disk(), master.store.marks().written.0))
    }

    /// Restarts the replicas that still hold the feature level back, after which it must rise by itself.
    async fn finish_upgrade(&self) -> Result<(), Violation> {
        for machine in self.machines.iter().filter(|machine| !machine.is_upgraded()) {
            self.count("replicas upgraded last", 1);
            machine.stop((Ending::Kill, Duration::ZERO));
            self.until("a replica is upgraded", || machine.is_upgraded() && machine.broker().is_some()).await?;
            self.until_acknowledged().await?;
        }
        let has_risen = |broker: Rc<Broker>| broker.store.feature_level() == FeatureLevel::NEWEST;
        self.until("the feature level rises", || self.plan.members == 0 || self.brokers().all(has_risen)).await
    }

    /// With every broker running, a controller that has lost all its stores must pick up where it was.
    async fn replace_controller(&self) -> Result<(), Violation> {
        let is_followed = |broker: Rc<Broker>| broker.assignment.borrow().in_sync.len() == self.plan.replicas;
        self.until("all are in sync", || self.brokers().all(is_followed)).await?;
        tracing::info!("the controller loses all its stores");
        self.count("controllers replaced", 1);
        let terms = self.ledger.borrow().terms();
        for &node in &self.controllers.nodes {
            self.controllers.end(node, Ending::Kill);
            self.controllers.wipe(node);
        }
        self.controllers.nodes.iter().for_each(|&node| self.controllers.start(node));
        self.until("the new controller elects", || self.ledger.borrow().terms() > terms).await?;
        self.until_acknowledged().await
    }

    async fn until_acknowledged(&self) -> Result<(), Violation> {
        let acknowledged = || self.ledger.borrow().count(PromiseKind::Acknowledged);
        let before = acknowledged();
        self.until("a send is acknowledged", || acknowledged() > before).await
    }

    async fn until(&self, what: &str, holds: impl Fn() -> bool) -> Result<(), Violation> {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            if let Some(failure) = self.failure.take() {
                return Err(Violation::Failed(failure));
            } else if holds() {
                return Ok(());
            } else if Instant::now() >= deadline {
                let stands =
                    |it: Rc<Broker>| (it.replica.role(), it.store.log_summary(), it.assignment.borrow().clone());
                return Err(Violation::Stuck(format!(
                    "until {what}: {:?}",
                    Vec::from_iter(self.brokers().map(stands))
                )));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// The master, if it has nothing pending, and all replicas are in its set and serve all that it has.
    fn settled_master(&self) -> Option<Rc<Broker>> {
        let master = self.brokers().find(|broker| matches!(broker.replica.role(), Role::Master { .. }))?;
        let (store, end) = (&master.store, master.store.marks().written);
        let delayed = store.state().delays.get(&0).copied().unwrap_or_default();
        let is_idle = store.count_timers().ok()?.0 == 0
            && delayed >= store.bounds(DELAY_TOPIC, 0).end
            && poppers::are_drained(store);
        let is_caught_up = |broker: &Rc<Broker>| {
            let Marks { visible, written, .. } = broker.store.marks();
            (visible, written) == (end, end) && broker.store.is_readable() && !broker.is_suspended.get()
        };
        let in_sync = master.replica.status().slaves.iter().filter(|slave| slave.is_in_sync).count() + 1;
        let has_all = self.plan.scheme == Scheme::FixedPair || in_sync == self.plan.replicas;
        (is_idle && has_all && self.brokers().filter(is_caught_up).count() == self.plan.replicas)
            .then(|| master.clone())
    }
}

/// As far as both still have the log: retention deletes each replica's files in its own time.
fn compare(master: &Store, other: &Store, node: Node, only_logs: bool) -> Result<(), Violation> {
    let shared = master.marks().start.max(other.marks().start)..master.marks().written;
    let queues = |store: &Store| {
        let from = |queue| master.bounds(work::TOPIC, queue).start.max(other.bounds(work::TOPIC, queue).start);
        let read = |queue| -> (_, QueueOffset) { work::read(store, queue, from(queue)).unwrap() };
        (0..work::QUEUES).map(read).collect::<Vec<_>>()
    };
    let [state, others_state] = [master, other].map(|store| store.state().clone());
    let differences = [
        ("logs", master.log_bytes(shared.clone()).unwrap() != other.log_bytes(shared.clone()).unwrap()),
        ("states", state != others_state),
        ("queues", queues(master) != queues(other)),
        ("timers", master.count_timers().unwrap() != other.count_timers().unwrap()),
    ];
    match differences.into_iter().take(if only_logs { 1 } else { usize::MAX }).find(|(_, differ)| *differ) {
        Some((what, _)) => {
            let differs = |at: &u64| {
                let [one, other] = [master, other].map(|store| store.log_bytes(LogOffset(*at)..LogOffset(at + 1)).ok());
                one != other
            };
            tracing::error!("the logs part at {:?}", (shared.start.0..shared.end.0).find(differs));
            tracing::error!("the master has {state:?}, and node {node} has {others_state:?}");
            Err(Violation::Unequal(format!("the {what} of the master and node {node} differ")))
        }
        None => Ok(()),
    }
}
