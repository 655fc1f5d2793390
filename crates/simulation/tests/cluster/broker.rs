//! What a broker does around its real store and replica: group commit, and the host that replication runs on.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use sprocket_controller::Client;
use sprocket_protocol::bodies::{Assignment, Epoch, FeatureLevel, Report};
use sprocket_protocol::{LogOffset, Millis};
use sprocket_replication::{Controller, Fatal, Host, Master, Replica, Role, Verdict};
use sprocket_store::{Error, Store};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use crate::executor::Process;
use crate::ledger::{Log, PromiseKind};
use crate::machine::Machine;
use crate::network::{Node, address};
use crate::plan::{Sabotage, Scheme};
use crate::world::World;
use crate::{chance, startup};

const SLAVE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Broker {
    pub(crate) world: Rc<World>,
    pub(crate) node: Node,
    pub(crate) process: Process,
    pub(crate) store: Arc<Store>,
    pub(crate) replica: Replica,
    /// Where the log ended when the process began.
    recovered: LogOffset,
    controller: Client,
    /// What the controller said last.
    pub(crate) assignment: RefCell<Assignment>,
    /// A controller that has lost its stores says 0 for a while.
    greatest_epoch: Cell<Epoch>,
    /// The role in which it was last seen.
    role: Cell<Role>,
    /// Set while replication has the store to itself.
    pub(crate) is_suspended: Cell<bool>,
    /// Counts the times that it has had.
    pub(crate) suspensions: Cell<u64>,
    /// Records whose senders wait, and which are not written yet.
    pub(crate) open: RefCell<Vec<Range<LogOffset>>>,
    unanswered: RefCell<VecDeque<Batch>>,
    pub(crate) has_work: Notify,
    must_sync: Notify,
}

struct Batch {
    end: LogOffset,
    records: Vec<Vec<u8>>,
    overdue_at: Instant,
}

impl Broker {
    pub(crate) async fn open(world: Rc<World>, node: Node, process: Process) -> Result<Rc<Self>, Fatal> {
        let (store, config) = startup::open_store(&world, node, &process).await?;
        let (machine, now, store) = (&world.machines[node], world.now(node), Arc::new(store));
        machine.note_recovery(&world, store.marks().written);
        Ok(Rc::new(Self {
            replica: Replica::open(store.clone(), config, now)?,
            recovered: store.marks().written,
            controller: world.controllers.client(node, &process),
            store,
            world,
            node,
            process,
            assignment: RefCell::default(),
            greatest_epoch: Cell::default(),
            role: Cell::new(Role::Undecided),
            is_suspended: Cell::default(),
            suspensions: Cell::default(),
            open: RefCell::default(),
            unanswered: RefCell::default(),
            has_work: Notify::new(),
            must_sync: Notify::new(),
        }))
    }

    /// Returns when it has stopped cleanly.
    pub(crate) async fn run(self: Rc<Self>) -> Result<(), Fatal> {
        let port = self.world.links.listen(self.node, &self.process);
        self.note_role();
        self.process.spawn(self.clone().keep_committing());
        self.process.spawn(self.clone().keep_syncing());
        self.start_work();
        self.replica.run(&port, &BrokerHost(self.clone())).await?;
        self.commit();
        self.store.sync()?;
        self.commit();
        self.is_suspended.set(true);
        self.store.close()?;
        Ok(self.replica.note_closed()?)
    }

    pub(crate) fn stop(self: Rc<Self>) {
        self.process.clone().spawn(async move {
            self.store.stop_appends();
            self.commit();
            self.replica.leave();
        });
    }

    /// The last that it knows of. Where roles are fixed, each start of the master counts as one.
    pub(crate) fn epoch(&self) -> Epoch {
        match self.replica.role() {
            _ if self.world.plan.scheme == Scheme::FixedPair => self.world.ledger.borrow().terms(),
            Role::Master { epoch } => epoch,
            _ => self.greatest_epoch.get(),
        }
    }

    /// Any failure of the store ends the run, unless its disk has failed.
    pub(crate) fn expect<T>(&self, outcome: Result<T, Error>) -> Option<T> {
        match outcome {
            Err(Error::NotMaster | Error::Closed) => None,
            Err(Error::NoSpace) if self.world.machines[self.node].was_ever_full.get() => None,
            Err(Error::AwaitingRepair { .. } | Error::DamagedLog { .. })
                if self.world.record_losses.borrow().has_damage() =>
            {
                None
            }
            Err(_) if self.world.machines[self.node].has_met_disk_fault() => None,
            outcome => outcome.map_err(|error| self.world.fail(self.node, error)).ok(),
        }
    }

    /// Shows the ledger the log with which a master begins.
    pub(crate) fn note_role(&self) {
        let (role, world) = (self.replica.role(), &self.world);
        let (before, Role::Master { epoch }) = (self.role.replace(role), role) else { return };
        if before == role {
            return;
        }
        let log = Log::on(&world.machines[self.node].disk(), self.store.marks().written.0);
        let (epoch, in_sync) = match world.plan.scheme {
            Scheme::FixedPair => (self.epoch() + 1, [0, 1].into()),
            _ => (epoch, self.assignment.borrow().in_sync.iter().map(|id| world.nodes_by_id.borrow()[id]).collect()),
        };
        world.ledger.borrow_mut().note_term(epoch, in_sync, log);
    }

    async fn keep_committing(self: Rc<Self>) {
        loop {
            match self.commit() {
                None => self.has_work.notified().await,
                Some(deadline) => _ = timeout_at(deadline, self.has_work.notified()).await,
            }
        }
    }

    /// Writes the open batch, and answers what can be answered. Returns when the oldest of the rest is overdue.
    pub(crate) fn commit(&self) -> Option<Instant> {
        if self.is_suspended.get() {
            return None;
        }
        let (end, syncs, now) = (self.expect(self.store.close_batch())?.end, self.world.plan.syncs, Instant::now());
        if (self.replica.note_written() || syncs) && end > self.store.marks().synced {
            self.must_sync.notify_one();
        }
        let records = self.open.take().into_iter().map(|range| self.store.log_bytes(range)).collect();
        let (records, mut unanswered): (Vec<_>, _) = (self.expect(records)?, self.unanswered.borrow_mut());
        let is_news = unanswered.back().map_or(self.store.marks().visible, |last| last.end) < end;
        if !records.is_empty() || (is_news && self.store.is_leading()) {
            unanswered.push_back(Batch { end, records, overdue_at: now + SLAVE_TIMEOUT });
        }
        while let Some(&Batch { end, overdue_at, .. }) = unanswered.front() {
            if syncs && end > self.store.marks().synced {
                return None;
            }
            let verdict = self.replica.judge(end, now >= overdue_at);
            if verdict == Verdict::Pending {
                return Some(overdue_at);
            }
            let (records, epoch) = (unanswered.pop_front()?.records, self.epoch());
            for record in records.into_iter().filter(|_| verdict == Verdict::Safe && !self.process.is_struck()) {
                self.world.ledger.borrow_mut().promise(PromiseKind::Acknowledged, self.node, epoch, record);
            }
        }
        None
    }

    async fn keep_syncing(self: Rc<Self>) {
        loop {
            let _ = timeout(self.world.plan.flush_interval, self.must_sync.notified()).await;
            chance::delay(self.world.plan.worst_sync).await;
            if !self.is_suspended.get() {
                self.expect(self.store.sync());
                self.has_work.notify_one();
            }
        }
    }
}

/// As on a thread, the work goes on even if nobody waits for it any more.
pub(crate) async fn in_background<T: 'static>(
    world: &World,
    process: &Process,
    work: impl FnOnce() -> T + 'static,
) -> T {
    let ((finish, outcome), worst) = (oneshot::channel(), world.plan.worst_sync);
    process.spawn(async move {
        chance::delay(worst).await;
        let done = work();
        chance::delay(worst).await;
        let _ = finish.send(done);
    });
    outcome.await.unwrap()
}

struct BrokerHost(Rc<Broker>);

impl BrokerHost {
    /// What a controller without fencing would answer.
    fn forge(&self, report: &Report, honest: Assignment) -> Assignment {
        let mut forged = self.0.assignment.borrow().clone();
        if !self.0.store.is_leading() || honest.epoch == forged.epoch || self.0.world.is_healed.get() {
            return honest;
        }
        if let Some(proposal) = &report.proposal {
            forged.version += 1;
            forged.in_sync.retain(|id| !proposal.dropped.contains(id));
        }
        forged
    }
}

impl Host for BrokerHost {
    fn now(&self) -> Millis {
        self.0.world.now(self.0.node)
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        in_background(&self.0.world, &self.0.process, work).await
    }

    async fn exclusively<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let broker = self.0.clone();
        broker.is_suspended.set(true);
        let alone = move || {
            broker.open.take();
            broker.unanswered.take();
            let (before, done) = (broker.store.marks(), work());
            broker.world.count_change(before, broker.store.marks());
            let was_awaiting_slave = broker.replica.role() == Role::AwaitingSlave;
            broker.world.count("tails given back", (was_awaiting_slave && before.written > broker.recovered).into());
            broker.suspensions.update(|count| count + 1);
            broker.is_suspended.set(false);
            broker.has_work.notify_one();
            done
        };
        in_background(&self.0.world, &self.0.process, alone).await
    }

    fn progressed(&self) {
        self.0.note_role();
        self.0.has_work.notify_one();
    }

    async fn locate_master(&self) -> Result<Master, String> {
        Ok(Master { replication_address: address(0), apache_log: None })
    }
}

impl Controller for BrokerHost {
    async fn report(&self, report: &Report) -> Result<Assignment, String> {
        let Broker { world, node, controller, assignment, .. } = &*self.0;
        if world.plan.is_upgrade
            && self.0.store.feature_level() > FeatureLevel::FIRST
            && !world.machines.iter().all(Machine::is_upgraded)
        {
            world.fail(*node, "the feature level has risen before every replica supports it");
        }
        let report = &Report {
            is_suspect: report.is_suspect && world.plan.sabotage != Some(Sabotage::Suspicion),
            ..report.clone()
        };
        let mut answer = controller.report(report).await.map_err(|error| error.to_string())?;
        if world.plan.sabotage == Some(Sabotage::Fencing) {
            answer = self.forge(report, answer);
        }
        world.nodes_by_id.borrow_mut().insert(answer.id, *node);
        self.0.greatest_epoch.update(|epoch| epoch.max(answer.epoch));
        if assignment.replace(answer.clone()).version != answer.version {
            world.has_news.notify_waiters();
        }
        Ok(answer)
    }
}
