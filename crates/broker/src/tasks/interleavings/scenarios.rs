//! What the threads do at the same time, and what must hold afterwards.

use shuttle::thread::{JoinHandle, spawn};
use sprocket_protocol::bodies::GroupConfig;
use sprocket_protocol::record::Message;
use sprocket_settings::FlushDiskType::{self, AsyncFlush, SyncFlush};

use super::rig::{CONNECTION, Client, Rig, THREADS, TOPIC};
use crate::{PullStatus, Verdict, clock, parse_attribute_changes};

pub(super) const SCENARIOS: [(&str, fn()); 11] = [
    ("commit under ASYNC_FLUSH", || commit(AsyncFlush)),
    ("commit under SYNC_FLUSH", || commit(SyncFlush)),
    ("long polls", long_polls),
    ("waiting pops", || pops(false)),
    ("waiting pops in order", || pops(true)),
    ("a change from the blocking pool", change),
    ("a delivery while the store is quiesced", delivery),
    ("a truncation", truncation),
    ("a clean stop", stop),
    ("changes to one group's attributes", attributes),
    ("a topic that is deleted and made again", recreation),
];

const DELAYED: &str = "DELAY\u{1}1\u{2}";

fn on_each_thread<T: Send + 'static>(rig: &Rig, work: fn(&Client, usize) -> T) -> Vec<JoinHandle<T>> {
    let start = |thread| {
        let client = rig.client.clone();
        spawn(move || work(&client, thread))
    };
    (0..THREADS).map(start).collect()
}

fn joined<T>(threads: Vec<JoinHandle<T>>) -> impl Iterator<Item = T> {
    threads.into_iter().map(|thread| thread.join().unwrap())
}

/// Every send is committed, and each thread's lie in the log in their order, staged or not.
fn commit(flush: FlushDiskType) {
    let rig = Rig::start(flush);
    let senders = on_each_thread(&rig, |client, thread| {
        let answers = ["", DELAYED, ""].map(|properties| client.send(thread, &thread.to_string(), properties));
        let answers = answers.map(|answer| answer.recv().unwrap().unwrap());
        assert!(answers.iter().all(|(_, verdict)| *verdict == Verdict::Committed));
        assert!(answers.is_sorted_by_key(|(offset, _)| *offset));
        [0, 2].map(|plain| (answers[plain].0, thread.to_string()))
    });
    let mut acknowledged = Vec::from_iter(joined(senders).flatten());
    acknowledged.sort();
    assert_eq!(rig.client.queue(), acknowledged);
    rig.stop();
}

/// One message wakes the polls of all threads, whether they came before it, after it or meanwhile.
fn long_polls() {
    let rig = Rig::start(SyncFlush);
    let polls = on_each_thread(&rig, |client, thread| client.poll(thread).recv().unwrap().unwrap().status);
    rig.client.send(1, "a", "").recv().unwrap().unwrap();
    assert!(joined(polls).all(|status| status == PullStatus::Found));
    rig.stop();
}

/// Each message goes to one pop. In order, it is the ack before it that wakes that pop.
fn pops(is_ordered: bool) {
    let rig = Rig::start(SyncFlush);
    // A group's first pop would go to the blocking pool.
    rig.client.broker.offsets.update("readers", TOPIC, 0, 0, &CONNECTION).unwrap();
    rig.client.broker.offsets.flush().unwrap();
    let pops = match is_ordered {
        true => on_each_thread(&rig, |client, thread| client.pop_and_ack(thread, true)),
        false => on_each_thread(&rig, |client, thread| client.pop_and_ack(thread, false)),
    };
    ["a", "b", "c"].map(|body| rig.client.send(1, body, "")).iter().for_each(|answer| drop(answer.recv().unwrap()));
    let mut offsets = Vec::from_iter(joined(pops).map(|offset| offset.0));
    offsets.sort_unstable();
    assert_eq!(offsets, [0, 1, 2]);
    rig.stop();
}

/// It gets its verdict even if a checkpoint's sync comes before that of the `sync` thread.
fn change() {
    let rig = Rig::start(SyncFlush);
    let changes = on_each_thread(&rig, |client, thread| {
        client.broker.topics.ensure(&format!("topic{thread}"), 1).unwrap();
        client.await_verdict(thread)
    });
    rig.client.broker.store.sync().unwrap();
    assert!(joined(changes).all(|verdict| verdict == Verdict::Committed));
    rig.stop();
}

/// A message that nobody waits for is written, and wakes its poll, although threads skip their turns meanwhile.
fn delivery() {
    let rig = Rig::start(AsyncFlush);
    let (broker, poll) = (rig.client.broker.clone(), rig.client.poll(2));
    let replication = spawn(move || broker.exclusively(|| ()));
    let (broker, share) = (&rig.client.broker, rig.client.broker.quiesce.share());
    broker.store.sequencer(clock::now()).unwrap().append(&Message::new(TOPIC, b"due")).unwrap();
    broker.retention.appender.wake_commit_task();
    drop(share);
    assert_eq!(poll.recv().unwrap().unwrap().status, PullStatus::Found);
    replication.join().unwrap();
    rig.stop();
}

/// Every send is answered, and none that is acknowledged is cut off or judged by the records that took its place.
fn truncation() {
    let rig = Rig::start(SyncFlush);
    assert_eq!(rig.client.await_verdict(0), Verdict::Committed);
    let senders = on_each_thread(&rig, |client, thread| {
        let send = |body: String| match client.send(thread, &body, "").recv().unwrap() {
            Ok((offset, Verdict::Committed)) => Some((offset, body)),
            _ => None,
        };
        ["a", "b"].map(|body| send(format!("{body}{thread}")))
    });
    rig.client.truncate();
    let acknowledged = Vec::from_iter(joined(senders).flatten().flatten());
    assert_eq!(rig.client.await_verdict(0), Verdict::Committed);
    let queue = rig.client.queue();
    assert!(acknowledged.iter().all(|message| queue.contains(message)), "{acknowledged:?} but {queue:?}");
    rig.stop();
}

/// Every send is answered before the connections close, and whatever got into the log is acknowledged.
fn stop() {
    let rig = Rig::start(SyncFlush);
    let (client, senders) = (rig.client.clone(), on_each_thread(&rig, |client, thread| client.send(thread, "a", "")));
    rig.stop();
    let answers = joined(senders).filter_map(|answer| answer.try_recv().unwrap().ok());
    let acknowledged = answers.filter(|(_, verdict)| *verdict == Verdict::Committed).count();
    assert_eq!(acknowledged as u64, client.broker.store.bounds(TOPIC, 0).end.0);
}

/// None undoes another.
fn attributes() {
    let rig = Rig::start(AsyncFlush);
    let operators = on_each_thread(&rig, |client, thread| {
        let attributes = parse_attribute_changes(&format!("+key{thread}=value")).unwrap();
        client.broker.groups.put_all(vec![GroupConfig { attributes, ..GroupConfig::new("readers") }]).unwrap();
    });
    joined(operators).for_each(drop);
    assert_eq!(rig.client.broker.groups.find("readers").unwrap().attributes.len(), THREADS);
    rig.stop();
}

/// The new topic does not inherit an offset that was committed to the old one, but not yet appended.
fn recreation() {
    let rig = Rig::start(AsyncFlush);
    rig.client.broker.offsets.update("readers", TOPIC, 0, 7, &CONNECTION).unwrap();
    let threads = on_each_thread(&rig, |Client { broker, .. }, thread| match thread {
        0 => _ = broker.admin.delete_topics(&[TOPIC.into()].into()).unwrap(),
        _ => broker.topics.ensure(TOPIC, 1).and_then(|_| broker.offsets.flush()).unwrap(),
    });
    joined(threads).for_each(drop);
    rig.client.broker.offsets.flush().unwrap();
    assert_eq!(rig.client.broker.store.state().offset("readers", TOPIC, 0), None);
    rig.stop();
}
