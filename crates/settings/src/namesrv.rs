//! The name server's settings.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sprocket_access::{AllowList, Secret};

use crate::TlsSettings;
use crate::access::{Masked, Patterns};
use crate::apache::{Apache, DataPath, has_entry};
use crate::format::{DOTTED_NAME, Flag, Format, Ip, Location, MILLIS, Number, Optional, POSITIVE, SECONDS};
use crate::listeners::{ADVERTISED, LISTENING, ListenerAddresses};
use crate::peers::Peers;
use crate::schema::{in_home, settings};

settings! {
    /// What `namesrv.conf` says.
    pub struct NamesrvSettings {
        ["Network"]
        /// The port for clients and brokers.
        "listenPort" listen_port: u16 = 9876, Number(0, u16::MAX), AtStart;
        /// The local address to listen on.
        "bindAddress" bind_address: IpAddr = Ipv4Addr::UNSPECIFIED.into(), Ip, AtStart;
        /// More ports for clients, each with a [name](listeners.md). Sprocket only.
        "listeners" listeners: ListenerAddresses = ListenerAddresses::NONE, LISTENING, AtStart;
        /// Where each listener is reached. Its host stands in for one that a broker leaves out. Sprocket only.
        "advertisedListeners" advertised_listeners: ListenerAddresses = ListenerAddresses::NONE
            => "the address that the client connected to", ADVERTISED, AtStart;
        /// The proxies that may name a connection's client by [the PROXY protocol](listeners.md#the-proxy-protocol). Sprocket only.
        "proxyProtocolAddresses" proxy_protocol_addresses: AllowList = AllowList::default(), Patterns, AtStart;
        /// How long a connection may be silent before it is closed.
        "serverChannelMaxIdleTimeSeconds" server_channel_max_idle_time_seconds: Duration = Duration::from_secs(120),
            SECONDS, AtStart;
        /// The most connections open at once. Sprocket only.
        "maxConnections" max_connections: u32 = 20_000, POSITIVE, AtStart;

        ["Access control"]
        /// Whether requests other than routes and registration need an account, and changes an admin. Sprocket only.
        "aclEnable" acl_enable: bool = false, Flag, AtStart;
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

        ["Health and metrics"]
        /// The port for HTTP; 0 picks a free one. Sprocket only.
        "httpPort" http_port: Option<u16> = None, Optional(Number(0, u16::MAX)), AtStart;
        /// With access control on, the addresses that may read `/metrics` without an account. Sprocket only.
        "metricsAllowedAddresses" metrics_allowed_addresses: AllowList = AllowList::default(), Patterns, AtStart;

        ["Routes"]
        /// The file that keeps the key-value configuration.
        "kvConfigPath" kv_config_path: PathBuf = in_home(KEY_VALUE_FILE)
            => "`namesrv/kvConfig.json` in the home directory", Location, AtStart;
        /// Whether routes carry a topic's order configuration.
        "orderMessageEnable" order_message_enable: bool = false, Flag, AtRunTime;
        /// How often the name server looks for brokers that have gone silent.
        "scanNotActiveBrokerInterval" scan_not_active_broker_interval: Duration = Duration::from_secs(5),
            MILLIS, AtStart;

        ["Controller"]
        /// Whether this name server is a member of the controller, which elects masters.
        "enableControllerInNamesrv" enable_controller_in_namesrv: bool = false, Flag, AtStart;
        /// Each member, with the address on which brokers and the other members reach it.
        "controllerDLegerPeers" controller_peers: BTreeMap<String, String> = BTreeMap::new(), Peers, AtStart;
        /// This member's name in `controllerDLegerPeers`, which also gives the port that it listens on.
        "controllerDLegerSelfId" controller_self_id: Option<String> = None, Optional(DOTTED_NAME), AtStart;
        /// A name that all members share, and no other controller has.
        "controllerDLegerGroup" controller_group: Option<String> = None, Optional(DOTTED_NAME), AtStart;
        /// The directory in which this member stores the controller's state.
        "controllerStorePath" controller_store_path: Option<PathBuf> = None
            => "`DledgerController` in the home directory", Optional(Location), AtStart;
    }
    includes: tls: TlsSettings;
    renamed: &[];
    constants: &[];
    unsupported: crate::unsupported::NAMESRV;
    apache: Apache { paths: PATHS, ..Apache::ALIKE };
}

const KEY_VALUE_FILE: &str = "namesrv/kvConfig.json";
const CONTROLLER_DIRECTORY: &str = "DledgerController";

const PATHS: &[DataPath<NamesrvSettings>] = &[
    DataPath {
        key: "kvConfigPath",
        in_force: |settings| Some(settings.kv_config_path.clone()),
        in_home: Some(KEY_VALUE_FILE),
        has_data: Path::is_file,
        is_always_used: false,
    },
    DataPath {
        key: "controllerStorePath",
        in_force: |settings| settings.enable_controller_in_namesrv.then(|| settings.controller_directory()),
        in_home: Some(CONTROLLER_DIRECTORY),
        // What Apache's controller leaves there is of no use to this one.
        has_data: |directory| has_entry(directory, |name| name.ends_with(".redb")),
        is_always_used: true,
    },
];

impl NamesrvSettings {
    /// For the run-time changes that the settings file cannot take. Name servers may share a directory, but not this.
    pub fn kept_changes_file(&self) -> PathBuf {
        self.kv_config_path.with_extension("settings.json")
    }

    pub fn controller_directory(&self) -> PathBuf {
        self.controller_store_path.clone().unwrap_or_else(|| in_home(CONTROLLER_DIRECTORY))
    }
}
