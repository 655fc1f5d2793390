//! A broker with three network threads, whose tasks are shuttle's.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use shuttle::future::{JoinHandle, block_on, spawn};
use shuttle::sync::mpsc::{Receiver, Sender, channel};
use sprocket_access::{Caller, Gate};
use sprocket_protocol::properties::Properties;
use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, QueueOffset};
use sprocket_replication::WriteRejection;
use sprocket_settings::{BrokerSettings, FlushDiskType, Settings};
use sprocket_store::disk::OsDisk;
use sprocket_store::{Pull, ReadTier, Store};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::tasks::background::BackgroundTasks;
use crate::tasks::workers::Workers;
use crate::*;

pub(super) const THREADS: usize = 3;
pub(super) const TOPIC: &str = "orders";
pub(super) const DIRECTORY_VARIABLE: &str = "SCHEDULES_DIRECTORY";
const HOUR: Duration = Duration::from_secs(3600);
const ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 10911);
pub(super) const CONNECTION: Connection = Connection { id: ConnectionId(1), address: ADDRESS, local_address: ADDRESS };

/// Where a write went, and its verdict. Or else why it was not appended.
pub(super) type Answer = Result<(LogOffset, Verdict)>;

pub(super) struct Rig {
    pub(super) client: Client,
    pub(super) background: BackgroundTasks,
    writers: Vec<JoinHandle<()>>,
    others: Vec<JoinHandle<()>>,
    _directory: TempDir,
}

#[derive(Clone)]
pub(super) struct Client {
    pub(super) broker: Arc<Broker>,
    writers: Vec<Arc<Writer<Replies>>>,
    synced_and_kept: Arc<AtomicU64>,
}

/// In memory, because each schedule makes a store. The simulated disk has no mappings, which pulls need.
pub(super) fn directory() -> TempDir {
    tempfile::tempdir_in(std::env::var(DIRECTORY_VARIABLE).unwrap_or_else(|_| "/dev/shm".into())).unwrap()
}

impl Rig {
    pub(super) fn start(flush_disk_type: FlushDiskType) -> Self {
        let _directory = directory();
        let mut settings = BrokerSettings {
            store_path_root_dir: _directory.path().into(),
            network_threads: Some(THREADS as u32),
            flush_disk_type,
            sync_flush_timeout: HOUR,
            flush_interval_commit_log: HOUR,
            ..Default::default()
        };
        settings.load_text("mappedFileSizeCommitLog=65536\nmappedFileSizeConsumeQueue=400").unwrap();
        settings.load_text("maxHashSlotNum=10\nmaxIndexNum=100").unwrap();
        let store = Arc::new(Store::open(Arc::new(OsDisk), store_config(&settings), clock::now()).unwrap());
        let (cluster, name, address) = ("cluster".into(), "broker".into(), ADDRESS.to_string());
        let identity = Identity {
            cluster,
            name,
            address,
            replication_address: String::new(),
            listeners: sprocket_settings::ListenerAddresses::NONE,
            ip: None,
            port: 1,
        };
        let parts = BrokerParts {
            store,
            settings,
            sources: Default::default(),
            identity,
            gate: Gate::default(),
            boot_id: None,
        };
        let broker = Broker::open(parts).unwrap();
        broker.topics.ensure(TOPIC, 1).unwrap();
        broker.groups.get_or_create("readers").unwrap();

        let (mut workers, core) = (Workers::default(), broker.clone());
        let sync = move || {
            let _share = core.quiesce.share();
            core.commit.sync()
        };
        workers.spawn("sync", broker.commit.sync_wakeup.clone(), HOUR, sync).unwrap();
        let commit = broker.commit.clone();
        let mut others = vec![spawn(async move { commit.run().await })];
        others.extend((0..THREADS).map(|thread| {
            let pulls = broker.pulls.clone();
            spawn(async move { pulls.run(thread).await })
        }));
        others.extend((0..THREADS).map(|thread| {
            let pops = broker.pops.clone();
            spawn(async move { pops.run(thread).await })
        }));
        let synced_and_kept = Arc::default();
        let replies = || Replies {
            store: broker.store.clone(),
            synced_and_kept: Arc::clone(&synced_and_kept),
            flush_disk_type,
            held: VecDeque::new(),
        };
        let writers = Vec::from_iter((0..THREADS).map(|thread| Arc::new(broker.writer(thread, replies()))));
        let tasks = writers.iter().cloned().map(|writer| spawn(async move { writer.run().await })).collect();
        let background = BackgroundTasks { broker: broker.clone(), tasks: JoinSet::new(), workers: Some(workers) };
        Self { client: Client { broker, writers, synced_and_kept }, background, writers: tasks, others, _directory }
    }

    /// Returns once every writer's task has ended, and the store is closed.
    pub(super) fn stop(self) {
        let Self { background, writers, others, .. } = self;
        background.stop_writes();
        block_on(background.stop(async {
            for task in writers {
                task.await.unwrap();
            }
            for task in others {
                task.abort();
                _ = task.await;
            }
        }))
        .unwrap();
    }
}

impl Client {
    pub(super) fn send(&self, thread: usize, body: &str, properties: &str) -> Receiver<Answer> {
        let ((reply, answer), properties) = (channel(), Properties(properties));
        let message =
            NewMessage { topic: TOPIC, queue: Some(0), body: body.as_bytes(), properties, ..Default::default() };
        let share = self.broker.quiesce.try_share(thread).ok_or(WriteRejection::NotMaster.into());
        if let Err(error) =
            share.and_then(|share| self.writers[thread].send(&share, &message, &CONNECTION, reply.clone()))
        {
            reply.send(Err(error)).unwrap();
        }
        answer
    }

    /// As a request on the blocking pool does after a change.
    pub(super) fn await_verdict(&self, thread: usize) -> Verdict {
        let ((reply, answer), share) = (channel(), self.broker.quiesce.share());
        self.writers[thread].hold_for_change(|replies| replies.held.push_back((reply, LogOffset(0))));
        drop(share);
        answer.recv().unwrap().unwrap().1
    }

    /// As a failover does: all that readers cannot see yet is cut off.
    pub(super) fn truncate(&self) {
        let store = &self.broker.store;
        self.broker.exclusively(|| {
            store.follow().unwrap();
            let marks = store.marks();
            self.synced_and_kept.store(marks.synced.min(marks.visible).0, Ordering::Relaxed);
            store.truncate(marks.visible, clock::now()).unwrap();
            store.lead(None, clock::now()).unwrap();
        });
    }

    /// A long poll for the queue's first message.
    pub(super) fn poll(&self, thread: usize) -> Receiver<Result<PullResult>> {
        let (reply, answer) = channel();
        let request = PullRequest {
            group: "readers",
            topic: TOPIC,
            queue: 0,
            offset: Some(QueueOffset(0)),
            max_messages: 1,
            filter: PullFilter::Expression { kind: "TAG", expression: "*" },
            commit: None,
            wait: Some(HOUR),
        };
        let _share = self.broker.quiesce.share();
        self.broker.pulls.pull(thread, &request, CONNECTION, Caller::UNLIMITED, Polled(reply));
        answer
    }

    /// Waits for one message, and acknowledges it. Returns its offset.
    pub(super) fn pop_and_ack(&self, thread: usize, is_ordered: bool) -> QueueOffset {
        let (reply, answer) = channel();
        let request = PopRequest {
            group: "readers",
            topic: TOPIC,
            queue: None,
            purpose: PopPurpose::Lease { invisible_for: clock::millis(HOUR) },
            max_messages: 1,
            is_ordered,
            starts_at_first: true,
            filter: None,
            attempt_id: None,
            wait: HOUR,
        };
        let share = self.broker.quiesce.share();
        self.broker.pops.pop(thread, &request, &CONNECTION, Caller::UNLIMITED, Box::new(Popping(reply)));
        drop(share);
        let (PopResult { messages, popped_at, .. }, (reply, verdict)) = (answer.recv().unwrap().unwrap(), channel());
        let offset = messages[0].offset;
        let receipt = MessageReceipt { broker: "broker", group: "readers", topic: TOPIC, queue: 0, offset, popped_at };
        self.writers[thread].ack(&self.broker.quiesce.share(), [receipt], reply).unwrap();
        assert_eq!(verdict.recv().unwrap().unwrap().1, Verdict::Committed);
        offset
    }

    /// Each message that readers can see, with its offset. They have passed their checksums.
    pub(super) fn queue(&self) -> Vec<(LogOffset, String)> {
        let pull =
            Pull { topic: TOPIC, queue: 0, from: QueueOffset(0), max_messages: 99, max_bytes: 1 << 20, filter: None };
        let found = self.broker.store.read(&pull, ReadTier::Disk).unwrap().unwrap();
        let records = found.records.iter().map(|bytes| Record::parse(bytes).unwrap());
        records
            .map(|record| (record.placement.log_offset, String::from_utf8_lossy(record.message.body.bytes).into()))
            .collect()
    }
}

struct Replies {
    store: Arc<Store>,
    /// A truncation resets the synced mark while it replays, and earlier verdicts may be released meanwhile.
    synced_and_kept: Arc<AtomicU64>,
    flush_disk_type: FlushDiskType,
    held: VecDeque<(Sender<Answer>, LogOffset)>,
}

impl HeldReplies for Replies {
    type Caller = Sender<Answer>;

    fn hold(&mut self, reply: Sender<Answer>, receipt: Receipt<'_>) {
        self.held.push_back((reply, receipt.ids.first.offset));
    }

    fn hold_ack(&mut self, reply: Sender<Answer>) {
        self.held.push_back((reply, LogOffset(0)));
    }

    fn refuse(&mut self, reply: Sender<Answer>, error: Error) {
        reply.send(Err(error)).unwrap();
    }

    fn count(&self) -> usize {
        self.held.len()
    }

    fn release(&mut self, count: usize, verdict: &Verdict) {
        let marks = self.store.marks();
        let synced = marks.synced.max(LogOffset(self.synced_and_kept.load(Ordering::Relaxed)));
        let safe = if self.flush_disk_type == FlushDiskType::SyncFlush { synced } else { marks.written };
        for (reply, offset) in self.held.drain(..count) {
            assert!(*verdict != Verdict::Committed || offset < safe, "{offset} is acknowledged at {marks:?}");
            reply.send(Ok((offset, verdict.clone()))).unwrap();
        }
    }
}

struct Polled(Sender<Result<PullResult>>);

struct Popping(Sender<Result<PopResult>>);

impl ReplyLimits for Popping {}

impl PopResponder for Popping {
    fn answer(self: Box<Self>, result: Result<PopResult>) {
        self.0.send(result).unwrap();
    }
}

impl ReplyLimits for Polled {}

impl PullResponder for Polled {
    fn answer(self, result: Result<PullResult>) {
        self.0.send(result).unwrap();
    }
}
