//! Long polls.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::*;

fn notice(wait_millis: i64) -> AwaitMessage<'static> {
    AwaitMessage {
        group: "g",
        topic: "t",
        queue: -1,
        wait_millis,
        born_at: 0,
        is_ordered: false,
        attempt_id: None,
        expression_type: None,
        expression: None,
        is_lite_consumer: false,
    }
}

#[tokio::test]
async fn each_send_answers_one_of_the_waiting_pops() {
    let (node, client) = start("", &[]).await;
    let (consumers, mut pops) = ([(); 4].map(|()| Arc::new(node.client())), JoinSet::new());
    for number in 0..200 {
        let consumer = consumers[number % 4].clone();
        pops.spawn(async move { consumer.pop(waiting(pop(32))).await });
    }
    client.await_waiting(200).await;
    for number in 1..=50 {
        client.must(SendMessage { queue: number % 4, ..message("t", &number.to_string(), "") }).await;
        assert_eq!(texts(&pops.join_next().await.unwrap().unwrap()), [number.to_string()]);
        client.await_waiting(200 - number as u32).await;
    }
    assert!(pops.try_join_next().is_none());
}

#[tokio::test]
async fn messages_that_fall_due_together_reach_as_many_pops_as_it_takes() {
    let (_node, client) = start("", &["0", "1", "2"]).await;
    client.pop(PopMessages { invisible_millis: 300, ..pop(3) }).await;
    let one = async || client.pop(waiting(pop(1))).await.remove(0).body;
    let mut got = <[_; 3]>::from(tokio::join!(one(), one(), one()));
    got.sort();
    assert_eq!(got, ["0", "1", "2"]);
}

#[tokio::test]
async fn a_message_that_the_filter_rejects_leaves_the_pop_waiting() {
    let (_node, client) = start("", &[]).await;
    let send_both = async {
        client.send("t", "other", &[("TAGS", "A")]).await;
        client.send("t", "wanted", &[("TAGS", "B")]).await;
    };
    assert_eq!(
        texts(&client.pop_around(PopMessages { expression: Some("B"), ..pop(32) }, send_both).await),
        ["wanted"]
    );
}

#[tokio::test]
async fn a_notification_waits_for_a_message_and_leaves_it() {
    let (_node, client) = start("", &[]).await;
    let has_message = async |wait| client.must(notice(wait)).await.read::<MessageNotice>().unwrap().has_message;
    assert!(!has_message(0).await);
    assert!(tokio::join!(biased; has_message(HOUR), client.send("t", "x", &[])).0);
    assert_eq!(texts(&client.pop(pop(1)).await), ["x"]);
    assert!(!has_message(1).await);
}

#[tokio::test]
async fn a_waiting_pop_ends_with_its_time_its_connection_or_its_topic() {
    let (node, client) = start("", &[]).await;
    assert_eq!(texts(&client.pop(PopMessages { wait_millis: 50, ..pop(1) }).await), NONE);

    let leaving = node.client();
    tokio::select! {
        _ = leaving.pop(waiting(pop(1))) => panic!("there is no message"),
        () = client.await_waiting(1) => {}
    }
    drop(leaving);
    client.await_waiting(0).await;

    let delete = async {
        client.await_waiting(1).await;
        client.must(DeleteTopic { topic: "t" }).await
    };
    assert_eq!(tokio::join!(client.status(waiting(pop(1))), delete).0, Status::TOPIC_NOT_EXIST);
}

#[tokio::test]
async fn more_pops_than_may_wait_are_refused() {
    for setting in ["popPollingSize", "maxPopPollingSize"] {
        let (_node, client) = start(&format!("{setting}=1"), &[]).await;
        let one_more = async {
            assert_refused(&client.ask(waiting(pop(1))).await, Status::POLLING_FULL, setting);
            client.send("t", "x", &[]).await;
        };
        assert_eq!(texts(&client.pop_around(pop(1), one_more).await), ["x"]);
    }
}
