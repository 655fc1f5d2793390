//! What each store of the fixtures holds: how it is put there, and how it is looked for.

use serde_json::json;
use sprocket_client::{Decision, Message, Producer};
use sprocket_protocol::record::Record;
use sprocket_protocol::requests::{
    BanGroup, GetTimerCounts, PullMessages, QueryConsumerOffset, QueryMessages, pull_flags,
};
use sprocket_protocol::{Request, Status};
use sprocket_remoting::Response;

use crate::cli::test_cluster::{TestCluster, column};
use crate::running::{ask, wait_until};

/// A checkpoint lies between the two, so a killed store has one in its snapshot and the other only in its log.
pub(super) const ROUNDS: u64 = 2;
const ORDERS_PER_ROUND: u64 = 60;
const QUEUES: u64 = 2;
const TAGS: [&str; 3] = ["new", "paid", "sent"];
const YEAR_2085: u64 = 3_629_145_600_000;

fn order(number: u64) -> String {
    format!("order {number};").repeat(20)
}

fn tag(number: u64) -> &'static str {
    TAGS[number as usize % TAGS.len()]
}

/// It commits every transaction that it is asked about.
fn payer(cluster: &TestCluster) -> Producer {
    let builder = Producer::builder(cluster.address()).group("payers");
    builder.check_back(["held"], |_| async { Decision::Commit }).build().unwrap()
}

pub(super) async fn add_orders(cluster: &TestCluster, round: u64) {
    for number in round * ORDERS_PER_ROUND..(round + 1) * ORDERS_PER_ROUND {
        let properties = format!("UNIQ_KEY=ID{number};KEYS=key-{number};TAGS={}", tag(number));
        cluster.store(0, ("orders", (number % QUEUES) as i32), &properties, order(number).as_bytes()).await;
    }
    cluster.commit("billing", ("orders", 0), 10 + round as i64).await;
    cluster.commit("billing", ("orders", 1), 20 + round as i64).await;
}

/// Topics, groups, orders, and held messages in each of their states.
pub(super) async fn add_round(cluster: &TestCluster, round: u64) {
    for line in ["topic create orders --queues 2", "topic create held --queues 1", "group create billing"] {
        cluster.ok(line);
    }
    cluster.ok(&format!("topic create empty-{round} --queues 3"));
    cluster.ok(&format!("group create banned-{round}"));
    cluster.tell(0, BanGroup { group: &format!("banned-{round}"), topic: "orders", readable: Some(false) }).await;
    cluster.ok("topic create deleted --queues 1");
    cluster.store(0, ("deleted", 0), "", b"deleted").await;
    cluster.ok("topic delete deleted --yes");
    add_orders(cluster, round).await;

    let far = format!("TIMER_DELIVER_MS={YEAR_2085}");
    let held = [
        ("delivered delay", "DELAY=1"),
        ("delivered timer", "TIMER_DELAY_MS=100"),
        ("pending delay", "DELAY=18"),
        ("pending timer", "TIMER_DELAY_SEC=7200"),
        ("far timer", &far),
        ("undecided", "TRAN_MSG=true;PGROUP=payers"),
    ];
    for (index, (what, properties)) in held.into_iter().enumerate() {
        let properties = format!("UNIQ_KEY=HELD{round}{index};{properties}");
        cluster.store(0, ("held", 0), &properties, format!("{what} {round}").as_bytes()).await;
    }
    let (producer, message) = (payer(cluster), |what| Message::new("held", format!("{what} {round}")));
    producer.prepare(&message("committed")).await.unwrap().commit().await.unwrap();
    producer.prepare(&message("rolled back")).await.unwrap().rollback().await.unwrap();
    let recalled = producer.send(&message("recalled").delay(std::time::Duration::from_hours(1))).await.unwrap();
    producer.recall(&recalled).await.unwrap();
    let delivered = 3 * (round as usize + 1);
    wait_until("the short waits", async || bodies(cluster, "held", 0, "*").await.len() == delivered).await;
}

/// The fixtures' two rounds, and `rounds` of orders in all. Their waits of hours are long over.
pub(super) async fn expect(cluster: &TestCluster, rounds: u64) {
    let topics = cluster.json("topic list");
    assert_eq!(column(&topics, "name"), json!(["empty-0", "empty-1", "held", "orders"]));
    assert_eq!(topics[1]["shares"][0]["write_queues"], 3);
    let groups = cluster.json("group list").to_string();
    for group in ["banned-0", "banned-1", "billing"] {
        assert!(groups.contains(group), "{groups}");
        let pulled = answer(cluster, PullMessages { group, ..pull("orders", 0, 0, "*") }).await;
        let status = if group == "billing" { Status::SUCCESS } else { Status::NO_PERMISSION };
        assert_eq!(pulled.header.status(), status, "{group}");
    }
    expect_orders(cluster, rounds).await;

    let kinds = ["committed", "delivered delay", "delivered timer", "pending delay", "pending timer", "undecided"];
    let due: Vec<_> = kinds.iter().flat_map(|kind| (0..ROUNDS).map(move |round| format!("{kind} {round}"))).collect();
    let (_payer, mut held) = (payer(cluster), Vec::new());
    wait_until("the held messages", async || {
        held = bodies(cluster, "held", 0, "*").await;
        held.len() >= due.len()
    })
    .await;
    held.sort();
    assert_eq!(held, due);
    let timers = answer(cluster, GetTimerCounts {}).await;
    let timers: <GetTimerCounts as Request<'_>>::Reply = timers.success().unwrap();
    assert_eq!(timers.timing_count["held"].count, ROUNDS, "the far timers");
}

async fn expect_orders(cluster: &TestCluster, rounds: u64) {
    let numbers = 0..rounds * ORDERS_PER_ROUND;
    for queue in 0..QUEUES {
        let in_queue = numbers.clone().filter(|number| number % QUEUES == queue);
        let paid = in_queue.clone().filter(|number| tag(*number) == "paid");
        assert_eq!(bodies(cluster, "orders", queue, "*").await, Vec::from_iter(in_queue.map(order)));
        assert_eq!(bodies(cluster, "orders", queue, "paid").await, Vec::from_iter(paid.map(order)));
        let question =
            QueryConsumerOffset { group: "billing", topic: "orders", queue: queue as u32, zero_if_not_found: false };
        let committed = answer(cluster, question).await;
        let committed: <QueryConsumerOffset<'_> as Request<'_>>::Reply = committed.success().unwrap();
        assert_eq!(committed.offset.0, 10 * (queue + 1) + rounds - 1);
    }
    for number in numbers {
        for (key, by_unique_key) in [(&format!("key-{number}"), false), (&format!("ID{number}"), true)] {
            let query = QueryMessages {
                topic: "orders",
                key,
                max_messages: 9,
                from: 0,
                until: i64::MAX,
                by_unique_key,
                index_type: None,
                last_key: None,
            };
            assert_eq!(bodies_in(&answer(cluster, query).await), [order(number)], "{key}");
        }
    }
}

async fn answer<'a>(cluster: &TestCluster, request: impl Request<'a>) -> Response {
    ask(&cluster.brokers[0].connect("broker"), request).await.unwrap()
}

async fn bodies(cluster: &TestCluster, topic: &str, queue: u64, tags: &str) -> Vec<String> {
    let (mut bodies, mut offset) = (Vec::new(), 0);
    loop {
        let pulled = answer(cluster, pull(topic, queue, offset, tags)).await;
        let Some(last) = Record::each(&pulled.body).last() else { return bodies };
        offset = last.unwrap().placement.queue_offset.0 + 1;
        bodies.extend(bodies_in(&pulled));
    }
}

fn bodies_in(response: &Response) -> Vec<String> {
    let body = |record: Record<'_>| String::from_utf8(record.message.body.bytes.to_vec()).unwrap();
    Record::each(&response.body).map(Result::unwrap).map(body).collect()
}

fn pull<'a>(topic: &'a str, queue: u64, offset: u64, expression: &'a str) -> PullMessages<'a> {
    PullMessages {
        group: "billing",
        topic,
        queue: queue as i32,
        offset: offset as i64,
        max_messages: 32,
        system_flags: pull_flags::SUBSCRIPTION,
        commit_offset: -1,
        hold_millis: 0,
        expression,
        expression_type: "TAG",
        subscription_version: 0,
        lite_topic: None,
    }
}
