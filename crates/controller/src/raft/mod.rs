//! Openraft, fitted to a member's [`Environment`](crate::Environment).

mod checks;
mod log;
mod messages;
mod raft_rpc;
mod runtime;
mod state_machine;

use std::io;
use std::sync::Arc;

use openraft::{Config, SnapshotPolicy};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::log::Log;
pub(crate) use self::messages::Message;
pub(crate) use self::raft_rpc::{RpcClients, answer};
pub use self::runtime::Executor;
use self::runtime::Runtime;
pub(crate) use self::runtime::scope;
pub(crate) use self::state_machine::StateMachine;
use crate::elections::Change;
use crate::{Records, Storage};

/// Drawn anew for each empty store. A member that has lost its memory is thus a new one, whose votes count for
/// nothing until the others have let it in.
pub(crate) type MemberId = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemberNode {
    pub(crate) name: String,
    pub(crate) address: String,
}

openraft::declare_raft_types!(
    pub(crate) Types: D = Change, R = bool, NodeId = MemberId, Node = MemberNode, AsyncRuntime = Runtime
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;

pub(crate) async fn start(
    id: MemberId,
    rpc_clients: RpcClients,
    storage: Arc<dyn Storage>,
    records: &Records,
) -> io::Result<(Raft, StateMachine)> {
    let config = Config {
        heartbeat_interval: 150,
        election_timeout_min: 500,
        election_timeout_max: 800,
        enable_pre_vote: Some(true),
        // A leader that can send but not receive falls silent, so that another is elected.
        quorum_loss_probe_interval: Some(2000),
        // The commit index is not saved, so a restarted leader knows what is committed only in a new term.
        enable_leader_restore: Some(false),
        // Or else a member that was restored from a backup would make the leader panic.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(64),
        max_in_snapshot_log_to_keep: 16,
        max_payload_entries: 64,
        install_snapshot_timeout: 10_000,
        api_channel_size: Some(1024),
        notification_channel_size: Some(1024),
        ..Config::default()
    };
    let config = Arc::new(config.validate().map_err(io::Error::other)?);
    let state_machine = StateMachine::load(storage.clone(), records)?;
    let raft = Raft::new(id, config, rpc_clients, Log::load(storage, records)?, state_machine.clone()).await;
    Ok((raft.map_err(io::Error::other)?, state_machine))
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("keys are text or numbers")
}

/// The change that saves a value.
pub(crate) fn record(key: &str, value: &impl Serialize) -> (String, Option<Vec<u8>>) {
    (key.to_owned(), Some(to_json(value)))
}

pub(crate) fn recorded<T: DeserializeOwned>(records: &Records, key: &str) -> io::Result<Option<T>> {
    Ok(records.get(key).map(|bytes| serde_json::from_slice(bytes)).transpose()?)
}
