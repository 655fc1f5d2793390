use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sprocket_client::{ConsumerBuilder, Error, Received, StartFrom};
use sprocket_protocol::bodies::{LockedQueues, MessageQueue, QueueClaim};
use sprocket_protocol::requests::{LockQueues, UnlockQueues, UpdateConsumerOffset};
use tokio::sync::oneshot;

use crate::fixture::{Fixture, ask, next, number, numbers, producer, soon, stays_quiet, text, until};

#[tokio::test]
async fn members_share_the_queues_and_take_over_from_one_that_leaves() {
    let f = Fixture::new(4).await;
    let (mut first, mut second) = (f.consume().await, f.consume().await);
    until("two queues each", async || first.queues().len() == 2 && second.queues().len() == 2).await;
    f.send_numbers(0..20).await;
    let mut all = [numbers(&mut first, 10).await, numbers(&mut second, 10).await].concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..20));

    first.stop().await.unwrap();
    f.send_numbers(20..28).await;
    assert_eq!(numbers(&mut second, 8).await, Vec::from_iter(20..28));
}

#[tokio::test]
async fn a_member_hears_of_a_newcomer_before_its_own_next_look() {
    // A settled member looks every 10 s. A busy machine can stall any one try for that long.
    until("a try that is in time", async || {
        let (f, began) = (Fixture::new(2).await, Instant::now());
        let first = f.consume().await;
        tokio::time::sleep(Duration::from_millis(2500)).await;
        let _second = f.consume().await;
        until("a queue to be given up", async || first.queues().len() == 1).await;
        began.elapsed() < Duration::from_secs(10)
    })
    .await;
}

#[tokio::test]
async fn new_queues_are_read_from_their_beginning() {
    let f = Fixture::new(1).await;
    let mut consumer = f.consumer().start_from(StartFrom::Last).start().await.unwrap();
    let producer = producer(&f.name_servers).route_refresh(Duration::from_millis(50)).build().unwrap();
    assert_eq!(producer.queues(&f.topic).await.unwrap().len(), 1);
    f.create_topic(2).await;
    until("the new route", async || producer.queues(&f.topic).await.unwrap().len() == 2).await;
    producer.send_to(&producer.queues(&f.topic).await.unwrap()[1], &f.message("1")).await.unwrap();
    assert_eq!(number(next(&mut consumer).await), 1);
}

#[tokio::test]
async fn every_broadcast_member_gets_everything_and_retries_alone() {
    let f = Fixture::new(2).await;
    let mut first = f.consumer().broadcast().start().await.unwrap();
    let mut second = f.consumer().broadcast().start().await.unwrap();
    f.send_numbers(0..6).await;
    next(&mut first).await.retry().await.unwrap();
    assert_eq!(numbers(&mut first, 6).await, Vec::from_iter(0..6));
    assert_eq!(numbers(&mut second, 6).await, Vec::from_iter(0..6));
    stays_quiet(&mut second, 100).await;
}

#[tokio::test]
async fn an_ordered_queue_changes_hands_only_once_its_message_is_done_with() {
    let f = Fixture::new(2).await;
    f.send_numbers(0..4).await;
    let mut first = f.consumer().ordered().start().await.unwrap();
    let in_hand = [next(&mut first).await, next(&mut first).await];
    stays_quiet(&mut first, 100).await;

    let mut second = f.consumer().ordered().start().await.unwrap();
    until("a queue to be given up", async || first.queues().len() == 1).await;
    stays_quiet(&mut second, 1500).await;
    assert_eq!(in_hand.map(number).into_iter().sum::<u32>(), 1);
    assert_eq!(number(next(&mut first).await) + number(next(&mut second).await), 2 + 3);
}

#[tokio::test]
async fn an_ordered_consumer_that_loses_its_lock_resumes_where_the_other_holder_got_to() {
    let f = Fixture::new(1).await;
    f.send_numbers(0..6).await;
    let mut consumer = f.consumer().ordered().start().await.unwrap();
    numbers(&mut consumer, 1).await;
    f.until_committed(1).await;

    let queue = MessageQueue { broker_name: f.broker_name.clone(), queue_id: 0, topic: f.topic.as_str().into() };
    let claim =
        |client_id| QueueClaim { client_id, consumer_group: f.group.as_str().into(), mq_set: vec![queue.clone()] };
    until("the lock to be taken away", async || {
        ask(&f.broker, &UnlockQueues { claim: claim(f.only_member().await) }).await;
        let locked = ask(&f.broker, &LockQueues { claim: claim("other".into()) }).await;
        !locked.success::<LockedQueues>().unwrap().queues.is_empty()
    })
    .await;
    until("the consumer to let go", async || consumer.queues().is_empty()).await;
    stays_quiet(&mut consumer, 100).await;

    ask(&f.broker, &UpdateConsumerOffset { group: &f.group, topic: &f.topic, queue: 0, offset: 4 }).await;
    ask(&f.broker, &UnlockQueues { claim: claim("other".into()) }).await;
    assert_eq!(number(next(&mut consumer).await), 4);
}

/// Members come and go on several threads, while eight keys each count to a hundred. Returns each key's numbers as
/// they were handled.
async fn churn(f: &Fixture, builder: ConsumerBuilder) -> BTreeMap<String, Vec<u32>> {
    let handled = Arc::new(Mutex::new(BTreeMap::<String, Vec<u32>>::new()));
    let threads = tokio::runtime::Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap();
    let join = || {
        let (builder, handled, (stop, stopped)) = (builder.clone(), handled.clone(), oneshot::channel::<()>());
        let handler = move |message: Received| {
            let handled = handled.clone();
            async move {
                tokio::time::sleep(Duration::from_millis(message.offset() % 7)).await;
                let (key, number) = (message.tag().unwrap().to_owned(), text(message.body()).parse().unwrap());
                handled.lock().entry(key).or_default().push(number);
                Ok::<(), Error>(())
            }
        };
        (stop, threads.spawn(async move { builder.start().await?.handle(8, handler, stopped).await }))
    };
    let distinct = || handled.lock().values().map(|numbers| BTreeSet::from_iter(numbers).len()).sum::<usize>();
    let mut members = vec![join()];
    for round in 0..5 {
        members.push(join());
        for (number, key) in (round * 20..round * 20 + 20).flat_map(|number| (0..8).map(move |key| (number, key))) {
            let message = f.message(number.to_string()).tag(key.to_string()).ordering_key(key.to_string());
            f.producer.send(&message).await.unwrap();
        }
        until("half of the round", async || distinct() >= round * 160 + 80).await;
        if round % 2 == 1 {
            let (stop, member) = members.remove(0);
            drop(stop);
            soon(member).await.unwrap().unwrap();
        }
    }
    until("every message", async || distinct() == 800).await;
    threads.shutdown_background();
    handled.lock().clone()
}

#[tokio::test]
async fn nothing_is_lost_while_members_come_and_go() {
    let f = Fixture::new(8).await;
    for numbers in churn(&f, f.consumer()).await.into_values() {
        assert_eq!(BTreeSet::from_iter(numbers), BTreeSet::from_iter(0..100));
    }
}

#[tokio::test]
async fn nothing_is_repeated_or_out_of_order_while_ordered_members_come_and_go() {
    let f = Fixture::new(8).await;
    for numbers in churn(&f, f.consumer().ordered()).await.into_values() {
        assert_eq!(numbers, Vec::from_iter(0..100));
    }
}
