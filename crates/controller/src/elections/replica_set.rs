//! What is agreed about one replica set, and the changes that follow from a report alone.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::{ElectedMaster, Epoch, FeatureLevel, LogEnd, Origin, Proposal, ReplicaId, Report, Run};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReplicaSet {
    pub(crate) version: u64,
    pub(crate) epoch: Epoch,
    pub(crate) master: Option<ReplicaId>,
    /// Empty until the first election, and never after.
    pub(crate) in_sync: BTreeSet<ReplicaId>,
    pub(crate) suspects: BTreeSet<ReplicaId>,
    pub(crate) successor: Option<ReplicaId>,
    /// The master of this epoch, if it has given up. It is the last choice for the next.
    pub(crate) resigned: Option<ReplicaId>,
    pub(crate) replicas: BTreeMap<ReplicaId, Replica>,
    /// Ids are not given twice, even if their replicas are forgotten.
    pub(crate) last_id: ReplicaId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Replica {
    pub(crate) store: String,
    pub(crate) run: Run,
    pub(crate) address: String,
    pub(crate) replication_address: String,
    pub(crate) origin: Origin,
    /// Set while it is away and outside the set: where the master's log ended when it went. It has no more than that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) log_bound: Option<LogEnd>,
    #[serde(default)]
    pub(crate) max_feature_level: FeatureLevel,
}

impl ReplicaSet {
    pub(super) fn find(&self, store: &str) -> Option<(ReplicaId, &Replica)> {
        self.replicas.iter().find(|(_, replica)| replica.store == store).map(|(&id, replica)| (id, replica))
    }

    /// Members of the set that are known to have every committed record.
    pub(super) fn trusted(&self) -> impl Iterator<Item = ReplicaId> {
        self.in_sync.difference(&self.suspects).copied()
    }

    /// Every change raises the version. The other fields are left out, because an older member may not know them all.
    pub(super) fn revision(&self) -> (u64, Vec<(&str, Run)>) {
        (self.version, self.replicas.values().map(|replica| (&*replica.store, replica.run)).collect())
    }

    pub(super) fn outsiders(&self) -> impl Iterator<Item = ReplicaId> {
        self.replicas.keys().copied().filter(|id| !self.in_sync.contains(id))
    }

    pub(super) fn elected_master(&self) -> Option<ElectedMaster> {
        let id = self.master?;
        let Replica { run, address, replication_address, .. } = self.replicas.get(&id)?.clone();
        Some(ElectedMaster { id, run, address, replication_address })
    }

    /// Records a new store, or a new run of a known one.
    pub(super) fn join(&mut self, report: &Report) {
        let id = match self.find(&report.store) {
            Some((id, recorded)) => {
                let is_old_copy = report.previous_run < recorded.run;
                if (report.is_suspect || is_old_copy) && self.in_sync.contains(&id) {
                    self.suspects.insert(id);
                }
                self.master.take_if(|master| *master == id);
                id
            }
            None => {
                self.last_id += 1;
                self.last_id
            }
        };
        let Report { store, run, address, replication_address, origin, max_feature_level, .. } = report.clone();
        let replica = Replica { store, run, address, replication_address, origin, log_bound: None, max_feature_level };
        self.replicas.insert(id, replica);
    }

    /// Grants the whole of a proposal that was made under this version, or none of it.
    pub(super) fn consider(&mut self, from: ReplicaId, Proposal { dropped, added, .. }: &Proposal) {
        let is_current = |(id, run): (&ReplicaId, &Run)| self.replicas.get(id).is_some_and(|known| known.run == *run);
        if self.master == Some(from) && !dropped.contains(&from) && added.iter().all(is_current) {
            self.in_sync.retain(|id| !dropped.contains(id));
            self.suspects.retain(|id| !dropped.contains(id));
            self.in_sync.extend(added.keys());
        }
    }

    /// `seen` is the greatest epoch in any log, which is past the replica set's if the controller has lost its state.
    pub(super) fn install(&mut self, winner: ReplicaId, seen: Epoch) {
        self.epoch = self.epoch.max(seen) + 1;
        self.master = Some(winner);
        self.in_sync.insert(winner);
        self.suspects.remove(&winner);
        (self.successor, self.resigned) = (None, None);
    }
}
