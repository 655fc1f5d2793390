//! Leases, with a clock that the test moves. The crash simulation has the faults.

use sprocket_protocol::bodies::FeatureLevel;
use sprocket_protocol::names::dead_letter_topic;
use sprocket_protocol::properties::{PropertiesBuf, RETRY_TOPIC, SHARDING_KEY};
use sprocket_protocol::record::{Message, Record};
use sprocket_protocol::{Millis, Name, QueueOffset};
use sprocket_state::{Change, CommittedOffsets, MAX_LOOK_AHEAD, ReceiptStatus};
use sprocket_store::{Expiry, LeaseReceipt, Pop, QueueChoice, ReadTier, Shortfall, StoreRole};

use crate::fixture::{Fixture, numbers, pull, text};

const MINUTE: Millis = 60_000;
const NONE: [&str; 0] = [];

#[derive(Default)]
struct Got {
    bodies: Vec<String>,
    redeliveries: Vec<u16>,
    receipts: Vec<LeaseReceipt>,
}

/// Group `G` takes up to `count` messages of `T` for a minute.
fn pop_with(store: &Fixture, count: usize, adjust: impl Fn(&mut Pop<'_>)) -> Got {
    let (group, topic) = (Name::from("G"), Name::from("T"));
    let mut pop = Pop {
        group: &group,
        topic: &topic,
        queues: QueueChoice::Any(0),
        is_ordered: false,
        starts_at_first: true,
        max_messages: count,
        max_bytes: 1 << 20,
        filter: None,
        invisible_for: Some(MINUTE),
        max_pending: 1 << 20,
        max_redeliveries: None,
        repeated: &[],
    };
    adjust(&mut pop);
    loop {
        let popped = store.pop(&pop, ReadTier::Disk, store.now, &mut |_| true).unwrap();
        store.flush();
        match popped.shortfall {
            Some(Shortfall::Failed(error)) => panic!("{error}"),
            Some(Shortfall::LacksDeadLetterTopic) => store.create(&dead_letter_topic("G")),
            Some(Shortfall::Unfinished) if popped.messages.is_empty() => {}
            _ => {
                return Got {
                    bodies: popped.messages.iter().map(|it| text(&Record::parse(&it.record).unwrap())).collect(),
                    redeliveries: popped.messages.iter().map(|it| it.redeliveries).collect(),
                    receipts: popped.receipts(&group).collect(),
                };
            }
        }
    }
}

fn pop(store: &Fixture, count: usize) -> Got {
    pop_with(store, count, |_| {})
}

fn pop_in_order(store: &Fixture, count: usize) -> Got {
    pop_with(store, count, |pop| pop.is_ordered = true)
}

fn peek(store: &Fixture) -> Vec<String> {
    pop_with(store, 32, |pop| pop.invisible_for = None).bodies
}

/// Whether each receipt was valid.
fn ack(store: &Fixture, receipts: &[LeaseReceipt]) -> Vec<bool> {
    let statuses = store.acknowledge(receipts, store.now).unwrap();
    store.flush();
    statuses.iter().map(|status| matches!(status, ReceiptStatus::Valid(_))).collect()
}

fn offset(store: &Fixture) -> u64 {
    store.state().offset("G", "T", 0).unwrap().0
}

fn pending(store: &Fixture) -> u64 {
    store.state().leases.pending()
}

fn wait(store: &mut Fixture, time: Millis) {
    store.advance_to(store.now + time);
}

fn reset(store: &Fixture, offset: u64) {
    let queues = [(0, QueueOffset(offset))].into();
    store.change(Change::Reset(vec![CommittedOffsets { group: "G".into(), topic: "T".into(), queues }]));
}

fn with_messages(count: u64) -> Fixture {
    let store = Fixture::new();
    store.send_numbers(0..count);
    store
}

#[test]
fn what_is_not_acknowledged_comes_again_from_where_it_lies_and_not_early() {
    let mut store = with_messages(5);
    let first = pop(&store, 4);
    assert_eq!(ack(&store, &[first.receipts[0].clone(), first.receipts[2].clone()]), [true, true]);
    wait(&mut store, MINUTE);
    store.always(|store| assert_eq!((peek(store), offset(store)), (numbers(4..5), 1)));

    wait(&mut store, 1);
    let second = pop(&store, 32);
    assert_eq!((second.bodies, second.redeliveries), (vec!["1".into(), "3".into(), "4".into()], vec![1, 1, 0]));
    assert_eq!(store.bodies("T"), numbers(0..5));
    store.crash();
    assert_eq!(ack(&store, &first.receipts), [false; 4]);
    assert_eq!(ack(&store, &second.receipts), [true; 3]);
    store.always(|store| assert_eq!((pending(store), offset(store)), (0, 5)));
}

#[test]
fn a_message_never_has_the_same_receipt_twice_even_within_a_millisecond() {
    let store = with_messages(1);
    let receipts = [(); 3].map(|()| pop_with(&store, 1, |pop| pop.invisible_for = Some(0)).receipts.remove(0));
    assert_eq!(receipts.map(|receipt| ack(&store, &[receipt])[0]), [false, false, true]);
}

#[test]
fn an_extension_replaces_the_receipt_and_a_suspended_delivery_does_not_count() {
    let mut store = with_messages(1);
    for (is_suspended, redeliveries) in [(true, 0), (false, 1), (true, 1)] {
        let receipt = pop(&store, 1).receipts.remove(0);
        store.extend(&receipt, 2 * MINUTE, is_suspended, store.now).unwrap().unwrap();
        assert_eq!(store.extend(&receipt, 0, false, store.now).unwrap(), None);
        wait(&mut store, 2 * MINUTE);
        assert_eq!(peek(&store), NONE);
        wait(&mut store, 1);
        assert_eq!(pop_with(&store, 1, |pop| pop.invisible_for = None).redeliveries, [redeliveries]);
    }
}

#[test]
fn a_renewal_keeps_the_receipt_that_the_consumer_has() {
    let mut store = with_messages(1);
    let receipts = pop(&store, 1).receipts;
    for _ in 0..3 {
        wait(&mut store, MINUTE / 2);
        store.renew(&receipts[0], MINUTE, store.now).unwrap().unwrap();
    }
    wait(&mut store, MINUTE);
    store.always(|store| assert_eq!(peek(store), NONE));
    assert_eq!(ack(&store, &receipts), [true]);
    assert_eq!(store.renew(&receipts[0], MINUTE, store.now).unwrap(), None);
}

#[test]
fn a_lease_is_neither_stretched_nor_cut_short_by_setting_the_clock() {
    for step in [-100 * MINUTE, 100 * MINUTE] {
        let mut store = with_messages(1);
        pop(&store, 1);
        store.step_clock(step);
        wait(&mut store, MINUTE);
        store.always(|store| assert_eq!(peek(store), NONE, "after a step of {step}"));
        wait(&mut store, 1);
        assert_eq!(pop(&store, 1).bodies, ["0"], "after a step of {step}");
    }
}

#[test]
fn pending_messages_outlive_their_files_with_their_receipts() {
    let mut store = with_messages(4);
    let first = pop(&store, 3);
    for come_back in [Fixture::crash, Fixture::rebuild, Fixture::restart] {
        store.expire_everything();
        come_back(&mut store);
    }
    assert_eq!((peek(&store), ack(&store, &first.receipts[1..2])), (vec![], vec![true]));
    wait(&mut store, MINUTE + 1);
    let second = pop(&store, 32);
    assert_eq!(second.bodies, ["0", "2"]);
    assert_eq!(ack(&store, &second.receipts), [true; 2]);
    store.always(|store| assert_eq!(store.state().leases.pending(), 0));
}

#[test]
fn a_cut_that_was_planned_before_the_first_pop_takes_no_leased_message() {
    let mut store = Fixture::with(|config| config.max_feature_level = FeatureLevel::FIRST);
    store.send_numbers(0..80);
    (store.config.max_feature_level, store.config.role) = (FeatureLevel::NEWEST, StoreRole::Candidate);
    store.restart();
    store.lead(Some(1), store.now).unwrap();
    store.flush();
    let expire = |store: &Fixture| store.expire(Expiry { max_bytes: Some(0), ..Expiry::default() }, store.now).unwrap();
    assert_eq!(expire(&store), 0);
    store.raise_feature_level(FeatureLevel::NEWEST, store.now).unwrap();
    assert_eq!(pop(&store, 1).bodies, ["0"]);
    assert_eq!(expire(&store), 0);
    store.flush();
    assert!(expire(&store) > 0);
    wait(&mut store, MINUTE + 1);
    assert_eq!(pop(&store, 1).bodies, ["0"]);
}

#[test]
fn a_message_becomes_a_dead_letter_once_and_holds_up_no_other() {
    let mut store = with_messages(1);
    let pop = |store: &Fixture| pop_with(store, 1, |pop| pop.max_redeliveries = Some(2)).bodies;
    for _ in 0..3 {
        assert_eq!(pop(&store), ["0"]);
        wait(&mut store, MINUTE + 1);
    }
    store.send_numbers(1..2);
    assert_eq!(pop(&store), ["1"]);
    store.always(|store| assert_eq!((store.bodies("%DLQ%G"), offset(store)), (numbers(0..1), 1)));
    let found = store.read(&pull("%DLQ%G", 0), ReadTier::Disk).unwrap().unwrap();
    let letter = Record::parse(&found.records[0]).unwrap().message;
    assert_eq!((letter.reconsume_times, letter.properties.get(RETRY_TOPIC)), (3, Some("T")));
}

#[test]
fn a_group_goes_from_pull_to_pop_and_back_without_a_gap() {
    let store = with_messages(8);
    store.commit("G", 2);
    let got = pop(&store, 4);
    assert_eq!(got.bodies, numbers(2..6));
    ack(&store, &[got.receipts[0].clone(), got.receipts[3].clone()]);
    // The last commit of a pull consumer may come late.
    store.commit("G", 2);
    assert_eq!((offset(&store), peek(&store)), (3, numbers(6..8)));
    store.commit("G", 7);
    assert_eq!((offset(&store), pending(&store), peek(&store)), (7, 0, numbers(7..8)));
}

#[test]
fn a_late_commit_undoes_no_ack_even_with_nothing_pending() {
    let mut store = with_messages(8);
    store.commit("G", 2);
    ack(&store, &pop(&store, 4).receipts);
    store.commit("G", 2);
    store.always(|store| assert_eq!(offset(store), 6));
    // Once the group has gone on by pull, it can seek back as ever.
    [7, 1].into_iter().for_each(|offset| store.commit("G", offset));
    assert_eq!(offset(&store), 1);
}

#[test]
fn a_poison_message_does_not_take_those_behind_it_to_the_dead_letters() {
    let mut store = Fixture::new();
    ["poison", "next"].iter().for_each(|body| _ = store.send_with("T", body, SHARDING_KEY, "k"));
    let pop = |store: &Fixture| pop_with(store, 32, |pop| (pop.is_ordered, pop.max_redeliveries) = (true, Some(2)));
    for _ in 0..3 {
        let got = pop(&store);
        assert_eq!(got.bodies, ["poison", "next"]);
        store.extend(&got.receipts[1], MINUTE, false, store.now).unwrap().unwrap();
        wait(&mut store, MINUTE + 1);
    }
    assert_eq!((pop(&store).bodies, store.bodies("%DLQ%G")), (vec!["next".into()], vec!["poison".into()]));
}

#[test]
fn a_message_that_retention_has_yet_to_copy_is_beyond_pull_once_a_later_one_is_copied() {
    let store = with_messages(2);
    pop(&store, 1);
    store.change(Change::Expiring(store.marks().written));
    pop(&store, 1);
    let mut beyond = Vec::new();
    store.each_beyond_pull(|_, _| true, |pending| beyond.push((pending.offset.0, pending.copy.is_some())));
    assert_eq!((offset(&store), beyond), (2, vec![(0, false), (1, true)]));
}

#[test]
fn a_reset_ends_the_leases_and_their_receipts() {
    let mut store = with_messages(4);
    let before = pop(&store, 3);
    reset(&store, 1);
    wait(&mut store, 1);
    let after = pop(&store, 32);
    assert_eq!((after.bodies, after.redeliveries), (numbers(1..4), vec![0; 3]));
    assert_eq!(ack(&store, &before.receipts), [false; 3]);
}

#[test]
fn leases_go_with_their_group_or_topic() {
    for change in [Change::DeleteTopic("T".into()), Change::DeleteGroup { group: "G".into(), with_offsets: true }] {
        let mut store = with_messages(2);
        let got = pop(&store, 2);
        store.change(change);
        store.always(|store| {
            assert_eq!(store.state().leases.queues().count(), 0);
            assert_eq!(pending(store), 0);
        });
        assert_eq!(ack(&store, &got.receipts), [false; 2]);
    }
}

#[test]
fn a_stuck_message_holds_back_only_its_own_message_group() {
    let mut store = Fixture::new();
    ["a1", "a2", "b1", "a3", "b2"].iter().for_each(|body| _ = store.send_with("T", body, SHARDING_KEY, &body[..1]));
    assert_eq!(pop_in_order(&store, 1).bodies, ["a1"]);
    for expected in ["b1", "b2"] {
        let got = pop_in_order(&store, 1);
        assert_eq!((got.bodies, pop_in_order(&store, 32).bodies), (vec![expected.into()], vec![]));
        ack(&store, &got.receipts);
    }
    store.expire_everything();
    store.rebuild();
    wait(&mut store, MINUTE + 1);
    let got = pop_in_order(&store, 32);
    assert_eq!((got.bodies, got.redeliveries), (["a1", "a2", "a3"].map(Into::into).to_vec(), vec![1, 0, 0]));
}

#[test]
fn messages_without_a_message_group_keep_the_order_of_the_whole_queue() {
    let store = with_messages(2);
    store.send_with("T", "keyed", SHARDING_KEY, "k");
    let first = pop_in_order(&store, 1);
    assert_eq!(pop_in_order(&store, 32).bodies, NONE);
    ack(&store, &first.receipts);
    assert_eq!(pop_in_order(&store, 32).bodies, ["1", "keyed"]);
}

#[test]
fn an_ordered_pop_looks_only_so_far_past_a_stuck_message() {
    let store =
        Fixture::with(|config| (config.log_file_size, config.geometry.entries_per_queue_file) = (1 << 24, 1 << 17));
    let key = PropertiesBuf::default().with(SHARDING_KEY, "stuck");
    let message = Message { properties: key.view(), ..Message::new("T", b"x") };
    let mut sequencer = store.sequencer(store.now).unwrap();
    (0..MAX_LOOK_AHEAD + 2).for_each(|_| _ = sequencer.append(&message).unwrap());
    drop(sequencer);
    store.send_with("T", "beyond", SHARDING_KEY, "other");
    assert_eq!((pop_in_order(&store, 1).bodies, pop_in_order(&store, 1).bodies), (vec!["x".into()], vec![]));
    assert_eq!(store.state().leases.pending(), MAX_LOOK_AHEAD + 1);
}
