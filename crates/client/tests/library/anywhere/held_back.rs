use std::time::{Duration, SystemTime};

use sprocket_client::{Decision, Error, Producer, Received};

use crate::fixture::{Fixture, next, numbers, producer, prose, stays_quiet, text};

fn transactional(f: &Fixture, decide: fn(&Received) -> Decision) -> Producer {
    let builder = producer(&f.name_servers).group(format!("{}_producers", f.group));
    builder.check_back([&f.topic], move |half| std::future::ready(decide(&half))).build().unwrap()
}

#[tokio::test]
async fn a_delay_level_holds_a_message_back() {
    let f = Fixture::new(1).await;
    let mut consumer = f.consume().await;
    f.producer.send(&f.message("late").delay_level(2)).await.unwrap();
    let late = next(&mut consumer).await;
    assert!(late.stored_at() >= late.born_at() + Duration::from_secs(3));
}

#[tokio::test]
async fn a_timer_holds_a_message_back_or_is_refused_by_a_broker_without_timers() {
    let (f, wait) = (Fixture::new(1).await, Duration::from_secs(3));
    let (mut consumer, due) = (f.consume().await, SystemTime::now() + wait);
    let (after, at) = (f.message("after").delay(wait), f.message("at").deliver_at(due));
    let outcomes = [f.producer.send(&after).await, f.producer.send(&at).await];
    if !f.is_version_5().await {
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Unsupported { .. }))), "{outcomes:?}");
        return stays_quiet(&mut consumer, 300).await;
    }
    for outcome in outcomes {
        outcome.unwrap();
        let delivery = next(&mut consumer).await;
        // Apache rounds down to a second, and then takes one more off.
        assert!(delivery.stored_at() >= due - Duration::from_millis(2001), "{delivery:?}");
        delivery.acknowledge();
    }
}

#[tokio::test]
async fn only_a_message_that_waits_for_its_timer_can_be_recalled() {
    let f = Fixture::new(1).await;
    let plain = f.producer.send(&f.message("0")).await.unwrap();
    assert!(matches!(f.producer.recall(&plain).await, Err(Error::Invalid { .. })));
    if f.is_version_5().await {
        let due = SystemTime::now() + Duration::from_secs(12);
        let recalled = f.producer.send(&f.message("1").deliver_at(due)).await.unwrap();
        f.producer.recall(&recalled).await.unwrap();
        f.producer.send(&f.message("2").deliver_at(due + Duration::from_secs(1))).await.unwrap();
        assert_eq!(numbers(&mut f.consume().await, 2).await, [0, 2]);
    }
}

#[tokio::test]
async fn a_transactional_message_is_seen_only_once_it_is_committed() {
    let f = Fixture::new(1).await;
    let (producer, mut consumer) = (transactional(&f, |_| Decision::Unknown), f.consume().await);
    let rolled_back = producer.prepare(&f.message("rolled back")).await.unwrap();
    rolled_back.rollback().await.unwrap();
    let committed = producer.prepare(&f.message(prose(9000))).await.unwrap();
    let id = committed.id().to_owned();
    stays_quiet(&mut consumer, 100).await;
    committed.commit().await.unwrap();
    let got = next(&mut consumer).await;
    assert_eq!((got.id(), got.offset(), got.body()), (&*id, 0, &prose(9000)[..]));
}

#[tokio::test]
async fn a_producer_that_has_sent_nothing_decides_what_a_dead_one_left_open() {
    let f = Fixture::new(1).await;
    let dead = transactional(&f, |_| Decision::Unknown);
    for (body, tag) in [(prose(1), "unsaved"), (prose(9000), "saved")] {
        drop(dead.prepare(&f.message(body).tag(tag)).await.unwrap());
    }
    drop(dead);
    let _heir = transactional(&f, |half| match (half.tag(), half.body() == prose(9000)) {
        (Some("saved"), true) => Decision::Commit,
        _ => Decision::Rollback,
    });
    let got = next(&mut f.consume().await).await;
    assert_eq!((got.tag(), text(got.body())), (Some("saved"), text(&prose(9000))));
}

#[tokio::test]
async fn a_transaction_that_nobody_could_decide_is_refused() {
    let f = Fixture::new(1).await;
    assert!(matches!(f.producer.prepare(&f.message("x")).await, Err(Error::Invalid { .. })));
    let nameless = producer(&f.name_servers).check_back([&f.topic], async |_| Decision::Commit).build();
    assert!(matches!(nameless, Err(Error::Invalid { .. })));
}
