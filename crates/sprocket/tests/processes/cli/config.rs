use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::test_cluster::{Outcome, TestCluster, cells};
use crate::running::{Running, sprocket};

#[test]
fn a_setting_is_changed_on_the_chosen_brokers_and_in_their_files() {
    let cluster = TestCluster::new(&["a", "b"]);
    cluster.fails("config set fileReservedTime=48", "set fileReservedTime=48 on a, b; add --yes");
    let made = cluster.json("config set fileReservedTime=48 --broker b --yes");
    assert_eq!(made, json!([{ "server": "b", "key": "fileReservedTime", "from": "72", "to": "48" }]));
    assert!(fs::read_to_string(cluster.directory.path().join("b.conf")).unwrap().contains("fileReservedTime=48"));
    assert_eq!(cells(&cluster.ok("config get reservedtime")), [["KEY", "a", "b"], ["fileReservedTime", "72", "48"]]);
    assert_eq!(cluster.ok("config get --differences"), cluster.ok("config get fileReservedTime"));
    assert_eq!(cluster.json("config get bindAddress --name-servers")[cluster.address()]["bindAddress"], "127.0.0.1");
}

#[test]
fn a_change_that_cannot_be_made_says_why_and_changes_nothing() {
    let cluster = TestCluster::new(&["a"]);
    cluster.fails("config set traceOn=false fileReserveTime=1 --yes", "is it fileReservedTime?");
    cluster.fails("config set traceOn=false fileReservedTime=soon --yes", "cannot change a");
    cluster.fails("config get nonsense", "no setting's key contains nonsense");
    assert_eq!(cluster.json("config get traceOn"), json!({ "a": { "traceOn": "true" } }));
}

#[test]
fn servers_that_differ_only_in_who_and_where_they_are_have_no_differences() {
    let mut cluster = TestCluster::new(&["a", "b"]);
    cluster.add_broker("a-slave", "brokerName=a\nbrokerRole=SLAVE\nbrokerId=1\nbrokerIP1=127.0.0.1\nhttpPort=0");
    assert_eq!(cluster.json("config get brokerRole").as_object().unwrap().len(), 3);
    let outcome = cluster.run("config get --differences");
    assert_eq!((outcome.code, &*outcome.out, &*outcome.errors), (0, "", ""));
}

#[test]
fn a_change_to_read_only_files_outlasts_a_restart_and_each_value_says_where_it_came_from() {
    let mut cluster = TestCluster::new(&["a"]);
    let file = |name: &str| cluster.directory.path().join(name);
    let (of_broker, of_name_server) = (file("a.conf"), file("namesrv.conf"));
    let texts = || [&of_broker, &of_name_server].map(|file| fs::read(file).unwrap());
    let before = texts();
    for file in [&of_broker, &of_name_server] {
        fs::set_permissions(file, Permissions::from_mode(0o444)).unwrap();
    }
    for change in ["fileReservedTime=48", "orderMessageEnable=true --name-servers"] {
        let outcome = cluster.run(&format!("config set {change} --yes"));
        assert!(outcome.code == 0 && outcome.errors.contains("until that key is edited"), "{outcome:?}");
    }
    assert_eq!(texts(), before);

    cluster.brokers.clear();
    cluster.name_server = Running::start(sprocket().args(["namesrv", "-c"]).arg(&of_name_server));
    let mut broker = sprocket();
    broker.args(["broker", "-n", cluster.address(), "-c"]).arg(&of_broker).env("SPROCKET_TRACE_ON", "true");
    let running = Running::start(&mut broker);
    let shown = cluster.json("config get --sources");
    for (key, value, source) in [
        ("flushDiskType", "SYNC_FLUSH", "default"),
        ("brokerName", "a", "file"),
        ("fileReservedTime", "48", "store"),
        ("traceOn", "true", "environment"),
        ("namesrvAddr", cluster.address(), "command-line"),
    ] {
        assert_eq!(shown["a"][key], json!({ "value": value, "source": source }), "{key}");
    }
    assert_eq!(cells(&cluster.ok("config get orderMessage --sources --name-servers"))[1][1..], ["true", "(store)"]);
    assert!(Outcome::of(broker.arg("-p")).out.contains("fileReservedTime=48\n"));

    assert!(cluster.run("config set traceOn=false --yes").errors.contains("set again by a variable"));
    assert!(running.terminate().success());
    let export = Outcome::of(sprocket().args(["store", "export", "--for", "5"]).arg(of_broker.with_extension("")));
    assert!(export.code == 0 && export.errors.contains("put them in its file: fileReservedTime=48"), "{export:?}");
}
