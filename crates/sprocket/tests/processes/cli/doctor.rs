//! Each of the doctor's findings, provoked.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use sprocket_protocol::Refusal;
use sprocket_protocol::bodies::{GroupConfig, KeyValues};
use sprocket_protocol::requests::{DeleteRoute, GetRuntimeInfo, PutGroup, PutTopic};
use sprocket_remoting::{Call, Limits, Link, Listener, Server, Service};

use super::site::{Site, column};
use super::stand_ins::ClosedPort;
use crate::running::{PATIENCE, Running, ask, serve};

/// How full this machine's disk is must not matter.
const ANY_DISK: &str = "doctor --disk-limit 100";

/// Checks that the doctor finds exactly this, says these words about it, and exits accordingly.
#[track_caller]
fn finds(site: &Site, line: &str, (kind, subject): (&str, &str), words: &[&str]) {
    let outcome = site.run(&format!("{line} --json"));
    let findings = outcome.json();
    assert_eq!(
        [column(&findings, "kind"), column(&findings, "subject")],
        [json!([kind]), json!([subject])],
        "{findings}"
    );
    assert_eq!(outcome.code, i32::from(findings[0]["severity"] == "problem"));
    let text = site.run(line).out;
    assert!(words.iter().chain([&kind]).all(|word| text.contains(word)), "{text}");
}

fn site_with_topic() -> Site {
    let site = Site::new(&["a"]);
    site.ok("topic create t --queues 2");
    site
}

#[tokio::test(flavor = "multi_thread")]
async fn a_healthy_cluster_has_no_findings() {
    let site = site_with_topic();
    site.store(0, ("t", 0), "", b"fresh").await;
    let one = site.join_and_report("g", "one", ("t", "a||b"), "a||b").await;
    let _members = [one, site.join_and_report("g", "two", ("t", "a||b"), "b || a").await];
    assert_eq!(site.ok(&format!("{ANY_DISK} --patience 1h")), "Found nothing wrong.\n");
    site.fails(&format!("{ANY_DISK} --group h"), "there is no group");
}

#[tokio::test]
async fn name_server_down() {
    let (site, closed) = (site_with_topic(), ClosedPort::new());
    let line = format!("{ANY_DISK} -n {};{}", closed.address, site.address());
    finds(&site, &line, ("name-server-down", &closed.address), &["Start it"]);
}

#[test]
fn no_brokers() {
    let site = Site::new(&[]);
    finds(&site, ANY_DISK, ("no-brokers", site.address()), &["namesrvAddr"]);
}

#[test]
fn partly_registered() {
    let (site, unaware) = (site_with_topic(), Site::new(&[]));
    let line = format!("{ANY_DISK} -n {};{}", unaware.address(), site.address());
    finds(&site, &line, ("partly-registered", "a"), &[unaware.address()]);
}

#[tokio::test]
async fn unreachable_address() {
    let (mut site, closed) = (Site::new(&[]), ClosedPort::new());
    let mut command = serve(site.directory.path(), "");
    site.name_server = Running::start(command.args(["--advertise", &closed.address]));
    finds(&site, ANY_DISK, ("unreachable-address", "broker-a"), &[&closed.address, "brokerIP1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_address() {
    let (site, elsewhere) = (Site::new(&[]), site_with_topic());
    let _misled = site.register("b", 0, elsewhere.brokers[0].address("broker")).await;
    finds(&site, ANY_DISK, ("wrong-address", "b"), &["the broker there is a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_master() {
    let (site, elsewhere) = (Site::new(&[]), site_with_topic());
    let _slave = site.register("a", 1, elsewhere.brokers[0].address("broker")).await;
    finds(&site, ANY_DISK, ("no-master", "a"), &["brokerId=0"]);
}

/// A real broker, but for its figures. `real_disks` fills a real volume.
struct NearlyFull(Arc<Link>);

impl Service for NearlyFull {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        if call.header.code == GetRuntimeInfo::CODE {
            let table = [("commitLogDiskRatio".into(), "0.87".into())].into();
            return call.serve(|GetRuntimeInfo {}| Ok(KeyValues { table }));
        }
        let (broker, deferred) = (self.0.clone(), call.defer());
        tokio::spawn(async move {
            let (call, peer) = (deferred.call(), broker.peer().await.unwrap());
            let reply = peer.exchange(call.header.code, &(call.header, call.body), PATIENCE).await.unwrap();
            call.responder().answer_with(reply.header.status(), "", &(&reply.header, &reply.body[..]), Vec::new());
        });
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn disk_nearly_full() {
    let (site, elsewhere) = (Site::new(&[]), site_with_topic());
    let listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let _registered = site.register("a", 0, &listener.address().to_string()).await;
    let service = Arc::new(NearlyFull(Arc::new(elsewhere.brokers[0].connect("broker"))));
    let _server = Server::start([listener], service, Limits { connections: 16, idle_timeout: PATIENCE });
    finds(&site, "doctor", ("disk-nearly-full", "a"), &["87% full", "fileReservedTime"]);
    site.ok("doctor --disk-limit 90");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_route_because_no_broker_has_the_topic() {
    let mut site = Site::new(&[]);
    site.add_broker("a", "autoCreateTopicEnable=false");
    site.ok("topic create orders");
    let words = ["autoCreateTopicEnable is false", "Did you mean orders?"];
    finds(&site, &format!("{ANY_DISK} --topic Order"), ("no-route", "Order"), &words);
    let _waiting = site.join("g", "member", ("payments", "*")).await;
    finds(&site, ANY_DISK, ("no-route", "payments"), &["subscribed to by g", "sprocket topic create payments"]);
}

#[tokio::test]
async fn no_route_because_the_name_server_has_lost_it() {
    let mut site = Site::new(&[]);
    site.add_broker("a", "registerNameServerPeriod=60000");
    site.ok("topic create t");
    ask(&site.name_server.connect("name server"), DeleteRoute { topic: "t", cluster: None }).await.unwrap();
    finds(&site, ANY_DISK, ("no-route", "t"), &["does not route it to a"]);
}

#[test]
fn not_writable() {
    let site = site_with_topic();
    site.ok("topic update t --permission read --yes");
    finds(&site, ANY_DISK, ("not-writable", "t"), &["note", "--permission read-write"]);
}

#[tokio::test]
async fn unread_queues() {
    let site = site_with_topic();
    let lopsided = PutTopic {
        topic: "t",
        template: "",
        read_queues: 2,
        write_queues: 4,
        permission: 6,
        filter_type: "SINGLE_TAG",
        system_flags: None,
        order: false,
        attributes: None,
    };
    site.tell(0, lopsided).await;
    finds(&site, ANY_DISK, ("unread-queues", "t"), &["`sprocket topic update t --broker a --queues 4`"]);
    site.ok("topic update t --broker a --queues 4");
    site.ok(ANY_DISK);
}

#[tokio::test(flavor = "multi_thread")]
async fn different_subscriptions_as_the_broker_notes_them() {
    let site = site_with_topic();
    let _members = [site.join("g", "one", ("t", "paid")).await, site.join("g", "two", ("t", "sent")).await];
    finds(&site, ANY_DISK, ("different-subscriptions", "g"), &["\"one\"", "\"two\""]);
}

/// Apache does not compare its members' heartbeats, so here they are alike.
#[tokio::test(flavor = "multi_thread")]
async fn different_subscriptions_as_the_members_report_them() {
    let site = site_with_topic();
    let one = site.join_and_report("g", "one", ("t", "*"), "paid").await;
    let _members = [one, site.join_and_report("g", "two", ("t", "*"), "sent").await];
    let words = ["one subscribes to t [paid]", "two subscribes to t [sent]"];
    finds(&site, ANY_DISK, ("different-subscriptions", "g"), &words);
}

#[tokio::test(flavor = "multi_thread")]
async fn duplicate_client_id() {
    let site = site_with_topic();
    let _twins = [site.join("g", "172.17.0.2@1", ("t", "*")).await, site.join("g", "172.17.0.2@1", ("t", "*")).await];
    finds(&site, ANY_DISK, ("duplicate-client-id", "g"), &["172.17.0.2@1", "instanceName"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_members() {
    let (site, mut members) = (site_with_topic(), Vec::new());
    for id in ["one", "two", "three"] {
        members.push(site.join("g", id, ("t", "*")).await);
    }
    finds(&site, ANY_DISK, ("idle-members", "g"), &["3 members for 2 queues"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn unpulled_backlog_with_each_of_its_causes() {
    let (site, line, found) = (site_with_topic(), format!("{ANY_DISK} --patience 0s"), ("unpulled-backlog", "g"));
    site.store(0, ("t", 1), "", b"x").await;
    site.commit("g", ("t", 1), 0).await;
    finds(&site, &line, found, &["1 message waiting", "No member of the group runs"]);
    let _stuck = site.join("g", "member", ("t", "*")).await;
    finds(&site, &line, found, &["its offsets there do not move", "`sprocket message offset t 1 0 --broker a`"]);
    site.tell(0, PutGroup { config: GroupConfig { consume_enable: false, ..GroupConfig::new("g") } }).await;
    finds(&site, &line, found, &["consumeEnable"]);
    site.commit("g", ("t", 1), 1).await;
    site.ok(&line);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_backlog_that_is_being_worked_off_is_no_finding() {
    const MESSAGES: i64 = 400;
    let site = site_with_topic();
    for _ in 0..MESSAGES {
        site.store(0, ("t", 0), "", b"x").await;
    }
    site.commit("g", ("t", 0), 0).await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let mut doctor = site.command(&format!("{ANY_DISK} --patience 3s")).spawn().unwrap();
    for offset in 1..=MESSAGES {
        if doctor.try_wait().unwrap().is_none() {
            site.commit("g", ("t", 0), offset).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
    assert!(doctor.wait().unwrap().success());
}
