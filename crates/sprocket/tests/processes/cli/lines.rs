//! `send`, given lines on standard input.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::test_cluster::{Outcome, TestCluster, column};
use super::traffic::{json_lines, send_lines};
use crate::running::wait_until;

fn cluster_with_topic(queues: u32, settings: &str) -> TestCluster {
    let mut cluster = TestCluster::new(&[]);
    cluster.add_broker("a", settings);
    cluster.ok(&format!("topic create t --queues {queues}"));
    cluster
}

fn numbers(lines: impl Iterator<Item = u32>) -> String {
    lines.map(|number| format!("{number}\n")).collect()
}

/// What the group `g` has not read yet.
fn stored(cluster: &TestCluster) -> Vec<u8> {
    let queues = cluster.json("topic describe t")["queues"].take();
    let ends: u64 = column(&queues, "end").as_array().unwrap().iter().map(|end| end.as_u64().unwrap()).sum();
    cluster.command(&format!("consume t --group g --from first --count {ends}")).output().unwrap().stdout
}

/// A `send` whose input stays open, as when somebody types.
struct Session {
    child: Child,
    receipts: BufReader<ChildStdout>,
}

impl Session {
    /// Returns once its first line, `a`, is stored.
    fn start(cluster: &TestCluster, options: &str) -> Self {
        let mut command = cluster.command(&format!("send t --json {options}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut session = Self { receipts: BufReader::new(child.stdout.take().unwrap()), child };
        session.write("a\n");
        let mut receipt = String::new();
        session.receipts.read_line(&mut receipt).unwrap();
        assert_eq!(receipt.parse::<Value>().unwrap()["offset"], 0);
        session
    }

    fn write(&mut self, lines: &str) {
        self.child.stdin.as_mut().unwrap().write_all(lines.as_bytes()).unwrap();
    }

    fn expect_failure(mut self, complaint: &str) {
        let mut errors = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
        assert!(self.child.wait().unwrap().code() == Some(1) && errors.contains(complaint), "{errors}");
    }
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_messages() {
    let utf16: Vec<_> = "\u{feff}a\r\n\r\n杭\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(&[u8], &[u8]); 3] = [
        (b"\xef\xbb\xbfa\r\n\r\nb\r\n", b"a\nb\n"),
        (&utf16, "a\n杭\n".as_bytes()),
        // GBK, and a carriage return that ends no line.
        (b"\xba\xbc\r\na\rb", b"\xba\xbc\na\rb\n"),
    ];
    for (input, bodies) in cases {
        let cluster = cluster_with_topic(1, "");
        assert_eq!(send_lines(&cluster, "send t", input).out, "Sent 2 messages.\n");
        assert_eq!(stored(&cluster), bodies);
    }
}

#[test]
fn many_lines_keep_their_order_under_a_key_whatever_the_broker_takes_at_once() {
    for settings in ["", "maxMessageSize=2000", "mappedFileSizeCommitLog=65536"] {
        let (cluster, input) = (cluster_with_topic(4, settings), numbers(1..=6000));
        let receipts = json_lines(&send_lines(&cluster, "send t --ordering-key k --json", &input).out);
        assert_eq!(column(&receipts, "offset"), json!(Vec::from_iter(0..6000)), "{settings}");
        assert_eq!(column(&receipts, "line"), json!(Vec::from_iter(1..=6000)));
        assert!(stored(&cluster) == input.as_bytes());
    }
}

#[test]
fn lines_without_a_key_are_spread_over_the_queues_and_reported_in_order() {
    let cluster = cluster_with_topic(4, "");
    let receipts = json_lines(&send_lines(&cluster, "send t --json", numbers(1..=200)).out);
    assert_eq!(column(&cluster.json("topic describe t")["queues"], "end"), json!([50, 50, 50, 50]));
    for line in [1, 50, 51, 200] {
        let Value::Object(receipt) = &receipts[line - 1] else { panic!("{receipts}") };
        let body = cluster.ok(&format!("message offset t {} {} --body", receipt["queue"], receipt["offset"]));
        assert_eq!(body, line.to_string());
    }
}

#[tokio::test]
async fn delayed_lines_and_retries_go_singly_and_in_order() {
    let (cluster, input) = (cluster_with_topic(1, ""), numbers(1..=20));
    cluster.ok("topic create %RETRY%h --queues 1");
    assert_eq!(send_lines(&cluster, "send %RETRY%h", &input).out, "Sent 20 messages.\n");
    assert_eq!(send_lines(&cluster, "send t --ordering-key k --delay-level 1", &input).out, "Sent 20 messages.\n");
    wait_until("the delay", async || cluster.json("topic describe t")["queues"][0]["end"] == 20).await;
    assert_eq!(stored(&cluster), input.as_bytes());
}

#[test]
fn no_line_overtakes_one_that_is_refused() {
    let cluster = cluster_with_topic(4, "maxMessageSize=1000");
    let input = format!("{}{}\n{}", numbers(1..500), "x".repeat(1001), numbers(501..3000));
    let Outcome { code, out, errors } = send_lines(&cluster, "send t --ordering-key k --json", input);
    assert!(code == 1 && errors.contains("(lines from 500 on were not sent)"), "{errors}");
    assert_eq!(out.lines().count(), 499);
    assert_eq!(stored(&cluster), numbers(1..500).as_bytes());
}

#[test]
fn without_a_key_a_failure_names_each_line_that_was_not_sent() {
    let cluster = cluster_with_topic(2, "maxMessageSize=1000");
    let input = format!("{}\n2\n3\n4\n5\n6\n", "x".repeat(1001));
    let Outcome { code, out, errors } = send_lines(&cluster, "send t --json", input);
    assert!(code == 1 && errors.contains("(lines 1 to 3 and from 7 on were not sent)"), "{errors}");
    assert_eq!(column(&json_lines(&out), "line"), json!([4, 5, 6]));
    assert_eq!(stored(&cluster), b"4\n5\n6\n");
}

/// Sent again, they could be stored as b, c, b, c.
#[tokio::test]
async fn ordered_lines_that_got_no_answer_are_named_and_not_sent_again() {
    let cluster = cluster_with_topic(1, "");
    let mut session = Session::start(&cluster, "--ordering-key k --timeout 3s");
    let broker = Pid::from_raw(cluster.brokers[0].id() as i32).unwrap();
    kill_process(broker, Signal::STOP).unwrap();
    session.write("b\nc\n");
    session.expect_failure("(lines 2 to 3 may have been stored; lines from 4 on were not sent)");
    kill_process(broker, Signal::CONT).unwrap();
    cluster.ok("send t end");
    let bodies = String::from_utf8(stored(&cluster)).unwrap().replace("end\n", "");
    assert!(["a\n", "a\nb\nc\n"].contains(&&*bodies), "{bodies:?}");
}

#[test]
fn lines_for_a_broker_that_has_gone_are_known_not_to_be_sent() {
    let mut cluster = cluster_with_topic(1, "");
    let mut session = Session::start(&cluster, "--ordering-key k");
    assert!(cluster.brokers.remove(0).terminate().success());
    session.write("b\nc\n");
    session.expect_failure("(lines from 2 on were not sent)");
}

#[test]
fn a_signal_before_the_end_of_the_input_is_a_failure_that_names_the_line() {
    let cluster = cluster_with_topic(1, "");
    let session = Session::start(&cluster, "--tag any");
    kill_process(Pid::from_child(&session.child), Signal::TERM).unwrap();
    session.expect_failure("(lines from 2 on were not sent): interrupted");
}
