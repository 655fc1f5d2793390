//! Everything that a broker does to its store, at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use sprocket_protocol::record::Record;
use sprocket_protocol::{Millis, QueueOffset};
use sprocket_state::Change;
use sprocket_store::{Decision, Expiry, ReadTier};

use crate::fixture::{FILE_SIZE, Fixture, START, pull, query, text};

const ROUNDS: u64 = 600;
const LATER: Millis = START + 10_000;

/// Reads from the oldest message, where files are being removed. Each body must be its own queue offset.
fn consume(store: &Fixture, topic: &str) {
    let from = store.bounds(topic, 0).start.0;
    for (offset, bytes) in (from..).zip(store.read(&pull(topic, from), ReadTier::Disk).unwrap().unwrap().records) {
        let record = Record::parse(&bytes).unwrap();
        assert_eq!((text(&record), record.placement.queue_offset.0), (offset.to_string(), offset));
        store.message_at(record.placement.log_offset).unwrap();
    }
    assert!(store.find(query(topic, &from.to_string())).len() <= 1);
    store.offset_at(topic, 0, START).unwrap();
}

#[test]
fn appends_reads_deliveries_and_upkeep_can_all_run_at_once() {
    let mut fixture = Fixture::new();
    fixture.create("Steady");
    let (store, is_done) = (&fixture, &AtomicBool::new(false));
    let commit_all = |store: &Fixture| {
        let halves: Vec<_> = store.state().halves.keys().copied().collect();
        halves.into_iter().for_each(|half| _ = store.settle(half, Decision::Commit));
    };
    let producers: [&(dyn Fn(u64) + Sync); 3] = [
        &|round| _ = store.send_with("Steady", &round.to_string(), "KEYS", &round.to_string()),
        &|round| {
            store.timer("timer", LATER - 5 + (round % 10) as Millis);
            store.delay("delay", 1 + u32::from(round % 100 == 0));
            store.prepare("half");
        },
        &|round| {
            if round % 20 == 0 {
                store.change(Change::DeleteTopic("Brief".into()));
                store.create("Brief");
            }
            store.send("Brief", &(round % 20).to_string());
        },
    ];
    let chores: [&(dyn Fn() + Sync); 6] = [
        &|| store.maintain(START).and_then(|()| store.sync()).and_then(|_| store.checkpoint()).unwrap(),
        &|| _ = store.expire(Expiry { max_bytes: Some(16 * FILE_SIZE), ..Expiry::default() }, START).unwrap(),
        &|| _ = store.deliver_due(LATER).unwrap(),
        &|| commit_all(store),
        &|| consume(store, "Steady"),
        &|| consume(store, "Brief"),
    ];
    thread::scope(|scope| {
        for chore in chores {
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    chore();
                    thread::yield_now();
                }
            });
        }
        let producers = producers.map(|produce| scope.spawn(move || (0..ROUNDS).for_each(produce)));
        let results = producers.map(|producer| producer.join());
        is_done.store(true, Ordering::Relaxed);
        assert!(results.iter().all(Result::is_ok));
    });

    fixture.flush();
    fixture.crash();
    commit_all(&fixture);
    fixture.advance_to(START + 4_000_000);
    fixture.always(|store| {
        let ends = ["T", "Steady", "Brief"].map(|topic| store.bounds(topic, 0).end);
        assert_eq!(ends, [3 * ROUNDS, ROUNDS, 20].map(QueueOffset));
        ["Steady", "Brief"].iter().for_each(|topic| consume(store, topic));
    });
}
