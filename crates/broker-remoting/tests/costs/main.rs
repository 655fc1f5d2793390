//! What sends and pulls cost the broker in allocations and system calls. With `--nocapture` it prints the counts.
//!
//! The counters are the process's, so this is one test in a program of its own.
#![cfg(target_os = "linux")]

mod counters;

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use sprocket_broker_remoting::{BrokerServer, Options};
use sprocket_settings::{BrokerSettings, Settings};
use tokio::sync::oneshot;

use crate::counters::Cost;

/// Each is for the whole exchange, with the `epoll_wait` that ends it.
const ONE_SEND: Cost = Cost { allocations: 1, system_calls: 4 };
const SIXTEEN_PIPELINED_SENDS: Cost = Cost { allocations: 3, system_calls: 4 };
const PULL_OF_32: Cost = Cost { allocations: 5, system_calls: 3 };

const TIMEOUT: Duration = Duration::from_secs(60);
const SAMPLES: usize = 300;
const BODY: [u8; 1024] = [b'x'; 1024];

#[test]
fn sends_and_pulls_cost_what_is_recorded() {
    let directory = tempfile::tempdir().unwrap();
    let ((announce, address), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
    let store = directory.path().join("store");
    let broker = counters::spawn(move || serve(&store, &announce, stopped));
    let mut client = Client::connect(address.recv().unwrap());

    let single = typical_cost(|| _ = client.exchange(1, send));
    let pipelined = typical_cost(|| _ = client.exchange(16, send));
    let pulled = typical_cost(|| assert!(client.exchange(1, pull) > 32 * BODY.len()));
    stop.send(()).unwrap();
    broker.join().unwrap();

    println!("ONE_SEND: {single:?}\nSIXTEEN_PIPELINED_SENDS: {pipelined:?}\nPULL_OF_32: {pulled:?}");
    assert_eq!(
        [single, pipelined, pulled],
        [ONE_SEND, SIXTEEN_PIPELINED_SENDS, PULL_OF_32],
        "more is a regression; if it is less, lower the constants so that they stay tight"
    );
}

/// The first decile. The broker's timers and growing buffers add to some exchanges, and never to nine in ten.
fn typical_cost(mut exchange: impl FnMut()) -> Cost {
    let samples: Vec<Cost> = (0..SAMPLES).map(|_| counters::cost_of(&mut exchange)).collect();
    let decile =
        |count: fn(&Cost) -> u64| *samples.iter().map(count).collect::<Vec<_>>().select_nth_unstable(SAMPLES / 10).1;
    Cost { allocations: decile(|cost| cost.allocations), system_calls: decile(|cost| cost.system_calls) }
}

fn serve(store: &Path, announce: &mpsc::Sender<SocketAddr>, stopped: oneshot::Receiver<()>) {
    let mut settings = BrokerSettings { store_path_root_dir: store.into(), ..Default::default() };
    settings.load_text("brokerName=b\nlistenPort=0\nbindAddress=127.0.0.1\nbrokerIP1=127.0.0.1").unwrap();
    settings.load_text("networkThreads=1").unwrap();
    // A checkpoint moves queue entries from memory to a file, which changes what every later pull costs.
    settings.load_text("flushConsumerOffsetInterval=2000000000").unwrap();
    // How many wake-ups a sync costs depends on how long the disk takes.
    settings.load_text("flushDiskType=ASYNC_FLUSH").unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let broker = BrokerServer::start(Options::new(settings)).await.unwrap();
        announce.send(broker.address()).unwrap();
        _ = stopped.await;
        broker.stop().await.unwrap();
    });
}

/// A code, header fields and a body.
type Request = (u16, String, &'static [u8]);

/// As the Java client writes it, to four queues in turn.
fn send(id: u32) -> Request {
    let properties = format!(r"KEYS\u0001order-{id}\u0002UNIQ_KEY\u0001{id:032X}\u0002TAGS\u0001TagA");
    let queue = id % 4;
    let target = format!(r#""a":"producers","b":"orders","c":"TBW102","d":"4","e":"{queue}""#);
    (310, format!(r#"{target},"f":"0","g":"1","h":"0","i":"{properties}","j":"0","k":"false","m":"false""#), &BODY)
}

fn pull(id: u32) -> Request {
    let target = format!(r#""consumerGroup":"readers","topic":"orders","queueId":"0","queueOffset":"{}""#, id % 1000);
    let subscription = r#""expressionType":"TAG","subscription":"*","subVersion":"0""#;
    let options = r#""maxMsgNums":"32","sysFlag":"6","suspendTimeoutMillis":"15000","commitOffset":"0""#;
    (11, format!("{target},{subscription},{options}"), &[])
}

struct Client {
    socket: BufReader<TcpStream>,
    /// Always of six digits, so that every reply is as long as the last.
    next_id: u32,
}

impl Client {
    fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self { socket: BufReader::new(socket), next_id: 100_000 }
    }

    /// Writes `count` requests at once, and returns the length of the last reply's body. All must succeed.
    fn exchange(&mut self, count: u32, request: fn(u32) -> Request) -> usize {
        let mut out = Vec::new();
        for id in self.next_id..self.next_id + count {
            let (code, fields, body) = request(id);
            let envelope = r#""flag":0,"language":"JAVA","serializeTypeCurrentRPC":"JSON","version":409"#;
            let header = format!(r#"{{"code":{code},"extFields":{{{fields}}},"opaque":{id},{envelope}}}"#);
            out.extend([4 + header.len() + body.len(), header.len()].map(|n| (n as u32).to_be_bytes()).concat());
            out.extend([header.as_bytes(), body].concat());
        }
        self.next_id += count;
        self.socket.get_mut().write_all(&out).unwrap();
        (0..count).fold(0, |_, _| self.read_success())
    }

    fn read_success(&mut self) -> usize {
        let mut lengths = [[0; 4]; 2];
        self.socket.read_exact(lengths.as_flattened_mut()).unwrap();
        let [frame_length, header_length] = lengths.map(|length| u32::from_be_bytes(length) as usize);
        let mut frame = vec![0; frame_length - 4];
        self.socket.read_exact(&mut frame).unwrap();
        let header = String::from_utf8_lossy(&frame[..header_length]);
        assert!(header.contains(r#""code":0,"#), "the broker answered {header}");
        frame.len() - header_length
    }
}
