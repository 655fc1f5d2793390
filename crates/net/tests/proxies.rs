//! Connections that begin with a header of the PROXY protocol.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use sprocket_access::Networks;
use sprocket_net::{Acceptor, ConnectionSlot, Limits, Listener, Stream, Transport};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const V1: &[u8] = b"PROXY TCP4 10.1.2.3 192.0.2.1 5000 30911\r\n";

/// `command` is 0 for a proxy's own connection and 1 for a client's.
fn v2(command: u8, padding: usize) -> Vec<u8> {
    let addresses = [&[10, 1, 2, 3, 192, 0, 2, 1][..], &5000_u16.to_be_bytes(), &30911_u16.to_be_bytes()].concat();
    let no_op_field = [&[4][..], &(padding as u16).to_be_bytes(), &vec![0; padding]].concat();
    let length = (addresses.len() + no_op_field.len()) as u16;
    [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[0x20 | command, 0x11], &length.to_be_bytes(), &addresses, &no_op_field].concat()
}

/// It answers with what it knows of a connection and all that came on it.
fn server(proxies: &str) -> (Acceptor, SocketAddr) {
    let describe = |mut stream: Stream, slot: ConnectionSlot| async move {
        let (client, dialled, mut received) = (stream.address().ip(), stream.local_address().unwrap().ip(), Vec::new());
        stream.read_to_end(&mut received).await.unwrap();
        let kind = if stream.is_http2() { "HTTP/2" } else { "other" };
        let verdict = if slot.is_disallowed() { "disallowed" } else { "allowed" };
        let description = format!("{client} {dialled} {verdict} {kind} {}", received.escape_ascii());
        stream.write_all(description.as_bytes()).await.unwrap();
    };
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let (address, limits) = (listener.address(), Limits { connections: 8, idle_timeout: Duration::ZERO });
    let (proxies, networks) = (proxies.parse().unwrap(), Networks::local_and(Vec::new()));
    (Acceptor::start([listener], &Transport { proxies, networks, ..Transport::default() }, limits, describe), address)
}

/// Empty if the connection is closed unserved.
async fn answer(server: SocketAddr, pieces: &[&[u8]]) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(server).await.unwrap(), String::new());
    stream.set_nodelay(true).unwrap();
    for piece in pieces {
        let _ = stream.write_all(piece).await;
        // The server, which shares this thread, gets to see each piece alone.
        for _ in 0..10 {
            tokio::task::yield_now().await;
        }
    }
    let _ = stream.shutdown().await;
    let _ = stream.read_to_string(&mut answer).await;
    answer
}

#[tokio::test]
async fn a_listed_proxy_names_the_client_wherever_its_bytes_are_cut() {
    let (_acceptor, server) = server("127.0.0.1");
    for header in [V1.to_vec(), v2(1, 0), v2(1, 40)] {
        let bytes = [&header, &b"\0hello\n"[..]].concat();
        for (first, second) in (5..=bytes.len()).map(|cut| bytes.split_at(cut)) {
            assert_eq!(answer(server, &[first, second]).await, "10.1.2.3 192.0.2.1 allowed other \\x00hello\\n");
        }
    }
    let v6 = b"PROXY TCP6 ::ffff:10.1.2.3 fd00::1 1 2\r\nPRI";
    assert_eq!(answer(server, &[v6]).await, "10.1.2.3 fd00::1 allowed HTTP/2 PRI");
}

#[tokio::test]
async fn a_proxy_that_names_no_client_counts_as_itself() {
    let (_acceptor, server) = server("127.0.0.1");
    for header in [Vec::new(), b"PROXY UNKNOWN\r\n".to_vec(), v2(0, 0)] {
        assert_eq!(answer(server, &[&header, b"x"]).await, "127.0.0.1 127.0.0.1 allowed other x");
    }
}

#[tokio::test]
async fn the_clients_address_decides_whether_it_is_served_and_a_second_header_changes_nothing() {
    let (_acceptor, server) = server("127.0.0.1");
    let answer = answer(server, &[b"PROXY TCP4 203.0.113.9 192.0.2.1 1 2\r\n", V1]).await;
    assert!(answer.starts_with("203.0.113.9 192.0.2.1 disallowed"), "{answer}");
}

#[tokio::test]
async fn a_header_from_another_address_closes_the_connection() {
    for proxies in ["", "127.0.0.2"] {
        let (_acceptor, server) = server(proxies);
        for header in [V1.to_vec(), v2(1, 0)] {
            assert_eq!(answer(server, &[&header, b"x"]).await, "");
        }
        assert!(answer(server, &[b"PROPFIND /"]).await.ends_with("PROPFIND /"));
    }
}

#[tokio::test]
async fn a_header_that_is_malformed_too_long_or_cut_off_closes_the_connection() {
    let (_acceptor, server) = server("127.0.0.1");
    let endless = [&b"PROXY UNKNOWN "[..], &[b'x'; 200], b"\r\n"].concat();
    let (text, not_utf8) = (b"PROXY TCP4 a b 1 2\r\n".to_vec(), b"PROXY \xff\r\n".to_vec());
    for header in [text, not_utf8, endless, V1[..20].to_vec(), v2(7, 0), v2(1, 9000), v2(1, 0)[..20].to_vec()] {
        assert_eq!(answer(server, &[&header, b"x"]).await, "", "{}", header.escape_ascii());
    }
}
