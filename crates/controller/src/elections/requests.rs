//! What an operator may ask of a replica set, and what operators and replicas see of it.

use sprocket_protocol::bodies::{
    Assignment, FeatureLevel, PeerReplica, ReplicaId, ReplicaSetStatus, ReplicaStatus, Transfer,
};
use sprocket_protocol::{Name, Refusal};

use super::liveness::{Presence, View};
use super::replica_set::Replica;
use super::{ReplicaSet, refusal};

impl View<'_> {
    pub(super) fn transferred(&self, &Transfer { epoch, to, is_forced, .. }: &Transfer) -> Result<ReplicaSet, Refusal> {
        let mut set = self.set.clone();
        if epoch != set.epoch {
            return Err(refusal(format_args!("the replica set has moved on to epoch {}; look at it again", set.epoch)));
        }
        if let Some(id) = to {
            self.check_known(id)?;
            if !self.is_ready(id) {
                return Err(refusal(format_args!("replica {id} is stopping or not heard from; start it first")));
            }
            if set.master == to {
                return Err(refusal(format_args!("replica {id} is the master already")));
            }
        }
        let others = || self.set.trusted().filter(|&id| Some(id) != self.set.master);
        let has_master = set.master.is_some_and(|master| !self.is_gone(master));
        let is_stranded = !has_master && others().all(|id| self.is_absent(id));
        if is_stranded && is_forced {
            let winner = to.or_else(|| self.longest(set.replicas.keys().copied()));
            let winner = winner.ok_or_else(|| refusal("no replica is running; start one"))?;
            set.in_sync.clear();
            set.suspects.clear();
            set.install(winner, self.greatest_epoch());
            return Ok(set);
        }
        set.successor = self.longest(others().filter(|&id| to.is_none_or(|to| to == id)));
        match to {
            _ if set.successor.is_some() => Ok(set),
            _ if is_stranded => Err(refusal(
                "no replica that is known to have every acknowledged message is running; \
                 start one, or use --force and lose what the others lack",
            )),
            Some(id) => Err(refusal(format_args!("replica {id} is not in sync; wait until it has caught up"))),
            None => Err(refusal("no other replica is running and in sync; start one, and let it catch up")),
        }
    }

    /// The replica set without that replica. With none named, the whole set is forgotten.
    pub(super) fn without(&self, replica: Option<ReplicaId>) -> Result<Option<ReplicaSet>, Refusal> {
        let mut leavers = self.set.replicas.keys().filter(|&&id| replica.is_none_or(|replica| replica == id));
        if let Some(id) = leavers.find(|&&id| !self.is_gone(id)) {
            return Err(refusal(format_args!("replica {id} may be running; stop it, and try again in 2 s")));
        }
        let Some(id) = replica else { return Ok(None) };
        self.check_known(id)?;
        if self.set.in_sync.contains(&id) {
            return Err(refusal(format_args!(
                "replica {id} is in the in-sync set, and may be the only one with some messages; \
                 wait until a master has dropped it, or elect one with `sprocket cluster transfer --force`"
            )));
        }
        let mut set = self.set.clone();
        set.replicas.remove(&id);
        Ok(Some(set))
    }

    fn check_known(&self, id: ReplicaId) -> Result<(), Refusal> {
        let unknown =
            || refusal(format_args!("the replica set has no replica {id}; `sprocket cluster status` lists them"));
        self.set.replicas.get(&id).map(drop).ok_or_else(unknown)
    }

    pub(super) fn assignment(&self, id: ReplicaId) -> Assignment {
        let ReplicaSet { version, epoch, in_sync, suspects, successor, replicas, .. } = self.set.clone();
        let absent = replicas.keys().copied().filter(|&id| self.is_absent(id)).collect();
        let others = replicas.into_iter().filter(|(other, _)| *other != id);
        let peers = others.map(|(id, Replica { store, replication_address, max_feature_level, .. })| {
            (id, PeerReplica { store, replication_address, max_feature_level })
        });
        let (master, waits_for) = (self.set.elected_master(), self.waits_for());
        Assignment {
            id,
            version,
            epoch,
            master,
            in_sync,
            suspects,
            absent,
            successor,
            peers: peers.collect(),
            max_feature_level: FeatureLevel::NEWEST,
            waits_for,
        }
    }

    pub(super) fn status(&self, name: Name) -> ReplicaSetStatus {
        let &ReplicaSet { epoch, master, successor, .. } = self.set;
        let replicas = self.set.replicas.iter().map(|(&id, replica)| ReplicaStatus {
            id,
            address: replica.address.clone(),
            is_in_sync: self.set.in_sync.contains(&id),
            is_suspect: self.set.suspects.contains(&id),
            is_alive: self.presence(id) == Presence::Alive,
            is_leaving: self.is_leaving(id),
            log: self.log(id),
        });
        ReplicaSetStatus { name, epoch, master, successor, waits_for: self.waits_for(), replicas: replicas.collect() }
    }
}
