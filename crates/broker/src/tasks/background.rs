//! Starting and stopping the broker's own threads and tasks.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use crate::broker::Broker;
use crate::clock;
use crate::tasks::scrub;
use crate::tasks::workers::Workers;

/// How often gathered offsets are appended, and long polls checked for their time.
const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SWEEP: u64 = 10;
const MAINTENANCE_PERIOD: Duration = Duration::from_millis(100);

/// Nothing is written, synced or delivered without these. Dropping them is like killing the broker.
pub struct BackgroundTasks {
    broker: Arc<Broker>,
    tasks: JoinSet<()>,
    workers: Option<Workers>,
}

impl BackgroundTasks {
    /// Call it on the network thread, which is the one that runs the commit task.
    pub fn start(broker: &Arc<Broker>) -> io::Result<Self> {
        let (workers, mut tasks) = (start_workers(broker)?, JoinSet::new());
        let (commit, pulls, roles) = (broker.commit.clone(), broker.pulls.clone(), broker.roles.clone());
        tasks.spawn(async move { commit.run(|arrivals| pulls.wake(arrivals)).await });
        tasks.spawn(async move { roles.follow().await });
        tasks.spawn(tick(broker.clone()));
        Ok(Self { broker: broker.clone(), tasks, workers: Some(workers) })
    }

    /// The first step of a clean stop: the broker takes no more writes, and replication ends once slaves have the rest.
    pub fn stop_writes(&self) {
        let Broker { store, replica, commit, offsets, settings, .. } = &*self.broker;
        if let Err(error) = offsets.flush() {
            tracing::warn!("the latest consumer offsets are not saved, so some messages will repeat: {error}");
        }
        store.stop_appends();
        if !settings.get().enable_controller_mode {
            // Closing the store tries again, and reports a failure.
            let _ = store.gather_few_timers();
        }
        commit.commit(&|_| {});
        replica.leave();
    }

    /// The second: gives every write its verdict, lets `stop_serving` close the connections, and closes the store.
    pub async fn stop(mut self, stop_serving: impl Future<Output = ()>) -> sprocket_store::Result<()> {
        let Broker { store, replica, commit, slave_commits, .. } = &*self.broker;
        // Nothing from here to the last verdict awaits, so no request is read in between.
        self.workers = None;
        commit.commit(&|_| {});
        let synced = store.sync();
        commit.commit(&|_| {});
        commit.abandon_undecided();

        stop_serving.await;
        self.tasks.shutdown().await;
        synced?;
        slave_commits.save().and(store.close())?;
        replica.note_closed()
    }
}

fn start_workers(broker: &Arc<Broker>) -> io::Result<Workers> {
    let (mut workers, settings) = (Workers::default(), broker.settings.get());
    let mut spawn = |name, wakeup: &Arc<_>, first_wait, step: fn(&Broker) -> sprocket_store::Result<Duration>| {
        let broker = broker.clone();
        workers.spawn(name, Arc::clone(wakeup), first_wait, move || {
            let _share = broker.quiesce.share();
            step(&broker)
        })
    };
    spawn("sync", &broker.commit.sync_wakeup, settings.flush_interval_commit_log, |broker| broker.commit.sync())?;
    spawn("schedule", &broker.scheduler.wakeup, Duration::ZERO, |broker| broker.scheduler.deliver())?;
    spawn("backlog", &broker.pulls.backlog_wakeup, Duration::MAX, |broker| Ok(broker.pulls.read_backlog()))?;
    spawn("checkpoint", &broker.checkpoint_wakeup, MAINTENANCE_PERIOD, |broker| {
        let saved = broker.slave_commits.save();
        broker.store.maintain(clock::now()).and(saved).map(|()| MAINTENANCE_PERIOD)
    })?;
    spawn("retention", &Arc::default(), settings.clean_resource_interval, |broker| broker.retention.run())?;
    spawn("scrub", &broker.scrub_wakeup, scrub::first_wait(&settings), |broker| {
        scrub::run(&broker.store, &broker.settings.get())
    })?;
    spawn("check-back", &Arc::default(), Duration::ZERO, |broker| broker.transaction_checker.run())?;
    spawn("meters", &Arc::default(), Duration::ZERO, |broker| Ok(broker.meters.sample(clock::now())))?;
    Ok(workers)
}

/// The network thread's own periodic work.
async fn tick(broker: Arc<Broker>) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut announced = None;
    for count in 0u64.. {
        broker.meters.note_network_delay(ticks.tick().await.elapsed());
        if broker.quiesce.is_quiesced() {
            continue;
        }
        // A slave's topics change without any request.
        let version = (!broker.store.is_leading()).then(|| broker.store.catalog().topics_version);
        if std::mem::replace(&mut announced, version) != version {
            broker.route_changes.announce();
        }
        broker.offsets.flush_if_possible();
        broker.pulls.expire(Instant::now());
        if count % TICKS_PER_SWEEP == 0 {
            broker.clients.expire(Instant::now());
            // Nobody waits for the records of a clock's step, or of consumers that were checked after a lost tail.
            broker.commit.wake();
            broker.locks.drop_expired(Instant::now());
            broker.resets.push_overdue(Instant::now());
        }
    }
}
