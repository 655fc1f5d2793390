//! What replicas and the controller tell each other. This protocol is Sprocket's own.
//!
//! A replica sends a [`Report`] several times a second, and is answered with its group's [`Assignment`].

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::FeatureLevel;
use crate::content::json_bodies;
use crate::{LogOffset, Name};

/// Given out by the controller, from 1. It is the `brokerId` under which a replica registers while it is a slave.
pub type ReplicaId = u64;
/// Counts a group's masters, from 1.
pub type Epoch = u64;
/// Tells a replica's processes apart. Each has a greater one than the one before.
pub type Run = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// The `brokerName`.
    pub group: Name,
    /// Names the store directory, wherever it is mounted.
    pub store: String,
    pub run: Run,
    /// The last run that the store knows to have been answered. If the controller knows a later one, it is an old copy.
    pub previous_run: Run,
    pub address: String,
    pub replication_address: String,
    /// Whether the log may lack something that earlier runs acknowledged. It counts in a run's first report only.
    pub is_suspect: bool,
    /// It is stopping, or its store has failed, so it must not be elected.
    pub is_leaving: bool,
    /// It only asks for the assignment, because its store cannot be opened yet. Nothing is recorded.
    pub is_inquiry: bool,
    /// Its disk takes no messages.
    pub is_full: bool,
    /// Its log is no stand-in for a member's: the copy is unfinished, or `sprocket store repair` has changed it.
    pub is_incomplete: bool,
    pub origin: Origin,
    /// With [`Origin::Slave`]: Apache left the store, and nothing in it says that it was not a master's.
    pub may_have_led: bool,
    pub log: LogEnd,
    /// The highest that the replica supports, and that its settings allow.
    pub max_feature_level: FeatureLevel,
    /// The epoch that it was master of and has given up.
    pub resigns: Option<Epoch>,
    pub proposal: Option<Proposal>,
}

/// What a store was last used as, which decides a group's first election.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    #[default]
    Empty,
    Master,
    Slave,
}

/// Of two logs, the one with the greater end is the longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LogEnd {
    /// That of its last record; 0 if no controller had a part in it.
    pub epoch: Epoch,
    pub offset: LogOffset,
}

/// A master asks for another in-sync set. Until it sees a later version, it waits for the members of both.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Proposal {
    /// That of the assignment which it changes. It is void under any other.
    pub version: u64,
    pub dropped: BTreeSet<ReplicaId>,
    /// Each with the run that has caught up, which says nothing about a later one.
    pub added: BTreeMap<ReplicaId, Run>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Assignment {
    /// The id of the replica that reported.
    pub id: ReplicaId,
    /// Goes up with every change to the group but `absent`, and with every proposal made under it, granted or not.
    pub version: u64,
    pub epoch: Epoch,
    pub master: Option<ElectedMaster>,
    /// Each of these has every committed record, unless it is suspect. Only a master's proposal makes it smaller.
    pub in_sync: BTreeSet<ReplicaId>,
    /// Members of the set that may have lost something. They do not count, and the master drops them.
    pub suspects: BTreeSet<ReplicaId>,
    /// Replicas that are leaving, or that the controller does not hear from.
    pub absent: BTreeSet<ReplicaId>,
    /// Set while the master is to hand over, for an operator or a full disk: it lets the set catch up, and resigns.
    pub successor: Option<ReplicaId>,
    /// The group's other replicas, from which a damaged record can be fetched.
    pub peers: BTreeMap<ReplicaId, PeerReplica>,
    /// The highest level that the controller's leader knows of. An older one cannot say what the peers support.
    pub max_feature_level: FeatureLevel,
    /// Why the group has no master, for an operator.
    pub waits_for: Option<String>,
}

impl Assignment {
    /// The highest feature level that the controller and all the other replicas support.
    pub fn supported_level(&self) -> FeatureLevel {
        self.peers.values().map(|peer| peer.max_feature_level).fold(self.max_feature_level, Ord::min)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PeerReplica {
    pub store: String,
    pub replication_address: String,
    /// As it last reported, however long ago.
    pub max_feature_level: FeatureLevel,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ElectedMaster {
    pub id: ReplicaId,
    /// The epoch is this run's alone.
    pub run: Run,
    pub address: String,
    pub replication_address: String,
}

json_bodies!(Report, Assignment);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_that_names_no_level_holds_the_level_back_although_it_names_no_peers() {
        let old: Assignment = serde_json::from_str(r#"{"id":1,"version":3,"epoch":1,"inSync":[1,2]}"#).unwrap();
        assert_eq!(old.supported_level(), FeatureLevel::FIRST);
        let new = Assignment { max_feature_level: FeatureLevel::NEWEST, ..old };
        assert_eq!(new.supported_level(), FeatureLevel::NEWEST);
    }
}
