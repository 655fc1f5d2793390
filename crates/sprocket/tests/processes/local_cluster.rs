//! `sprocket cluster local`

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};
use serde_json::Value;

use crate::running::{Running, sprocket, wait_until};

/// Dropping it kills every node.
struct Local {
    child: Child,
    overview: Value,
}

fn local(arguments: &str) -> Command {
    let mut command = sprocket();
    command.args(["cluster", "local"]).args(arguments.split(' '));
    command
}

impl Local {
    fn start(command: &mut Command) -> Self {
        command.args(["--port", "0", "--json"]).process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut local = Self { child: command.spawn().unwrap(), overview: Value::Null };
        let line = BufReader::new(local.child.stdout.as_mut().unwrap()).lines().next();
        local.overview = line.unwrap_or_else(|| panic!("{}", local.next_notice())).unwrap().parse().unwrap();
        local
    }

    fn next_notice(&mut self) -> String {
        BufReader::new(self.child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap()
    }

    fn nodes(&self) -> &[Value] {
        self.overview["nodes"].as_array().unwrap()
    }

    fn roles(&self) -> Vec<&str> {
        self.nodes().iter().map(|node| node["role"].as_str().unwrap()).collect()
    }

    fn first(&self, role: &str) -> Value {
        self.nodes().iter().find(|node| node["role"] == role).unwrap().clone()
    }

    /// What a command prints, if it succeeds.
    fn client(&self, arguments: &str) -> Option<String> {
        let namesrv = self.overview["namesrv"].as_str().unwrap();
        let Output { status, stdout, .. } =
            sprocket().args(arguments.split(' ')).args(["-n", namesrv]).output().unwrap();
        status.success().then(|| String::from_utf8(stdout).unwrap())
    }

    fn expect_clean_end(mut self) {
        assert!(self.child.wait().unwrap().success());
        assert!(self.nodes().iter().all(|node| test_kill_process(pid(node)).is_err()), "a node is left");
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).unwrap();
            self.child.wait().unwrap();
        }
    }
}

fn pid(node: &Value) -> Pid {
    Pid::from_raw(node["pid"].as_i64().unwrap().try_into().unwrap()).unwrap()
}

fn failure(command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    assert_eq!(status.code(), Some(1));
    String::from_utf8(stderr).unwrap()
}

#[test]
fn it_outlives_a_killed_node_and_ctrl_c_stops_the_rest() {
    let mut cluster = Local::start(&mut local("--masters 2 --slaves 2 --sync"));
    assert_eq!(cluster.roles(), ["namesrv", "master", "slave", "slave", "master", "slave", "slave"]);
    cluster.client("send broker-a copied").unwrap();

    let master = cluster.first("master");
    let settings = master["settings"].as_str().unwrap();
    kill_process(pid(&master), Signal::KILL).unwrap();
    let notice = cluster.next_notice();
    assert!(notice.contains("broker-a-0 has ended") && notice.contains(settings), "{notice}");
    cluster.client("send broker-b unaffected").unwrap();
    assert_eq!(cluster.client("consume broker-a --group g --from first --count 1").unwrap(), "copied\n");
    assert!(Running::start(sprocket().args(["broker", "-c", settings])).terminate().success());

    kill_process_group(Pid::from_child(&cluster.child), Signal::INT).unwrap();
    cluster.expect_clean_end();
    assert!(!Path::new(settings).exists());
}

#[tokio::test]
async fn with_failover_a_slave_replaces_a_killed_master() {
    let cluster = Local::start(&mut local("--failover"));
    assert_eq!(cluster.roles()[..3], ["namesrv"; 3]);
    cluster.client("send broker-a before").unwrap();

    kill_process(pid(&cluster.first("master")), Signal::KILL).unwrap();
    wait_until("a new master", async || cluster.client("send broker-a after").is_some()).await;
    let consumed = cluster.client("consume broker-a --group g --from first --count 2").unwrap();
    assert!(consumed.contains("before") && consumed.contains("after"), "{consumed}");

    kill_process(Pid::from_child(&cluster.child), Signal::TERM).unwrap();
    cluster.expect_clean_end();
}

#[test]
fn a_named_directory_keeps_messages_and_a_frozen_node_is_stopped_too() {
    let directory = tempfile::tempdir().unwrap();
    let start = || Local::start(local("--store").arg(directory.path().join(r"it's a \ 目录")));
    let cluster = start();
    cluster.client("send broker-a kept").unwrap();
    kill_process(pid(&cluster.first("slave")), Signal::STOP).unwrap();
    kill_process(Pid::from_child(&cluster.child), Signal::TERM).unwrap();
    cluster.expect_clean_end();

    assert_eq!(start().client("consume broker-a --group g --from first --count 1").unwrap(), "kept\n");
}

#[test]
fn a_cluster_that_cannot_start_says_why() {
    assert!(failure(&mut local("--port 0 --sync --slaves 0")).contains("pass --slaves 1"));
    assert!(failure(&mut local("--port 65535")).contains("a port is 1 to 65535"));

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let complaint = failure(&mut local(&format!("--port 0 --broker-port {}", taken.local_addr().unwrap().port())));
    assert!(complaint.contains("pass --broker-port 0"), "{complaint}");

    let complaint = failure(local("--port 0").env("SPROCKET_FLUSH_DISK_TYPE", "SOMETIMES"));
    assert!(complaint.contains("did not start") && complaint.contains("SYNC_FLUSH"), "{complaint}");
}

#[test]
fn with_access_control_in_the_environment_the_nodes_are_given_a_secret_and_become_whole() {
    let accounts = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&accounts, "accounts: [{accessKey: operator, secretKey: operator-key, admin: true}]").unwrap();
    let mut command = local("--sync --access-key operator");
    command.env("SPROCKET_SECRET_KEY", "operator-key");
    let cluster = Local::start(command.env("SPROCKET_ACL_ENABLE", "true").env("SPROCKET_ACL_FILE", accounts.path()));
    assert_eq!(cluster.nodes().len(), 3);
    assert_eq!(cluster.client("send orders unsigned"), None);
}
