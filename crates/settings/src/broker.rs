//! The broker's settings.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use sprocket_access::{AllowList, Secret};

use crate::TlsSettings;
use crate::access::{Masked, Patterns};
use crate::format::*;
use crate::listeners::{ADVERTISED, LISTENING, ListenerAddresses};
use crate::schema::{in_home, settings};

/// Beyond this, one log keeps more threads from sending more: see `docs/performance.md`.
const MAX_DEFAULT_THREADS: usize = 16;

settings! {
    /// What `broker.conf` says.
    pub struct BrokerSettings {
        ["Identity and network"]
        /// The cluster that this broker joins.
        "brokerClusterName" broker_cluster_name: String = "DefaultCluster".into(), DOTTED_NAME, AtStart;
        /// The name that clients know this broker's queues by.
        "brokerName" broker_name: String = host_name() => "the host name", DOTTED_NAME, AtStart;
        /// The name servers to register with.
        "namesrvAddr" namesrv_addr: Vec<String> = Vec::new(), Addresses, AtRunTime;
        /// The address that clients are told to connect to.
        "brokerIP1" broker_ip1: Option<String> = None => "detected", Optional(Host), AtStart;
        /// The port for clients. The VIP port is 2 below it.
        "listenPort" listen_port: u16 = 10911, Number(0, u16::MAX), AtStart;
        /// The local address to listen on.
        "bindAddress" bind_address: IpAddr = Ipv4Addr::UNSPECIFIED.into(), Ip, AtStart;
        /// More ports for clients, each with a [name](listeners.md). Sprocket only.
        "listeners" listeners: ListenerAddresses = ListenerAddresses::NONE, LISTENING, AtStart;
        /// The address that the clients of each listener are told. Sprocket only.
        "advertisedListeners" advertised_listeners: ListenerAddresses = ListenerAddresses::NONE
            => "the listener's own address", ADVERTISED, AtStart;
        /// The proxies that may name a connection's client by [the PROXY protocol](listeners.md#the-proxy-protocol). Sprocket only.
        "proxyProtocolAddresses" proxy_protocol_addresses: AllowList = AllowList::default(), Patterns, AtStart;
        /// What clients may do: 2 to write, 4 to read, 6 for both.
        "brokerPermission" broker_permission: u8 = 6, Number(0, 7), AtRunTime;
        /// How often the broker registers with the name servers.
        "registerNameServerPeriod" register_name_server_period: Duration = Duration::from_secs(30),
            MillisUpTo(Duration::from_secs(60)), AtRunTime;
        /// How long a name server has to answer a registration.
        "registerBrokerTimeoutMills" register_broker_timeout_mills: Duration = Duration::from_secs(24),
            MILLIS, AtRunTime;
        /// How long a connection may be silent before it is closed.
        "serverChannelMaxIdleTimeSeconds" server_channel_max_idle_time_seconds: Duration = Duration::from_secs(120),
            SECONDS, AtStart;
        /// How long a master's process [stays after it has stopped](operations.md#stopping). Sprocket only.
        "shutdownDelay" shutdown_delay: Duration = Duration::ZERO, MILLIS_OR_ZERO, AtStart;
        /// How long a client stays in its group without a heartbeat.
        "channelExpiredTimeout" channel_expired_timeout: Duration = Duration::from_secs(120), MILLIS, AtRunTime;
        /// The most connections open at once. Sprocket only.
        "maxConnections" max_connections: u32 = 20_000, POSITIVE, AtStart;
        /// How many threads serve clients' connections. Sprocket only.
        "networkThreads" network_threads: Option<u32> = None => "the cores that the process may use, up to 16",
            Optional(Number(1, 64)), AtStart;

        ["Access control"]
        /// Whether requests must be signed by an account that has the permission they need.
        "aclEnable" acl_enable: bool = false, Flag, AtStart;
        /// The same as `aclEnable`, but it needs `aclFile`.
        "authenticationEnabled" authentication_enabled: bool = false, Flag, AtStart;
        /// The same as `aclEnable`, but it needs `aclFile`.
        "authorizationEnabled" authorization_enabled: bool = false, Flag, AtStart;
        /// The accounts, in the format of `plain_acl.yml`. Changes take effect within a second or two. Sprocket only.
        "aclFile" acl_file: Option<PathBuf> = None => "`conf/plain_acl.yml` and `conf/acl/` under `$ROCKETMQ_HOME`",
            Optional(Location), AtStart;
        /// Addresses to serve without access control, besides private and local ones; `*` for all. Sprocket only.
        "allowedAddresses" allowed_addresses: AllowList = AllowList::default(), Patterns, AtStart;
        /// The secret with which nodes authenticate each other: 16 bytes or more, the same on all. Sprocket only.
        "clusterSecret" cluster_secret: Option<Secret> = None, Optional(Masked), AtStart;
        /// A file that holds the secret, in place of `clusterSecret`. Sprocket only.
        "clusterSecretFile" cluster_secret_file: Option<PathBuf> = None, Optional(Location), AtStart;
        /// The addresses that count as nodes without the secret, for Apache's servers. Sprocket only.
        "clusterAllowedAddresses" cluster_allowed_addresses: AllowList = AllowList::default(), Patterns, AtStart;

        ["Health, metrics and console"]
        /// The port for HTTP; 0 picks a free one. Sprocket only.
        "httpPort" http_port: Option<u16> = None => "1 below `listenPort`, or a free one if that is 0",
            Optional(Number(0, u16::MAX)), AtStart;
        /// Whether other machines may use the console, which can read and change the broker's data. Sprocket only.
        "consoleRemoteAccess" console_remote_access: bool = false, Flag, AtStart;
        /// The host names that the console answers to besides IP addresses, separated by commas. Sprocket only.
        "consoleHostNames" console_host_names: Option<String> = None => "`localhost` only", Optional(Label), AtStart;
        /// With access control on, the addresses that may read `/metrics` without an account. Sprocket only.
        "metricsAllowedAddresses" metrics_allowed_addresses: AllowList = AllowList::default(), Patterns, AtStart;
        /// `PROM` opens a port for `/metrics` alone. `OTLP_GRPC` and `LOG` have no effect.
        "metricsExporterType" metrics_exporter_type: MetricsExporter = MetricsExporter::Disabled, Exporter, AtStart;
        /// That port; 0 picks a free one.
        "metricsPromExporterPort" metrics_prom_exporter_port: u16 = 5557, Number(0, u16::MAX), AtStart;
        /// The local address of that port. Apache's default is `brokerIP1`.
        "metricsPromExporterHost" metrics_prom_exporter_host: Option<String> = None => "`bindAddress`",
            Optional(Host), AtStart;

        ["Store"]
        /// The store directory.
        "storePathRootDir" store_path_root_dir: PathBuf = in_home("store") => "`store` in the home directory",
            Location, AtStart;
        /// The commit log's directory.
        "storePathCommitLog" store_path_commit_log: Option<PathBuf> = None => "`commitlog` in the store directory",
            Optional(OneDirectory), AtStart;
        /// The bytes in a commit log file of a new store.
        "mappedFileSizeCommitLog" mapped_file_size_commit_log: u64 = 1 << 30,
            in_bytes(Number(4096, u64::from(INT_MAX))), AtStart;
        /// The bytes in a consume queue file of a new store, rounded up to a multiple of 20.
        "mappedFileSizeConsumeQueue" mapped_file_size_consume_queue: u64 = 6_000_000, QueueFileSize, AtStart;
        /// Whether messages can be looked up by key.
        "messageIndexEnable" message_index_enable: bool = true, Flag, AtStart;
        /// The hash slots in an index file of a new store.
        "maxHashSlotNum" max_hash_slot_num: u32 = 5_000_000, Number(1, INT_MAX / 4), AtStart;
        /// The entries in an index file of a new store.
        "maxIndexNum" max_index_num: u32 = 20_000_000, Number(2, INT_MAX / 20), AtStart;
        /// The most messages that one look-up by key returns.
        "maxMsgsNumBatch" max_msgs_num_batch: u32 = 64, POSITIVE, AtRunTime;
        /// Whether each record ends in a checksum of the whole record. Apache's default is false.
        "enabledAppendPropCRC" enabled_append_prop_crc: bool = true, Flag, AtStart;

        ["Durability"]
        /// With `SYNC_FLUSH`, a send is answered only once it is on disk. Apache's default is `ASYNC_FLUSH`.
        "flushDiskType" flush_disk_type: FlushDiskType = FlushDiskType::SyncFlush, FLUSH, AtStart;
        /// How often the log is synced under `ASYNC_FLUSH`.
        "flushIntervalCommitLog" flush_interval_commit_log: Duration = Duration::from_millis(500), MILLIS, AtRunTime;
        /// Whether `ASYNC_FLUSH` waits for that interval, rather than syncing as soon as there is data.
        "flushCommitLogTimed" flush_commit_log_timed: bool = true, Flag, AtRunTime;
        /// How long a send waits for the disk before it is answered with `FLUSH_DISK_TIMEOUT`.
        "syncFlushTimeout" sync_flush_timeout: Duration = Duration::from_secs(5), MILLIS, AtRunTime;
        /// How often a checkpoint writes `consumerOffset.json`; less often while over 8,000 queues get messages.
        "flushConsumerOffsetInterval" flush_consumer_offset_interval: Duration = Duration::from_secs(5),
            MILLIS, AtStart;
        /// How often the broker reads its whole store back to find and repair damage; 0 for never. Sprocket only.
        "scrubInterval" scrub_interval: Duration = Duration::from_hours(7 * 24), SECONDS_OR_ZERO, AtRunTime;

        ["Replication"]
        /// A `SYNC_MASTER` answers a send only once a slave has it.
        "brokerRole" broker_role: BrokerRole = BrokerRole::AsyncMaster, Role, AtStart;
        /// Tells the slaves of one `brokerName` apart, from 1. A master's is always 0.
        "brokerId" broker_id: i64 = 0, Number(-1, i64::MAX), AtStart;
        /// Keeps the [feature level](upgrades.md#the-feature-level) from rising, to allow a way back. Sprocket only.
        "maxFeatureLevel" max_feature_level: Option<u32> = None => "no limit", Optional(POSITIVE), AtStart;
        /// The address that slaves are told to connect to.
        "brokerIP2" broker_ip2: Option<String> = None => "as for clients", Optional(Host), AtStart;
        /// The port for slaves; 0 for the one above `listenPort`.
        "haListenPort" ha_listen_port: u16 = 0, Number(0, u16::MAX), AtStart;
        /// The master's replication port, as `host:port`.
        "haMasterAddress" ha_master_address: Vec<String> = Vec::new() => "what the name servers say", Addresses, AtStart;
        /// How many copies a `SYNC_MASTER` waits for, its own included. It always waits for at least one slave.
        "inSyncReplicas" in_sync_replicas: u32 = 1, POSITIVE, AtRunTime;
        /// How long a send waits for slaves.
        "slaveTimeout" slave_timeout: Duration = Duration::from_secs(3), MILLIS, AtRunTime;
        /// How many bytes a slave may be behind, and still be waited for.
        "haMaxGapNotInSync" ha_max_gap_not_in_sync: u64 = 256 << 20,
            in_bytes(Number(1, u64::MAX)), AtStart;
        /// Whether the master redirects lagging consumers to a slave. With no master, they read from one anyway.
        "slaveReadEnable" slave_read_enable: bool = false, Flag, AtRunTime;
        /// Whether a slave corrects a consumer's offset that is outside its queue, although the slave may lag.
        "offsetCheckInSlave" offset_check_in_slave: bool = false, Flag, AtRunTime;
        /// How often an idle Apache slave is sent a heartbeat.
        "haSendHeartbeatInterval" ha_send_heartbeat_interval: Duration = Duration::from_secs(5), MILLIS, AtStart;
        /// How long an Apache master or slave may be silent.
        "haHousekeepingInterval" ha_housekeeping_interval: Duration = Duration::from_secs(20), MILLIS, AtStart;
        /// The most bytes in a frame for an Apache slave.
        "haTransferBatchSize" ha_transfer_batch_size: u32 = 32 << 10,
            in_bytes(Number(1, (4 << 20) - 12)), AtStart;

        ["Failover"]
        /// Whether the controller elects the master. `brokerRole` and `brokerId` are then ignored.
        "enableControllerMode" enable_controller_mode: bool = false, Flag, AtStart;
        /// The controller's members, at their ports in `controllerDLegerPeers`.
        "controllerAddr" controller_addr: Vec<String> = Vec::new(), Addresses, AtStart;
        /// Whether a send waits for the whole in-sync set. Apache's default is false.
        "allAckInSyncStateSet" all_ack_in_sync_state_set: bool = true, Flag, AtStart;
        /// Sends are refused while the in-sync set, with the master, is smaller than this.
        "minInSyncReplicas" min_in_sync_replicas: u32 = 1, POSITIVE, AtRunTime;
        /// How long a slave may lag before it leaves the in-sync set. Sends wait meanwhile. Apache's default is 15 s.
        "haMaxTimeSlaveNotCatchup" ha_max_time_slave_not_catchup: Duration = Duration::from_secs(2), MILLIS, AtStart;

        ["Retention"]
        /// The age at which a commit log file expires.
        "fileReservedTime" file_reserved_time: Duration = Duration::from_hours(72), HOURS_OR_ZERO, AtRunTime;
        /// The local hours in which expired files are deleted.
        "deleteWhen" delete_when: Hours = Hours::from_iter([4]), HourList, AtRunTime;
        /// The disk use above which expired files are deleted at any hour.
        "diskMaxUsedSpaceRatio" disk_max_used_space_ratio: u8 = 75, ClampedPercent(10, 95), AtRunTime;
        /// Whether unexpired files are deleted when the disk fills. Apache's default is true.
        "cleanFileForciblyEnable" clean_file_forcibly_enable: bool = false, Flag, AtRunTime;
        /// The disk use above which `cleanFileForciblyEnable` deletes.
        "diskSpaceCleanForciblyRatio" disk_space_clean_forcibly_ratio: u8 = 85, ClampedPercent(30, 85), AtRunTime;
        /// The log size above which the oldest files are deleted, expired or not; 0 for no cap. Sprocket only.
        "maxCommitLogSize" max_commit_log_size: Option<u64> = None, SizeCap, AtRunTime;
        /// How often the broker looks for files to delete.
        "cleanResourceInterval" clean_resource_interval: Duration = Duration::from_secs(10), MILLIS, AtRunTime;

        ["Sending and pulling"]
        /// The most bytes in a message's body.
        "maxMessageSize" max_message_size: u32 = 4 << 20, in_bytes(POSITIVE), AtRunTime;
        /// The most messages that one pull returns.
        "maxTransferCountOnMessageInMemory" max_transfer_count_on_message_in_memory: u32 = 32, POSITIVE, AtRunTime;
        /// The most bytes that one pull returns, unless its first message is larger.
        "maxTransferBytesOnMessageInMemory" max_transfer_bytes_on_message_in_memory: u32 = 256 << 10,
            in_bytes(POSITIVE), AtRunTime;
        /// How much of the log's end counts as being in memory, as a percentage of the machine's memory.
        "accessMessageInMemoryMaxRatio" access_message_in_memory_max_ratio: u8 = 40, PERCENT, AtStart;
        /// Whether a pull that finds nothing is held for as long as the client asks.
        "longPollingEnable" long_polling_enable: bool = true, Flag, AtRunTime;
        /// How long a pull that finds nothing is held if long polling is off.
        "shortPollingTimeMills" short_polling_time_mills: Duration = Duration::from_secs(1), MILLIS_OR_ZERO, AtRunTime;
        /// Whether consumers may subscribe with SQL92 selectors.
        "enablePropertyFilter" enable_property_filter: bool = false, Flag, AtRunTime;
        /// Whether replies to request messages are stored as well as forwarded.
        "storeReplyMessageEnable" store_reply_message_enable: bool = true, Flag, AtRunTime;

        ["POP"]
        /// Whether consumers that ask for their queues pull or pop, unless `mqadmin setConsumeMode` has said.
        "defaultMessageRequestMode" default_message_request_mode: MessageRequestMode = MessageRequestMode::Pull, MODE, AtRunTime;
        /// With how many other members such a POP consumer shares its queues; with all, unless this is positive.
        "defaultPopShareQueueNum" default_pop_share_queue_num: i32 = -1, Number(i32::MIN, i32::MAX), AtRunTime;
        /// The most pops of one group that may wait for one queue, or for any of a topic. Apache's default is 1,024.
        "popPollingSize" pop_polling_size: u32 = 100_000, POSITIVE, AtRunTime;
        /// The most pops that may wait in all.
        "maxPopPollingSize" max_pop_polling_size: u32 = 100_000, POSITIVE, AtRunTime;
        /// Whether `popInflightMessageThreshold` applies, in place of a limit of 1,048,576.
        "enablePopMessageThreshold" enable_pop_message_threshold: bool = false, Flag, AtRunTime;
        /// The most messages of one queue that a group may have popped and not acknowledged.
        "popInflightMessageThreshold" pop_inflight_message_threshold: u32 = 10_000, POSITIVE, AtRunTime;
        /// Whether a higher priority is popped before a lower one.
        "priorityOrderAsc" priority_order_asc: bool = true, Flag, AtRunTime;

        ["gRPC"]
        /// One more port for clients, where gRPC's expect it; 0 picks a free one. Sprocket only.
        "grpcServerPort" grpc_server_port: Option<u16> = None => "8081 with `--enable-proxy`, or else none",
            Optional(Number(0, u16::MAX)), AtStart;
        /// Whether a topic with a `message.type` refuses gRPC messages of other types. Sprocket only.
        "enableTopicMessageTypeCheck" enable_topic_message_type_check: bool = true, Flag, AtRunTime;
        /// The most properties that a gRPC producer may give a message. Sprocket only.
        "userPropertyMaxNum" user_property_max_num: u32 = 128, POSITIVE, AtRunTime;
        /// The most bytes in those properties, the tag and the keys together. Sprocket only.
        "maxUserPropertySize" max_user_property_size: u32 = 16 << 10, in_bytes(POSITIVE), AtRunTime;
        /// A message group's name must have fewer bytes than this. Sprocket only.
        "maxMessageGroupSize" max_message_group_size: u32 = 64, in_bytes(POSITIVE), AtRunTime;
        /// How often a gRPC producer is told to try a send. Sprocket only.
        "grpcClientProducerMaxAttempts" grpc_client_producer_max_attempts: u32 = 3, POSITIVE, AtRunTime;
        /// How many messages a gRPC push consumer is told to ask for at once. Sprocket only.
        "grpcClientConsumerLongPollingBatchSize" grpc_client_consumer_long_polling_batch_size: u32 = 32,
            POSITIVE, AtRunTime;
        /// The longest that a receive waits for a message. Sprocket only.
        "grpcClientConsumerMaxLongPollingTimeoutMillis" grpc_client_consumer_max_long_polling_timeout_millis: Duration =
            Duration::from_secs(20), MILLIS, AtRunTime;
        /// The shortest invisible time that a receive may ask for. Sprocket only.
        "minInvisibleTimeMillsForRecv" min_invisible_time_mills_for_recv: Duration = Duration::from_secs(10),
            MILLIS_OR_ZERO, AtRunTime;
        /// The longest invisible time that a gRPC consumer may ask for. Sprocket only.
        "maxInvisibleTimeMills" max_invisible_time_mills: Duration = Duration::from_hours(12), MILLIS, AtRunTime;
        /// How long a gRPC push consumer's message is hidden at first, and by each renewal. Sprocket only.
        "defaultInvisibleTimeMills" default_invisible_time_mills: Duration = Duration::from_secs(60), MILLIS, AtRunTime;
        /// For how long such a message is renewed at most. Sprocket only.
        "renewMaxTimeMillis" renew_max_time_millis: Duration = Duration::from_hours(3), MILLIS, AtRunTime;

        ["Topics and groups"]
        /// Whether a send to an unknown topic creates it.
        "autoCreateTopicEnable" auto_create_topic_enable: bool = true, Flag, AtRunTime;
        /// The most queues that an automatically created topic gets.
        "defaultTopicQueueNums" default_topic_queue_nums: u32 = 8, POSITIVE, AtRunTime;
        /// Whether a consumer group is created when it is first used.
        "autoCreateSubscriptionGroup" auto_create_subscription_group: bool = true, Flag, AtRunTime;
        /// Whether consumers are told at once when their group's members change.
        "notifyConsumerIdsChangedEnable" notify_consumer_ids_changed_enable: bool = true, Flag, AtRunTime;
        /// Whether the topic named after the cluster can be read and written.
        "clusterTopicEnable" cluster_topic_enable: bool = true, Flag, AtRunTime;
        /// Whether the topic named after the broker can be read and written.
        "brokerTopicEnable" broker_topic_enable: bool = true, Flag, AtRunTime;

        ["Tracing"]
        /// Whether this broker hosts the trace topic.
        "traceTopicEnable" trace_topic_enable: bool = false, Flag, AtRunTime;
        /// The trace topic's name.
        "msgTraceTopicName" msg_trace_topic_name: String = "RMQ_SYS_TRACE_TOPIC".into(), TOPIC_NAME, AtStart;
        /// Whether clients are told to trace this broker's messages.
        "traceOn" trace_on: bool = true, Flag, AtRunTime;
        /// The region that clients put in their traces.
        "regionId" region_id: String = "DefaultRegion".into(), Label, AtRunTime;

        ["Delays and transactions"]
        /// The delay of each level, from level 1 up. Retries use them too.
        "messageDelayLevel" message_delay_level: Vec<Duration> = default_delay_levels(), DelayLevels, AtStart;
        /// Whether a message may name its own delivery time.
        "timerWheelEnable" timer_wheel_enable: bool = true, Flag, AtRunTime;
        /// How far ahead a timer message may be due. The default is 366 days; Apache's is 3.
        "timerMaxDelaySec" timer_max_delay_sec: Duration = Duration::from_hours(366 * 24), SECONDS, AtRunTime;
        /// Whether a producer may recall a timer message before it is due.
        "recallMessageEnable" recall_message_enable: bool = false, Flag, AtRunTime;
        /// Whether transactional messages are refused.
        "rejectTransactionMessage" reject_transaction_message: bool = false, Flag, AtRunTime;
        /// How long a transaction stays undecided before the broker checks back with its producer.
        "transactionTimeOut" transaction_time_out: Duration = Duration::from_secs(6), MILLIS_OR_ZERO, AtRunTime;
        /// How often the broker repeats a check-back.
        "transactionCheckInterval" transaction_check_interval: Duration = Duration::from_secs(30), MILLIS, AtRunTime;
        /// How many check-backs the broker makes before it moves the message to `TRANS_CHECK_MAX_TIME_TOPIC`.
        "transactionCheckMax" transaction_check_max: u32 = 15, Number(0, INT_MAX), AtRunTime;
    }
    includes: tls: TlsSettings;
    renamed: &[("haSlaveFallbehindMax", "haMaxGapNotInSync")];
    constants: &[("filterServerNums", "0")];
    unsupported: crate::unsupported::BROKER;
    apache: crate::apache::BROKER;
}

fn host_name() -> String {
    DOTTED_NAME.parse(&rustix::system::uname().nodename().to_string_lossy()).unwrap_or_else(|| "DEFAULT_BROKER".into())
}

fn default_delay_levels() -> Vec<Duration> {
    let minutes = (1..=10).chain([20, 30, 60, 120]).map(Duration::from_mins);
    [1, 5, 10, 30].map(Duration::from_secs).into_iter().chain(minutes).collect()
}

impl BrokerSettings {
    /// For the run-time changes that the settings file cannot take.
    pub fn kept_changes_file(&self) -> PathBuf {
        self.store_path_root_dir.join("sprocket/settings.json")
    }

    /// As it is set, or else by the process's CPU affinity and its cgroup's quota.
    pub fn network_threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_DEFAULT_THREADS));
        self.network_threads.map_or_else(cores, |threads| threads as usize)
    }
}
