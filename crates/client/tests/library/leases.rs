//! What a POP consumer can count on only with Sprocket's broker.

use std::time::Duration;

use futures_util::FutureExt;
use sprocket_client::Error;

use crate::fixture::{Fixture, stays_quiet};
use crate::popping::{finish, next_popped};

#[tokio::test]
async fn a_receipt_is_stale_once_its_message_is_popped_again() {
    let f = Fixture::on(None, 1).await;
    f.send_numbers([7]).await;
    let builder = f.pop_consumer().invisible_time(Duration::from_secs(1)).renew_for(Duration::ZERO);
    let late = next_popped(&mut builder.start().await.unwrap()).await;
    let again = next_popped(&mut f.pop().await).await;

    assert!(matches!(late.extend(Duration::from_secs(1)).await, Err(Error::StaleReceipt { offset: 0, .. })));
    assert!(matches!(late.acknowledge().await, Err(Error::StaleReceipt { offset: 0, .. })));
    assert_eq!(f.committed().await, 0);
    assert_eq!(finish(again).await, (7, 2));
    assert_eq!(f.committed().await, 1);
}

#[tokio::test]
async fn an_acknowledgement_uses_the_receipt_of_a_change_that_is_under_way() {
    let f = Fixture::on(None, 1).await;
    f.send_numbers(0..20).await;
    let mut consumer = f.pop().await;
    for _ in 0..20 {
        let delivery = next_popped(&mut consumer).await;
        assert!(delivery.extend(Duration::from_hours(2)).now_or_never().is_none());
        delivery.acknowledge().await.unwrap();
    }
    assert_eq!(f.committed().await, 20);
}

#[tokio::test]
async fn an_ordering_key_holds_up_no_other_in_its_queue() {
    let f = Fixture::on(None, 1).await;
    f.send_keyed("a", 0..2).await;
    f.send_keyed("b", [2]).await;
    let mut consumer = f.pop_consumer().ordered().start().await.unwrap();
    let first = next_popped(&mut consumer).await;
    assert_eq!(finish(next_popped(&mut consumer).await).await, (2, 1));
    stays_quiet(&mut consumer, 200).await;
    assert_eq!(finish(first).await, (0, 1));
    assert_eq!(finish(next_popped(&mut consumer).await).await, (1, 1));
}

#[tokio::test]
async fn a_time_out_of_range_is_refused_and_the_lease_is_kept() {
    let f = Fixture::on(None, 1).await;
    for time in [Duration::from_millis(999), Duration::MAX] {
        assert!(matches!(f.pop_consumer().invisible_time(time).start().await, Err(Error::Invalid { .. })));
    }
    f.send_numbers([7]).await;
    let delivery = next_popped(&mut f.pop_consumer().renew_for(Duration::MAX).start().await.unwrap()).await;
    assert!(matches!(delivery.extend(Duration::MAX).await, Err(Error::Invalid { .. })));
    assert_eq!(finish(delivery).await, (7, 1));
}
