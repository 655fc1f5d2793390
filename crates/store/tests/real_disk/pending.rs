//! Delays, timers and transactions.

use sprocket_protocol::QueueOffset;
use sprocket_protocol::names::{ABANDONED_HALF_TOPIC, DECISION_TOPIC};
use sprocket_state::Change;
use sprocket_store::Decision;

use crate::fixture::{Fixture, START, numbers};

#[test]
fn a_delayed_message_arrives_once_and_never_early() {
    let mut store = Fixture::new();
    store.delay("later", 2);
    store.delay("sooner", 1);
    assert_eq!(store.deliver_due(START).unwrap().next_due, Some(START + 1001));
    store.advance_to(START + 1000);
    assert!(store.bodies("T").is_empty());
    store.advance_to(START + 1001);
    store.always(|store| assert_eq!(store.deliver_due(store.now).unwrap().settled, 0));
    assert_eq!(store.bodies("T"), ["sooner"]);
}

#[test]
fn a_damaged_due_time_neither_hurries_a_delayed_message_nor_holds_it_for_ever() {
    for due in [0, i64::MAX] {
        let mut store = Fixture::new();
        store.delay("delayed", 1);
        store.restart();
        store.overwrite("consumequeue/SCHEDULE_TOPIC_XXXX/0/00000000000000000000", 12, &due.to_be_bytes());
        store.advance_to(START + 1000);
        assert!(store.bodies("T").is_empty());
        store.advance_to(START + 1001);
        assert_eq!(store.bodies("T"), ["delayed"]);
    }
}

#[test]
fn timers_arrive_once_in_the_order_that_they_fall_due() {
    let mut store = Fixture::new();
    for step in 0..600 {
        let number = step * 7 % 600;
        store.timer(&number.to_string(), START + 1 + number);
        if step % 130 == 0 {
            store.checkpoint().unwrap();
        }
    }
    assert_eq!(store.deliver_due(START).unwrap().next_due, Some(START + 1));
    store.advance_to(START + 300);
    store.always(|store| assert_eq!(store.deliver_due(store.now).unwrap().settled, 0));
    assert_eq!(store.bodies("T"), numbers(0..300));
    store.advance_to(START + 600);
    assert_eq!((store.bodies("T"), store.deliver_due(store.now).unwrap().next_due), (numbers(0..600), None));
}

#[test]
fn a_timer_due_before_one_already_delivered_still_arrives() {
    let mut store = Fixture::new();
    store.timer("first", START + 100);
    store.timer("last", START + 900);
    store.checkpoint().unwrap();
    store.advance_to(START + 100);
    store.timer("overdue", START + 50);
    store.restart();
    store.advance_to(START + 100);
    assert_eq!(store.bodies("T"), ["first", "overdue"]);
}

#[test]
fn a_recalled_timer_never_arrives_and_its_neighbour_does() {
    let mut store = Fixture::new();
    ["Aa", "BB"].iter().for_each(|key| store.timer(key, START + 100));
    store.checkpoint().unwrap();
    assert!(!store.recall("Other", START + 100, "Aa", START).unwrap());
    assert!(store.recall("T", START + 100, "Aa", START).unwrap());
    store.flush();
    store.always(|store| assert!(!store.recall("T", START + 100, "Aa", START).unwrap()));
    store.advance_to(START + 100);
    assert_eq!(store.bodies("T"), ["BB"]);
}

#[test]
fn the_first_decision_is_final_across_a_restart() {
    let mut store = Fixture::new();
    let halves = ["committed", "rolled back", "abandoned"].map(|body| store.prepare(body));
    let fetched = store.half(halves[1]).unwrap().unwrap();
    for (half, decision) in halves.into_iter().zip([Decision::Commit, Decision::Rollback, Decision::Abandon]) {
        assert!(store.settle(half, decision));
    }
    store.always(|store| {
        assert!(halves.iter().all(|half| !store.settle(*half, Decision::Commit)));
        assert!(!store.decide(&fetched, Decision::Commit, START).unwrap());
        assert_eq!(store.bodies("T"), ["committed"]);
        assert_eq!(store.bodies(ABANDONED_HALF_TOPIC), ["abandoned"]);
        assert_eq!(store.bodies(DECISION_TOPIC), numbers(0..3));
    });
}

#[test]
fn checks_on_a_transaction_are_counted_across_restarts_and_expiry() {
    let mut store = Fixture::new();
    let half = store.prepare("half");
    (0..2).for_each(|_| store.change(Change::HalfChecked(half)));
    store.expire_everything();
    store.always(|store| assert_eq!(store.state().halves.get(&QueueOffset(1)).unwrap().checks, 2));
}

#[test]
fn pending_work_of_a_deleted_topic_does_not_reach_its_successor() {
    let mut store = Fixture::new();
    store.delay("delay", 1);
    store.timer("timer", START + 100);
    let half = store.prepare("half");
    store.change(Change::DeleteTopic("T".into()));
    store.create("T");
    store.advance_to(START + 5000);
    assert!(store.settle(half, Decision::Commit));
    assert_eq!((store.bodies("T").len(), store.deliver_due(store.now).unwrap().next_due), (0, None));
}

#[test]
fn a_timer_is_recalled_from_among_many_that_are_due_at_once_with_or_without_the_key_index() {
    for index_keys in [true, false] {
        let mut store = Fixture::with(|config| {
            (config.index_keys, config.log_file_size, config.geometry.index_entries) = (index_keys, 1 << 20, 1000);
        });
        let due = store.now + 5000;
        let ids: Vec<_> = (0..300).chain([7, 299]).map(|number| number.to_string()).collect();
        ids[..280].iter().for_each(|id| store.timer(id, due));
        store.checkpoint().unwrap();
        assert_eq!(store.count_timers().unwrap(), (280, Some(due)));
        ids[280..].iter().for_each(|id| store.timer(id, due));

        let recall = |topic, id| store.recall(topic, due, id, store.now).unwrap();
        assert_eq!(["7", "250", "299", "250", "300"].map(|id| recall("T", id)), [true, true, true, false, false]);
        assert!(!recall("Other", "260"));
        assert_eq!(store.count_timers().unwrap(), (297, Some(due)));

        store.advance_to(due + 1);
        let kept: Vec<_> = ids.iter().filter(|id| !["7", "250", "299"].contains(&id.as_str())).cloned().collect();
        assert_eq!(store.bodies("T"), kept);
        store.timer("late", due + 9000);
        assert_eq!(store.count_timers().unwrap(), (1, Some(due + 9000)));
    }
}
