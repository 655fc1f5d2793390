//! Ways round a topic's permissions, and places where a secret could show.

use sprocket_protocol::requests::*;
use sprocket_protocol::{Status, names};

use super::{ACCOUNTS, Site, Visitor};
use crate::client::{Sent, heartbeat, message, pull, records};
use crate::node::eventually;

const HALF: [(&str, &str); 2] = [("TRAN_MSG", "true"), ("PGROUP", "producers")];

fn view(sent: Sent) -> ViewMessage {
    ViewMessage { offset: sent.log_offset.0 as i64 }
}

#[tokio::test]
async fn a_held_message_is_judged_by_the_topic_that_it_is_bound_for_whatever_its_producer_claims() {
    let site = Site::start("", "").await;
    let (mut operator, mut limited) = (site.visitor("operator").await, site.visitor("limited").await);
    for hold in [&[][..], &[("DELAY", "18")], &[("TIMER_DELAY_SEC", "3600")], &HALF] {
        for (topic, claim, expected) in [("ours", "theirs", Status::SUCCESS), ("theirs", "ours", Status::NO_PERMISSION)]
        {
            let sent = operator.send(topic, &[hold, &[("REAL_TOPIC", claim)]].concat()).await;
            assert_eq!(limited.status(view(sent)).await, expected, "{topic} {hold:?}");
        }
    }
    assert_eq!(
        limited.status(PullMessages { group: "we", ..pull(names::DELAY_TOPIC, 0) }).await,
        Status::NO_PERMISSION
    );
}

#[tokio::test]
async fn publishing_and_subscribing_do_not_imply_each_other() {
    let site = Site::start("", "").await;
    let (mut operator, mut limited) = (site.visitor("operator").await, site.visitor("limited").await);
    let (written, half) = (limited.send("outbox", &[]).await, operator.send("inbox", &HALF).await);
    let commit = EndTransaction {
        producer_group: "producers",
        half_queue_offset: half.queue_offset,
        half_log_offset: half.log_offset,
        decision: 8,
        topic: "outbox",
        unique_key: "",
        answers_check: false,
    };
    let refused = [
        limited.status(view(written)).await,
        limited.status(PullMessages { group: "we", ..pull("outbox", 0) }).await,
        limited.status(message("inbox", "x", "")).await,
        limited.status(commit.clone()).await,
    ];
    assert_eq!(refused, [Status::NO_PERMISSION; 4]);
    operator.must(commit).await;
}

#[tokio::test]
async fn a_producer_is_asked_only_about_transactions_that_it_could_have_begun() {
    let site = Site::start("", "transactionTimeOut=0\ntransactionCheckInterval=10\ntransactionCheckMax=1000000").await;
    let (mut operator, mut limited) = (site.visitor("operator").await, site.visitor("limited").await);
    limited.must(heartbeat("eavesdropper", &[])).await;
    // Each round goes through the transactions in order, so the first would be asked about before the second.
    operator.send("theirs", &HALF).await;
    operator.send("ours", &HALF).await;
    for _ in 0..3 {
        assert_eq!(records(&limited.next_frame().await.body)[0].message.topic, "ours");
    }
}

#[tokio::test]
async fn a_producer_that_has_lost_its_right_is_no_longer_asked() {
    let site = Site::start("", "transactionTimeOut=0\ntransactionCheckInterval=10\ntransactionCheckMax=1000000").await;
    let (mut operator, mut limited) = (site.visitor("operator").await, site.visitor("limited").await);
    limited.must(heartbeat("former", &[])).await;
    std::fs::write(&site.accounts, ACCOUNTS.replace("ours=PUB|SUB", "ours=SUB")).unwrap();
    let refused = async || (limited.status(message("ours", "x", "")).await == Status::NO_PERMISSION).then_some(());
    eventually("the new rules", refused).await;
    operator.send("ours", &HALF).await;
    operator.send("outbox", &HALF).await;
    assert_eq!(records(&limited.next_frame().await.body)[0].message.topic, "outbox");
}

#[tokio::test]
async fn a_question_for_a_consumer_does_not_bring_it_the_askers_signature() {
    let site = Site::start("", "notifyConsumerIdsChangedEnable=false").await;
    let (mut operator, mut limited) = (site.visitor("operator").await, site.visitor("limited").await);
    limited.must(heartbeat("c", &[("we", "ours", "*")])).await;
    operator.write(GetRunningInfo::CODE, &GetRunningInfo { group: "we", client_id: "c", with_stacks: false }).await;
    let question = limited.next_frame().await.header;
    let fields: Vec<_> = question.fields().map(|(name, _)| name).collect();
    assert_eq!(fields, ["consumerGroup", "clientId", "jstackEnable"]);
}

#[tokio::test]
async fn the_cluster_secret_is_masked_in_the_settings_and_cannot_be_changed_or_guessed_through_them() {
    let line = "clusterSecret=0123456789abcdef";
    let site = Site::start(line, "").await;
    let mut at_broker = site.visitor("operator").await;
    let mut at_name_server = Visitor::new(site.name_server.address(), Some(("operator", "operator-key"))).await;
    let of_broker = at_broker.must(GetBrokerSettings {}).await.body;
    for text in [&of_broker, &at_name_server.must(GetNamesrvSettings {}).await.body] {
        let text = str::from_utf8(text).unwrap();
        assert!(text.contains("clusterSecret=******\n") && !text.contains("0123456789abcdef"), "{text}");
    }
    at_broker.must(UpdateBrokerSettings { properties: &of_broker }).await;
    for change in [line, "clusterSecret=another-0123456789", "aclEnable=false"] {
        let request = UpdateBrokerSettings { properties: change.as_bytes() };
        assert_eq!(at_broker.status(request).await, Status::NO_PERMISSION, "{change}");
    }
}
