//! Nothing that a gRPC client sends makes a broker panic.
//!
//! One real broker serves all inputs, each over a new loopback connection. An input is a list of steps. Each has a byte
//! that chooses it, a byte with its argument's length, and the argument.
//!
//! | Step | Its argument |
//! |---|---|
//! | A call | Goes after a valid request, where protobuf lets it replace or add to any field |
//! | A header | Is a name, a colon and a value, for the calls that follow |
//! | A change | Is a position and the bytes to put there, in the latest handle or id that the broker gave out |
//! | Raw | Goes to the connection as it is |
#![no_main]

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use prost::Message as _;
use sprocket_broker_grpc::proto::*;
use sprocket_broker_grpc::{UnknownTopics, front_end};
use sprocket_broker_remoting::{BrokerServer, Options};
use sprocket_namesrv::NameServer;
use sprocket_settings::{BrokerSettings, NamesrvSettings, Settings as _};

const LOOPBACK: &str = "listenPort=0\nbindAddress=127.0.0.1";
const BROKER: &str = "brokerName=a\nflushDiskType=ASYNC_FLUSH\nmappedFileSizeCommitLog=67108864\nmaxHashSlotNum=1000
    maxIndexNum=100000\nminInvisibleTimeMillsForRecv=0\ndefaultInvisibleTimeMills=100\nnetworkThreads=1";
/// A call that takes longer is left open.
const PATIENCE: Duration = Duration::from_millis(10);
const MAX_STEPS: usize = 16;

/// The preface, and settings that let a reply take all of the connection's window.
const GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x04\0\0\0\0\0\0\x04\x7f\xff\xff\xff";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

static ADDRESS: LazyLock<SocketAddr> = LazyLock::new(|| {
    let (started, address) = mpsc::channel();
    let serve = async move {
        let directory = tempfile::tempdir().unwrap();
        let mut settings = NamesrvSettings { kv_config_path: directory.path().join("kv.json"), ..Default::default() };
        settings.load_text(LOOPBACK).unwrap();
        let name_server = NameServer::start(settings, None).unwrap();
        let mut settings = BrokerSettings { store_path_root_dir: directory.path().join("a"), ..Default::default() };
        settings.load_text(&format!("{LOOPBACK}\n{BROKER}\nnamesrvAddr={}", name_server.address())).unwrap();
        let mut options = Options::new(settings);
        options.http2 = Some(front_end(UnknownTopics::Create));
        let broker = BrokerServer::start(options).await.unwrap();
        started.send(broker.address()).unwrap();
        panic!("the broker has failed: {}", broker.failure().await);
    };
    std::thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve));
    address.recv().unwrap()
});

struct Client {
    socket: BufReader<TcpStream>,
    stream: u32,
    headers: Vec<u8>,
    /// The latest receipt handle, recall handle or transaction id.
    handle: Vec<u8>,
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let socket = TcpStream::connect(*ADDRESS).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut client = Client { socket: BufReader::new(socket), stream: 1, headers: Vec::new(), handle: Vec::new() };
    // The broker may hang up at any step.
    _ = client.play(input);
});

impl Client {
    fn play(&mut self, mut input: &[u8]) -> io::Result<()> {
        self.socket.get_mut().write_all(GREETING)?;
        for _ in 0..MAX_STEPS {
            let Some(&[step, length]) = input.split_off(..2) else { break };
            let argument;
            (argument, input) = input.split_at(input.len().min(length.into()));
            self.step(step, argument)?;
        }
        self.socket.get_mut().shutdown(Shutdown::Write)?;
        io::copy(&mut self.socket, &mut io::sink()).map(drop)
    }

    fn step(&mut self, step: u8, argument: &[u8]) -> io::Result<()> {
        match (step % 20, argument) {
            (0, _) => self.socket.get_mut().write_all(argument)?,
            (1, _) => {
                let mut parts = argument.splitn(2, |byte| *byte == b':');
                self.headers.extend(header(parts.next().unwrap_or_default(), parts.next().unwrap_or_default()));
            }
            (2, [position, bytes @ ..]) => {
                let start = self.handle.len().min((*position).into());
                self.handle.splice(start..self.handle.len().min(start + 1), bytes.iter().copied());
            }
            (call, _) => {
                let (name, valid) = request(call, String::from_utf8_lossy(&self.handle).into());
                let replies = self.call(name, &[&valid, argument].concat())?;
                self.handle = handle_in(name, &replies).map_or(std::mem::take(&mut self.handle), Vec::from);
            }
        }
        Ok(())
    }

    /// Returns what has come of the replies.
    fn call(&mut self, name: &str, request: &[u8]) -> io::Result<Vec<u8>> {
        let (stream, is_telemetry) = (self.stream, name == "Telemetry");
        self.stream += 2;
        let path = header(b":path", format!("{SERVICE}{name}").as_bytes());
        let headers = [path, header(b"x-mq-client-id", b"c"), self.headers.clone()].concat();
        let data = [&[0][..], &(request.len() as u32).to_be_bytes(), request].concat();
        let flags = if is_telemetry { 0 } else { END_STREAM };
        let frames = [frame(HEADERS, END_HEADERS, stream, &headers), frame(DATA, flags, stream, &data)];
        self.socket.get_mut().write_all(&frames.concat())?;

        let (mut replies, mut head) = (Vec::new(), [0; 9]);
        while self.socket.read_exact(&mut head).is_ok() {
            let [high, middle, low, kind, flags, id @ ..] = head;
            let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
            self.socket.read_exact(&mut payload)?;
            if id == stream.to_be_bytes() {
                replies.extend(payload.iter().filter(|_| kind == DATA));
                if flags & END_STREAM != 0 || is_telemetry && kind == DATA {
                    break;
                }
            }
        }
        Ok(replies)
    }
}

/// A call's name, and a valid request.
fn request(call: u8, handle: String) -> (&'static str, Vec<u8>) {
    let (topic, group) = (Resource::named("orders"), Resource::named("g"));
    let endpoints = Endpoints { scheme: 1, addresses: vec![Address { host: "127.0.0.1".into(), port: 1 }] };
    match call {
        3..=6 => {
            let mut system_properties = SystemProperties { message_id: "01".into(), ..Default::default() };
            match call {
                3 => system_properties.message_group = Some("m".into()),
                4 => system_properties.message_type = message_type::TRANSACTION,
                5 => system_properties.deliver_at = Some(Time::from_millis(sprocket_broker::clock::now() + 2000)),
                _ => {}
            }
            let message = Message { topic, system_properties, body: "x".into(), ..Default::default() };
            ("SendMessage", SendMessageRequest { messages: vec![message] }.encode_to_vec())
        }
        7 | 8 => {
            let queue =
                MessageQueue { topic, broker: Broker { name: "a".into(), endpoints: None }, ..Default::default() };
            let request = ReceiveMessageRequest {
                group,
                queue,
                batch_size: 4,
                invisible_for: Some(Time::from_millis(1000)),
                is_renewed: call == 8,
                long_polling_timeout: Some(Time::default()),
                ..Default::default()
            };
            ("ReceiveMessage", request.encode_to_vec())
        }
        9 => {
            let entries = vec![AckEntry { receipt_handle: handle, ..Default::default() }];
            ("AckMessage", AckMessageRequest { group, topic, entries }.encode_to_vec())
        }
        10 => {
            let request = ChangeInvisibleDurationRequest { group, topic, receipt_handle: handle, ..Default::default() };
            ("ChangeInvisibleDuration", request.encode_to_vec())
        }
        11 => {
            let request =
                ForwardMessageToDeadLetterQueueRequest { group, topic, receipt_handle: handle, ..Default::default() };
            ("ForwardMessageToDeadLetterQueue", request.encode_to_vec())
        }
        12 => {
            let request = EndTransactionRequest { topic, transaction_id: handle, resolution: 1, ..Default::default() };
            ("EndTransaction", request.encode_to_vec())
        }
        13 => ("RecallMessage", RecallMessageRequest { topic, recall_handle: handle }.encode_to_vec()),
        14 => ("QueryAssignment", QueryAssignmentRequest { topic, group, endpoints }.encode_to_vec()),
        15 => ("Heartbeat", HeartbeatRequest { group: Some(group) }.encode_to_vec()),
        16 => ("NotifyClientTermination", NotifyClientTerminationRequest { group: Some(group) }.encode_to_vec()),
        17 | 18 => {
            let entries = vec![SubscriptionEntry { topic: topic.clone(), ..Default::default() }];
            let settings = Settings {
                client_type: Some(if call == 17 { client_type::PRODUCER } else { client_type::PUSH_CONSUMER }),
                publishing: (call == 17).then(|| Publishing { topics: vec![topic], ..Default::default() }),
                subscription: (call == 18).then(|| Subscription { group, entries, ..Default::default() }),
                ..Default::default()
            };
            ("Telemetry", TelemetryCommand { settings: Some(settings), ..Default::default() }.encode_to_vec())
        }
        _ => ("QueryRoute", QueryRouteRequest { topic, endpoints }.encode_to_vec()),
    }
}

fn handle_in(call: &str, mut replies: &[u8]) -> Option<String> {
    let mut each = std::iter::from_fn(|| {
        let size = u32::from_be_bytes(*replies.split_off(..5)?.last_chunk()?);
        replies.split_off(..size as usize)
    });
    match call {
        "SendMessage" => {
            let result = SendMessageResponse::decode(each.next()?).unwrap().entries.pop()?;
            Some(result.transaction_id + &result.recall_handle)
        }
        "ReceiveMessage" => {
            ReceiveMessageResponse::decode(each.nth(1)?).unwrap().message?.system_properties.receipt_handle
        }
        _ => None,
    }
}

/// In HPACK, as a literal whose lengths each fit a byte.
fn header(name: &[u8], value: &[u8]) -> Vec<u8> {
    let [name, value] = [name, value].map(|text| &text[..text.len().min(126)]);
    [&[0, name.len() as u8], name, &[value.len() as u8], value].concat()
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
