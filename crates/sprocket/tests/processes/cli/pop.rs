//! `consume --pop`.

use std::fs::File;

use serde_json::json;

use super::test_cluster::{Outcome, TestCluster, column};
use super::traffic::{json_lines, send_lines};

/// The consumer has popped more than it prints, from several brokers.
#[test]
fn it_acknowledges_what_it_printed_and_gives_back_the_rest() {
    let cluster = TestCluster::new(&["a", "b"]);
    cluster.ok("topic create t --queues 2");
    let numbers: String = (0..200).map(|number| format!("{number}\n")).collect();
    assert_eq!(send_lines(&cluster, "send t", numbers).out, "Sent 200 messages.\n");

    let mut seen = Vec::new();
    for count in [1, 0, 7, 33, 159] {
        // A message that was not given back would stay hidden for longer than this waits.
        let line = format!("consume t --group g --pop --from first --count {count} --idle 20s --json");
        let messages = json_lines(&cluster.ok(&line));
        assert_eq!(column(&messages, "retries"), json!(vec![0; count]));
        let bodies = column(&messages, "body");
        seen.extend(bodies.as_array().unwrap().iter().map(|body| body.as_str().unwrap().parse::<u32>().unwrap()));
    }
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..200));
    assert_eq!(cluster.json("group lag g")["messages"], 0);
}

#[test]
fn a_message_that_cannot_be_printed_is_given_back() {
    let cluster = TestCluster::new(&["a"]);
    cluster.ok("topic create t --queues 1");
    cluster.ok("send t kept");
    let line = "consume t --group g --pop --from first --count 1 --idle 20s";
    let full = File::options().write(true).open("/dev/full").unwrap();
    let outcome = Outcome::of(cluster.command(line).stdout(full));
    assert!(outcome.code == 1 && outcome.errors.contains("cannot write to standard output"), "{outcome:?}");
    assert_eq!(cluster.ok(line), "kept\n");
}

#[test]
fn it_selects_starts_and_orders_as_the_flags_say() {
    let cluster = TestCluster::new(&["a"]);
    cluster.ok("topic create t --queues 1");
    cluster.ok("send t small --tag new --property total=5 --ordering-key k");
    cluster.ok("send t large --tag paid --property total=500 --ordering-key k");
    assert_eq!(cluster.ok("consume t --pop --group by-tag --tag paid --from 1h --count 1"), "large\n");
    assert_eq!(cluster.ok("consume t --pop --group by-sql --sql total>100 --from first --count 1"), "large\n");
    assert_eq!(cluster.ok("consume t --pop --group late --idle 300ms"), "");
    assert_eq!(cluster.ok("consume t --pop --ordered --group fifo --from first --count 2"), "small\nlarge\n");
    cluster.fails("consume t --pop --group bad --sql total>", "refuses");
    let outcome = cluster.run("consume t --group g --ordered");
    assert!(outcome.code == 2 && outcome.errors.contains("--pop"), "{outcome:?}");
}
