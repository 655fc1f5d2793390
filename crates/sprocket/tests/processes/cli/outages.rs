//! Commands against a cluster of which a part is down.

use serde_json::json;

use super::site::{Outcome, Site, cells, column};
use super::stand_ins::ClosedPort;
use crate::running::wait_until;

#[tokio::test(flavor = "multi_thread")]
async fn without_one_broker_the_rest_is_shown_and_the_exit_status_says_so() {
    let (site, closed) = (Site::new(&["a"]), ClosedPort::new());
    site.ok("topic create t --queues 2");
    site.commit("g", ("t", 0), 0).await;
    let _down = site.register("b", 0, &closed.address).await;
    for line in
        ["cluster", "topic list", "topic describe t", "group list", "group lag g", "message time t", "config get"]
    {
        let outcome = site.run(line);
        assert!(outcome.code == 3 && outcome.errors.contains(&closed.address), "{line}: {outcome:?}");
        assert!(!outcome.out.is_empty(), "{line}: {outcome:?}");
    }
    let status = site.run("cluster status --json").json();
    assert_eq!(column(&status, "version"), json!([concat!("Sprocket ", env!("CARGO_PKG_VERSION")), null]));
    assert!(status[0]["log_end"].as_u64() > Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_needs_a_broker_which_is_down_is_not_begun() {
    let (site, closed) = (Site::new(&["a"]), ClosedPort::new());
    site.ok("topic create t --queues 2");
    site.store(0, ("t", 0), "", b"x").await;
    site.commit("g", ("t", 0), 0).await;
    let snapshot = || {
        ["topic list", "group list", "config get --broker a"]
            .map(|line| site.run(line).out.replace(char::is_numeric, ""))
    };
    let (before, _down) = (snapshot(), site.register("b", 0, &closed.address).await);
    let changes = [
        "topic create u",
        "topic update t --permission read --yes",
        "topic delete t --yes",
        "group create h",
        "group delete g --yes",
        "group reset g t --to last --yes",
        "config set traceOn=false --yes",
    ];
    changes.iter().for_each(|line| site.fails(line, &closed.address));
    assert_eq!(snapshot(), before);
    assert_eq!(site.run("group lag g --json").json()["messages"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_that_is_down_does_not_hold_up_changes_that_are_not_about_it() {
    let (site, closed) = (Site::new(&["a"]), ClosedPort::new());
    let _down = site.register("b", 0, &closed.address).await;
    let changes = [
        "topic create u --broker a",
        "topic update u --queues 9",
        "group create g --broker a",
        "group reset g u --to last --yes",
        "topic delete u --yes",
        "bench --broker a --duration 200ms --warm-up 0s",
    ];
    changes.iter().for_each(|line| _ = site.ok(line));
    assert_eq!(site.run("topic list --json").json(), json!([]));
    assert_eq!(column(&site.run("group list --json").json(), "name"), json!(["g"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slave_answers_for_its_master_but_takes_no_changes() {
    // The slave is a real broker, which really registers elsewhere.
    let (site, elsewhere, closed) = (Site::new(&["a"]), Site::new(&["b"]), ClosedPort::new());
    elsewhere.ok("topic create t --queues 2");
    elsewhere.store(0, ("t", 1), "", b"kept").await;
    let _slave = site.register("b", 1, elsewhere.brokers[0].address("broker")).await;
    let status = site.ok("cluster");
    assert_eq!(cells(&status).iter().map(|row| row[3]).collect::<Vec<_>>(), ["ROLE", "master", "slave"]);

    let check = || {
        let read = site.run("message time t --json");
        assert_eq!((read.code, column(&read.json(), "body")), (0, json!(["kept"])));
        assert!(read.errors.contains("broker b is shown as its slave has it"), "{read:?}");
        site.fails("topic create u", "broker b has no master");
        site.fails("topic delete t --yes", "broker b has no master");
    };
    check();
    let _master = site.register("b", 0, &closed.address).await;
    check();
}

#[tokio::test(flavor = "multi_thread")]
async fn queues_are_spread_over_masters_alone() {
    let (site, closed) = (Site::new(&["a", "b"]), ClosedPort::new());
    let _slave = site.register("a", 1, &closed.address).await;
    assert_eq!(column(&site.json("topic create u --queues 4"), "write_queues"), json!([2, 2]));
}

#[tokio::test]
async fn any_one_name_server_is_enough_and_the_option_overrides_the_variable() {
    let (site, closed) = (Site::new(&["a"]), ClosedPort::new());
    site.ok(&format!("topic create t -n {};{}", closed.address, site.address()));
    site.fails(&format!("topic -n {} list", closed.address), "no name server answers");
    site.fails("topic list -n nonsense", "must be HOST:PORT");
    let by_option = Outcome::of(site.command("topic list -n").arg(site.address()).env("NAMESRV_ADDR", &closed.address));
    assert_eq!(by_option.code, 0);
}

#[tokio::test]
async fn when_a_master_is_killed_its_slave_shows_its_messages_and_lag() {
    let mut site = Site::new(&["a"]);
    site.add_broker("slave", "brokerName=a\nbrokerId=1\nbrokerRole=SLAVE");
    site.ok("topic create t --queues 1");
    let id = site.store(0, ("t", 0), "", b"kept").await;
    site.commit("g", ("t", 0), 0).await;
    let has_caught_up = async || {
        let ends = column(&site.json("cluster"), "log_end");
        ends[0] == ends[1]
    };
    wait_until("the slave to catch up", has_caught_up).await;
    assert_eq!(column(&site.json("config set traceOn=false --yes"), "server"), json!(["a", "a/1"]));

    drop(site.brokers.remove(0));
    assert_eq!(site.json("group lag g")["messages"], 1);
    assert_eq!(site.json(&format!("message id {id}"))[0]["groups"], json!({ "g": "waiting" }));
    site.fails("group reset g t --to last --yes", "broker a has no master");
    assert_eq!(site.ok("consume t --group h --from first --count 1"), "kept\n");
}

#[tokio::test]
async fn a_sync_master_that_waits_for_a_slave_can_be_told_to_go_on() {
    let mut site = Site::new(&["a"]);
    site.ok("topic create t --queues 1");
    site.fails("cluster resume a --yes", "not waiting for a slave");
    // A lone master does not note its boot, so there is no telling a kill from a power cut.
    drop(site.brokers.remove(0));
    site.add_broker("a", "brokerRole=SYNC_MASTER");
    site.fails("send t paid", "cluster resume");
    site.fails("cluster resume a", "add --yes");
    site.ok("cluster resume a --yes");
    wait_until("the master to take changes", async || site.run("topic create u").code == 0).await;
}
