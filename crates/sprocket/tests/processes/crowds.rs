//! Very many connections, idle and at work.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::Arc;

use futures_util::future::join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sprocket_access::Trust;
use sprocket_protocol::frame::{Envelope, Header, take_frame};
use sprocket_protocol::requests::{
    GetMaxOffset, GetRoute, GetRuntimeInfo, PullMessages, QueryMessages, SendMessage, SendReceipt, ViewMessage,
    pull_flags,
};
use sprocket_protocol::{Request, Status};
use sprocket_remoting::{ClientTls, Link, Transport};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::running::{PATIENCE, Running, ask, serve, sprocket, wait_until};

const LARGE: usize = 4 << 20;

/// From other loopback addresses than the usual one, whose ports the other tests need.
async fn crowd(address: &str, size: usize, first_bytes: impl Fn(usize) -> Vec<u8>) -> Vec<TcpStream> {
    let (maximum, mut streams) = (getrlimit(Resource::Nofile).maximum, Vec::new());
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let address: SocketAddr = address.parse().unwrap();
    for number in 0..size {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_zero_linger().unwrap();
        // Or the kernel might take a whole large reply off the server's hands.
        socket.set_recv_buffer_size(4096).unwrap();
        socket.bind((Ipv4Addr::new(127, 0, 1, 1 + (number % 16) as u8), 0).into()).unwrap();
        let mut stream = socket.connect(address).await.expect("`ulimit -Hn` is 16,000 or more");
        stream.write_all(&first_bytes(number)).await.unwrap();
        streams.push(stream);
    }
    streams
}

fn frame<'a, R: Request<'a>>(request: &R) -> Vec<u8> {
    let mut frame = Vec::new();
    Envelope::request(R::CODE, 1).write(request, &mut frame);
    frame
}

fn message(queue: i32, body: &[u8]) -> SendMessage<'_> {
    SendMessage {
        producer_group: "producers",
        topic: "t",
        default_topic: "TBW102",
        default_topic_queues: 1,
        queue,
        system_flags: 0,
        born_at: 0,
        flag: 0,
        properties: "KEYS\u{1}key",
        reconsume_times: None,
        max_reconsume_times: None,
        batch: false,
        body,
    }
}

fn pull(queue: i32) -> PullMessages<'static> {
    PullMessages {
        group: "readers",
        topic: "t",
        queue,
        offset: 0,
        max_messages: 1,
        system_flags: pull_flags::SUBSCRIPTION | pull_flags::HOLD,
        commit_offset: -1,
        hold_millis: 600_000,
        expression: "*",
        expression_type: "TAG",
        subscription_version: 0,
        lite_topic: None,
    }
}

fn anonymous_kib(server: &Running) -> usize {
    status_kib(server, "RssAnon:")
}

fn status_kib(server: &Running, field: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", server.id())).unwrap();
    status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn descriptors(server: &Running) -> usize {
    fs::read_dir(format!("/proc/{}/fd", server.id())).unwrap().count()
}

async fn assert_served(link: &Link) {
    assert_eq!(ask(link, GetRuntimeInfo {}).await.unwrap().header.status(), Status::SUCCESS);
}

#[tokio::test]
async fn stalled_handshakes_and_idle_connections_leave_others_served_and_memory_bounded() {
    const ROOM: usize = 100;
    let directory = tempfile::tempdir().unwrap();
    let server = Running::start(&mut serve(directory.path(), &format!("maxConnections={ROOM}")));
    let tls = Transport { client_tls: Some(ClientTls::new(Trust::Anyone, None).unwrap()), ..Transport::default() };
    let clients = || [server.connect("broker"), Link::new(server.address("broker"), Arc::new(())).over(&tls)];
    let (old, mut peers) = (clients(), Vec::new());
    for link in &old {
        assert_served(link).await;
        peers.push(link.peer().await.unwrap());
    }
    let (memory, files) = (anonymous_kib(&server), descriptors(&server));

    // Nothing; most of a TLS record; and the start of a frame of 1 MiB. Kept, these would take over 40 MiB.
    let stalls =
        [vec![], [&[0x16, 3, 1, 0x40, 0][..], &[1; 16_000]].concat(), [&[0, 16, 0, 0][..], &[0; 30_000]].concat()];
    let _flood = crowd(server.address("broker"), 3000, |number| stalls[number % 3].clone()).await;
    for link in old.iter().chain(&clients()) {
        assert_served(link).await;
    }
    assert!(peers.iter().all(|peer| !peer.is_closed()));
    wait_until("the surplus to be closed", async || descriptors(&server) <= files + ROOM).await;
    let grown = anonymous_kib(&server).saturating_sub(memory);
    assert!(grown < 20 << 10, "it has grown by {grown} KiB");
}

#[tokio::test]
async fn ten_thousand_connections_each_hold_a_pull_and_get_the_message() {
    let directory = tempfile::tempdir().unwrap();
    let server = Running::start(serve(directory.path(), "").args(["--topic", "t:1"]));
    let request = frame(&pull(0));
    let waiting = crowd(server.address("broker"), 10_000, |_| request.clone()).await;
    wait_until("all to be accepted", async || descriptors(&server) > waiting.len()).await;

    let sent = sprocket().args(["send", "-n", server.address("name server"), "t", "news"]).output().unwrap();
    assert!(sent.status.success(), "{sent:?}");
    for mut stream in waiting {
        let (mut unread, mut header) = (Vec::new(), Header::default());
        while take_frame(&mut &unread[..], &mut header).unwrap().is_none() {
            assert!(timeout(PATIENCE, stream.read_buf(&mut unread)).await.unwrap().unwrap() > 0);
        }
        assert!(header.status() == Status::SUCCESS && unread.windows(4).any(|bytes| bytes == b"news"));
    }
}

#[tokio::test]
async fn large_replies_that_nobody_reads_take_bounded_memory_and_give_way_to_a_consumer_that_reads() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = serve(directory.path(), "");
    let server = Running::start(command.args(["--topic", "t:1"]));
    let sent = ask(&server.connect("broker"), message(0, &vec![7; LARGE])).await.unwrap();
    let offset = sent.success::<SendReceipt<'_>>().unwrap().ids.first.offset.0 as i64;
    // After a restart, records are copied out of the log to be checked.
    assert!(server.terminate().success());

    let query = QueryMessages {
        topic: "t",
        key: "key",
        max_messages: 1,
        from: 0,
        until: i64::MAX,
        by_unique_key: false,
        index_type: None,
        last_key: None,
    };
    let mut grown_mib = Vec::new();
    for request in [frame(&pull(0)), frame(&query), frame(&ViewMessage { offset })] {
        let server = Running::start(&mut command);
        let before = status_kib(&server, "VmHWM:");
        let hoarders = crowd(server.address("broker"), 200, |_| request.clone()).await;
        for hoarder in &hoarders {
            timeout(PATIENCE, hoarder.peek(&mut [0])).await.unwrap().ok();
        }
        grown_mib.push((status_kib(&server, "VmHWM:") - before) >> 10);
        if grown_mib.len() == 1 {
            let consumer = server.connect("broker");
            wait_until("the message", async || ask(&consumer, pull(0)).await.unwrap().body.len() > LARGE).await;
        }
    }
    println!("It grew by {grown_mib:?} MiB");
    // 128 MiB of replies, and what the threads that read the disk have in hand.
    assert!(grown_mib.iter().all(|grown| *grown < 128 + 128), "it has grown by {grown_mib:?} MiB");
}

#[tokio::test]
async fn large_sends_that_come_all_at_once_wait_for_memory_and_are_all_answered() {
    let directory = tempfile::tempdir().unwrap();
    // Each is refused only once it has arrived, which spares the disk.
    let server = Running::start(serve(directory.path(), "maxMessageSize=1000000").args(["--topic", "t:1"]));
    let (before, request) = (status_kib(&server, "VmHWM:"), frame(&message(0, &vec![7; LARGE])));
    let mut senders = crowd(server.address("broker"), 200, |_| Vec::new()).await;
    let sends = senders.iter_mut().map(async |sender| {
        sender.write_all(&request).await?;
        sender.read_u32().await
    });
    let unanswered = timeout(PATIENCE, join_all(sends)).await.unwrap().iter().filter(|sent| sent.is_err()).count();
    let grown_mib = (status_kib(&server, "VmHWM:") - before) >> 10;
    println!("It grew by {grown_mib} MiB");
    assert!(unanswered == 0 && grown_mib < 128, "{unanswered} were cut off, and it has grown by {grown_mib} MiB");
}

#[tokio::test]
async fn with_few_descriptors_connections_are_turned_away_and_the_store_keeps_its_own() {
    const QUEUES: i32 = 400;
    let directory = tempfile::tempdir().unwrap();
    // With small log files, sends need new descriptors too.
    let usual = serve(directory.path(), "mappedFileSizeCommitLog=1048576\nmaxMessageSize=65536");
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 1024 && exec "$0" "$@""#]).arg(usual.get_program()).args(usual.get_args());
    let log = directory.path().join("log");
    let server =
        Running::start(command.stderr(fs::File::create(&log).unwrap()).args(["--topic", &format!("t:{QUEUES}")]));
    let (producer, route) = (server.connect("broker"), GetRoute { topic: "t", standard_json_only: false });
    assert_served(&producer).await;

    let (host, port) = server.address("broker").rsplit_once(':').unwrap();
    let replication = format!("{host}:{}", port.parse::<u16>().unwrap() + 1);
    let http = server.address("console").trim_start_matches("http://");
    let crowds = [
        crowd(server.address("broker"), 880, |_| frame(&GetMaxOffset { topic: "t", queue: 0 })).await,
        crowd(server.address("name server"), 880, |_| frame(&route)).await,
        crowd(&replication, 300, |_| Vec::new()).await,
        crowd(http, 300, |_| Vec::new()).await,
    ];
    for queue in 0..QUEUES {
        let reply = ask(&producer, message(queue, &[7; 10_000])).await.unwrap().header;
        assert_eq!(reply.status(), Status::SUCCESS, "{}", reply.remark());
    }
    let mut probe = TcpStream::connect(http).await.unwrap();
    probe.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").await.unwrap();
    assert_eq!(timeout(PATIENCE, probe.read_u8()).await.unwrap().unwrap(), b'H');
    drop(crowds);
    let name_server = server.connect("name server");
    wait_until("a route", async || ask(&name_server, route.clone()).await.is_some()).await;
    assert!(server.terminate().success());
    let log = fs::read_to_string(log).unwrap();
    assert!(log.contains("raise maxConnections and `ulimit -n`") && !log.contains("Too many open files"), "{log}");
}
