//! What operators and the controller tell each other. This protocol is Sprocket's own.

use serde::{Deserialize, Serialize};

use super::{Epoch, LogEnd, ReplicaId};
use crate::Name;
use crate::content::json_bodies;

/// What the controller's leader knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ControllerStatus {
    pub members: Vec<MemberStatus>,
    pub groups: Vec<ReplicaSetStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MemberStatus {
    /// Its `controllerDLegerSelfId`.
    pub name: String,
    pub address: String,
    pub is_leader: bool,
    /// A new member does not vote until it has caught up.
    pub is_voter: bool,
    pub is_alive: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReplicaSetStatus {
    /// The `brokerName`.
    pub name: Name,
    pub epoch: Epoch,
    pub master: Option<ReplicaId>,
    pub successor: Option<ReplicaId>,
    /// Why the group has no master.
    pub waits_for: Option<String>,
    pub replicas: Vec<ReplicaStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReplicaStatus {
    pub id: ReplicaId,
    pub address: String,
    pub is_in_sync: bool,
    pub is_suspect: bool,
    pub is_alive: bool,
    pub is_leaving: bool,
    /// As last reported to this leader.
    pub log: Option<LogEnd>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Transfer {
    pub group: Name,
    /// The epoch that the operator saw. Under any other the request is refused, so repeating it does no harm.
    pub epoch: Epoch,
    /// Without one, the controller chooses.
    pub to: Option<ReplicaId>,
    /// Elects a replica of a group without a master, whatever its log lacks.
    pub is_forced: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Retirement {
    pub group: Name,
    /// Without one, the whole group is forgotten.
    pub replica: Option<ReplicaId>,
}

json_bodies!(ControllerStatus, Transfer, Retirement);
