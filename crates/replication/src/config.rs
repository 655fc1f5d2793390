use std::net::SocketAddr;
use std::time::Duration;

use sprocket_protocol::Name;
use sprocket_store::StoreRole;

#[derive(Clone, Debug)]
pub struct Config {
    pub broker_name: Name,
    pub mode: Mode,
    /// Changes whenever the machine's page cache may have been lost. `None` if there is no telling.
    pub boot_id: Option<String>,
    /// Names the store if it has no name yet. No other store may have it.
    pub new_store_id: String,
    /// Whether a record counts as being on this replica only once it is synced.
    pub syncs: bool,
    /// A slave that is this many bytes behind is not waited for.
    pub max_gap_bytes: u64,
    /// For Apache's stream. Sprocket's own has fixed ones.
    pub apache_stream: StreamSettings,
}

#[derive(Clone, Debug)]
pub enum Mode {
    AsyncMaster,
    SyncMaster {
        /// How many slaves a send waits for.
        slaves: usize,
    },
    Slave {
        id: u64,
    },
    Elected(Election),
}

#[derive(Clone, Debug)]
pub struct Election {
    /// Where clients, and where slaves, reach this replica.
    pub address: String,
    pub replication_address: String,
    /// What the records say that it stores.
    pub stored_on: Option<SocketAddr>,
    /// Whether a send waits for the whole in-sync set.
    pub waits_for_all: bool,
    pub min_in_sync_replicas: usize,
    /// A slave leaves the set when it has not caught up for this long.
    pub max_lag: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct StreamSettings {
    pub heartbeat: Duration,
    /// How long the other end may be silent.
    pub timeout: Duration,
    pub frame_size: usize,
}

impl Mode {
    /// What the store must be opened as.
    pub fn store_role(&self) -> StoreRole {
        match self {
            Self::AsyncMaster => StoreRole::Master,
            Self::SyncMaster { .. } | Self::Slave { .. } => StoreRole::Replica,
            Self::Elected(_) => StoreRole::Candidate,
        }
    }

    pub(crate) fn election(&self) -> Option<&Election> {
        match self {
            Self::Elected(election) => Some(election),
            _ => None,
        }
    }
}
