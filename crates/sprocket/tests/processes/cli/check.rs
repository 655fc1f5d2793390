//! `check`. A fake plays Apache's broker here; interop's command-line suite has the real one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use sprocket_protocol::frame::Header;
use sprocket_protocol::requests::{GetBrokerSettings, SettingsText};
use sprocket_protocol::{Content, DecodeError, Refusal, Request, Status};
use sprocket_remoting::{Call, Limits, Link, Listener, Server, Service};

use super::fakes::ClosedPort;
use super::test_cluster::{Outcome, TestCluster};

/// Any request, with the field that says what it is about.
struct Question(String);

impl Content<'_> for Question {
    fn read(header: &Header, _: &[u8]) -> Result<Self, DecodeError> {
        let about = header.fields().find(|(name, _)| *name == "consumerGroup");
        Ok(Self(about.map(|(_, value)| value.to_owned()).unwrap_or_default()))
    }
}

impl Request<'_> for Question {
    const CODE: i32 = 0;
    type Reply = Vec<u8>;
}

/// Its answers are by request code, and by that and what is asked about. `null` is a refusal.
struct Apache {
    settings: String,
    answers: Value,
}

impl Service for Apache {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        match call.header.code {
            GetBrokerSettings::CODE => call.serve(|_: GetBrokerSettings| {
                Ok(SettingsText { version: "{}".into(), properties: self.settings.clone().into_bytes() })
            }),
            code => call.serve(|Question(about)| match self.answers.get(format!("{code} {about}").trim_end()) {
                Some(Value::Null) => Err(Status::NO_PERMISSION.because("not for you")),
                Some(answer) => Ok(answer.to_string().into_bytes()),
                None if code == 203 => Err(Status::CONSUMER_NOT_ONLINE.because("not online")),
                None => Ok(b"{}".to_vec()),
            }),
        }
    }
}

/// Makes the fake broker `a`, with an empty store, for as long as the result is kept.
async fn run_apache(cluster: &TestCluster, settings: &str, answers: Value) -> (Server, Link) {
    let store = cluster.directory.path().join("a");
    fs::create_dir_all(&store).unwrap();
    let apache = Apache { settings: format!("storePathRootDir={}\n{settings}", store.display()), answers };
    let listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let registration = cluster.register("a", 0, &listener.address().to_string()).await;
    let limits = Limits { connections: 9, idle_timeout: Duration::ZERO };
    (Server::start([listener], Arc::new(apache), limits), registration)
}

/// On a file that has these lines, and those for broker `a`.
fn check(cluster: &TestCluster, lines: &str, options: &str) -> Outcome {
    let (file, store) = (cluster.directory.path().join("check.conf"), cluster.directory.path().join("a"));
    fs::write(&file, format!("{lines}\nbrokerName=a\nstorePathRootDir={}\n", store.display())).unwrap();
    cluster.run(format!("check -c {} {options}", file.display()).trim_end())
}

/// Each finding as `severity kind subject`, sorted, but for the notes on defaults.
fn findings(cluster: &TestCluster, lines: &str) -> Vec<String> {
    let outcome = check(cluster, lines, "--json");
    let (report, home) = (outcome.json(), format!("{}/", cluster.directory.path().display()));
    let words =
        |finding: &Value| ["severity", "kind", "subject"].map(|field| finding[field].as_str().unwrap()).join(" ");
    let mut found: Vec<_> =
        report["findings"].as_array().unwrap().iter().map(|it| words(it).replace(&home, "")).collect();
    found.retain(|finding| !finding.starts_with("note other-default"));
    found.sort();
    let is_safe = found.iter().all(|finding| finding.starts_with("note"));
    assert_eq!((&report["safe"], outcome.code), (&json!(is_safe), i32::from(!is_safe)), "{outcome:?}");
    found
}

fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let within = |path: PathBuf| match fs::read(&path) {
        Ok(bytes) => BTreeMap::from([(path, bytes)]),
        Err(_) => files(&path).into_iter().chain([(path, Vec::new())]).collect(),
    };
    entries.flat_map(within).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_bad_line_and_the_store_are_told_of_at_once_and_nothing_is_changed() {
    let cluster = TestCluster::new(&[]);
    let _apache = run_apache(&cluster, "", json!({})).await;
    assert!(check(&cluster, "", "").out.ends_with("Found nothing in the way of the move.\n"));

    let store = cluster.directory.path().join("a");
    fs::create_dir_all(store.join("dledger-n0/data")).unwrap();
    let before = files(&store);
    let lines =
        "listenPort=many\nenableDLegerCommitLog=true\ndiskMaxUsedSpaceRatio=80%\nbrokerIP1=two words\naclEnable=true";
    let expected = [
        "note read-differently check.conf, line 3",
        "problem bad-line check.conf, line 1",
        "problem bad-line check.conf, line 4",
        "problem layout a",
        "problem refused check.conf",
        "problem refused check.conf, line 2",
        "problem user a",
        "unknown not-checked addresses",
    ];
    assert_eq!(findings(&cluster, lines), expected);
    let Outcome { out, errors, .. } = check(&cluster, lines, "");
    assert!(out.starts_with("problem bad-line: ") && errors.contains("not safe: found 6 problems"), "{out}{errors}");
    assert_eq!(files(&store), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn topic_types_and_outside_addresses_stand_in_the_way_and_a_proxy_does_not() {
    let topic = |name: &str, attributes| json!({ "topicName": name, "attributes": attributes });
    let member = |address: &str| json!({ "connectionSet": [{ "clientAddr": address, "clientId": "id" }] });
    let answers = json!({
        "21": {
            "topicConfigTable": {
                "compacted": topic("compacted", json!({ "cleanup.policy": "COMPACTION" })),
                "fifo": topic("fifo", json!({ "message.type": "FIFO" })),
                "lite": topic("lite", json!({ "message.type": "LITE" })),
                "priority": topic("priority", json!({ "message.type": "PRIORITY" })),
                "static": topic("static", json!({})),
            },
            "topicQueueMappingDetailMap": { "static": {} },
        },
        "201": { "subscriptionGroupTable": { "pulling": {}, "CID_DefaultHeartBeatSyncerTopic": {} } },
        "203 pulling": member("203.0.113.7:4000"),
        "203 CID_DefaultHeartBeatSyncerTopic": member("10.0.0.9:4000"),
        "328": { "data": { "g": [{ "remoteIP": "/203.0.113.8:4000" }, { "remoteIP": "/192.168.0.1:4000" }] } },
        "907": { "haConnectionInfo": [{ "addr": "203.0.113.9:4000" }] },
    });
    let cluster = TestCluster::new(&[]);
    let _apache = run_apache(&cluster, "", answers).await;
    let expected = [
        "problem refused-address 203.0.113.7",
        "problem refused-address 203.0.113.8",
        "problem refused-address 203.0.113.9",
        "problem topic-type compacted",
        "problem topic-type lite",
        "problem topic-type static",
    ];
    assert_eq!(findings(&cluster, ""), expected);
    assert!(check(&cluster, "", "").out.contains("allowedAddresses"));
    let allowed = findings(&cluster, "allowedAddresses=203.0.113.*");
    assert_eq!(allowed, Vec::from_iter(expected.into_iter().filter(|finding| !finding.contains("address"))));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_user_needs_an_account_and_each_slave_a_listed_address() {
    let user = |name: &str, status| json!({ "username": name, "password": "apache-password", "userStatus": status });
    let enabled = ["carried", "changed", "missing"].map(|name| user(name, "enable"));
    let users = [&enabled[..], &[user("revived", "disable"), user("retired", "disable")]].concat();
    let answers = json!({ "3005": users, "907": { "haConnectionInfo": [{ "addr": "10.0.0.9:4000" }] } });
    let cluster = TestCluster::new(&[]);
    let _apache = run_apache(&cluster, "authenticationEnabled=true", answers).await;
    let file = cluster.directory.path().join("accounts.yml");
    let accounts = [("carried", "apache-password"), ("changed", "other-password"), ("revived", "apache-password")];
    let accounts = accounts.map(|(name, key)| format!("- accessKey: {name}\n  secretKey: {key}\n")).concat();
    fs::write(&file, format!("accounts:\n{accounts}")).unwrap();

    let lines = format!("aclEnable=true\naclFile={}", file.display());
    let mut expected = vec![
        "note user carried",
        "problem refused-address 10.0.0.9",
        "problem user changed",
        "problem user missing",
        "problem user revived",
    ];
    assert_eq!(findings(&cluster, &lines), expected);
    expected.remove(1);
    assert_eq!(findings(&cluster, &format!("{lines}\nclusterAllowedAddresses=10.0.0.9")), expected);
    assert!(!format!("{:?}", check(&cluster, &lines, "--json")).contains("-password"));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_found_out_is_named_and_not_called_safe() {
    const BROKER: &str = "unknown not-checked the running broker's topics, clients and users";
    let (cluster, closed) = (TestCluster::new(&[]), ClosedPort::new());
    assert_eq!(findings(&cluster, ""), [BROKER, "unknown not-checked the store in a"]);
    assert!(!cluster.directory.path().join("a").exists());
    cluster.fails("check -c missing.conf", "not safe");

    let _apache = run_apache(&cluster, "", json!({ "201": null, "328": null })).await;
    assert_eq!(findings(&cluster, ""), ["unknown not-checked consumers", "unknown not-checked producers"]);
    // As for a broker, the file outranks the environment, and -n the file.
    let elsewhere = format!("namesrvAddr={}", closed.address);
    assert_eq!(findings(&cluster, &elsewhere), [BROKER]);
    let Outcome { out, errors, .. } = check(&cluster, &elsewhere, &format!("-n {}", cluster.address()));
    assert!(out.contains("not for you") && errors.contains("not known to be safe"), "{out}{errors}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_that_runs_on_another_store_or_under_a_controller_is_noticed() {
    let cluster = TestCluster::new(&[]);
    let _apache = run_apache(&cluster, "storePathRootDir=/home/mq/store\nenableControllerMode=true", json!({})).await;
    assert_eq!(findings(&cluster, ""), ["problem other-directory a", "problem refused a"]);
}

/// The messages are those that Apache's proxy would store.
#[tokio::test]
async fn grpc_producers_are_known_by_what_they_leave_in_topics() {
    let cluster = TestCluster::new(&["a"]);
    for topic in ["plain", "through-grpc"] {
        cluster.ok(&format!("topic create {topic} --queues 2"));
    }
    cluster.ok("send plain message");
    assert_eq!(findings(&cluster, ""), [""; 0]);

    cluster.store(0, ("through-grpc", 1), "__BORNHOST=laptop", b"message").await;
    assert_eq!(findings(&cluster, ""), ["note grpc-producer through-grpc"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_move_that_would_begin_to_ask_for_credentials_is_unsafe() {
    for (running, version, is_safe) in [
        ("aclEnable=true", "V4_9_7", true),
        ("aclEnable=false", "V4_9_7", false),
        ("aclEnable=true", "V5_3_2", true),
        ("aclEnable=true", "V5_3_3", false),
        ("aclEnable=true", "V5_5_1", false),
        ("aclEnable=true", "HIGHER_VERSION", false),
    ] {
        let cluster = TestCluster::new(&[]);
        let accounts = cluster.directory.path().join("accounts.yml");
        fs::write(&accounts, "accounts:\n  - accessKey: operator\n    secretKey: a-long-enough-key\n").unwrap();
        // Apache reports the keys of its file that it does not know, too.
        let (running, figures) =
            (format!("{running}\nmaxConnections=9"), json!({"table": {"brokerVersionDesc": version}}));
        let _apache = run_apache(&cluster, &running, json!({"28": figures})).await;
        let found = findings(&cluster, &format!("aclEnable=true\naclFile={}", accounts.display()));
        assert_eq!(!found.iter().any(|finding| finding.starts_with("problem user")), is_safe, "{found:?}");
    }
}
