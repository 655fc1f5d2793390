//! What goes with an expired file, and what stays.

use sprocket_protocol::QueueOffset;
use sprocket_protocol::bodies::GroupConfig;
use sprocket_state::Change;
use sprocket_store::{Decision, Expiry};

use crate::fixture::{FILE_SIZE, Fixture, START, numbers, query};

#[test]
fn a_file_expires_only_when_all_its_records_are_old() {
    let mut store = Fixture::new();
    store.send_numbers(0..80);
    store.now = START + 1000;
    store.send_numbers(80..160);
    let before = |time| Expiry { stored_before: Some(time), ..Expiry::default() };
    assert_eq!(store.expire(before(START), store.now).unwrap(), 0);
    assert_eq!(store.expire(before(START + 1), store.now).unwrap(), 2);
    let start = store.bounds("T", 0).start.0;
    assert!((1..=80).contains(&start));
    store.always(|store| {
        assert_eq!(store.bodies("T"), numbers(start..160));
        assert!(store.find(query("T", &(start - 1).to_string())).is_empty());
        assert_eq!(store.find(query("T", &start.to_string())).len(), 1);
    });
}

#[test]
fn a_cap_on_size_takes_the_oldest_files_with_their_queue_and_index_files() {
    let store = Fixture::new();
    store.send_numbers(0..200);
    store.checkpoint().unwrap();
    let counts = || ["commitlog", "consumequeue/T/0", "index"].map(|directory| store.names(directory).len());
    let (before, end) = (counts(), store.marks().written);
    store.expire(Expiry { max_bytes: Some(2 * FILE_SIZE), ..Expiry::default() }, START).unwrap();
    store.checkpoint().unwrap();
    assert!((FILE_SIZE..=2 * FILE_SIZE).contains(&(end - store.marks().start)));
    assert!(counts().iter().zip(before).all(|(now, before)| *now < before), "{:?} {before:?}", counts());
    assert_eq!(store.bodies("T"), numbers(store.bounds("T", 0).start.0..200));
}

#[test]
fn a_queue_whose_messages_have_all_expired_keeps_its_offsets() {
    let mut store = Fixture::new();
    store.send_numbers(0..10);
    store.expire_everything();
    store.always(|store| assert_eq!((store.bounds("T", 0).start.0, store.bounds("T", 0).end.0), (10, 10)));
    assert_eq!(store.send("T", "next").queue_offset, QueueOffset(10));
    store.always(|store| assert_eq!(store.bodies("T"), ["next"]));
}

#[test]
fn a_damaged_queue_entry_does_not_expire_its_message() {
    let mut store = Fixture::new();
    store.create("U");
    store.send_numbers(0..80);
    store.send("U", "young");
    store.restart();
    store.overwrite("consumequeue/U/0/00000000000000000000", 0, &[0; 8]);
    assert_eq!(store.expire(Expiry { max_bytes: Some(2 * FILE_SIZE), ..Expiry::default() }, START).unwrap(), 1);
    assert_eq!(store.bodies("U"), ["young"]);
    store.rebuild();
    assert_eq!(store.bodies("U"), ["young"]);
}

#[test]
fn topics_groups_and_offsets_outlive_their_records() {
    let mut store = Fixture::new();
    (0..30).for_each(|number| store.create(&format!("Topic{number}")));
    store.change(Change::PutGroup(GroupConfig::new("G")));
    store.change(Change::Ban { group: "G".into(), topic: "Topic1".into(), banned: true });
    store.commit("G", 7);
    store.expire_everything();
    let expected = store.state().clone();
    assert!(
        expected.topics.len() == 32
            && expected.catalog().is_banned("G", "Topic1")
            && expected.offset("G", "T", 0).is_some()
    );
    store.always(|store| assert_eq!(*store.state(), expected));
}

#[test]
fn delays_timers_and_halves_outlive_their_files() {
    let mut store = Fixture::new();
    store.delay("delay", 2);
    store.timer("timer", START + 5000);
    store.timer("recalled", START + 6000);
    store.prepare("half");
    for come_back in [Fixture::crash, Fixture::rebuild, Fixture::restart] {
        store.expire_everything();
        come_back(&mut store);
    }
    assert!(store.recall("T", START + 6000, "recalled", START).unwrap());
    store.advance_to(START + 4999);
    assert!(store.bodies("T").is_empty());
    store.advance_to(START + 3_600_000);
    assert_eq!(store.bodies("T"), ["timer"]);
    store.advance_to(START + 3_600_001);
    let halves: Vec<_> = store.state().halves.keys().copied().collect();
    halves.into_iter().for_each(|half| assert!(store.settle(half, Decision::Commit)));
    store.always(|store| assert_eq!(store.bodies("T"), ["timer", "delay", "half"]));
}
