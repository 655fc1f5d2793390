use std::sync::Arc;

use parking_lot::Mutex;
use sprocket_client::{Received, Selector};

use crate::fixture::{Fixture, next, number, prose, text, until};

#[tokio::test]
async fn a_retried_message_comes_back_as_itself_until_it_is_a_dead_letter() {
    let f = Fixture::new(1).await;
    let receipt = f.producer.send(&f.message(prose(9000)).tag("t")).await.unwrap();
    let mut consumer = f.consumer().select(&f.topic, Selector::tags(["t"])).max_retries(2).start().await.unwrap();
    for retries in 0..3 {
        let got = next(&mut consumer).await;
        assert_eq!((got.id(), got.topic(), got.retries()), (&*receipt.id, &*f.topic, retries));
        assert!(got.body() == prose(9000));
        if retries == 0 { got.retry().await } else { got.retry_at_level(1).await }.unwrap();
    }
    assert_eq!(f.dead_letter().await.id(), receipt.id);
    f.until_committed(1).await;
}

#[tokio::test]
async fn a_message_can_be_given_up_on_at_once() {
    let f = Fixture::new(1).await;
    f.send_numbers([7]).await;
    let mut consumer = f.consume().await;
    next(&mut consumer).await.dead_letter().await.unwrap();
    assert_eq!(number(f.dead_letter().await), 7);
}

#[tokio::test]
async fn an_ordered_consumer_retries_in_place_and_nothing_overtakes() {
    let f = Fixture::new(1).await;
    f.send_numbers(0..2).await;
    let mut consumer = f.consumer().ordered().max_retries(2).start().await.unwrap();
    for retries in 0..3 {
        let got = next(&mut consumer).await;
        assert_eq!((got.body(), got.retries()), (&b"0"[..], retries));
        got.retry().await.unwrap();
    }
    assert_eq!(number(next(&mut consumer).await), 1);
    assert_eq!(number(f.dead_letter().await), 0);
}

#[tokio::test]
async fn a_handler_that_fails_or_panics_gets_its_message_again() {
    let f = Fixture::new(1).await;
    f.send_numbers(0..3).await;
    let calls = Arc::new(Mutex::new(Vec::new()));
    let noted = calls.clone();
    let handler = move |message: Received| {
        let call = (text(message.body()), message.retries());
        noted.lock().push(format!("{}:{}", call.0, call.1));
        async move {
            match (&*call.0, call.1) {
                ("1", 0) => Err("not now"),
                ("2", 0) => panic!("as this test wants"),
                _ => Ok(()),
            }
        }
    };
    let all_called = until("five calls", async || calls.lock().len() >= 5);
    f.consume().await.handle(2, handler, all_called).await.unwrap();
    calls.lock().sort();
    assert_eq!(calls.lock().join(" "), "0:0 1:0 1:1 2:0 2:1");
    assert_eq!(f.committed().await, 3);
}
