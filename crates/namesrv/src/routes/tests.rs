use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use sprocket_protocol::bodies::{ChangeBase, TopicChanges, TopicConfig, TopicPage, TopicTable};
use sprocket_protocol::{checksum, fastjson};

use super::registration::{MAX_NAME_LENGTH, MAX_REPLICA_SETS, MAX_REPLICAS};
use super::*;

type Table = RouteTable<u32>;
type Broker<'a> = Registrant<'a, u32>;

const MASTER: Broker = Registrant {
    cluster: "east",
    broker_name: "a",
    broker_id: 0,
    address: "a0:10911",
    replication_address: "a0:10912",
    listeners: &ListenerAddresses::NONE,
    timeout: Duration::from_secs(120),
    connection: 0,
    sends_whole_tables: true,
};
const SLAVE: Broker = Registrant { broker_id: 1, address: "a1:10911", connection: 1, ..MASTER };
const OTHER: Broker = Registrant { cluster: "west", broker_name: "b", address: "b0:10911", connection: 2, ..MASTER };
const APACHE: Broker = Registrant { sends_whole_tables: false, ..MASTER };
const DEFAULT: Entrance =
    Entrance { listener: None, advertised_host: None, reached_on: IpAddr::V4(Ipv4Addr::LOCALHOST) };

fn at(seconds: u64) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + Duration::from_secs(seconds)
}

fn topics(counter: i64, names: &str) -> TopicTable {
    TopicTable {
        data_version: DataVersion { counter, ..DataVersion::default() },
        topic_config_table: names.split(' ').map(|name| (name.into(), TopicConfig::new(name, 4, 6).into())).collect(),
    }
}

/// As an Apache broker's whole table has them.
fn with_system_topics(counter: i64, names: &str) -> TopicTable {
    topics(counter, &format!("east a SCHEDULE_TOPIC_XXXX OFFSET_MOVED_EVENT SELF_TEST_TOPIC {names}"))
}

/// Returns whether the table had to be read.
fn register_at(table: &mut Table, broker: Broker, topics: TopicTable, now: Instant) -> Result<bool, Refusal> {
    let body = fastjson::to_vec(&topics);
    let mut was_read = false;
    let read = || {
        was_read = true;
        Ok(topics)
    };
    table.register(&broker, (body.len(), checksum(&body)), read, now)?;
    Ok(was_read)
}

fn register(table: &mut Table, broker: Broker, topics: TopicTable) -> bool {
    register_at(table, broker, topics, at(0)).unwrap()
}

fn addresses(table: &Table, topic: &str) -> Vec<String> {
    let replica_sets = table.route(topic, DEFAULT).unwrap_or_default().broker_datas;
    replica_sets.iter().flat_map(|set| &set.broker_addrs).map(|(id, address)| format!("{id}={address}")).collect()
}

fn routed(table: &Table, candidates: &str) -> String {
    candidates.split(' ').filter(|topic| table.route(topic, DEFAULT).is_some()).collect::<Vec<_>>().join(" ")
}

fn permission_of(table: &Table, topic: &str) -> u32 {
    table.route(topic, DEFAULT).unwrap().queue_datas[0].perm
}

#[test]
fn a_route_has_every_broker_of_every_replica_set_that_holds_the_topic() {
    let mut table = Table::default();
    register(&mut table, MASTER, topics(1, "x y"));
    register(&mut table, SLAVE, topics(1, "x y"));
    register(&mut table, OTHER, topics(1, "y z"));
    assert_eq!(addresses(&table, "x"), ["0=a0:10911", "1=a1:10911"]);
    assert_eq!(addresses(&table, "y"), ["0=a0:10911", "1=a1:10911", "0=b0:10911"]);
    assert_eq!(table.route("w", DEFAULT), None);
}

#[test]
fn a_broker_expires_after_its_own_timeout_counted_from_its_last_sign_of_life() {
    let mut table = Table::default();
    register(&mut table, MASTER, topics(1, "x y"));
    register(&mut table, Registrant { timeout: Duration::from_secs(10), ..SLAVE }, topics(1, "x y"));
    table.expire(at(10));
    assert_eq!(addresses(&table, "x").len(), 2);
    table.expire(at(11));
    assert_eq!(addresses(&table, "x"), ["0=a0:10911"]);

    register_at(&mut table, MASTER, topics(1, "x y"), at(30)).unwrap();
    register_at(&mut table, MASTER, topics(1, "x y"), at(60)).unwrap();
    table.expire(at(180));
    table.keep_alive("a", MASTER.address, at(180));
    table.expire(at(300));
    assert_eq!(addresses(&table, "x"), ["0=a0:10911"]);
    table.expire(at(301));
    assert_eq!((table.route("x", DEFAULT), table.cluster_info(DEFAULT)), (None, ClusterInfo::default()));
}

#[test]
fn only_the_connection_that_registered_last_takes_a_broker_with_it() {
    let mut table = Table::default();
    register(&mut table, MASTER, topics(1, "x y"));
    register(&mut table, Registrant { connection: 9, ..MASTER }, topics(1, "x y"));
    table.disconnected(MASTER.connection);
    assert_eq!(routed(&table, "x"), "x");
    table.disconnected(9);
    assert_eq!(routed(&table, "x"), "");
}

#[test]
fn a_topic_deleted_on_the_broker_goes_with_its_next_whole_table() {
    for broker in [MASTER, APACHE] {
        let mut table = Table::default();
        register(&mut table, broker, with_system_topics(1, "x y"));
        // Version 2 deletes y, and is not registered. Version 3 adds z.
        register(&mut table, broker, topics(3, "z"));
        assert_eq!(routed(&table, "x y z"), "x y z");
        assert!(table.compare_version("a", broker.address, topics(3, "z").data_version).changed);
        register(&mut table, broker, with_system_topics(3, "x z"));
        assert_eq!(routed(&table, "x y z"), "x z");
        assert!(!table.compare_version("a", broker.address, topics(3, "z").data_version).changed);
    }
}

#[test]
fn apaches_registration_of_several_changed_topics_deletes_nothing() {
    let mut table = Table::default();
    register(&mut table, APACHE, with_system_topics(1, "x"));
    register(&mut table, APACHE, topics(2, "y z"));
    assert_eq!(routed(&table, "x y z"), "x y z");
}

#[test]
fn apaches_registration_in_pieces_deletes_nothing_even_if_a_piece_looks_whole() {
    let mut table = Table::default();
    register(&mut table, APACHE, with_system_topics(1, "x"));
    for round in 1..4 {
        register(&mut table, APACHE, topics(2 * round, "y z"));
        register(&mut table, APACHE, with_system_topics(2 * round + 1, "x"));
        assert_eq!(routed(&table, "x y z"), "x y z");
    }
}

#[test]
fn an_unchanged_registration_is_not_read_unless_a_topic_has_gone_missing() {
    let mut table = Table::default();
    assert!(register(&mut table, MASTER, topics(1, "x y")));
    assert!(!register(&mut table, MASTER, topics(1, "x y")));
    table.delete_route("x", None);
    assert_eq!(routed(&table, "x y"), "y");
    assert!(register(&mut table, MASTER, topics(1, "x y")));
    assert_eq!(routed(&table, "x y"), "x y");
}

#[test]
fn wiped_writes_outlast_registrations_but_not_the_masters_return() {
    let mut table = Table::default();
    register(&mut table, MASTER, topics(1, "x y"));
    assert_eq!(table.set_writes_wiped("a", true), 2);
    register(&mut table, SLAVE, topics(1, "x y"));
    register(&mut table, MASTER, topics(1, "x y"));
    register(&mut table, MASTER, topics(2, "x y z"));
    assert_eq!((permission_of(&table, "x"), permission_of(&table, "z")), (4, 4));
    table.unregister("a", MASTER.address);
    register(&mut table, MASTER, topics(2, "x y z"));
    assert_eq!(permission_of(&table, "x"), 6);
}

#[test]
fn allowing_writes_again_gives_each_topic_its_own_permission_back() {
    let mut table = Table::default();
    let configs =
        [("template", 7), ("archive", 4)].map(|(name, perm)| (name.into(), TopicConfig::new(name, 1, perm).into()));
    register(&mut table, MASTER, TopicTable { topic_config_table: configs.into(), ..TopicTable::default() });
    table.set_writes_wiped("a", true);
    table.set_writes_wiped("a", false);
    assert_eq!((permission_of(&table, "template"), permission_of(&table, "archive")), (7, 4));
}

#[test]
fn a_slaves_topics_count_only_while_there_is_no_master() {
    let mut table = Table::default();
    register(&mut table, MASTER, topics(2, "x y"));
    register(&mut table, SLAVE, topics(1, "x stale"));
    assert_eq!(routed(&table, "x y stale"), "x y");
    table.disconnected(MASTER.connection);
    register(&mut table, SLAVE, topics(1, "x stale"));
    assert_eq!(routed(&table, "x y stale"), "x y stale");
    assert_eq!(addresses(&table, "y"), ["1=a1:10911"]);
    register(&mut table, MASTER, topics(2, "x y"));
    assert_eq!(routed(&table, "x y stale"), "x y");
}

#[test]
fn a_promoted_slave_leaves_its_old_id_and_the_deposed_master_cannot_displace_it() {
    let mut table = Table::default();
    register(&mut table, MASTER, topics(1, "x y"));
    register(&mut table, SLAVE, topics(1, "x y"));
    let mut promoted = topics(1, "x y");
    promoted.data_version.state_version = 2;
    register(&mut table, Registrant { broker_id: 0, ..SLAVE }, promoted);
    assert!(register_at(&mut table, MASTER, topics(1, "x y"), at(0)).is_err());
    table.unregister("a", MASTER.address);
    assert_eq!(addresses(&table, "x"), ["0=a1:10911"]);
}

#[test]
fn deleting_a_route_in_one_cluster_leaves_the_others() {
    let mut table = Table::default();
    register(&mut table, MASTER, topics(1, "x y"));
    register(&mut table, OTHER, topics(1, "x y"));
    table.delete_route("x", Some("east"));
    assert_eq!(addresses(&table, "x"), ["0=b0:10911"]);
}

#[test]
fn a_route_put_for_an_unknown_broker_changes_nothing() {
    let mut table = Table::default();
    register(&mut table, MASTER, topics(1, "x y"));
    let on = |name: &str| QueueData { broker_name: name.into(), perm: 6, ..QueueData::default() };
    assert!(table.put_route("z", &[on("a"), on("b")]).is_err());
    assert_eq!(routed(&table, "z"), "");
    table.put_route("z", &[on("a")]).unwrap();
    assert_eq!(routed(&table, "z"), "z");
}

#[test]
fn what_would_break_a_client_or_pass_a_bound_is_refused() {
    let mut table = Table::default();
    let long = "n".repeat(MAX_NAME_LENGTH + 1);
    for (broker, names) in [
        (Registrant { broker_name: "", ..MASTER }, "x y"),
        (Registrant { cluster: &long, ..MASTER }, "x y"),
        (Registrant { address: "a0 :10911", ..MASTER }, "x y"),
        (Registrant { broker_id: u64::MAX, ..MASTER }, "x y"),
        (MASTER, &long),
    ] {
        assert!(register_at(&mut table, broker, topics(1, names), at(0)).is_err());
    }
    assert_eq!(table.cluster_info(DEFAULT), ClusterInfo::default());

    for n in 0..=MAX_REPLICAS {
        let broker = Registrant { broker_id: n as u64, address: &format!("a{n}:1"), ..MASTER };
        assert_eq!(register_at(&mut table, broker, topics(1, "x y"), at(0)).is_ok(), n < MAX_REPLICAS);
    }
    for n in 1..=MAX_REPLICA_SETS {
        let broker = Registrant { broker_name: &format!("g{n}"), ..MASTER };
        assert_eq!(register_at(&mut table, broker, topics(1, "x y"), at(0)).is_ok(), n < MAX_REPLICA_SETS);
    }
}

fn page(names: &str) -> TopicPage {
    let queues = TopicQueues::from(&TopicConfig::new("", 4, 6));
    TopicPage { topics: names.split_whitespace().map(|name| (name.into(), queues)).collect() }
}

fn version(counter: i64) -> DataVersion {
    DataVersion { counter, ..DataVersion::default() }
}

/// From one version to the next.
fn change(table: &mut Table, broker: Broker, from: i64, put: &str, deleted: &str) -> Outcome {
    let changes = TopicChanges {
        base: ChangeBase { registered: Some(version(from)), staged: None },
        data_version: version(from + 1),
        put: page(put).topics,
        deleted: page(deleted).topics.into_keys().collect(),
    };
    table.register_changes(&broker, changes, at(0)).unwrap()
}

/// As version 1.
fn register_staged(table: &mut Table, broker: Broker, count: u64) -> Outcome {
    let base = ChangeBase { registered: None, staged: Some(count) };
    let changes = TopicChanges { base, data_version: version(1), ..TopicChanges::default() };
    table.register_changes(&broker, changes, at(0)).unwrap()
}

fn register_whole(table: &mut Table, broker: Broker, names: &str) {
    table.stage(broker.connection, true, page(names)).unwrap();
    assert_eq!(register_staged(table, broker, page(names).topics.len() as u64), Outcome::Registered);
}

#[test]
fn changes_apply_only_to_the_version_that_was_registered_last() {
    let mut table = Table::default();
    assert_eq!(change(&mut table, MASTER, 1, "z", ""), Outcome::LacksBase);
    assert_eq!(table.cluster_info(DEFAULT), ClusterInfo::default());
    register_whole(&mut table, MASTER, "x y");
    assert_eq!(change(&mut table, MASTER, 1, "z", "x"), Outcome::Registered);
    assert_eq!(change(&mut table, MASTER, 1, "w", "y"), Outcome::LacksBase);
    assert_eq!(routed(&table, "w x y z"), "y z");
}

#[test]
fn the_base_is_lost_whenever_the_routes_may_differ_from_it() {
    fn on_a() -> QueueData {
        QueueData { broker_name: "a".into(), ..QueueData::default() }
    }
    type Event = fn(&mut Table);
    let events: [(Event, Outcome); 8] = [
        (|table| table.expire(at(121)), Outcome::LacksBase),
        (|table| table.disconnected(MASTER.connection), Outcome::LacksBase),
        (|table| table.delete_route("x", None), Outcome::LacksBase),
        (|table| table.put_route("z", &[on_a()]).unwrap(), Outcome::LacksBase),
        (|table| register_whole(table, Registrant { broker_id: 0, ..SLAVE }, "x"), Outcome::LacksBase),
        (|table| table.delete_route("gone", None), Outcome::Registered),
        (|table| table.disconnected(SLAVE.connection), Outcome::Registered),
        (|table| _ = table.set_writes_wiped("a", true), Outcome::Registered),
    ];
    for (number, (event, expected)) in events.into_iter().enumerate() {
        let mut table = Table::default();
        register_whole(&mut table, MASTER, "x y");
        register_whole(&mut table, SLAVE, "x y");
        event(&mut table);
        assert_eq!(change(&mut table, MASTER, 1, "", ""), expected, "event {number}");
    }
}

#[test]
fn staged_pages_replace_the_topics_at_one_stroke_and_only_if_none_is_missing() {
    let mut table = Table::default();
    register_whole(&mut table, MASTER, "x y");
    for (count, outcome, expected) in [(3, Outcome::LacksBase, "x y"), (2, Outcome::Registered, "y z")] {
        for (is_first, names) in [(true, "abandoned"), (true, "y"), (false, "z")] {
            table.stage(MASTER.connection, is_first, page(names)).unwrap();
        }
        assert_eq!(routed(&table, "abandoned x y z"), "x y");
        assert_eq!(register_staged(&mut table, MASTER, count), outcome);
        assert_eq!(routed(&table, "abandoned x y z"), expected);
    }
    assert!(table.stage(0, true, page(&"n".repeat(MAX_NAME_LENGTH + 1))).is_err());
    table.stage(1, true, page("x")).unwrap();
    table.disconnected(1);
    assert!(table.staged.is_empty());
}

#[test]
fn a_slave_is_asked_for_its_topics_only_once_there_is_no_master_and_then_deletes_none() {
    let mut table = Table::default();
    register_whole(&mut table, MASTER, "x y");
    assert_eq!(change(&mut table, SLAVE, 0, "stale", "x"), Outcome::Registered);
    assert_eq!(routed(&table, "x y stale"), "x y");
    assert_eq!(addresses(&table, "x"), ["0=a0:10911", "1=a1:10911"]);
    table.disconnected(MASTER.connection);
    assert_eq!(change(&mut table, SLAVE, 1, "", ""), Outcome::LacksBase);
    register_whole(&mut table, SLAVE, "x stale");
    assert_eq!(change(&mut table, SLAVE, 1, "z", "x"), Outcome::Registered);
    assert_eq!(routed(&table, "x y z stale"), "x y z stale");
}

#[test]
fn a_change_of_role_needs_the_whole_table() {
    let mut table = Table::default();
    register_whole(&mut table, MASTER, "x y");
    assert_eq!(change(&mut table, Registrant { broker_id: 2, ..MASTER }, 1, "", ""), Outcome::LacksBase);
    change(&mut table, SLAVE, 0, "", "");
    assert_eq!(change(&mut table, Registrant { broker_id: 0, ..SLAVE }, 1, "", ""), Outcome::LacksBase);
}
