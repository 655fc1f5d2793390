//! Requests to a name server.

use crate::bodies::{
    ClusterInfo, DataVersion, KeyValues, ReplicaGroup, TopicChanges, TopicList, TopicPage, TopicRoute,
};
use crate::content::{content, requests};

requests! {
    // From clients.

    GET_ROUTEINFO_BY_TOPIC = 105 => GetRoute<'a> {
        topic: &'a str = "topic",
        standard_json_only: bool = "acceptStandardJsonOnly" => false,
    } -> TopicRoute, needs Nothing;

    GET_BROKER_CLUSTER_INFO = 106 => GetClusterInfo {} -> ClusterInfo, needs Nothing;

    // From brokers.

    /// The body is a [`RegistrationBody`](crate::bodies::RegistrationBody).
    REGISTER_BROKER = 103 => RegisterBroker<'a> {
        broker_name: &'a str = "brokerName",
        broker_address: &'a str = "brokerAddr",
        cluster: &'a str = "clusterName",
        replication_address: &'a str = "haServerAddr" => "",
        broker_id: u64 = "brokerId",
        compressed: bool = "compressed" => false,
        /// The body's [`checksum`](crate::checksum), or 0 to have it go unchecked.
        body_checksum: u32 = "bodyCrc32" => 0,
        heartbeat_timeout_millis: Option<i64> = "heartbeatTimeoutMillis",
        ..body: &'a [u8]
    } -> Registered, needs Node;

    UNREGISTER_BROKER = 104 => UnregisterBroker<'a> {
        broker_name: &'a str = "brokerName",
        broker_address: &'a str = "brokerAddr",
        cluster: &'a str = "clusterName",
        broker_id: u64 = "brokerId",
    } -> (), needs Node;

    /// Asks whether a registration is needed, and counts as a sign of life.
    QUERY_DATA_VERSION = 322 => CompareVersion<'a> {
        broker_name: &'a str = "brokerName",
        broker_address: &'a str = "brokerAddr",
        /// Only Apache reads these two.
        cluster: &'a str = "clusterName" => "",
        broker_id: u64 = "brokerId" => 0,
        ..version: DataVersion
    } -> VersionComparison, needs Node;

    BROKER_HEARTBEAT = 904 => BrokerHeartbeat<'a> {
        broker_name: &'a str = "brokerName",
        broker_address: &'a str = "brokerAddr",
    } -> (), needs Node;

    GET_BROKER_MEMBER_GROUP = 901 => GetReplicaGroup<'a> {
        cluster: &'a str = "clusterName",
        broker_name: &'a str = "brokerName",
    } -> ReplicaGroup, needs Node;

    /// Only the route's queues count.
    REGISTER_TOPIC_IN_NAMESRV = 217 => PutRoute<'a> {
        topic: &'a str = "topic",
        ..route: TopicRoute
    } -> (), needs Node;

    // Sprocket's own. A broker sends them only where `VersionComparison::accepts_changes` says so, because Apache 4's
    // name server never answers a code that it does not know.

    /// Does what [`RegisterBroker`] does, at a cost that follows the changes.
    REGISTER_BROKER_CHANGES = 90300 => RegisterChanges<'a> {
        broker_name: &'a str = "brokerName",
        broker_address: &'a str = "brokerAddr",
        cluster: &'a str = "clusterName",
        replication_address: &'a str = "haServerAddr",
        broker_id: u64 = "brokerId",
        /// Its addresses for the clients of named listeners, as in `advertisedListeners`.
        listeners: &'a str = "listeners" => "",
        ..changes: TopicChanges
    } -> ChangesRegistered, needs Node;

    /// Adds a page to the table that this connection is about to register. It changes no route.
    STAGE_BROKER_TOPICS = 90301 => StageTopics {
        /// Drops the pages before it.
        is_first: bool = "first",
        ..page: TopicPage
    } -> (), needs Node;

    // From operators' tools.

    DELETE_TOPIC_IN_NAMESRV = 216 => DeleteRoute<'a> {
        topic: &'a str = "topic",
        /// Without one, the route goes in every cluster.
        cluster: Option<&'a str> = "clusterName",
    } -> (), needs Admin;

    WIPE_WRITE_PERM_OF_BROKER = 205 => WipeWritePermission<'a> { broker_name: &'a str = "brokerName", } -> WritesWiped,
        needs Admin;
    ADD_WRITE_PERM_OF_BROKER = 327 => AddWritePermission<'a> { broker_name: &'a str = "brokerName", } -> WritesAdded,
        needs Admin;

    GET_ALL_TOPIC_LIST_FROM_NAMESERVER = 206 => ListTopics {} -> TopicList, needs Account;
    GET_TOPICS_BY_CLUSTER = 224 => ListClusterTopics<'a> { cluster: &'a str = "cluster", } -> TopicList, needs Account;
    /// The topics named after clusters and brokers, and one broker to ask for the other system topics.
    GET_SYSTEM_TOPIC_LIST_FROM_NS = 304 => ListClusterAndBrokerTopics {} -> TopicList, needs Account;
    GET_UNIT_TOPIC_LIST = 311 => ListUnitTopics {} -> TopicList, needs Account;
    GET_HAS_UNIT_SUB_TOPIC_LIST = 312 => ListUnitSubscribedTopics {} -> TopicList, needs Account;
    GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST = 313 => ListUnitSubscribedNonUnitTopics {} -> TopicList, needs Account;

    PUT_KV_CONFIG = 100 => PutValue<'a> {
        namespace: &'a str = "namespace",
        key: &'a str = "key",
        value: &'a str = "value",
    } -> (), needs Admin;

    GET_KV_CONFIG = 101 => GetValue<'a> {
        namespace: &'a str = "namespace",
        key: &'a str = "key",
    } -> FoundValue, needs Account;

    DELETE_KV_CONFIG = 102 => DeleteValue<'a> {
        namespace: &'a str = "namespace",
        key: &'a str = "key",
    } -> (), needs Admin;

    GET_KVLIST_BY_NAMESPACE = 219 => ListValues<'a> { namespace: &'a str = "namespace", } -> KeyValues, needs Account;

    UPDATE_NAMESRV_CONFIG = 318 => UpdateNamesrvSettings<'a> { ..properties: &'a [u8] } -> (), needs Admin;
    /// The reply is the text of a settings file.
    GET_NAMESRV_CONFIG = 319 => GetNamesrvSettings {} -> Vec<u8>, needs Admin;
}

content! {
    /// A slave is told where its master is. Every broker is told which topics are ordered, if any are.
    struct Registered {
        master_address: Option<String> = "masterAddr",
        master_replication_address: Option<String> = "haServerAddr",
        ..ordered_topics: Option<KeyValues>
    }

    struct ChangesRegistered {
        /// The name server does not have the base, and has changed nothing. The broker is to stage its whole table.
        lacks_base: bool = "lacksBase",
        master_address: Option<String> = "masterAddr",
        master_replication_address: Option<String> = "haServerAddr",
    }

    struct VersionComparison {
        changed: bool = "changed",
        /// Whether it serves [`RegisterChanges`] and [`StageTopics`].
        accepts_changes: bool = "acceptsChanges" => false,
        ..registered: Option<DataVersion>
    }

    struct WritesWiped { topics: u64 = "wipeTopicCount", }
    struct WritesAdded { topics: u64 = "addTopicCount", }
    struct FoundValue { value: String = "value", }
}
