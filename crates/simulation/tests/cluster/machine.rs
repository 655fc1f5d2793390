//! A broker's machine: its disk, and a supervisor that starts the broker again after whatever ended it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use sprocket_protocol::bodies::FeatureLevel;
use sprocket_protocol::{LogOffset, Millis};
use sprocket_replication::Fatal;
use sprocket_simulation::disk::{Fault, ScheduledFault, SimulatedDisk};
use sprocket_store::Error;
use tokio::time::{Instant, sleep};

use crate::broker::Broker;
use crate::chance;
use crate::damage::{self, LossCause};
use crate::executor::{self, Ending, Process};
use crate::ledger::Log;
use crate::network::Node;
use crate::plan::Scheme;
use crate::world::World;

/// How a process is to end, and how long its machine then stays down.
pub(crate) type Outage = (Ending, Duration);

/// With how many disks the machine had had before.
pub(crate) struct Snapshot(SimulatedDisk, u64);

pub(crate) struct Machine {
    node: Node,
    disk: RefCell<SimulatedDisk>,
    pub(crate) boot: Cell<u64>,
    pub(crate) clock_skew: Millis,
    pub(crate) max_feature_level: Cell<FeatureLevel>,
    process: RefCell<Option<Process>>,
    broker: RefCell<Option<Rc<Broker>>>,
    down_until: Cell<Instant>,
    /// For when the process next ends by itself, or by its disk.
    outage: Cell<Option<Outage>>,
    has_exited: Cell<bool>,
    needs_new_disk: Cell<bool>,
    disks_replaced: Cell<u64>,
    /// How many files of other programs fill the disk.
    fillers: Cell<u64>,
    pub(crate) was_ever_full: Cell<bool>,
    /// When its broker last ran.
    was_incomplete: Cell<bool>,
    /// The log as it was before the power went, until the store has recovered.
    log_before_cut: RefCell<Option<Log>>,
}

impl Machine {
    pub(crate) fn new(node: Node) -> Self {
        Self {
            node,
            disk: RefCell::new(SimulatedDisk::new(chance::below(u64::MAX))),
            boot: Cell::default(),
            clock_skew: chance::one_of(&[0, 0, -1500, 700]),
            max_feature_level: Cell::default(),
            process: RefCell::default(),
            broker: RefCell::default(),
            down_until: Cell::new(Instant::now() + chance::millis(0..chance::one_of(&[100, 100, 8000]))),
            outage: Cell::default(),
            has_exited: Cell::default(),
            needs_new_disk: Cell::default(),
            disks_replaced: Cell::default(),
            fillers: Cell::default(),
            was_ever_full: Cell::default(),
            was_incomplete: Cell::default(),
            log_before_cut: RefCell::default(),
        }
    }

    pub(crate) fn disk(&self) -> SimulatedDisk {
        self.disk.borrow().clone()
    }

    pub(crate) fn broker(&self) -> Option<Rc<Broker>> {
        self.broker.borrow().clone()
    }

    /// Whether its store has yet to catch up with the state that it was given.
    pub(crate) fn is_incomplete(&self) -> bool {
        self.broker()
            .map_or(self.was_incomplete.get(), |broker| broker.store.log_summary().transferred_state_at.is_some())
    }

    pub(crate) async fn supervise(&self, world: &Rc<World>) {
        loop {
            sleep(chance::millis(1..40)).await;
            let process = self.process.borrow().clone();
            match process {
                Some(process) if process.is_struck() || self.has_exited.get() => {
                    self.end(world, self.outage.take().unwrap_or((Ending::Kill, Duration::ZERO)));
                }
                // A store that has failed waits for an operator, who is in no hurry.
                Some(_) if self.broker().is_some_and(|it| it.store.check_running().is_err()) && chance::percent(2) => {
                    self.end(world, (Ending::Kill, Duration::ZERO));
                }
                None if Instant::now() >= self.down_until.get() => self.start(world),
                _ => {}
            }
        }
    }

    fn start(&self, world: &Rc<World>) {
        if self.needs_new_disk.take() {
            self.replace_disk(world);
        }
        // A replica that the controller has never heard of cannot hold the level back.
        let are_all_known = || BTreeSet::from_iter(world.nodes_by_id.borrow().values()).len() == world.plan.replicas;
        if !world.plan.is_upgrade || world.is_healed.get() || (are_all_known() && chance::percent(30)) {
            self.max_feature_level.set(FeatureLevel::NEWEST);
        }
        let (world, node, process) = (world.clone(), self.node, Process::new(self.node, Some(self.disk())));
        self.process.replace(Some(process.clone()));
        process.clone().spawn(async move {
            tracing::info!("starts");
            let machine = &world.machines[node];
            let live = async {
                let broker = Broker::open(world.clone(), node, process.clone()).await?;
                machine.broker.replace(Some(broker.clone()));
                broker.run().await
            };
            match live.await {
                Ok(()) => {}
                Err(Fatal::Store(_)) if machine.has_met_disk_fault() => {}
                Err(Fatal::Store(Error::NoSpace)) if machine.was_ever_full.get() => {}
                // As the message says: a slave with a fixed role that has missed what is deleted, or has what is
                // given up, gets an empty store.
                Err(Fatal::Diverged(cause))
                    if world.plan.scheme == Scheme::FixedPair
                        && (cause.contains("the master has deleted")
                            || (cause.contains("given up as lost")
                                && world.record_losses.borrow().has_revived_any)) =>
                {
                    machine.needs_new_disk.set(true)
                }
                Err(fatal) => world.fail(node, fatal),
            }
            machine.has_exited.set(true);
        });
    }

    /// The power may be cut while no process runs, too.
    pub(crate) fn end(&self, world: &World, (ending, down_for): Outage) {
        let disk = self.disk();
        // What a failed sync has lost may still be read from the cache, so the cure for one is a reboot.
        let ending = if disk.machine().failed_syncs > 0 { Ending::PowerCut } else { ending };
        tracing::info!("node {} meets with a {ending:?}, and is down for {down_for:?}", self.node);
        self.was_incomplete.set(self.is_incomplete());
        self.broker.take();
        if let Some(process) = self.process.take() {
            process.end(ending);
            if ending == Ending::Kill {
                world.controllers.hang_up(self.node, &process);
            }
        }
        match ending {
            Ending::Kill => disk.machine().kill(),
            Ending::PowerCut => {
                self.note_recovery(world, LogOffset(u64::MAX));
                self.log_before_cut.replace(Some(Log::on(&disk, u64::MAX)));
                damage::watch(world, self.node, LossCause::Crash, || disk.machine().cut_power());
                self.boot.update(|boot| boot + 1);
            }
        }
        disk.machine().errors = 0;
        disk.machine().failed_syncs = 0;
        self.has_exited.set(false);
        self.down_until.set(Instant::now() + down_for);
    }

    pub(crate) fn has_met_disk_fault(&self) -> bool {
        self.disk().machine().errors > 0
    }

    /// Has the fault strike some later call to the disk, which may be in the next recovery.
    pub(crate) fn schedule_fault(&self, fault: Fault, outage: Outage) {
        let counts_only_syncs = chance::percent(50);
        let calls_spared = chance::below(if counts_only_syncs { 12 } else { 60 });
        self.disk().machine().scheduled_fault =
            Some(ScheduledFault { fault, calls_spared, counts_only_syncs, strikes: 1 });
        self.outage.set(Some(outage));
    }

    pub(crate) fn stop(&self, outage: Outage) {
        self.broker().into_iter().for_each(Broker::stop);
        self.outage.set(Some(outage));
    }

    pub(crate) fn lose_disk(&self, world: &World, down_for: Duration) {
        self.end(world, (Ending::PowerCut, down_for));
        self.needs_new_disk.set(true);
    }

    /// Another program takes most or all of the free space for a while.
    pub(crate) fn fill_disk(&self, world: &Rc<World>, span: Duration) {
        let (disk, world, node) = (self.disk(), world.clone(), self.node);
        let taken = disk.machine().free.saturating_sub(chance::one_of(&[0, 100 << 10, 500 << 10]));
        disk.machine().free -= taken;
        self.fillers.update(|count| count + 1);
        self.was_ever_full.set(true);
        world.count("disks filled", 1);
        executor::spawn(async move {
            sleep(span).await;
            disk.machine().free += taken;
            world.machines[node].fillers.update(|count| count - 1);
        });
    }

    /// `None` unless it runs, on a store that it could lead with.
    pub(crate) fn snapshot(&self) -> Option<Snapshot> {
        let is_fit = |broker: &Rc<Broker>| broker.store.log_summary().is_whole() && !broker.is_suspended.get();
        self.broker().filter(is_fit).filter(|_| self.fillers.get() == 0 && !self.has_met_disk_fault())?;
        Some(Snapshot(self.disk().snapshot(chance::below(u64::MAX)), self.disks_replaced.get()))
    }

    pub(crate) fn restore(&self, world: &World, Snapshot(disk, disks_replaced): Snapshot, outage: Outage) {
        if disks_replaced == self.disks_replaced.get() && !self.needs_new_disk.get() {
            self.end(world, outage);
            self.note_recovery(world, LogOffset(u64::MAX));
            tracing::info!("node {} is restored from a snapshot", self.node);
            damage::watch(world, self.node, LossCause::Restore, || self.disk.replace(disk));
            world.count("snapshots restored", 1);
        }
    }

    fn replace_disk(&self, world: &World) {
        tracing::info!("node {} gets an empty disk", self.node);
        let replace = || self.disk.replace(SimulatedDisk::new(chance::below(u64::MAX)));
        let old = damage::watch(world, self.node, LossCause::Crash, replace);
        self.disks_replaced.update(|count| count + 1);
        let before = self.log_before_cut.take().unwrap_or_else(|| Log::on(&old, u64::MAX));
        world.ledger.borrow_mut().note_data_loss(self.node, before, Log::on(&self.disk(), 0), true);
        world.count("disks replaced", 1);
    }

    /// Shows the ledger what a power cut has left of the log. The next cut may take more, if recovery has not ended.
    pub(crate) fn note_recovery(&self, world: &World, end: LogOffset) {
        if let Some(before) = self.log_before_cut.take() {
            world.ledger.borrow_mut().note_data_loss(self.node, before, Log::on(&self.disk(), end.0), false);
        }
    }

    /// Whether it has ever been started without `maxFeatureLevel`.
    pub(crate) fn is_upgraded(&self) -> bool {
        self.max_feature_level.get() == FeatureLevel::NEWEST
    }

    pub(crate) fn heal(&self) {
        self.disk().machine().scheduled_fault = None;
        self.outage.set(None);
        self.down_until.set(Instant::now());
    }
}
