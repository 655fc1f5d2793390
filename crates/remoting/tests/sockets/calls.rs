use sprocket_protocol::frame::MAX_FRAME_SIZE;

use super::*;

#[tokio::test]
async fn a_server_can_call_a_client_that_is_waiting_for_it() {
    let fixture = Fixture::start(GENEROUS);
    let link = fixture.link();
    let server_side = async {
        let (responder, _) = fixture.probe.take_held(1).await.remove(0);
        // Both requests are their sender's first, so they carry the same number.
        let response = responder.peer().exchange(ECHO, &&b"from the server"[..], PATIENCE).await.unwrap();
        responder.answer(Ok(&response.body[..]));
    };
    let (reply, ()) = tokio::join!(ask(&link, HOLD, b""), server_side);
    assert_eq!(reply.unwrap(), "from the server");
}

#[tokio::test]
async fn replies_find_their_callers_in_any_order_and_from_any_thread() {
    let fixture = Fixture::start(GENEROUS);
    let link = fixture.link();
    let answer_backwards = async {
        let held = fixture.probe.take_held(3).await;
        let answer = || held.into_iter().rev().for_each(|(responder, body)| responder.answer(Ok(body)));
        tokio::task::spawn_blocking(answer).await.unwrap();
    };
    let (a, b, c, ()) =
        tokio::join!(ask(&link, HOLD, b"a"), ask(&link, HOLD, b"b"), ask(&link, HOLD, b"c"), answer_backwards);
    assert_eq!([a.unwrap(), b.unwrap(), c.unwrap()], ["a", "b", "c"]);
}

#[tokio::test]
async fn a_late_reply_is_not_taken_for_another_calls() {
    let fixture = Fixture::start(GENEROUS);
    let link = fixture.link();
    let outcome = link.peer().await.unwrap().exchange(HOLD, &&b"late"[..], Duration::from_millis(10)).await;
    assert!(matches!(outcome, Err(CallError::TimedOut(..))), "{outcome:?}");
    let answer = async {
        fixture.probe.take_held(2).await.into_iter().for_each(|(responder, body)| responder.answer(Ok(body)));
    };
    assert_eq!(tokio::join!(ask(&link, HOLD, b"timely"), answer).0.unwrap(), "timely");
}

#[tokio::test]
async fn large_chunked_replies_arrive_intact_between_small_ones() {
    let fixture = Fixture::start(GENEROUS);
    let mut client = fixture.raw().await;
    let sizes = [15 * MIB, 0, 11, 3 * MIB + 1, 10];
    let requests = sizes.map(|size| request(DOWNLOAD, size as i32, size.to_string().as_bytes()));
    client.send(&requests.concat()).await;
    for size in sizes {
        assert!(client.receive().await.unwrap().body == pattern(size), "the reply of {size} bytes differs");
    }
}

#[tokio::test]
async fn zero_copy_chunks_go_in_order_and_what_is_left_of_them_is_written() {
    let fixture = Fixture::start(GENEROUS);
    let mut client = fixture.raw().await;
    client.send(&[request(DOWNLOAD_ZERO_COPY, 1, b""), request(ECHO, 2, b"next")].concat()).await;
    let body = client.receive().await.unwrap().body;
    let runs: Vec<_> = body.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect();
    assert_eq!(runs, [(b'.', 3), (b'-', 8 * MIB - 100), (b'.', 104), (b'-', 900), (b'.', 100)]);
    assert_eq!(client.receive().await.unwrap().body, "next");
}

#[tokio::test]
async fn large_requests_and_replies_cross_without_deadlock() {
    let fixture = Fixture::start(GENEROUS);
    let (link, body) = (Arc::new(fixture.link()), pattern(6 * MIB));
    let calls = (0..8).map(|_| (link.clone(), body.clone()));
    let calls = calls.map(|(link, body)| async move { ask(&link, ECHO, &body).await.unwrap() == body });
    assert_eq!(tokio::task::JoinSet::from_iter(calls).join_all().await, [true; 8]);
}

#[tokio::test]
async fn an_oversized_request_or_reply_fails_alone() {
    let fixture = Fixture::start(GENEROUS);
    let link = fixture.link();
    let outcome = ask(&link, ECHO, &pattern(MAX_FRAME_SIZE)).await;
    assert!(matches!(outcome, Err(CallError::TooLarge(_))));
    let outcome = ask(&link, DOWNLOAD, MAX_FRAME_SIZE.to_string().as_bytes()).await;
    assert!(matches!(outcome, Err(CallError::Refused(refusal)) if refusal.remark.contains("16 MiB")));
    assert_eq!(ask(&link, ECHO, b"still here").await.unwrap(), "still here");
    assert_eq!(fixture.probe.disconnections(), 0);
}

#[tokio::test]
async fn a_link_fails_its_calls_when_the_server_stops_and_reconnects_when_it_is_back() {
    let fixture = Fixture::start(GENEROUS);
    let link = fixture.link();
    let Fixture { server, address, probe } = fixture;
    let stop = async {
        until(|| probe.handled() == 1).await;
        server.stop().await;
    };
    let (outcome, ()) = tokio::join!(ask(&link, HOLD, b""), stop);
    assert!(matches!(outcome, Err(CallError::Closed(_))), "{outcome:?}");
    assert!(matches!(ask(&link, ECHO, b"").await, Err(CallError::Connect { .. })));

    let _fixture = Fixture::start_on(address, GENEROUS);
    assert_eq!(ask(&link, ECHO, b"back").await.unwrap(), "back");
}

#[tokio::test]
async fn dropping_a_link_disconnects_it() {
    let fixture = Fixture::start(GENEROUS);
    let link = fixture.link();
    ask(&link, ECHO, b"").await.unwrap();
    drop(link);
    until(|| fixture.probe.disconnections() == 1).await;
}
