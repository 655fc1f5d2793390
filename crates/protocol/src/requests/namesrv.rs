//! Requests to a name server.

use crate::bodies::{ClusterInfo, DataVersion, KeyValues, ReplicaGroup, TopicList, TopicRoute};
use crate::content::{content, requests};

// From clients.
requests! {
    105 => GetRoute<'a> {
        topic: &'a str = "topic",
        standard_json_only: bool = "acceptStandardJsonOnly" => false,
    } -> TopicRoute;

    106 => GetClusterInfo {} -> ClusterInfo;
}

// From brokers.
requests! {
    /// The body is a [`RegistrationBody`](crate::bodies::RegistrationBody).
    103 => RegisterBroker<'a> {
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
    } -> Registered;

    104 => UnregisterBroker<'a> {
        broker_name: &'a str = "brokerName",
        broker_address: &'a str = "brokerAddr",
        cluster: &'a str = "clusterName",
        broker_id: u64 = "brokerId",
    } -> ();

    /// Asks whether a registration is needed, and counts as a sign of life.
    322 => CompareVersion<'a> {
        broker_name: &'a str = "brokerName",
        broker_address: &'a str = "brokerAddr",
        ..version: DataVersion
    } -> VersionComparison;

    904 => BrokerHeartbeat<'a> {
        broker_name: &'a str = "brokerName",
        broker_address: &'a str = "brokerAddr",
    } -> ();

    901 => GetReplicaGroup<'a> {
        cluster: &'a str = "clusterName",
        broker_name: &'a str = "brokerName",
    } -> ReplicaGroup;

    /// Only the route's queues count.
    217 => PutRoute<'a> {
        topic: &'a str = "topic",
        ..route: TopicRoute
    } -> ();
}

// From operators' tools.
requests! {
    216 => DeleteRoute<'a> {
        topic: &'a str = "topic",
        /// Without one, the route goes in every cluster.
        cluster: Option<&'a str> = "clusterName",
    } -> ();

    205 => WipeWritePermission<'a> { broker_name: &'a str = "brokerName", } -> WritesWiped;
    327 => AddWritePermission<'a> { broker_name: &'a str = "brokerName", } -> WritesAdded;

    206 => ListTopics {} -> TopicList;
    224 => ListClusterTopics<'a> { cluster: &'a str = "cluster", } -> TopicList;
    /// The topics named after clusters and brokers, and one broker to ask for the other system topics.
    304 => ListNamesakeTopics {} -> TopicList;
    311 => ListUnitTopics {} -> TopicList;
    312 => ListUnitSubscribedTopics {} -> TopicList;
    313 => ListUnitSubscribedNonUnitTopics {} -> TopicList;

    100 => PutValue<'a> {
        namespace: &'a str = "namespace",
        key: &'a str = "key",
        value: &'a str = "value",
    } -> ();

    101 => GetValue<'a> {
        namespace: &'a str = "namespace",
        key: &'a str = "key",
    } -> FoundValue;

    102 => DeleteValue<'a> {
        namespace: &'a str = "namespace",
        key: &'a str = "key",
    } -> ();

    219 => ListValues<'a> { namespace: &'a str = "namespace", } -> KeyValues;

    318 => UpdateNamesrvSettings<'a> { ..properties: &'a [u8] } -> ();
    /// The reply is the text of a settings file.
    319 => GetNamesrvSettings {} -> Vec<u8>;
}

content! {
    /// A slave is told where its master is. Every broker is told which topics are ordered, if any are.
    struct Registered {
        master_address: Option<String> = "masterAddr",
        master_replication_address: Option<String> = "haServerAddr",
        ..ordered_topics: Option<KeyValues>
    }

    struct VersionComparison {
        changed: bool = "changed",
        ..registered: Option<DataVersion>
    }

    struct WritesWiped { topics: u64 = "wipeTopicCount", }
    struct WritesAdded { topics: u64 = "addTopicCount", }
    struct FoundValue { value: String = "value", }
}
