use std::time::Duration;

use serde_json::{Value, json};
use sprocket_protocol::MessageId;

use super::site::{Site, column};
use super::stand_ins::ClosedPort;

#[tokio::test]
async fn a_message_is_found_by_either_id_by_key_and_by_place() {
    let site = Site::new(&["a", "b"]);
    site.ok("topic create t --queues 2");
    site.store(0, ("t", 0), "UNIQ_KEY=ONE;KEYS=k other", b"one").await;
    let offset_id = site.store(1, ("t", 0), "UNIQ_KEY=TWO;KEYS=k", b"\xff\n").await;

    let found = site.json("message id TWO");
    assert_eq!((&found[0]["broker"], &found[0]["body_base64"]), (&json!("b"), &json!("/wo=")));
    assert_eq!(site.json(&format!("message id {offset_id}")), found);
    assert_eq!(site.json("message offset t 0 0 --broker b"), found);
    assert_eq!(site.command("message id TWO --topic t --body").output().unwrap().stdout, b"\xff\n");
    assert_eq!(site.json("message key t k").as_array().unwrap().len(), 2);
    assert_eq!(column(&site.json("message key t other"), "body"), json!(["one"]));
    assert_eq!(site.json("message key t k --until 1h"), json!([]));

    site.fails("message id k", "no message has the id");
    site.fails("message offset t 0 0", "choose with --broker");
    site.fails("message offset t 0 1 --broker a", "queue 0 has 0 to 0");
    site.fails("message key u k", "there is no topic");
    // Only registered brokers are asked, and what they have at that offset has another id.
    let elsewhere = ClosedPort::new();
    let forged = MessageId { broker: elsewhere.address.parse().unwrap(), ..offset_id };
    site.fails(&format!("message id {forged}"), "no message has the id");
}

#[tokio::test]
async fn messages_of_all_queues_are_listed_in_the_order_of_their_times() {
    let site = Site::new(&["a", "b"]);
    site.ok("topic create t --queues 4");
    for number in 0..9 {
        site.store(number % 2, ("t", number as i32 / 2 % 2), "", number.to_string().as_bytes()).await;
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let all = site.json("message time t");
    let time = |number: usize| jiff::Timestamp::from_millisecond(all[number]["stored_at"].as_i64().unwrap()).unwrap();
    let bodies = |options: String| -> String {
        let found = column(&site.json(&format!("message time t {options}")), "body");
        found.as_array().unwrap().iter().filter_map(Value::as_str).collect()
    };
    assert_eq!(bodies("--limit 3".into()), "678");
    assert_eq!(bodies(format!("--from {} --limit 3", time(2))), "234");
    assert_eq!(bodies(format!("--from {} --until {}", time(2), time(7))), "234567");
    assert_eq!(bodies(format!("--until {} --limit 2", time(4))), "34");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_shows_what_each_group_has_made_of_it() {
    let site = Site::new(&["a"]);
    site.ok("topic create t --queues 1");
    let message = site.store(0, ("t", 0), "UNIQ_KEY=ID;TAGS=paid", b"x").await;
    for (group, offset) in [("ahead", 1), ("behind", 0), ("failed", 1), ("again", 1)] {
        site.commit(group, ("t", 0), offset).await;
    }
    site.give_up("failed", message).await;
    site.give_up("again", message).await;
    site.ok("group resend again --yes");
    let _picky = site.join("picky", "member", ("t", "new || sent")).await;
    let expected = json!({
        "ahead": "consumed", "behind": "waiting", "failed": "dead-letter", "again": "retried", "picky": "filtered",
    });
    assert_eq!(site.json("message id ID")[0]["groups"], expected);
    assert!(site.ok("message id ID").contains("behind: waiting"));
}
