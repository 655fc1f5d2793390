//! A server on several network threads.

use std::collections::BTreeSet;
use std::time::Instant;

use sprocket_access::{ClientCertificates, Trust};
use sprocket_remoting::{ClientTls, NetworkThreads, ServerTls};

use super::*;

/// Keeps its thread busy for as many milliseconds as the body has bytes, and answers with the thread's name.
struct Worker(Arc<Probe>);

impl Service for Worker {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        if call.header.code != UNKNOWN {
            return self.0.handle(call);
        }
        std::thread::sleep(Duration::from_millis(call.body.len() as u64));
        call.responder().answer(Ok(std::thread::current().name().unwrap().as_bytes()));
        Ok(())
    }

    fn disconnected(&self, peer: &Peer) {
        self.0.disconnected(peer);
    }
}

fn start(count: usize, transport: &Transport, limits: Limits) -> (Fixture, NetworkThreads) {
    let (threads, listener) =
        (NetworkThreads::start(count).unwrap(), Listener::bind(([127, 0, 0, 1], 0).into()).unwrap());
    let (address, probe) = (listener.address(), Arc::<Probe>::default());
    let server =
        Server::start_on(threads.runtimes(), transport, [listener], |_| Arc::new(Worker(probe.clone())), None, limits);
    (Fixture { server, address, probe }, threads)
}

fn tls() -> Transport {
    Transport {
        server_tls: Some(ServerTls::new(None, ClientCertificates::Ignored).unwrap()),
        client_tls: Some(ClientTls::new(Trust::Anyone, None).unwrap()),
        ..Transport::default()
    }
}

async fn thread_of(link: &Link, work: usize) -> Bytes {
    ask(link, UNKNOWN, &vec![0; work]).await.unwrap()
}

#[tokio::test]
async fn connections_are_spread_over_all_threads_and_a_stop_closes_them_all() {
    for transport in [Transport::default(), tls()] {
        let (fixture, _threads) = start(4, &transport, GENEROUS);
        let (links, mut threads) = ([(); 4].map(|()| fixture.link().over(&transport)), BTreeSet::new());
        for link in &links {
            threads.insert(thread_of(link, 0).await);
        }
        assert_eq!(threads.len(), 4);
        fixture.server.stop().await;
        assert_eq!(fixture.probe.disconnections(), 4);
    }
}

#[tokio::test]
async fn two_busy_connections_on_one_thread_part_and_lose_nothing() {
    for transport in [Transport::default(), tls()] {
        let (fixture, _threads) = start(2, &transport, GENEROUS);
        let [first, idle, second] = [(); 3].map(|()| fixture.link().over(&transport));
        let threads = [thread_of(&first, 0).await, thread_of(&idle, 0).await, thread_of(&second, 0).await];
        assert_eq!(threads[0], threads[2]);

        // Each has a reply that is owed, and a download, in flight as it moves.
        let peers = [first.peer().await.unwrap(), second.peer().await.unwrap()];
        let owed = peers.map(|peer| tokio::spawn(async move { peer.exchange(HOLD, &(), PATIENCE).await.unwrap() }));
        let work = async |link| {
            let (thread, _, download) =
                tokio::join!(thread_of(link, 40), thread_of(link, 0), ask(link, DOWNLOAD, b"100000"));
            assert!(download.unwrap() == pattern(100_000));
            thread
        };
        let began = Instant::now();
        while let (one, other) = tokio::join!(work(&first), work(&second))
            && one == other
        {
            assert!(began.elapsed() < PATIENCE);
        }
        fixture.probe.take_held(2).await.into_iter().for_each(|(responder, _)| responder.answer(Ok(&b"late"[..])));
        for reply in owed {
            assert_eq!(reply.await.unwrap().body, "late");
        }
        assert_eq!(fixture.probe.disconnections(), 0);
    }
}

#[tokio::test]
async fn the_limit_on_connections_is_for_all_threads_together() {
    let (fixture, _threads) = start(4, &Transport::default(), Limits { connections: 6, ..GENEROUS });
    let (links, mut served) = ([(); 12].map(|()| fixture.link()), 0);
    for link in &links {
        served += usize::from(ask(link, ECHO, b"a").await.is_ok());
    }
    assert_eq!(served, 6);
}

#[tokio::test]
async fn the_memory_for_replies_is_for_all_threads_together() {
    let (fixture, _threads) = start(4, &Transport::default(), GENEROUS);
    let mut clients = Vec::new();
    for _ in 0..4 {
        clients.push_mut(fixture.raw().await).send(&request(HOLD, 0, b"")).await;
    }
    let mut held = fixture.probe.take_held(4).await;
    let reserved = held.iter_mut().map(|(responder, _)| responder.reserve(60 * MIB));
    assert_eq!(Vec::from_iter(reserved), [true, true, false, false]);
}

/// The handshake reads the key again, and waits in that, as the key has become a pipe.
#[tokio::test]
async fn a_handshake_that_hangs_holds_up_no_established_connection_even_on_one_thread() {
    let (authority, client) = (secured::Authority::new(), tls());
    let identity = authority.issue("localhost");
    let (path, key) = (identity.key.clone(), std::fs::read(&identity.key).unwrap());
    let server_tls = Some(ServerTls::new(Some(identity), ClientCertificates::Ignored).unwrap());
    let (fixture, _threads) = start(1, &Transport { server_tls, ..Transport::default() }, GENEROUS);
    let (established, new) = (fixture.link().over(&client), fixture.link().over(&client));
    ask(&established, ECHO, b"a").await.unwrap();

    std::fs::remove_file(&path).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    let (answer, ()) = tokio::join!(ask(&new, ECHO, b"b"), async {
        let mut pipe = tokio::task::spawn_blocking(|| std::fs::File::create(path)).await.unwrap().unwrap();
        ask(&established, ECHO, b"c").await.unwrap();
        std::io::Write::write_all(&mut pipe, &key).unwrap();
    });
    assert_eq!(answer.unwrap(), "b");
}
