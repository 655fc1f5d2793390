use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use sprocket_client::{Error, Received, Selector};
use sprocket_protocol::requests::SendMessage;
use tokio::sync::{Notify, Semaphore};

use crate::fixture::{Fixture, ask, committed, consumer, next, number, numbers, soon, stays_quiet, until};

#[tokio::test]
async fn a_commit_never_passes_an_unacknowledged_message() {
    let f = Fixture::new(1).await;
    f.send_numbers(0..10).await;
    let mut consumer = f.consume().await;
    numbers(&mut consumer, 3).await;
    let open = next(&mut consumer).await;
    numbers(&mut consumer, 6).await;
    f.until_committed(3).await;
    consumer.stop().await.unwrap();
    assert_eq!(f.committed().await, 3);
    drop(open);
    assert_eq!(numbers(&mut f.consume().await, 7).await, Vec::from_iter(3..10));
}

#[tokio::test]
async fn stopping_commits_exactly_what_was_acknowledged() {
    let f = Fixture::new(4).await;
    f.send_numbers(0..100).await;
    let mut seen = Vec::new();
    for count in [7, 1, 92] {
        let mut consumer = f.consume().await;
        seen.extend(numbers(&mut consumer, count).await);
        consumer.stop().await.unwrap();
        assert_eq!(f.committed().await, seen.len() as u64);
    }
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..100));
}

#[tokio::test]
async fn a_consumer_that_is_dropped_commits_too() {
    let f = Fixture::new(1).await;
    f.send_numbers(0..5).await;
    let stream = f.consume().await.take(3).map_ok(number);
    assert_eq!(soon(stream.try_collect::<Vec<_>>()).await.unwrap(), [0, 1, 2]);
    f.until_committed(3).await;
}

#[tokio::test]
async fn cancelling_a_receive_or_dropping_a_delivery_loses_nothing() {
    let f = Fixture::new(2).await;
    let (mut consumer, mut seen, mut turn) = (f.consume().await, Vec::new(), 0);
    let receive = until("every message", async || {
        while let Some(delivery) = consumer.receive().now_or_never() {
            turn += 1;
            seen.extend((turn % 3 > 0).then(|| number(delivery.unwrap())));
        }
        seen.len() == 30
    });
    tokio::join!(f.send_numbers(0..30), receive);
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..30));
}

#[tokio::test]
async fn prefetch_bounds_what_is_unacknowledged() {
    let f = Fixture::new(1).await;
    f.send_numbers(0..200).await;
    let mut consumer = f.consumer().prefetch(5).start().await.unwrap();
    let mut held = soon(consumer.by_ref().take(5).try_collect::<Vec<_>>()).await.unwrap();
    stays_quiet(&mut consumer, 300).await;
    held.remove(2).acknowledge();
    assert_eq!(number(next(&mut consumer).await), 5);
}

#[tokio::test]
async fn tags_select_by_their_text_and_the_offset_passes_the_rest() {
    let f = Fixture::new(1).await;
    // "Aa" and "BB" have the same hash.
    for (number, tag) in ["Aa", "BB", "caf\u{e9}", "other", "BB"].into_iter().enumerate() {
        f.producer.send(&f.message(number.to_string()).tag(tag)).await.unwrap();
    }
    f.send_numbers([5]).await;
    let mut consumer = f.consumer().select(&f.topic, Selector::tags(["Aa", "caf\u{e9}"])).start().await.unwrap();
    assert_eq!(numbers(&mut consumer, 2).await, [0, 2]);
    f.until_committed(6).await;
}

#[tokio::test]
async fn sql_selects_by_properties_and_a_wrong_condition_fails_the_start() {
    let f = Fixture::new(1).await;
    for number in 0..6 {
        f.producer.send(&f.message(number.to_string()).property("n", number.to_string())).await.unwrap();
    }
    let wrong = f.consumer().select(&f.topic, Selector::sql("n >")).start().await;
    assert!(matches!(wrong, Err(Error::Refused { code: 23, .. })), "{wrong:?}");
    let mut consumer = f.consumer().select(&f.topic, Selector::sql("n > 3 OR n = 1")).start().await.unwrap();
    assert_eq!(numbers(&mut consumer, 3).await, [1, 4, 5]);
}

#[tokio::test]
async fn handlers_run_side_by_side_up_to_the_limit_and_a_shutdown_waits_for_them() {
    let f = Fixture::new(1).await;
    f.send_numbers(0..10).await;
    let (begun, proxy, shutdown) = (Arc::new(AtomicUsize::new(0)), Arc::new(Semaphore::new(0)), Notify::new());
    let shared = (begun.clone(), proxy.clone());
    let handler = move |_: Received| {
        let (begun, proxy) = shared.clone();
        begun.fetch_add(1, Ordering::SeqCst);
        async move { proxy.acquire().await.map(drop) }
    };
    let conduct = async {
        until("four handlers", async || begun.load(Ordering::SeqCst) >= 4).await;
        shutdown.notify_one();
        tokio::time::sleep(Duration::from_millis(100)).await;
        proxy.add_permits(1);
    };
    let handling = f.consume().await.handle(4, handler, shutdown.notified());
    tokio::join!(soon(handling), conduct).0.unwrap();
    assert_eq!((begun.load(Ordering::SeqCst), f.committed().await), (4, 4));
}

#[tokio::test]
async fn a_message_that_does_not_decompress_holds_the_offset_of_a_stream_and_is_a_dead_letter_to_a_handler() {
    let f = Fixture::new(1).await;
    let corrupt = SendMessage {
        producer_group: "producers",
        topic: &f.topic,
        default_topic: "TBW102",
        default_topic_queues: 4,
        queue: 0,
        system_flags: 1,
        born_at: 1,
        flag: 0,
        properties: "TAGS\u{1}corrupt",
        reconsume_times: None,
        max_reconsume_times: None,
        batch: false,
        body: b"not zlib",
    };
    assert_eq!(ask(&f.broker, &corrupt).await.header.code, 0);
    f.send_numbers([1]).await;

    let mut consumer = f.consume().await;
    assert!(matches!(soon(consumer.receive()).await, Err(Error::Unreadable { offset: 0, .. })));
    assert_eq!(number(next(&mut consumer).await), 1);
    consumer.stop().await.unwrap();
    assert_eq!(f.committed().await, 0);

    f.consume().await.handle(1, async |_| Ok::<(), Error>(()), f.until_committed(2)).await.unwrap();
    let readers = f.consumer().subscribe(format!("%DLQ%{}", f.group));
    let letter = soon(readers.start().await.unwrap().receive()).await;
    assert!(matches!(&letter, Err(Error::Unreadable { topic, .. }) if topic.starts_with("%DLQ%")), "{letter:?}");
}

#[tokio::test]
async fn a_new_groups_first_commits_are_all_kept() {
    let f = Fixture::new(8).await;
    f.send_numbers(0..8).await;
    // Commits that overlap lose an offset on Apache only now and then.
    for round in 0..300 {
        let group = format!("{}_{round}", f.group);
        let mut member = consumer(&f.name_servers, &group).subscribe(&f.topic).start().await.unwrap();
        numbers(&mut member, 8).await;
        member.stop().await.unwrap();
        assert_eq!(committed(&f.broker, &group, &f.topic).await, 8, "round {round}");
    }
}
