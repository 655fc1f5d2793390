//! Very many connections, idle and at work.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sprocket_protocol::Status;
use sprocket_protocol::frame::{Envelope, Header, take_frame};
use sprocket_protocol::requests::{GetRuntimeInfo, PullMessages, pull_flags};
use sprocket_remoting::{ClientTls, Link, Transport, Trust};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::running::{PATIENCE, Running, ask, serve, sprocket, wait_until};

/// From other loopback addresses than the usual one, whose ports the other tests need.
async fn crowd(server: &Running, size: usize, first_bytes: impl Fn(usize) -> Vec<u8>) -> Vec<TcpStream> {
    let (maximum, mut streams) = (getrlimit(Resource::Nofile).maximum, Vec::new());
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let address: SocketAddr = server.address("broker").parse().unwrap();
    for number in 0..size {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_zero_linger().unwrap();
        socket.bind((Ipv4Addr::new(127, 0, 1, 1 + (number % 16) as u8), 0).into()).unwrap();
        let mut stream = socket.connect(address).await.expect("`ulimit -Hn` is 16,000 or more");
        stream.write_all(&first_bytes(number)).await.unwrap();
        streams.push(stream);
    }
    streams
}

fn anonymous_kib(server: &Running) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", server.id())).unwrap();
    status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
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
    let _flood = crowd(&server, 3000, |number| stalls[number % 3].clone()).await;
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
    let pull = PullMessages {
        group: "readers",
        topic: "t",
        queue: 0,
        offset: 0,
        max_messages: 1,
        system_flags: pull_flags::SUBSCRIPTION | pull_flags::HOLD,
        commit_offset: -1,
        hold_millis: 600_000,
        expression: "*",
        expression_type: "TAG",
        subscription_version: 0,
    };
    let mut request = Vec::new();
    Envelope::request(PullMessages::CODE, 1).write(&pull, &mut request);
    let waiting = crowd(&server, 10_000, |_| request.clone()).await;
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
