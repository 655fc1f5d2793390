use std::time::{Duration, SystemTime};

use sprocket_client::{Error, Queue, StartFrom};

use crate::fixture::{Fixture, next, number, numbers, until};

/// Sends 0 to 2, then 3 to 5, and returns a time between them that is nearer to the former.
async fn send_with_a_gap(f: &Fixture) -> SystemTime {
    f.send_numbers(0..3).await;
    let between = SystemTime::now() + Duration::from_millis(5);
    tokio::time::sleep(Duration::from_millis(100)).await;
    f.send_numbers(3..6).await;
    // Apache indexes a message a moment after it has answered.
    f.stored_form(5).await;
    between
}

#[tokio::test]
async fn a_new_group_starts_after_the_last_message_and_then_keeps_its_place() {
    let f = Fixture::new(1).await;
    send_with_a_gap(&f).await;
    f.consumer().start_from(StartFrom::Last).start().await.unwrap().stop().await.unwrap();
    f.send_numbers([6]).await;
    let mut consumer = f.consumer().start_from(StartFrom::Last).start().await.unwrap();
    assert_eq!(number(next(&mut consumer).await), 6);
}

#[tokio::test]
async fn an_offset_of_zero_is_a_place_too() {
    let f = Fixture::new(1).await;
    f.consumer().start_from(StartFrom::Last).start().await.unwrap().stop().await.unwrap();
    send_with_a_gap(&f).await;
    let mut consumer = f.consumer().start_from(StartFrom::Last).start().await.unwrap();
    assert_eq!(number(next(&mut consumer).await), 0);
}

#[tokio::test]
async fn a_new_group_starts_at_a_time() {
    let f = Fixture::new(1).await;
    let between = send_with_a_gap(&f).await;
    let mut consumer = f.consumer().start_from(StartFrom::Time(between)).start().await.unwrap();
    assert_eq!(numbers(&mut consumer, 3).await, [3, 4, 5]);
}

#[tokio::test]
async fn a_consumer_seeks_and_the_groups_offset_follows() {
    let f = Fixture::new(1).await;
    let (between, queue) = (send_with_a_gap(&f).await, Queue::new(&f.topic, &f.broker_name, 0));
    let mut consumer = f.consume().await;
    numbers(&mut consumer, 5).await;
    let stale = next(&mut consumer).await;

    assert_eq!(consumer.seek(&f.topic, StartFrom::Time(between)).await, Ok(vec![queue.clone()]));
    assert_eq!(numbers(&mut consumer, 2).await, [3, 4]);
    stale.acknowledge();
    f.until_committed(5).await;

    consumer.seek_offset(&queue, 1).unwrap();
    f.until_committed(1).await;
    assert_eq!(number(next(&mut consumer).await), 1);
    consumer.seek(&f.topic, StartFrom::First).await.unwrap();
    assert_eq!(number(next(&mut consumer).await), 0);
    consumer.seek(&f.topic, StartFrom::Last).await.unwrap();
    f.send_numbers([6]).await;
    assert_eq!(number(next(&mut consumer).await), 6);

    let foreign = consumer.seek_offset(&Queue::new(&f.topic, &f.broker_name, 1), 0);
    assert!(matches!(foreign, Err(Error::NotHeld { .. })));
}

#[tokio::test]
async fn a_broadcast_consumer_resumes_from_its_file() {
    let (f, directory) = (Fixture::new(2).await, tempfile::tempdir().unwrap());
    let path = directory.path().join("new/offsets.json");
    let start = async || f.consumer().broadcast().offsets_file(&path).start().await;
    f.send_numbers(0..4).await;
    let mut consumer = start().await.unwrap();
    numbers(&mut consumer, 4).await;
    until("the file", async || std::fs::read_to_string(&path).unwrap().matches("}:2").count() == 2).await;
    f.send_numbers([4]).await;
    numbers(&mut consumer, 1).await;
    consumer.stop().await.unwrap();

    f.send_numbers(5..7).await;
    assert_eq!(numbers(&mut start().await.unwrap(), 2).await, [5, 6]);
    assert_eq!(f.committed().await, 0);

    let damaged = directory.path().join("damaged.json");
    std::fs::write(&damaged, "{\"offsetTable\":{").unwrap();
    let refused = f.consumer().broadcast().offsets_file(&damaged).start().await;
    assert!(matches!(refused, Err(Error::OffsetsFile { .. })), "{refused:?}");
}
