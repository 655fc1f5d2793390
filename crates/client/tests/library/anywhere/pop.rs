use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use sprocket_client::{Error, Selector, StartFrom};
use sprocket_protocol::bodies::ConsumeType;
use sprocket_protocol::requests::{CountWaitingPops, GetConsumerConnections, GetConsumerIds, GetRunningInfo};

use crate::fixture::{Fixture, ask, next, prose, stays_quiet, text, until};
use crate::popping::{finish, leave_polling, next_popped, pop_consumer, popped_numbers, until_waiting};

/// Apache keeps leases with timers that count in seconds.
const SHORT_LEASE: Duration = Duration::from_secs(4);

/// `None` on Apache 4.9, where all there is to test is that the consumer says so.
async fn with_pop(queues: i32) -> Option<Fixture> {
    let f = Fixture::new(queues).await;
    if f.is_version_5().await {
        return Some(f);
    }
    let outcome = f.pop_consumer().start().await;
    assert!(matches!(outcome, Err(Error::Unsupported { .. })), "{outcome:?}");
    None
}

fn waiting_pops(f: &Fixture) -> CountWaitingPops<'_> {
    CountWaitingPops { group: &f.group, topic: &f.topic, queue: -1 }
}

#[tokio::test]
async fn a_popped_message_is_as_it_was_sent() {
    let Some(f) = with_pop(2).await else { return };
    let (mut consumer, body) = (f.pop().await, prose(100_000));
    leave_polling(&mut consumer, &f.broker, waiting_pops(&f)).await;
    let receipt = f.producer.send(&f.message(body.clone()).tag("paid")).await.unwrap();
    let delivery = next_popped(&mut consumer).await;
    assert_eq!((delivery.id(), delivery.topic(), delivery.tag()), (&*receipt.id, &*f.topic, Some("paid")));
    assert!(delivery.body() == body);
    delivery.acknowledge().await.unwrap();
    consumer.stop().await.unwrap();
}

#[tokio::test]
async fn more_members_than_queues_each_hold_a_message() {
    let Some(f) = with_pop(1).await else { return };
    f.send_numbers(0..100).await;
    let (mut members, mut held) = ([f.pop().await, f.pop().await, f.pop().await], Vec::new());
    for member in &mut members {
        held.push(next_popped(member).await);
    }
    let mut seen = popped_numbers(&mut members[0], 97).await;
    seen.extend(join_all(held.into_iter().map(finish)).await.into_iter().map(|(number, _)| number));
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..100));
}

#[tokio::test]
async fn a_retry_comes_after_its_delay_and_is_counted() {
    let Some(f) = with_pop(1).await else { return };
    f.send_numbers([7]).await;
    let mut consumer = f.pop().await;
    let mut delivery = next_popped(&mut consumer).await;
    for attempt in 1..=2 {
        assert_eq!((delivery.attempt(), delivery.topic()), (attempt, &*f.topic));
        let began = Instant::now();
        delivery.retry_after(Duration::from_secs(3)).await.unwrap();
        delivery = next_popped(&mut consumer).await;
        assert!(began.elapsed() > Duration::from_millis(2990));
    }
    assert_eq!(finish(delivery).await, (7, 3));
}

#[tokio::test]
async fn what_a_pull_consumer_sent_back_reaches_the_pop_consumer_that_follows_it() {
    let Some(f) = with_pop(1).await else { return };
    f.send_numbers([7]).await;
    let mut pulling = f.consumer().start().await.unwrap();
    let failed = next(&mut pulling).await;
    failed.retry_at_level(3).await.unwrap();
    f.until_committed(1).await;
    pulling.stop().await.unwrap();

    let mut popping = f.pop().await;
    let delivery = next_popped(&mut popping).await;
    assert_eq!(delivery.topic(), f.topic);
    assert_eq!(finish(delivery).await, (7, 2));
}

#[tokio::test]
async fn a_lease_is_renewed_until_its_message_is_acknowledged_or_dropped() {
    let Some(f) = with_pop(1).await else { return };
    f.send_numbers([1]).await;
    let mut consumer = f.pop_consumer().invisible_time(SHORT_LEASE).start().await.unwrap();
    let first = next_popped(&mut consumer).await;
    f.send_numbers([2]).await;
    let second = next_popped(&mut consumer).await;
    stays_quiet(&mut consumer, 10_000).await;

    assert_eq!(finish(first).await, (1, 1));
    drop(second);
    assert_eq!(finish(next_popped(&mut consumer).await).await, (2, 2));
    stays_quiet(&mut consumer, 8000).await;
}

#[tokio::test]
async fn renewal_ends_at_its_limit_and_does_not_shorten_an_extension() {
    let Some(f) = with_pop(1).await else { return };
    f.send_numbers([1]).await;
    let mut consumer = f.pop_consumer().invisible_time(SHORT_LEASE).renew_for(SHORT_LEASE).start().await.unwrap();
    let extended = next_popped(&mut consumer).await;
    extended.extend(Duration::from_hours(1)).await.unwrap();
    f.send_numbers([2]).await;
    let _kept = next_popped(&mut consumer).await;

    assert_eq!(finish(next_popped(&mut consumer).await).await, (2, 2));
    stays_quiet(&mut consumer, 2000).await;
    assert_eq!(finish(extended).await, (1, 1));
}

#[tokio::test]
async fn what_a_cancelled_receive_pops_goes_to_another_member() {
    let Some(f) = with_pop(1).await else { return };
    let mut idle = f.pop().await;
    leave_polling(&mut idle, &f.broker, waiting_pops(&f)).await;
    f.send_numbers([7]).await;
    until_waiting(&f.broker, waiting_pops(&f), 0).await;
    assert_eq!(finish(next_popped(&mut f.pop().await).await).await, (7, 1));
}

#[tokio::test]
async fn a_stop_gives_back_what_was_not_received_and_leaves_the_rest_to_be_settled() {
    let Some(f) = with_pop(1).await else { return };
    f.send_numbers(0..40).await;
    f.stored_form(39).await;
    let (mut first, mut held) = (f.pop().await, Vec::new());
    // By now it pops several at once.
    while held.len() < 11 {
        held.push(next_popped(&mut first).await);
    }
    first.stop().await.unwrap();

    let (mut second, mut seen) = (f.pop().await, join_all(held.into_iter().map(finish)).await);
    while seen.len() < 40 {
        seen.push(finish(next_popped(&mut second).await).await);
    }
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter((0..40).map(|number| (number, 1))));
}

#[tokio::test]
async fn an_ordered_group_gets_a_keys_next_message_only_after_an_acknowledgement() {
    let Some(f) = with_pop(2).await else { return };
    f.send_keyed("k", 0..3).await;
    let ordered = async || f.pop_consumer().ordered().start().await.unwrap();
    let (mut first, mut second) = (ordered().await, ordered().await);
    let delivery = next_popped(&mut first).await;
    stays_quiet(&mut first, 300).await;
    stays_quiet(&mut second, 300).await;
    first.stop().await.unwrap();

    delivery.extend(Duration::from_hours(2)).await.unwrap();
    delivery.retry_after(Duration::from_secs(1)).await.unwrap();
    for expected in [(0, 2), (1, 1), (2, 1)] {
        let delivery = next_popped(&mut second).await;
        delivery.extend(Duration::from_hours(2)).await.unwrap();
        assert_eq!(finish(delivery).await, expected);
    }
}

#[tokio::test]
async fn a_pop_consumer_selects_by_tag_or_by_property() {
    let Some(f) = with_pop(1).await else { return };
    // The first two have the same hash.
    for (number, tag) in ["BB", "Aa", "other", "Aa"].into_iter().enumerate() {
        let message = f.message(number.to_string()).tag(tag).property("n", number.to_string());
        f.producer.send(&message).await.unwrap();
    }
    let member = |group: &str, selector| {
        pop_consumer(&f.name_servers, &format!("{}_{group}", f.group), &f.topic).select(&f.topic, selector).start()
    };
    assert_eq!(popped_numbers(&mut member("tag", Selector::tags(["Aa"])).await.unwrap(), 2).await, [1, 3]);
    assert_eq!(popped_numbers(&mut member("sql", Selector::sql("n > 1")).await.unwrap(), 2).await, [2, 3]);
    assert!(matches!(member("bad", Selector::sql("n >")).await, Err(Error::Refused { .. })));
}

#[tokio::test]
async fn a_new_pop_group_starts_where_it_asks_and_an_old_one_where_it_was() {
    let Some(f) = with_pop(1).await else { return };
    f.send_numbers(0..2).await;
    f.stored_form(1).await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let between = SystemTime::now();
    f.send_numbers([2]).await;
    f.stored_form(2).await;

    let from_last = || f.pop_consumer().start_from(StartFrom::Last).start();
    from_last().await.unwrap().stop().await.unwrap();
    f.send_numbers([3]).await;
    f.stored_form(3).await;
    assert_eq!(popped_numbers(&mut from_last().await.unwrap(), 1).await, [3]);

    let timed = pop_consumer(&f.name_servers, &format!("{}_timed", f.group), &f.topic);
    assert_eq!(popped_numbers(&mut timed.start_from(StartFrom::Time(between)).start().await.unwrap(), 2).await, [2, 3]);
}

#[tokio::test]
async fn a_pop_consumer_waits_for_its_topic() {
    let f = Fixture::new(0).await;
    let mut consumer = f.pop_consumer().start_from(StartFrom::Last).start().await.unwrap();
    f.create_topic(2).await;
    until("the route", async || f.producer.send(&f.message("7")).await.is_ok()).await;
    match f.is_version_5().await {
        true => assert_eq!(popped_numbers(&mut consumer, 1).await, [7]),
        false => stays_quiet(&mut consumer, 2000).await,
    }
}

#[tokio::test]
async fn operators_see_a_pop_member_until_it_stops() {
    let Some(f) = with_pop(1).await else { return };
    let consumer = f.pop().await;
    let request = GetConsumerConnections { group: &f.group };
    let group = f.broker.peer().await.unwrap().call(&request, crate::servers::PATIENCE).await.unwrap();
    assert_eq!((group.consume_type, group.connection_set.len()), (ConsumeType::Pop, 1));
    let request = GetRunningInfo { group: &f.group, client_id: &f.only_member().await, with_stacks: false };
    let info = text(&ask(&f.broker, &request).await.body);
    assert!(info.contains("CONSUME_POP") && info.contains(&f.topic), "{info}");

    consumer.stop().await.unwrap();
    let members = GetConsumerIds { group: &f.group };
    until("the group to be empty", async || ask(&f.broker, &members).await.header.code != 0).await;
}
