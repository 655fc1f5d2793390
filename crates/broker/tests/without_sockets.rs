//! The broker driven through its own interface, as a front end drives it, with no socket and no frame.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_access::{Caller, Gate};
use sprocket_broker::{
    BackgroundTasks, Broker, BrokerParts, Client, ClientChannel, Connection, ConnectionId, ErrorKind, Identity,
    NewMessage, PullFilter, PullRequest, PullResponder, PullResult, PullStatus, Receipt, Result, Transaction, Verdict,
    VerdictListener, Write, clock, store_config,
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
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(30);
const TOPIC: &str = "orders";
const PRODUCERS: &str = "shops";

#[tokio::test]
async fn a_send_is_committed_and_wakes_the_pull_that_waits_for_it() {
    let front = FrontEnd::start("");
    let mut waiting = front.pull(0, Some(TIMEOUT));
    assert!(waiting.try_recv().is_err());

    let receipt = front.send(b"paid", Properties::default()).unwrap();
    assert_eq!((receipt.queue, receipt.queue_offset), (0, QueueOffset(0)));
    assert_eq!(front.verdict(receipt.commit_offset, Write::Send).await, Verdict::Committed);
    assert!(front.broker.store.marks().synced >= receipt.commit_offset);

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
    let [kept, dropped] = [&b"kept"[..], b"dropped"].map(|body| front.send(body, properties.view()).unwrap());
    assert_eq!(front.verdict(dropped.commit_offset, Write::Send).await, Verdict::Committed);
    assert_eq!(front.pull(0, None).await.unwrap().unwrap().status, PullStatus::EmptyQueue);
    assert_eq!(timeout(TIMEOUT, checks.recv()).await.unwrap(), Some((TOPIC.into(), kept.ids.first.offset)));

    let transactions = &front.broker.transactions;
    transactions.roll_back(&transaction(&dropped), &Caller::UNLIMITED).unwrap();
    transactions.commit(&transaction(&kept), &Caller::UNLIMITED).unwrap();
    assert_eq!(front.verdict(front.broker.commit.end(), Write::Change).await, Verdict::Committed);
    assert_eq!(bodies(&front.pull(0, Some(TIMEOUT)).await.unwrap().unwrap()), [b"kept"]);
    let again = transactions.commit(&transaction(&dropped), &Caller::UNLIMITED);
    assert_eq!(again.unwrap_err().kind, ErrorKind::NoTransaction);
    front.stop().await;
}

#[tokio::test]
async fn a_verdict_says_what_a_stored_message_lacks_and_an_error_what_is_wrong_with_one() {
    let front = FrontEnd::start("brokerRole=SYNC_MASTER");
    let receipt = front.send(b"alone", Properties::default()).unwrap();
    assert_eq!(front.verdict(receipt.commit_offset, Write::Send).await, Verdict::NoSlave);
    assert_eq!(front.send(b"", Properties::default()).unwrap_err().kind, ErrorKind::IllegalMessage);
    front.stop().await;
}

struct FrontEnd {
    broker: Arc<Broker>,
    background: BackgroundTasks,
    verdicts: Arc<LastVerdict>,
    connection: Connection,
    _directory: TempDir,
}

impl FrontEnd {
    fn start(more_settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut settings = BrokerSettings { store_path_root_dir: directory.path().into(), ..Default::default() };
        settings.load_text("mappedFileSizeCommitLog=1048576\nmaxHashSlotNum=100\nmaxIndexNum=1000").unwrap();
        settings.load_text(more_settings).unwrap();
        let store = Arc::new(Store::open(Arc::new(OsDisk), store_config(&settings), clock::now()).unwrap());
        let address = SocketAddr::from(([127, 0, 0, 1], 10911));
        let identity = Identity {
            cluster: "cluster".into(),
            name: "broker".into(),
            address: address.to_string(),
            replication_address: String::new(),
            ip: Some(address.ip()),
            port: address.port(),
        };
        let parts =
            BrokerParts { store, settings, settings_file: None, identity, gate: Gate::default(), boot_id: None };
        let (broker, verdicts) = (Broker::open(parts).unwrap(), Arc::new(LastVerdict(watch::Sender::new(None))));
        broker.commit.subscribe(&verdicts);
        broker.topics.ensure(TOPIC, 1).unwrap();
        let connection = Connection { id: ConnectionId(1), address, local_address: address };
        Self {
            background: BackgroundTasks::start(&broker).unwrap(),
            broker,
            verdicts,
            connection,
            _directory: directory,
        }
    }

    fn send<'a>(&self, body: &'a [u8], properties: Properties<'a>) -> Result<Receipt<'a>> {
        let message = NewMessage { producer_group: PRODUCERS, topic: TOPIC, properties, body, ..NewMessage::default() };
        self.broker.sends.send(&message, &self.connection)
    }

    async fn verdict(&self, offset: LogOffset, write: Write) -> Verdict {
        let mut verdicts = self.verdicts.0.subscribe();
        self.broker.commit.request_verdict(write);
        let covering = verdicts.wait_for(|last| last.as_ref().is_some_and(|(end, _)| *end >= offset));
        timeout(TIMEOUT, covering).await.unwrap().unwrap().clone().unwrap().1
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
        self.broker.pulls.pull(&request, self.connection, Caller::UNLIMITED, Answer(sender));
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
        self.background.stop(async {}).await.unwrap();
    }
}

fn bodies(pulled: &PullResult) -> Vec<&[u8]> {
    pulled.records.iter().map(|record| Record::parse(record).unwrap().message.body.bytes).collect()
}

fn transaction(half: &Receipt<'_>) -> Transaction<'static> {
    Transaction { producer_group: PRODUCERS, queue_offset: half.queue_offset, log_offset: half.ids.first.offset }
}

struct LastVerdict(watch::Sender<Option<(LogOffset, Verdict)>>);

impl VerdictListener for LastVerdict {
    fn decided(&self, end: LogOffset, verdict: &Verdict) {
        self.0.send_replace(Some((end, verdict.clone())));
    }
}

struct Answer(oneshot::Sender<Result<PullResult>>);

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
