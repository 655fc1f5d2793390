//! Delays, timers, retries and transactions.

use sprocket_protocol::Status;
use sprocket_protocol::record::flags::{COMMITTED, ROLLED_BACK};
use sprocket_protocol::requests::*;

use crate::client::*;
use crate::node::{Node, now};

pub(crate) const HALF: [(&str, &str); 2] = [("TRAN_MSG", "true"), ("PGROUP", "producers")];

pub(crate) fn end(half: Sent, decision: i32) -> EndTransaction<'static> {
    let (half_queue_offset, half_log_offset) = (half.queue_offset, half.log_offset);
    EndTransaction {
        producer_group: "producers",
        half_queue_offset,
        half_log_offset,
        decision,
        topic: "",
        unique_key: "",
        answers_check: false,
    }
}

#[tokio::test]
async fn a_delay_and_a_timer_outlive_a_crash_and_are_never_early() {
    let mut node = Node::start("messageDelayLevel=1s").await;
    let (client, sent_at) = (node.client(), now());
    client.send("delayed", "x", &[("DELAY", "18")]).await;
    client.send("timed", "x", &[("TIMER_DELIVER_MS", &(sent_at + 1234).to_string())]).await;

    let client = node.crash_and_restart().await;
    for (topic, wait) in [("delayed", 1000), ("timed", 1234)] {
        let delivered = client.await_message(topic, 0).await.body;
        assert!(records(&delivered)[0].placement.stored_at >= sent_at + wait, "{topic}");
    }
    let client = node.crash_and_restart().await;
    // Whatever the restart delivered again would come before this.
    client.send("timed", "later", &[("TIMER_DELAY_MS", "20")]).await;
    client.await_message("timed", 1).await;
    assert_eq!(
        (client.read("delayed").await, client.read("timed").await),
        (vec!["x".into()], vec!["x".into(), "later".into()])
    );
}

#[tokio::test]
async fn a_timer_too_far_ahead_is_refused_and_one_in_the_past_is_no_timer() {
    let node = Node::start("").await;
    let client = node.client();
    for seconds in ["9223372036854775807", "31622401", "soon"] {
        let timed = properties(&[("TIMER_DELAY_SEC", seconds)]);
        assert_eq!(client.status(message("t", "x", &timed)).await, Status::MESSAGE_ILLEGAL, "{seconds}");
    }
    client.send("t", "in a year", &[("TIMER_DELAY_SEC", "31536000")]).await;
    client.send("t", "overdue", &[("TIMER_DELIVER_MS", "1")]).await;
    assert_eq!(client.read("t").await, ["overdue"]);
    assert_eq!(client.figure("timerCongestNum").await, "1");
}

#[tokio::test]
async fn a_recalled_timer_is_not_delivered() {
    let node = Node::start("recallMessageEnable=true").await;
    let (client, due) = (node.client(), (now() + 2000).to_string());
    let response =
        client.must(message("t", "recalled", &properties(&[("UNIQ_KEY", "1"), ("TIMER_DELIVER_MS", &due)]))).await;
    let handle = response.read::<SendReceipt<'_>>().unwrap().recall_handle.unwrap();
    client.must(RecallMessage { topic: "t", handle }).await;
    assert_eq!(client.status(RecallMessage { topic: "t", handle }).await, Status::ILLEGAL_OPERATION);
    client.send("t", "kept", &[("UNIQ_KEY", "2"), ("TIMER_DELIVER_MS", &due)]).await;
    assert_eq!(bodies(&client.await_message("t", 0).await.body), ["kept"]);
}

#[tokio::test]
async fn a_failed_message_is_retried_and_after_its_last_retry_is_a_dead_letter_at_once() {
    let node = Node::start("messageDelayLevel=1s").await;
    let client = node.client();
    let send_back = |offset| SendBack {
        group: "readers",
        offset,
        delay_level: 0,
        max_reconsume_times: Some(1),
        topic: "",
        id: None,
    };
    client.must(send_back(client.send("t", "x", &[]).await.log_offset)).await;
    let retried = client.await_message("%RETRY%readers", 0).await.body;
    let retried = records(&retried)[0];
    assert_eq!((retried.message.reconsume_times, retried.message.properties.get("RETRY_TOPIC")), (1, Some("t")));

    client.must(send_back(retried.placement.log_offset)).await;
    let dead = client.must(pull("%DLQ%readers", 0)).await.body;
    assert_eq!((bodies(&dead), records(&dead)[0].message.properties.get("RETRY_TOPIC")), (vec!["x".into()], Some("t")));
}

#[tokio::test]
async fn a_send_back_that_names_another_message_is_refused() {
    let node = Node::start("").await;
    let client = node.client();
    let offset = client.send("t", "x", &[("UNIQ_KEY", "ours")]).await.log_offset;
    let offset_id = format!("7F00000100002A9F{:016X}", offset.0);
    let send_back =
        |id| SendBack { group: "readers", offset, delay_level: -1, max_reconsume_times: None, topic: "", id };
    assert_eq!(client.status(send_back(Some("theirs"))).await, Status::SYSTEM_ERROR);
    for id in [None, Some(""), Some("ours"), Some(offset_id.as_str())] {
        client.must(send_back(id)).await;
    }
    assert_eq!(bodies(&client.must(pull("%DLQ%readers", 0)).await.body), ["x"; 4]);
}

#[tokio::test]
async fn the_first_decision_is_final_across_a_restart() {
    let mut node = Node::start("").await;
    let client = node.client();
    let (committed, rolled_back) =
        (client.send("t", "committed", &HALF).await, client.send("t", "rolled back", &HALF).await);
    assert_eq!(client.read("t").await, [""; 0]);
    client.must(end(committed, COMMITTED)).await;
    client.must(end(rolled_back, ROLLED_BACK)).await;
    for crash in [false, true] {
        let client = if crash { node.crash_and_restart().await } else { node.client() };
        for half in [committed, rolled_back] {
            assert_eq!(client.status(end(half, COMMITTED)).await, Status::SYSTEM_ERROR);
        }
        assert_eq!(client.read("t").await, ["committed"]);
    }
}

#[tokio::test]
async fn only_its_own_group_decides_a_transaction() {
    let node = Node::start("").await;
    let client = node.client();
    let half = client.send("t", "x", &HALF).await;
    assert_eq!(
        client.status(EndTransaction { producer_group: "others", ..end(half, ROLLED_BACK) }).await,
        Status::SYSTEM_ERROR
    );
    client.must(end(half, COMMITTED)).await;
}

#[tokio::test]
async fn a_delayed_half_message_is_refused() {
    let node = Node::start("").await;
    let delayed = properties(&[HALF[0], HALF[1], ("DELAY", "1")]);
    assert_eq!(node.client().status(message("t", "x", &delayed)).await, Status::MESSAGE_ILLEGAL);
}

#[tokio::test]
async fn an_undecided_transaction_is_checked_up_to_the_limit_and_then_set_aside() {
    let node = Node::start("transactionTimeOut=0\ntransactionCheckInterval=20\ntransactionCheckMax=2").await;
    let client = node.client();
    client.heartbeat("one", &[]).await;
    client.send("t", "x", &HALF).await;
    for check in ["1", "2"] {
        let request = client.next_request().await;
        let half = records(request.read::<CheckTransaction<'_>>().unwrap().record)[0].message;
        assert_eq!((half.topic, half.properties.get("TRANSACTION_CHECK_TIMES")), ("t", Some(check)));
    }
    assert_eq!(bodies(&client.await_message("TRANS_CHECK_MAX_TIME_TOPIC", 0).await.body), ["x"]);
    assert_eq!(client.read("t").await, [""; 0]);
}

#[tokio::test]
async fn a_message_is_handed_back_only_to_a_retry_queue_that_can_be_read() {
    let node = Node::start("").await;
    let client = node.client();
    let offset = client.send("t", "x", &[]).await.log_offset;
    client.must(PutTopic { read_queues: 0, ..topic("%RETRY%readers", 6) }).await;
    let send_back =
        SendBack { group: "readers", offset, delay_level: 0, max_reconsume_times: None, topic: "", id: None };
    assert_eq!(client.status(send_back).await, Status::NO_PERMISSION);
}

#[tokio::test]
async fn the_first_check_comes_after_the_transaction_timeout_and_not_the_check_interval() {
    let node = Node::start("transactionTimeOut=300\ntransactionCheckInterval=3600000").await;
    let (client, sent_at) = (node.client(), std::time::Instant::now());
    client.heartbeat("one", &[]).await;
    client.send("t", "x", &HALF).await;
    assert_eq!(bodies(client.next_request().await.read::<CheckTransaction<'_>>().unwrap().record), ["x"]);
    assert!(sent_at.elapsed().as_millis() >= 299, "it is asked early");
}
