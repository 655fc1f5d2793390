use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::test_cluster::TestCluster;
use crate::running::wait_until;

fn assert_nothing_is_left(cluster: &TestCluster) {
    assert!(!cluster.ok("topic list --all").contains("sprocket-bench"));
    assert_eq!(cluster.json("group list"), json!([]));
}

#[test]
fn every_message_that_is_sent_is_timed_to_its_consumer() {
    let cluster = TestCluster::new(&["a", "b"]);
    let report = cluster.json("bench --duration 300ms --warm-up 0s --size 64 --in-flight 8");
    assert!(report["send"]["messages"].as_u64() >= Some(8), "{report}");
    assert_eq!(report["send"]["messages"], report["end_to_end"]["messages"]);
    assert_nothing_is_left(&cluster);
}

#[test]
fn no_more_is_sent_than_is_offered() {
    let cluster = TestCluster::new(&["a"]);
    let report = cluster.json("bench --duration 1s --warm-up 0s --rate 20 --send-only");
    assert_eq!([&report["send"]["messages"], &report["end_to_end"]], [&json!(20), &Value::Null]);
}

#[test]
fn sends_that_are_refused_fail_the_run() {
    let mut cluster = TestCluster::new(&[]);
    cluster.add_broker("a", "maxMessageSize=2048");
    cluster.fails("bench --duration 300ms --warm-up 0s --size 4000", "failed, the first because");
    assert_nothing_is_left(&cluster);
}

#[tokio::test]
async fn an_interrupted_run_reports_and_tidies_up() {
    let cluster = TestCluster::new(&["a"]);
    let child = cluster.command("bench --duration 1h --warm-up 0s --rate 200").stdout(Stdio::piped()).spawn().unwrap();
    let has_committed = |group: &Value| {
        let lag = cluster.json(&format!("group lag {}", group["name"].as_str().unwrap()));
        lag["queues"].as_array().unwrap().iter().any(|queue| queue["committed"] != 0)
    };
    wait_until("messages to flow", async || cluster.json("group list").as_array().unwrap().iter().any(has_committed))
        .await;
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("end-to-end"), "{output:?}");
    assert_nothing_is_left(&cluster);
}
