//! `send` and `consume`.

use std::collections::BTreeMap;
use std::fs::File;

use serde_json::{Value, json};

use super::test_cluster::{Outcome, TestCluster, column};

pub(super) fn send_lines(cluster: &TestCluster, line: &str, input: impl AsRef<[u8]>) -> Outcome {
    let file = cluster.directory.path().join("input");
    std::fs::write(&file, input).unwrap();
    Outcome::of(cluster.command(line).stdin(File::open(file).unwrap()))
}

pub(super) fn json_lines(text: &str) -> Value {
    text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

/// The consumer has pulled far more than it prints, from several queues of several brokers.
#[test]
fn consume_commits_exactly_the_messages_that_it_printed() {
    let cluster = TestCluster::new(&["a", "b"]);
    cluster.ok("topic create t --queues 6");
    let numbers: String = (0..300).map(|number| format!("{number}\n")).collect();
    assert_eq!(send_lines(&cluster, "send t", numbers).out, "Sent 300 messages.\n");

    let (mut printed, mut seen) = (BTreeMap::new(), Vec::new());
    let place = |item: &Value| (item["broker"].to_string(), item["queue"].to_string());
    for count in [1, 0, 7, 32, 33, 100, 127] {
        let messages = json_lines(&cluster.ok(&format!("consume t --group g --from first --count {count} --json")));
        assert_eq!(messages.as_array().unwrap().len(), count);
        for message in messages.as_array().unwrap() {
            *printed.entry(place(message)).or_insert(0) += 1;
            seen.push(message["body"].as_str().unwrap().parse::<u32>().unwrap());
        }
        let lag = cluster.json("group lag g");
        let committed =
            lag["queues"].as_array().unwrap().iter().map(|queue| (place(queue), queue["committed"].as_u64().unwrap()));
        assert_eq!(
            committed.filter(|(_, offset)| *offset > 0).collect::<BTreeMap<_, _>>(),
            printed,
            "after {count} more"
        );
    }
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..300));
}

#[test]
fn a_message_that_cannot_be_printed_is_not_committed() {
    let cluster = TestCluster::new(&["a"]);
    cluster.ok("topic create t --queues 1");
    cluster.ok("send t kept");
    let full = File::options().write(true).open("/dev/full").unwrap();
    let outcome = Outcome::of(cluster.command("consume t --group g --from first --count 1").stdout(full));
    assert!(outcome.code == 1 && outcome.errors.contains("cannot write to standard output"), "{outcome:?}");
    assert_eq!(cluster.ok("consume t --group g --from first --count 1"), "kept\n");
}

#[test]
fn what_is_sent_with_a_message_comes_out_with_it_and_selects_it() {
    let cluster = TestCluster::new(&["a"]);
    cluster.ok("topic create t --queues 1");
    cluster.ok("send t small --tag new --property total=5");
    let receipt = cluster.json("send t large --tag paid --key k1 --key k2 --property total=500");
    let message = cluster.json("consume t --group by-tag --tag paid --tag sent --from 1h --count 1");
    for field in ["id", "offset_id", "broker", "queue", "offset"] {
        assert_eq!(message[field], receipt[field]);
    }
    assert_eq!([&message["keys"], &message["properties"]["total"]], [&json!(["k1", "k2"]), &json!("500")]);
    assert_eq!(cluster.json("message time t")[1], message);
    assert_eq!(cluster.ok("consume t --group by-sql --sql total>100 --from first --count 1"), "large\n");
    assert_eq!(cluster.ok("consume t --group by-sql --sql total>100 --idle 100ms"), "");
    cluster.fails("consume t --group bad --sql total>", "refuses");
}

#[test]
fn lines_with_one_ordering_key_share_a_queue_and_a_failure_names_its_line() {
    let cluster = TestCluster::new(&["a"]);
    cluster.ok("topic create t --queues 4");
    let receipts = json_lines(&send_lines(&cluster, "send t --ordering-key k --json", "a\n\nb\nc").out);
    assert_eq!(column(&receipts, "offset"), json!([0, 1, 2]));
    let outcome = send_lines(&cluster, "send t", format!("fits\n{}", "x".repeat(17 << 20)));
    assert!(outcome.code == 1 && outcome.errors.contains("stopped at line 2"), "{outcome:?}");
}

#[test]
fn a_file_is_one_message_and_a_delay_holds_a_message_back() {
    let cluster = TestCluster::new(&["a"]);
    cluster.ok("topic create t --queues 1");
    let (file, bytes) = (cluster.directory.path().join("body"), b"two\nlines\xff".repeat(1000));
    std::fs::write(&file, &bytes).unwrap();
    cluster.ok("send t later --delay 1h");
    cluster.ok("send t later --delay-level 18");
    cluster.ok(&format!("send t --file {}", file.display()));
    assert_eq!(cluster.command("message offset t 0 0 --body").output().unwrap().stdout, bytes);
    assert_eq!(cluster.json("topic describe t")["queues"][0]["end"], 1);
    cluster.fails(&format!("send t --file {}.missing", file.display()), "cannot read");
}
