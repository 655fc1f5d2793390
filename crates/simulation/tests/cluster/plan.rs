//! What a seed's cluster looks like.

use std::time::Duration;

use sprocket_protocol::bodies::FeatureLevel;
use sprocket_replication::{Config, Election, Mode, StreamSettings};
use sprocket_store::{Geometry, StoreConfig};

use crate::chance::{self, one_of, percent};
use crate::network::{Node, address};

pub(crate) const GROUP: &str = "a";
pub(crate) const LOG_DIRECTORY: &str = "/store/commitlog";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    /// A `SYNC_MASTER` on node 0, and its slave.
    FixedPair,
    WaitsForAll,
    /// `allAckInSyncStateSet=false`
    Asynchronous,
}

/// A safeguard that is taken away, to show that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sabotage {
    /// A deposed master is told that it still is one, and that its proposals are granted.
    Fencing,
    /// The controller is never told that a replica has stopped uncleanly.
    Suspicion,
    /// No replica can ask another for a record.
    Repair,
    /// Now and then an ack is confirmed, and not passed to the store.
    Acks,
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) scheme: Scheme,
    pub(crate) replicas: usize,
    pub(crate) members: usize,
    pub(crate) syncs: bool,
    pub(crate) min_in_sync_replicas: usize,
    max_lag: Duration,
    pub(crate) retained_bytes: u64,
    /// In milliseconds, as are the next two.
    pub(crate) worst_latency: u64,
    pub(crate) worst_sync: u64,
    pub(crate) max_send_interval: u64,
    pub(crate) flush_interval: Duration,
    /// Whether logs are damaged and stores restored, and whether that may take a record's last copy.
    pub(crate) damages_data: bool,
    pub(crate) spares_a_copy: bool,
    /// Whether the replicas begin with `maxFeatureLevel=1`, and lose it one by one as they restart.
    pub(crate) is_upgrade: bool,
    pub(crate) sabotage: Option<Sabotage>,
    store: StoreConfig,
}

impl Plan {
    pub(crate) fn draw(seed: u64, sabotage: Option<Sabotage>) -> Self {
        use Scheme::{Asynchronous, FixedPair, WaitsForAll};
        let scheme = [WaitsForAll, Asynchronous, FixedPair, WaitsForAll, Asynchronous, WaitsForAll][seed as usize % 6];
        let log_file_size = one_of(&[4096, 16384]);
        let geometry = Geometry { entries_per_queue_file: one_of(&[16, 300]), index_slots: 16, index_entries: 128 };
        let plan = Self {
            scheme,
            replicas: if scheme == FixedPair { 2 } else { one_of(&[2, 3]) },
            members: if scheme == FixedPair { 0 } else { one_of(&[1, 3, 3, 3, 5]) },
            syncs: percent(15),
            min_in_sync_replicas: if percent(15) { 2 } else { 1 },
            max_lag: Duration::from_secs(one_of(&[1, 3, 15])),
            retained_bytes: log_file_size * one_of(&[2, 6, 1000]),
            worst_latency: one_of(&[5, 40, 150]),
            worst_sync: one_of(&[5, 50, 300]),
            max_send_interval: one_of(&[80, 250, 1500]),
            flush_interval: Duration::from_millis(one_of(&[500, 500, 5000])),
            damages_data: percent(75),
            spares_a_copy: percent(75),
            is_upgrade: scheme != FixedPair && seed % 4 == 1,
            sabotage,
            store: StoreConfig {
                log_file_size,
                geometry,
                checkpoint_interval: chance::millis(300..6000),
                repairs_tail_from_replicas: true,
                ..StoreConfig::new("/store")
            },
        };
        match sabotage {
            None | Some(Sabotage::Repair) => plan,
            // Where the safeguards have most to do, and a run is short.
            Some(_) => Self {
                damages_data: false,
                scheme: WaitsForAll,
                replicas: 2,
                members: 1,
                syncs: false,
                min_in_sync_replicas: 1,
                ..plan
            },
        }
    }

    pub(crate) fn configs(&self, node: Node, boot: u64, max_feature_level: FeatureLevel) -> (StoreConfig, Config) {
        let mode = match (self.scheme, node) {
            (Scheme::FixedPair, 0) => Mode::SyncMaster { slaves: 1 },
            (Scheme::FixedPair, _) => Mode::Slave { id: node as u64 },
            _ => Mode::Elected(Election {
                address: address(node),
                replication_address: address(node),
                stored_on: None,
                waits_for_all: self.scheme == Scheme::WaitsForAll,
                min_in_sync_replicas: self.min_in_sync_replicas,
                max_lag: self.max_lag,
            }),
        };
        let store = StoreConfig { role: mode.store_role(), max_feature_level, ..self.store.clone() };
        let config = Config {
            broker_name: GROUP.into(),
            mode,
            boot_id: Some(boot.to_string()),
            new_store_id: format!("{:x}", chance::below(u64::MAX)),
            syncs: self.syncs,
            max_gap_bytes: 256 << 10,
            apache_stream: StreamSettings {
                heartbeat: Duration::from_secs(5),
                timeout: Duration::from_secs(20),
                frame_size: 4096,
            },
        };
        (store, config)
    }
}
