use sprocket_protocol::frame::{Encoding, MAX_FRAME_SIZE};

use super::*;

#[tokio::test]
async fn a_frame_may_be_split_at_any_byte() {
    let fixture = Fixture::start(GENEROUS);
    let mut client = fixture.raw().await;
    let split = request(ECHO, 2, b"split");
    for at in 1..split.len() {
        // The reply to the frame in front shows that the server has read the first part by itself.
        client.send(&[&request(ECHO, 1, b"whole"), &split[..at]].concat()).await;
        assert_eq!(client.receive().await.unwrap().body, "whole");
        client.send(&split[at..]).await;
        assert_eq!(client.receive().await.unwrap().body, "split");
    }
}

#[tokio::test]
async fn a_one_way_request_gets_no_reply_even_if_it_fails() {
    let fixture = Fixture::start(GENEROUS);
    let mut client = fixture.raw().await;
    let one_way = |code| frame(Envelope::one_way(code, 1), b"");
    client.send(&[one_way(ECHO), one_way(UNKNOWN), request(UNKNOWN, 2, b"")].concat()).await;
    let first = client.receive().await.unwrap().header;
    assert_eq!((first.opaque, first.status()), (2, Status::REQUEST_CODE_NOT_SUPPORTED));
    assert_eq!(fixture.probe.handled(), 3);
}

#[tokio::test]
async fn each_request_is_answered_in_its_own_encoding() {
    let fixture = Fixture::start(GENEROUS);
    let mut client = fixture.raw().await;
    for (encoding, code) in [(Encoding::Binary, ECHO), (Encoding::Json, ECHO), (Encoding::Binary, UNKNOWN)] {
        let mut envelope = Envelope::request(code, 7);
        envelope.encoding = encoding;
        client.send(&frame(envelope, b"")).await;
        let header = client.receive().await.unwrap().header;
        assert_eq!((header.encoding, header.opaque, header.is_response()), (encoding, 7, true));
    }
}

#[tokio::test]
async fn a_bad_frame_closes_only_its_own_connection_and_after_the_earlier_replies() {
    let fixture = Fixture::start(GENEROUS);
    let mut bystander = fixture.raw().await;
    let bad_frames: [&[u8]; 6] = [
        &(MAX_FRAME_SIZE as u32).to_be_bytes(),
        b"\0\0\0\0",
        b"\0\0\0\x04\0\0\0\x09",
        b"\0\0\0\x04\x07\0\0\0",
        b"\0\0\0\x05\0\0\0\x01{",
        b"\0\0\0\x05\x01\0\0\x01\0",
    ];
    for bad in bad_frames {
        let mut client = fixture.raw().await;
        client.send(&[&request(ECHO, 1, b"before"), bad].concat()).await;
        assert_eq!(client.receive().await.unwrap().body, "before");
        assert!(client.receive().await.is_none(), "{bad:?}");

        bystander.send(&request(ECHO, 1, b"unharmed")).await;
        assert_eq!(bystander.receive().await.unwrap().body, "unharmed");
    }
    assert_eq!(fixture.probe.disconnections(), bad_frames.len());
}
