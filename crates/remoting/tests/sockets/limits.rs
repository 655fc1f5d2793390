use std::time::Instant;

use super::*;

/// Gives the server's other connections many turns, and shows that this one is served meanwhile.
async fn make_round_trips(link: &Link) -> usize {
    const ROUND_TRIPS: usize = 200;
    for _ in 0..ROUND_TRIPS {
        assert_eq!(ask(link, ECHO, b"served").await.unwrap(), "served");
    }
    ROUND_TRIPS
}

#[tokio::test]
async fn a_client_that_never_reads_stalls_alone_and_resumes_when_it_does() {
    const REQUESTS: i32 = 200;
    let fixture = Fixture::start(GENEROUS);
    let mut hoarder = fixture.raw().await;
    let requests = (0..REQUESTS).flat_map(|opaque| request(DOWNLOAD, opaque, MIB.to_string().as_bytes()));
    hoarder.send(&Vec::from_iter(requests)).await;

    let others = make_round_trips(&fixture.link()).await;
    // The connection holds 4 MiB, and the kernel's socket buffers some more.
    let buffered_mib = fixture.probe.handled() - others;
    assert!((4..64).contains(&buffered_mib), "{buffered_mib}");

    for opaque in 0..REQUESTS {
        let reply = hoarder.receive().await.unwrap();
        assert_eq!((reply.header.opaque, reply.body.len()), (opaque, MIB));
    }
}

#[tokio::test]
async fn unanswered_work_pauses_reading_until_it_is_answered_or_dropped() {
    let fixture = Fixture::start(GENEROUS);
    let (mut client, link) = (fixture.raw().await, fixture.link());
    client.send(&request(HOLD, 1, b"").repeat(12)).await;
    for answer in [true, false, true] {
        make_round_trips(&link).await;
        let held = fixture.probe.take_held(4).await;
        assert_eq!(held.len(), 4);
        held.into_iter().filter(|_| answer).for_each(|(responder, body)| responder.answer(Ok(body)));
    }
}

#[tokio::test]
async fn a_client_that_leaves_while_reading_is_paused_is_noticed() {
    let fixture = Fixture::start(GENEROUS);
    let mut client = fixture.raw().await;
    client.send(&request(DOWNLOAD, 1, MIB.to_string().as_bytes()).repeat(200)).await;
    make_round_trips(&fixture.link()).await;
    drop(client);
    until(|| fixture.probe.disconnections() == 2).await;
}

#[tokio::test]
async fn an_idle_connection_is_closed_but_not_before_its_time() {
    let idle_timeout = Duration::from_millis(200);
    let fixture = Fixture::start(Limits { idle_timeout, ..GENEROUS });
    let mut client = fixture.raw().await;
    tokio::time::sleep(idle_timeout / 2).await;
    let last_sent = Instant::now();
    client.send(&frame(Envelope::one_way(ECHO, 1), b"")).await;
    assert!(client.receive().await.is_none());
    assert!(last_sent.elapsed() >= idle_timeout);
    assert_eq!((fixture.probe.handled(), fixture.probe.disconnections()), (1, 1));
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed_until_another_leaves() {
    let fixture = Fixture::start(Limits { connections: 1, ..GENEROUS });
    let first = fixture.link();
    ask(&first, ECHO, b"").await.unwrap();
    assert!(fixture.raw().await.receive().await.is_none());
    ask(&first, ECHO, b"").await.unwrap();

    drop(first);
    until(|| fixture.probe.disconnections() == 1).await;
    assert_eq!(ask(&fixture.link(), ECHO, b"admitted").await.unwrap(), "admitted");
}

#[tokio::test]
async fn a_large_frame_that_is_never_finished_gives_way_to_one_that_waits_and_never_holds_up_a_client_at_work() {
    let fixture = Fixture::start(GENEROUS);
    let (link, frame) = (fixture.link(), request(ECHO, 1, &vec![0; 15 * MIB]));
    ask(&link, ECHO, b"").await.unwrap();
    let mut hoarders = [fixture.raw().await, fixture.raw().await];
    for hoarder in &mut hoarders {
        hoarder.send(&frame[..frame.len() - 1]).await;
    }
    let mut third = fixture.raw().await;
    third.send(&frame[..1000]).await;
    assert_eq!(ask(&link, ECHO, &pattern(8 * MIB)).await.unwrap(), pattern(8 * MIB));
    assert_eq!(fixture.probe.disconnections(), 0);

    third.send(&frame[1000..]).await;
    assert_eq!(third.receive().await.unwrap().body.len(), 15 * MIB);
    assert!(hoarders[0].receive().await.is_none());
}

#[tokio::test]
async fn large_requests_that_are_put_off_take_bounded_memory_over_all_connections() {
    let fixture = Fixture::start(GENEROUS);
    let mut clients = Vec::new();
    for _ in 0..40 {
        let mut client = fixture.raw().await;
        client.send(&request(RELAY, 1, &vec![0; 4 * MIB])).await;
        clients.push(client);
    }
    until(|| fixture.probe.handled() == 40).await;
    assert_eq!(std::mem::take(&mut *fixture.probe.deferred.lock()).len(), 31);
    assert_eq!(clients[39].receive().await.unwrap().header.status(), Status::SYSTEM_BUSY);

    for mut client in clients {
        tokio::spawn(async move {
            client.send(&request(DEFER, 2, &vec![0; 4 * MIB])).await;
            while client.receive().await.is_some() {}
        });
    }
    let (link, mut done) = (fixture.link(), 0);
    while done < 40 {
        until(|| !fixture.probe.deferred.lock().is_empty()).await;
        make_round_trips(&link).await;
        let waiting = std::mem::take(&mut *fixture.probe.deferred.lock()).len();
        assert!(waiting * 4 <= 64 + 32, "{waiting}");
        done += waiting;
    }
}
