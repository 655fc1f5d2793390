//! A stream as a library such as hyper uses it.

use std::net::Ipv4Addr;
use std::time::Duration;

use sprocket_access::{ClientCertificates, Trust};
use sprocket_net::{Acceptor, ClientTls, Limits, Listener, ServerTls, Stream, Transport};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[tokio::test]
async fn more_than_the_sockets_hold_arrives_whole_in_both_directions_with_tls_or_without() {
    let server_tls = Some(ServerTls::new(None, ClientCertificates::Ignored).unwrap());
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let (address, limits) = (listener.address().to_string(), Limits { connections: 2, idle_timeout: Duration::ZERO });
    let echo_at_the_end = |mut stream: Stream, slot| async move {
        let mut received = Vec::new();
        stream.read_to_end(&mut received).await.unwrap();
        stream.write_all(&received).await.unwrap();
        stream.shutdown().await.unwrap();
        drop(slot);
    };
    let transport = Transport { server_tls, ..Transport::default() };
    let _acceptor = Acceptor::start([listener], &transport, limits, echo_at_the_end);

    let sent = Vec::from_iter(0..251_u8).repeat(40_000);
    for tls in [None, Some(ClientTls::new(Trust::Anyone, None).unwrap())] {
        let (mut stream, mut echoed) = (Stream::connect(&address, tls.as_ref()).await.unwrap(), Vec::new());
        assert_eq!(stream.plain_socket().is_some(), tls.is_none());
        stream.write_all(&sent).await.unwrap();
        stream.shutdown().await.unwrap();
        stream.read_to_end(&mut echoed).await.unwrap();
        assert!(echoed == sent);
    }
}
