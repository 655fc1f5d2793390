//! The broker driven through its own interface, as a front end drives it, with no socket and no frame.
#![cfg(not(feature = "shuttle"))]

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_access::{Caller, Gate};
use sprocket_broker::{
    BackgroundTasks, Broker, BrokerParts, Client, ClientChannel, Connection, ConnectionId, Error, ErrorKind,
    HeldReplies, Identity, NewMessage, PullFilter, PullRequest, PullResponder, PullResult, PullStatus, Receipt,
    ReplyLimits, Result, Transaction, Verdict, Writer, clock, store_config,
};
use sprocket_protocol::bodies::{HeartbeatData, ProducerData};
use sprocket_protocol::properties::{Properties, PropertiesBuf, TRANSACTIONAL};
use sprocket_protocol::record::{Message, Placement, Record};
use sprocket_protocol::{Language, LogOffset, Millis, QueueOffset};
use sprocket_settings::{BrokerSettings, Settings};
use sprocket_state::CommittedOffsets;
use sprocket_store::Store;
use sprocket_store::disk::OsDisk;
use tempfile::TempDir;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(30);
const TOPIC: &str = "orders";
const PRODUCERS: &str = "shops";

#[tokio::test]
async fn a_send_is_committed_and_wakes_the_pull_that_waits_for_it() {
    let front = FrontEnd::start("");
    let mut waiting = front.pull(0, Some(TIMEOUT));
    assert!(waiting.try_recv().is_err());

    let (stored, verdict) = front.send(b"paid", Properties::default()).await.unwrap();
    assert_eq!((stored.queue_offset, verdict), (QueueOffset(0), Verdict::Committed));
    assert!(front.broker.store.marks().synced > stored.log_offset);

    let pulled = timeout(TIMEOUT, waiting).await.unwrap().unwrap().unwrap();
    assert_eq!(
        (pulled.status, pulled.next_offset, bodies(&pulled)),
        (PullStatus::Found, QueueOffset(1), vec![&b"paid"[..]])
    );
    assert_eq!(front.pull(1, None).await.unwrap().unwrap().status, PullStatus::NoNewMessage);
    front.stop().await;
}

#[tokio::test]
async fn a_transaction_is_checked_back_and_readable_only_once_it_is_committed() {
    let front = FrontEnd::start("transactionTimeOut=1\ntransactionCheckInterval=50\ntransactionCheckMax=100000");
    let mut checks = front.join_as_producer();
    let properties = PropertiesBuf::default().with(TRANSACTIONAL, true);
    let (kept, _) = front.send(b"kept", properties.view()).await.unwrap();
    let (dropped, verdict) = front.send(b"dropped", properties.view()).await.unwrap();
    assert_eq!(verdict, Verdict::Committed);
    assert_eq!(front.pull(0, None).await.unwrap().unwrap().status, PullStatus::EmptyQueue);
    assert_eq!(timeout(TIMEOUT, checks.recv()).await.unwrap(), Some((TOPIC.into(), kept.log_offset)));

    let transactions = &front.broker.transactions;
    transactions.roll_back(&transaction(&dropped), &Caller::UNLIMITED).unwrap();
    transactions.commit(&transaction(&kept), &Caller::UNLIMITED).unwrap();
    assert_eq!(front.verdict_on_changes().await, Verdict::Committed);
    assert_eq!(bodies(&front.pull(0, Some(TIMEOUT)).await.unwrap().unwrap()), [b"kept"]);
    let again = transactions.commit(&transaction(&dropped), &Caller::UNLIMITED);
    assert_eq!(again.unwrap_err().kind, ErrorKind::NoTransaction);
    front.stop().await;
}

#[tokio::test]
async fn a_verdict_says_what_a_stored_message_lacks_and_an_error_what_is_wrong_with_one() {
    let front = FrontEnd::start("brokerRole=SYNC_MASTER");
    assert_eq!(front.send(b"alone", Properties::default()).await.unwrap().1, Verdict::NoSlave);
    assert_eq!(front.send(b"", Properties::default()).await.unwrap_err().kind, ErrorKind::IllegalMessage);
    front.stop().await;
}

struct FrontEnd {
    broker: Arc<Broker>,
    background: BackgroundTasks,
    writer: Arc<Writer<Replies>>,
    writer_task: JoinHandle<()>,
    connection: Connection,
    _directory: TempDir,
}

impl FrontEnd {
    fn start(more_settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut settings = BrokerSettings { store_path_root_dir: directory.path().into(), ..Default::default() };
        settings
            .load_text("mappedFileSizeCommitLog=1048576\nmaxHashSlotNum=100\nmaxIndexNum=1000\nnetworkThreads=1")
            .unwrap();
        settings.load_text(more_settings).unwrap();
        let store = Arc::new(Store::open(Arc::new(OsDisk), store_config(&settings), clock::now()).unwrap());
        let address = SocketAddr::from(([127, 0, 0, 1], 10911));
        let identity = Identity {
            listeners: sprocket_settings::ListenerAddresses::NONE,
            cluster: "cluster".into(),
            name: "broker".into(),
            address: address.to_string(),
            replication_address: String::new(),
            ip: Some(address.ip()),
            port: address.port(),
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
        let writer = Arc::new(broker.writer(0, Replies::default()));
        let in_task = writer.clone();
        broker.topics.ensure(TOPIC, 1).unwrap();
        let connection = Connection { id: ConnectionId(1), address, local_address: address };
        Self {
            background: BackgroundTasks::start(&broker, &[Handle::current()]).unwrap(),
            broker,
            writer,
            writer_task: tokio::spawn(async move { in_task.run().await }),
            connection,
            _directory: directory,
        }
    }

    async fn send(&self, body: &[u8], properties: Properties<'_>) -> Result<(Placement, Verdict)> {
        let message = NewMessage { producer_group: PRODUCERS, topic: TOPIC, properties, body, ..NewMessage::default() };
        let (reply, answer) = oneshot::channel();
        self.writer.send(&self.broker.quiesce.try_share(0).unwrap(), &message, &self.connection, reply)?;
        timeout(TIMEOUT, answer).await.unwrap().unwrap()
    }

    async fn verdict_on_changes(&self) -> Verdict {
        let (reply, answer) = oneshot::channel();
        self.writer.hold_for_change(|replies| replies.0.push_back((reply, Placement::default())));
        timeout(TIMEOUT, answer).await.unwrap().unwrap().unwrap().1
    }

    fn pull(&self, offset: u64, wait: Option<Duration>) -> oneshot::Receiver<Result<PullResult>> {
        let request = PullRequest {
            group: "billing",
            topic: TOPIC,
            queue: 0,
            offset: Some(QueueOffset(offset)),
            max_messages: 32,
            filter: PullFilter::Expression { kind: "TAG", expression: "*" },
            commit: None,
            wait,
        };
        let (sender, answer) = oneshot::channel();
        self.broker.pulls.pull(0, &request, self.connection, Caller::UNLIMITED, Answer(sender));
        answer
    }

    /// Gives the topic and half message of each transaction that the broker asks about.
    fn join_as_producer(&self) -> mpsc::Receiver<(String, LogOffset)> {
        let (sender, checks) = mpsc::channel(1);
        let client = Client {
            connection: self.connection,
            channel: Arc::new(Producer(sender)),
            caller: Caller::UNLIMITED,
            id: "shop-1".into(),
            protocol: sprocket_broker::Protocol::Remoting,
            language: Language::Rust,
            version: 0,
            seen_at: Instant::now(),
        };
        let producer_data_set = vec![ProducerData { group_name: PRODUCERS.into() }];
        let heartbeat = HeartbeatData { client_id: client.id.clone(), producer_data_set, ..Default::default() };
        self.broker.clients.heartbeat(&client, &heartbeat).unwrap();
        checks
    }

    async fn stop(self) {
        self.background.stop_writes();
        self.background.stop(async { self.writer_task.await.unwrap() }).await.unwrap();
    }
}

fn bodies(pulled: &PullResult) -> Vec<&[u8]> {
    pulled.records.iter().map(|record| Record::parse(record).unwrap().message.body.bytes).collect()
}

fn transaction(half: &Placement) -> Transaction<'static> {
    Transaction { producer_group: PRODUCERS, queue_offset: half.queue_offset, log_offset: half.log_offset }
}

type Reply = oneshot::Sender<Result<(Placement, Verdict)>>;

#[derive(Default)]
struct Replies(VecDeque<(Reply, Placement)>);

impl HeldReplies for Replies {
    type Caller = Reply;

    fn hold(&mut self, reply: Reply, Receipt { ids, queue_offset, .. }: Receipt<'_>) {
        self.0.push_back((reply, Placement { log_offset: ids.first.offset, queue_offset, stored_at: 0 }));
    }

    fn hold_ack(&mut self, reply: Reply) {
        self.0.push_back((reply, Placement::default()));
    }

    fn refuse(&mut self, reply: Reply, error: Error) {
        reply.send(Err(error)).unwrap();
    }

    fn count(&self) -> usize {
        self.0.len()
    }

    fn release(&mut self, count: usize, verdict: &Verdict) {
        self.0.drain(..count).for_each(|(reply, placement)| reply.send(Ok((placement, verdict.clone()))).unwrap());
    }
}

struct Answer(oneshot::Sender<Result<PullResult>>);

impl ReplyLimits for Answer {}

impl PullResponder for Answer {
    fn answer(self, result: Result<PullResult>) {
        self.0.send(result).unwrap();
    }
}

struct Producer(mpsc::Sender<(String, LogOffset)>);

impl ClientChannel for Producer {
    fn check_transaction(&self, message: &Message<'_>, half: Placement) -> Result<(), String> {
        self.0.try_send((message.topic.into(), half.log_offset)).map_err(|error| error.to_string())
    }

    fn notify_rebalance(&self, _: &str) -> Result<(), String> {
        Err("it is no consumer".into())
    }

    fn reset_offsets(&self, _: &CommittedOffsets, _: Option<Millis>) -> Result<(), String> {
        Err("it is no consumer".into())
    }
}
