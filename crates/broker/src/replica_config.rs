//! What the settings mean for replication.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;

use sprocket_replication::{Config, Election, Mode, StreamSettings};
use sprocket_settings::{BrokerRole, BrokerSettings, FlushDiskType};

use crate::error::{ErrorKind, Result};
use crate::identity::Identity;

/// Says what is missing, if the settings do not make a role.
pub fn check_role(settings: &BrokerSettings) -> Result<()> {
    let lack = match (settings.enable_controller_mode, settings.broker_role) {
        (true, _) if settings.controller_addr.is_empty() => {
            "enableControllerMode=true needs controllerAddr; list the addresses in controllerDLegerPeers there"
        }
        (false, BrokerRole::Slave) if settings.broker_id <= 0 => {
            "brokerRole=SLAVE needs a brokerId of 1 or more; give each slave of a brokerName its own"
        }
        (false, BrokerRole::Slave) if settings.namesrv_addr.is_empty() && settings.ha_master_address.is_empty() => {
            "a slave cannot find its master; set namesrvAddr or haMasterAddress"
        }
        (false, BrokerRole::AsyncMaster | BrokerRole::SyncMaster) if settings.broker_id > 0 => {
            tracing::warn!("brokerId is taken as 0, because this is a master; for a slave, set brokerRole=SLAVE");
            return Ok(());
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::InvalidArgument.because(lack))
}

pub fn replica_config(settings: &BrokerSettings, identity: &Identity, boot_id: Option<String>) -> Config {
    let mode = match settings.broker_role {
        _ if settings.enable_controller_mode => Mode::Elected(Election {
            address: identity.address.clone(),
            replication_address: identity.replication_address.clone(),
            stored_on: identity.ip.map(|ip| SocketAddr::new(ip, identity.port)),
            waits_for_all: settings.all_ack_in_sync_state_set,
            min_in_sync_replicas: quorum(settings),
            max_lag: settings.ha_max_time_slave_not_catchup,
        }),
        BrokerRole::AsyncMaster => Mode::AsyncMaster,
        BrokerRole::SyncMaster => Mode::SyncMaster { slaves: quorum(settings) },
        BrokerRole::Slave => Mode::Slave { id: settings.broker_id.unsigned_abs() },
    };
    let random = || RandomState::new().hash_one(&identity.address);
    Config {
        broker_name: identity.name.clone(),
        mode,
        boot_id,
        new_store_id: format!("{:016x}{:016x}", random(), random()),
        syncs: settings.flush_disk_type == FlushDiskType::SyncFlush,
        max_gap_bytes: settings.ha_max_gap_not_in_sync,
        apache_stream: StreamSettings {
            heartbeat: settings.ha_send_heartbeat_interval,
            timeout: settings.ha_housekeeping_interval,
            frame_size: settings.ha_transfer_batch_size as usize,
        },
    }
}

/// The smallest in-sync set under the controller, or else the slaves that a `SYNC_MASTER` waits for.
pub(crate) fn quorum(settings: &BrokerSettings) -> usize {
    match settings.enable_controller_mode {
        true => settings.min_in_sync_replicas as usize,
        false => settings.in_sync_replicas.max(2) as usize - 1,
    }
}

/// Changes when the machine restarts, which tells a replica that it may have lost what it had not synced.
pub fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned())
}
