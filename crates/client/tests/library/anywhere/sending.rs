use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use sprocket_client::{Compression, Error, Message, Queue, StartFrom};

use crate::fixture::{Fixture, next, numbers, producer, prose, soon, text};
use crate::servers::PATIENCE;

fn noise(size: usize) -> Vec<u8> {
    let state = RandomState::new();
    (0..size / 8).flat_map(|index| state.hash_one(index).to_be_bytes()).collect()
}

#[tokio::test]
async fn a_message_arrives_with_all_that_it_was_given() {
    let (f, before) = (Fixture::new(1).await, SystemTime::now() - Duration::from_millis(1));
    let message = f.message(b"\xff\0body").tag("caf\u{e9}").key("k1").key("k2").property("note", "a\n\"b\"").flag(-7);
    let receipt = f.producer.send(&message).await.unwrap();

    let got = next(&mut f.consume().await).await;
    assert_eq!((got.topic(), got.body(), got.tag()), (&*f.topic, &b"\xff\0body"[..], Some("caf\u{e9}")));
    assert_eq!((got.keys().collect::<Vec<_>>(), got.flag(), got.retries()), (vec!["k1", "k2"], -7, 0));
    assert_eq!(got.property("note"), Some("a\n\"b\""));
    assert!(got.properties().any(|(name, _)| name == "note"));
    assert_eq!((got.id(), got.offset_id(), got.offset()), (&*receipt.id, receipt.offset_id, receipt.offset));
    assert_eq!(*got.queue(), Queue::new(&f.topic, &receipt.broker, receipt.queue));
    assert!(before <= got.born_at() && got.born_at() <= got.stored_at());
}

#[tokio::test]
async fn a_send_creates_its_topic_for_a_consumer_that_waits() {
    let f = Fixture::new(0).await;
    let mut consumer = f.consumer().start_from(StartFrom::Last).start().await.unwrap();
    f.send_numbers(0..8).await;
    assert_eq!(numbers(&mut consumer, 8).await, Vec::from_iter(0..8));
}

#[tokio::test]
async fn queues_take_turns_unless_a_key_or_the_caller_chooses() {
    let f = Fixture::new(4).await;
    let mut counts = BTreeMap::new();
    for _ in 0..12 {
        *counts.entry(f.producer.send(&f.message("x")).await.unwrap().queue).or_insert(0) += 1;
    }
    assert_eq!(counts, [(0, 3), (1, 3), (2, 3), (3, 3)].into());

    for (key, queue) in [("a", 1), ("b", 2), ("a", 1), ("polygenelubricants", 0)] {
        assert_eq!(f.producer.send(&f.message("x").ordering_key(key)).await.unwrap().queue, queue, "{key}");
    }

    let queues = f.producer.queues(&f.topic).await.unwrap();
    assert_eq!(queues, Vec::from_iter((0..4).map(|id| Queue::new(&f.topic, &f.broker_name, id))));
    assert_eq!(f.producer.send_to(&queues[3], &f.message("x")).await.unwrap().queue, 3);
    let missing = f.producer.send_to(&Queue::new(&f.topic, &f.broker_name, 4), &f.message("x")).await;
    assert!(matches!(missing, Err(Error::NotWritable { .. })), "{missing:?}");
}

#[tokio::test]
async fn bodies_are_compressed_from_four_kibibytes_if_that_helps() {
    let f = Fixture::new(1).await;
    let mut consumer = f.consume().await;
    let cases = [
        (Compression::Zlib, prose(4095), 0),
        (Compression::Zlib, prose(4096), 0x301),
        (Compression::Zlib, noise(8192), 0),
        (Compression::Lz4, prose(1000).repeat(300), 0x101),
        (Compression::Zstd, prose(300_000), 0x201),
        (Compression::None, prose(8192), 0),
    ];
    for (compression, body, flags) in cases {
        let producer = producer(&f.name_servers).compression(compression).build().unwrap();
        let receipt = producer.send(&f.message(body.clone())).await.unwrap();
        let (stored_flags, size) = f.stored_form(receipt.offset).await;
        assert_eq!((stored_flags, size < body.len()), (flags, flags != 0), "{compression:?}");
        let delivery = next(&mut consumer).await;
        assert!(delivery.body() == body, "{compression:?}");
        delivery.acknowledge();
    }
}

#[tokio::test]
async fn the_size_limit_holds_after_compression() {
    let (f, large) = (Fixture::new(1).await, prose(1000).repeat(10_000));
    let producer = producer(&f.name_servers).compression(Compression::Zstd).build().unwrap();
    let refused = producer.send(&f.message(noise((4 << 20) + 8))).await;
    assert!(matches!(refused, Err(Error::TooLarge { size: 4_194_312, limit: 4_194_304, .. })), "{refused:?}");
    producer.send(&f.message(large.clone())).await.unwrap();
    assert!(next(&mut f.consume().await).await.body() == large);
}

#[tokio::test]
async fn a_brokers_refusal_comes_back_with_its_code() {
    let f = Fixture::new(1).await;
    let producer = producer(&f.name_servers).max_body_size(8 << 20).compression(Compression::None).build().unwrap();
    let refused = producer.send(&f.message(vec![1; 5 << 20])).await;
    assert!(matches!(refused, Err(Error::Refused { code: 13, .. })), "{refused:?}");
}

#[tokio::test]
async fn a_batch_is_stored_in_a_row_and_each_message_keeps_its_own_id() {
    let f = Fixture::new(4).await;
    let mut consumer = f.consume().await;
    for bodies in [[prose(1), prose(2), prose(3)], [prose(4), prose(9000), prose(5)]] {
        let tagged = |(index, body): (usize, &Vec<u8>)| f.message(body.clone()).tag(format!("t{index}"));
        let batch: Vec<_> = bodies.iter().enumerate().map(tagged).collect();
        let receipts = f.producer.send_batch(&batch).await.unwrap();
        assert_eq!(receipts.iter().map(|receipt| &receipt.id).collect::<BTreeSet<_>>().len(), 3);
        for (index, (receipt, body)) in receipts.iter().zip(&bodies).enumerate() {
            let got = next(&mut consumer).await;
            assert_eq!((got.id(), got.queue().id(), got.offset()), (&*receipt.id, receipt.queue, receipt.offset));
            assert_eq!((got.body(), got.tag().unwrap()), (&body[..], &*format!("t{index}")));
            got.acknowledge();
        }
    }
    assert_eq!(f.producer.send_batch(&[]).await, Ok(Vec::new()));
    for odd in [Message::new("other", "x"), f.message("x").ordering_key("k"), f.message("x").delay_level(1)] {
        assert!(matches!(f.producer.send_batch(&[f.message("x"), odd]).await, Err(Error::Invalid { .. })));
    }
}

#[tokio::test]
async fn one_way_messages_outlive_a_producer_that_has_flushed() {
    let f = Fixture::new(2).await;
    let producer = producer(&f.name_servers).compression(Compression::None).build().unwrap();
    for number in 0..300 {
        producer.send_one_way(&f.message(format!("{number:040000}"))).await.unwrap();
    }
    producer.flush().await.unwrap();
    drop(producer);
    assert_eq!(numbers(&mut f.consume().await, 300).await, Vec::from_iter(0..300));
}

#[tokio::test]
async fn each_request_gets_its_own_reply() {
    let f = Fixture::new(2).await;
    let (mut consumer, responder) = (f.consume().await, producer(&f.name_servers).build().unwrap());
    let (short, long) = (f.message("1"), f.message("9000"));
    let respond = async {
        for request in [next(&mut consumer).await, next(&mut consumer).await].into_iter().rev() {
            responder.reply(&request, prose(text(request.body()).parse().unwrap())).await.unwrap();
            request.acknowledge();
        }
    };
    let (short, long, ()) =
        tokio::join!(f.producer.request(&short, PATIENCE), f.producer.request(&long, PATIENCE), respond);
    assert_eq!((short.unwrap().body(), long.unwrap().body()), (&prose(1)[..], &prose(9000)[..]));
}

#[tokio::test]
async fn a_request_without_a_responder_times_out_and_a_plain_message_takes_no_reply() {
    let f = Fixture::new(1).await;
    f.send_numbers([1]).await;
    let unanswered = soon(f.producer.request(&f.message("anyone?"), Duration::from_millis(200))).await;
    assert!(matches!(unanswered, Err(Error::NoReply { .. })), "{unanswered:?}");
    let plain = next(&mut f.consume().await).await;
    assert!(matches!(f.producer.reply(&plain, "x").await, Err(Error::Invalid { .. })));
}
