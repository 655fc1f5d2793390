use sprocket_client::Consumer;
use sprocket_protocol::bodies::ConsumerStatus;
use sprocket_protocol::requests::{
    GetConsumerIds, GetConsumerStatus, GetRunningInfo, ResetOffsets, UpdateConsumerOffset,
};

use crate::fixture::{Fixture, ask, next, number, numbers, text, until};

async fn follows_a_reset(f: &Fixture, mut consumer: Consumer) {
    f.send_numbers(0..3).await;
    numbers(&mut consumer, 3).await;
    // Apache 4.9 resets only a group that has an offset, even if it broadcasts.
    ask(&f.broker, &UpdateConsumerOffset { group: &f.group, topic: &f.topic, queue: 0, offset: 3 }).await;
    let reset = ResetOffsets { topic: &f.topic, group: &f.group, timestamp: 1, force: true, queue: -1, offset: None };
    assert_eq!(ask(&f.broker, &reset).await.header.code, 0);
    // Apache 5 tells a consumer only when its held pull ends.
    f.send_numbers([3]).await;
    while number(next(&mut consumer).await) != 0 {}
    assert_eq!(numbers(&mut consumer, 3).await, [1, 2, 3]);
}

#[tokio::test]
async fn a_running_consumer_follows_a_reset() {
    let f = Fixture::new(1).await;
    follows_a_reset(&f, f.consume().await).await;
    f.until_committed(4).await;
}

#[tokio::test]
async fn a_broadcast_consumer_follows_a_reset() {
    let f = Fixture::new(1).await;
    follows_a_reset(&f, f.consumer().broadcast().start().await.unwrap()).await;
}

#[tokio::test]
async fn a_member_tells_an_operator_what_it_holds() {
    let f = Fixture::new(1).await;
    f.send_numbers(0..50).await;
    f.stored_form(49).await;
    let mut consumer = f.consumer().prefetch(8).start().await.unwrap();
    numbers(&mut consumer, 3).await;

    let member = f.only_member().await;
    let request = GetRunningInfo { group: &f.group, client_id: &member, with_stacks: false };
    let info = text(&ask(&f.broker, &request).await.body);
    let topic =
        format!(r#""topic":"{}"}}:{{"cachedMsgCount":5,"cachedMsgMaxOffset":7,"cachedMsgMinOffset":3"#, f.topic);
    assert!(info.contains(&topic) && info.contains(r#""commitOffset":3"#), "{info}");

    let request = GetConsumerStatus { topic: &f.topic, group: &f.group, client_id: None };
    let status: ConsumerStatus = ask(&f.broker, &request).await.success().unwrap();
    assert_eq!(Vec::from_iter(status.consumer_table[&member].values()), [&3]);

    consumer.stop().await.unwrap();
    let members = GetConsumerIds { group: &f.group };
    until("the group to be empty", async || ask(&f.broker, &members).await.header.code != 0).await;
}
