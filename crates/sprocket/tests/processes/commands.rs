use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use sprocket_protocol::bodies::TopicRoute;
use sprocket_protocol::requests::GetRoute;
use sprocket_remoting::Link;

use crate::running::{Running, ask, serve, sprocket, wait_until};

fn client(name_server: &str, arguments: &[&str], input: &str) -> Vec<String> {
    let mut command = sprocket();
    command.args(arguments).env("NAMESRV_ADDR", name_server).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let Output { status, stdout, .. } = child.wait_with_output().unwrap();
    assert!(status.success(), "{arguments:?}");
    String::from_utf8(stdout).unwrap().lines().map(Into::into).collect()
}

fn failure(command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    assert_eq!(status.code(), Some(1));
    String::from_utf8(stderr).unwrap()
}

async fn route(name_server: &Link, topic: &str) -> TopicRoute {
    ask(name_server, GetRoute { topic, standard_json_only: false }).await.unwrap().success().unwrap()
}

#[test]
fn a_group_goes_on_where_it_stopped_after_a_clean_restart() {
    let directory = tempfile::tempdir().unwrap();
    let consume = |server: &Running, count| {
        client(
            server.address("name server"),
            &["consume", "t", "--group", "g", "--from", "first", "--count", count],
            "",
        )
    };
    let server = Running::start(serve(directory.path(), "").args(["--topic", "t:1"]));
    client(server.address("name server"), &["send", "t", "one"], "");
    client(server.address("name server"), &["send", "t"], "two\nthree\n");
    assert_eq!(consume(&server, "2"), ["one", "two"]);
    assert!(server.terminate().success());
    assert!(!directory.path().join("store/abort").exists());

    assert_eq!(consume(&Running::start(&mut serve(directory.path(), "")), "1"), ["three"]);
}

#[test]
fn a_second_broker_on_the_same_store_is_refused_and_the_first_goes_on() {
    let directory = tempfile::tempdir().unwrap();
    let first = Running::start(&mut serve(directory.path(), ""));
    assert!(failure(&mut serve(directory.path(), "")).contains("another broker has locked"));
    assert!(directory.path().join("store/abort").exists());
    client(first.address("name server"), &["send", "t", "x"], "");
}

#[test]
fn a_bad_setting_stops_start_up_and_names_its_line() {
    let directory = tempfile::tempdir().unwrap();
    let complaint = failure(&mut serve(directory.path(), "brokerName=b\nflushDiskType=SOMETIMES"));
    assert!(complaint.contains("line 2") && complaint.contains("SYNC_FLUSH"), "{complaint}");
    assert!(!directory.path().join("store").exists());
}

#[test]
fn an_ephemeral_store_is_removed_on_exit() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = sprocket();
    command.args(["serve", "--ephemeral", "--port", "0", "--broker-port", "0"]).env("TMPDIR", directory.path());
    let (server, entries) = (Running::start(&mut command), || directory.path().read_dir().unwrap().count());
    assert_eq!(entries(), 1);
    assert!(server.terminate().success());
    assert_eq!(entries(), 0);
}

#[tokio::test]
async fn topics_are_routable_at_the_ready_line_under_the_advertised_address() {
    let directory = tempfile::tempdir().unwrap();
    let arguments = ["--topic", "a", "--topic", "b:3", "--advertise", "127.0.0.9:1234"];
    let server = Running::start(serve(directory.path(), "").args(arguments));
    let (a, b) = (route(&server.connect("name server"), "a").await, route(&server.connect("name server"), "b").await);
    assert_eq!((a.queue_datas[0].write_queue_nums, b.queue_datas[0].write_queue_nums), (8, 3));
    assert_eq!(a.broker_datas[0].broker_addrs[&0], "127.0.0.9:1234");
}

#[tokio::test]
async fn a_broker_registers_with_every_name_server_and_again_with_one_that_restarts() {
    let directory = tempfile::tempdir().unwrap();
    let start = |role: &str, settings: String, name_servers: &str| {
        let (file, root) = (directory.path().join("settings"), directory.path().display());
        let paths =
            if role == "broker" { format!("storePathRootDir={root}/store") } else { format!("kvConfigPath={root}/kv") };
        std::fs::write(&file, format!("bindAddress=127.0.0.1\n{paths}\n{settings}")).unwrap();
        Running::start(sprocket().args([role, "-c"]).arg(file).env("NAMESRV_ADDR", name_servers))
    };
    let [first, second] = [(); 2].map(|()| start("namesrv", "listenPort=0".into(), ""));
    let (first_address, second_address) = (first.address("name server").to_owned(), second.address("name server"));
    let broker = start("broker", "listenPort=0".into(), &format!("{first_address},{second_address}"));
    for name_server in [&first, &second] {
        let found = route(&name_server.connect("name server"), "TBW102").await;
        assert_eq!(found.broker_datas[0].broker_addrs[&0], broker.address("broker"));
    }

    drop(first);
    client(&format!("{first_address};{second_address}"), &["send", "t", "x"], "");
    let _again = start("namesrv", format!("listenPort={}", first_address.rsplit_once(':').unwrap().1), "");
    let link = Link::new(first_address, Arc::new(()));
    let is_routed =
        async || ask(&link, GetRoute { topic: "t", standard_json_only: false }).await.unwrap().header.code == 0;
    wait_until("the broker to register again", is_routed).await;
}
