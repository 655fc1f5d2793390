//! The name server's settings.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use crate::format::{Flag, Format, Ip, Location, MILLIS, Number, POSITIVE, SECONDS};
use crate::schema::{in_home, settings};

settings! {
    /// What `namesrv.conf` says.
    pub struct NamesrvSettings {
        ["Network"]
        /// The port for clients and brokers.
        "listenPort" listen_port: u16 = 9876, Number(0, u16::MAX), AtStart;
        /// The local address to listen on.
        "bindAddress" bind_address: IpAddr = Ipv4Addr::UNSPECIFIED.into(), Ip, AtStart;
        /// How long a connection may be silent before it is closed.
        "serverChannelMaxIdleTimeSeconds" server_channel_max_idle_time_seconds: Duration = Duration::from_secs(120),
            SECONDS, AtStart;
        /// The most connections open at once. Sprocket only.
        "maxConnections" max_connections: u32 = 20_000, POSITIVE, AtStart;

        ["Routes"]
        /// The file that keeps the key-value configuration.
        "kvConfigPath" kv_config_path: PathBuf = in_home("namesrv/kvConfig.json")
            => "`namesrv/kvConfig.json` in the home directory", Location, AtStart;
        /// Whether routes carry a topic's order configuration.
        "orderMessageEnable" order_message_enable: bool = false, Flag, AtRunTime;
        /// How often brokers that have gone silent are looked for.
        "scanNotActiveBrokerInterval" scan_not_active_broker_interval: Duration = Duration::from_secs(5),
            MILLIS, AtStart;
    }
    renamed: &[];
    constants: &[];
    foreign: crate::foreign::NAMESRV;
}
