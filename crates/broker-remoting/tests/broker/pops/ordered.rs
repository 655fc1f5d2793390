//! Pops in order.

use sprocket_protocol::bodies::GroupConfig;

use super::*;

/// The first letter of each body is its message group.
async fn start_keyed(bodies: &[&str]) -> (Node, Client) {
    let (node, client) = start("", &[]).await;
    for body in bodies {
        client.send("t", body, &[("__SHARDINGKEY", &body[..1])]).await;
    }
    (node, client)
}

#[tokio::test]
async fn an_ack_wakes_the_pop_that_waits_for_the_next_of_its_message_group() {
    let (_node, client) = start_keyed(&["a1", "a2", "b1"]).await;
    let first = client.pop(ordered(1)).await;
    assert_eq!(texts(&client.pop(ordered(32)).await), ["b1"]);
    assert_eq!(texts(&client.pop_around(ordered(32), client.must(first[0].ack())).await), ["a2"]);
}

#[tokio::test]
async fn a_failed_message_comes_again_before_the_next_and_keeps_its_receipt_until_then() {
    let (_node, client) = start_keyed(&["a1", "a2"]).await;
    let first = client.pop(ordered(1)).await.remove(0);
    client.must(first.extend(HOUR)).await;
    let again = client.pop_around(ordered(1), client.must(first.extend(0))).await;
    assert_eq!((texts(&again), again[0].redeliveries), (vec!["a1"], 1));
    assert_refused(&client.ask(first.ack()).await, Status::NO_MESSAGE, "stale");
}

#[tokio::test]
async fn a_repeated_attempt_gets_the_same_messages_and_they_do_not_count_as_retried() {
    let (_node, client) = start_keyed(&["a1", "a2", "b1"]).await;
    let attempt = |id| PopMessages { attempt_id: Some(id), ..ordered(2) };
    client.pop(attempt("lost")).await;
    let repeated = client.pop(attempt("lost")).await;
    assert_eq!((texts(&repeated), repeated[0].redeliveries), (vec!["a1", "a2"], 0));
    assert_eq!(texts(&client.pop(attempt("next")).await), ["b1"]);
    client.must(repeated[0].ack()).await;
    assert_eq!(texts(&client.pop(attempt("lost")).await), ["a2"]);
}

#[tokio::test]
async fn a_dead_letter_makes_way_for_the_next_of_its_message_group() {
    let (_node, client) = start_keyed(&["a1", "a2"]).await;
    client.must(PutGroup { config: GroupConfig { retry_max_times: 0, ..GroupConfig::new("g") } }).await;
    client.pop(PopMessages { invisible_millis: 0, ..ordered(1) }).await;
    assert_eq!(texts(&client.pop(ordered(1)).await), ["a2"]);
    assert_eq!(bodies(&client.await_message("%DLQ%g", 0).await.body), ["a1"]);
}
