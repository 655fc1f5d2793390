use std::time::Duration;

use serde_json::{Value, json};
use sprocket_protocol::MessageId;

use super::fakes::ClosedPort;
use super::test_cluster::{TestCluster, column};

#[tokio::test]
async fn a_message_is_found_by_either_id_by_key_and_by_place() {
    let cluster = TestCluster::new(&["a", "b"]);
    cluster.ok("topic create t --queues 2");
    cluster.store(0, ("t", 0), "UNIQ_KEY=ONE;KEYS=k other", b"one").await;
    let offset_id = cluster.store(1, ("t", 0), "UNIQ_KEY=TWO;KEYS=k", b"\xff\n").await;

    let found = cluster.json("message id TWO");
    assert_eq!((&found[0]["broker"], &found[0]["body_base64"]), (&json!("b"), &json!("/wo=")));
    assert_eq!(cluster.json(&format!("message id {offset_id}")), found);
    assert_eq!(cluster.json("message offset t 0 0 --broker b"), found);
    assert_eq!(cluster.command("message id TWO --topic t --body").output().unwrap().stdout, b"\xff\n");
    assert_eq!(cluster.json("message key t k").as_array().unwrap().len(), 2);
    assert_eq!(column(&cluster.json("message key t other"), "body"), json!(["one"]));
    assert_eq!(cluster.json("message key t k --until 1h"), json!([]));

    cluster.fails("message id k", "no message has the id");
    cluster.fails("message offset t 0 0", "choose with --broker");
    cluster.fails("message offset t 0 1 --broker a", "queue 0 has 0 to 0");
    cluster.fails("message key u k", "there is no topic");
    // Only registered brokers are asked, and what they have at that offset has another id.
    let elsewhere = ClosedPort::new();
    let forged = MessageId { broker: elsewhere.address.parse().unwrap(), ..offset_id };
    cluster.fails(&format!("message id {forged}"), "no message has the id");
}

#[tokio::test]
async fn messages_of_all_queues_are_listed_in_the_order_of_their_times() {
    let cluster = TestCluster::new(&["a", "b"]);
    cluster.ok("topic create t --queues 4");
    for number in 0..9 {
        cluster.store(number % 2, ("t", number as i32 / 2 % 2), "", number.to_string().as_bytes()).await;
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let all = cluster.json("message time t");
    let time = |number: usize| jiff::Timestamp::from_millisecond(all[number]["stored_at"].as_i64().unwrap()).unwrap();
    let bodies = |options: String| -> String {
        let found = column(&cluster.json(&format!("message time t {options}")), "body");
        found.as_array().unwrap().iter().filter_map(Value::as_str).collect()
    };
    assert_eq!(bodies("--limit 3".into()), "678");
    assert_eq!(bodies(format!("--from {} --limit 3", time(2))), "234");
    assert_eq!(bodies(format!("--from {} --until {}", time(2), time(7))), "234567");
    assert_eq!(bodies(format!("--until {} --limit 2", time(4))), "34");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_shows_what_each_group_has_made_of_it() {
    let cluster = TestCluster::new(&["a"]);
    cluster.ok("topic create t --queues 1");
    let message = cluster.store(0, ("t", 0), "UNIQ_KEY=ID;TAGS=paid", b"x").await;
    for (group, offset) in [("ahead", 1), ("behind", 0), ("failed", 1), ("again", 1)] {
        cluster.commit(group, ("t", 0), offset).await;
    }
    cluster.give_up("failed", message).await;
    cluster.give_up("again", message).await;
    cluster.ok("group resend again --yes");
    let _picky = cluster.join("picky", "member", ("t", "new || sent")).await;
    let expected = json!({
        "ahead": "consumed", "behind": "waiting", "failed": "dead-letter", "again": "retried", "picky": "filtered",
    });
    assert_eq!(cluster.json("message id ID")[0]["groups"], expected);
    assert!(cluster.ok("message id ID").contains("behind: waiting"));
}
