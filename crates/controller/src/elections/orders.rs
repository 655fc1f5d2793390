//! What an operator may ask of a group, and what operators and replicas see of it.

use sprocket_protocol::bodies::{Assignment, GroupStatus, PeerReplica, ReplicaId, ReplicaStatus, Transfer};
use sprocket_protocol::{Name, Refusal};

use super::group::Replica;
use super::hearing::{Presence, View};
use super::{Group, refusal};

impl View<'_> {
    pub(super) fn transferred(&self, &Transfer { epoch, to, is_forced, .. }: &Transfer) -> Result<Group, Refusal> {
        let mut group = self.group.clone();
        if epoch != group.epoch {
            return Err(refusal(format_args!("the group has moved on to epoch {}; look at it again", group.epoch)));
        }
        if let Some(id) = to {
            self.check_known(id)?;
            if !self.is_ready(id) {
                return Err(refusal(format_args!("replica {id} is stopping or not heard from; start it first")));
            }
            if group.master == to {
                return Err(refusal(format_args!("replica {id} is the master already")));
            }
        }
        let others = || self.group.trusted().filter(|&id| Some(id) != self.group.master);
        let has_master = group.master.is_some_and(|master| !self.is_gone(master));
        let is_stranded = !has_master && others().all(|id| self.is_absent(id));
        if is_stranded && is_forced {
            let winner = to.or_else(|| self.longest(group.replicas.keys().copied()));
            let winner = winner.ok_or_else(|| refusal("no replica of the group is running; start one"))?;
            group.in_sync.clear();
            group.suspects.clear();
            group.install(winner, self.greatest_epoch());
            return Ok(group);
        }
        group.successor = self.longest(others().filter(|&id| to.is_none_or(|to| to == id)));
        match to {
            _ if group.successor.is_some() => Ok(group),
            _ if is_stranded => Err(refusal(
                "no replica that is known to have every acknowledged message is running; \
                 start one, or use --force and lose what the others lack",
            )),
            Some(id) => Err(refusal(format_args!("replica {id} is not in sync; wait until it has caught up"))),
            None => Err(refusal("no other replica is running and in sync; start one, and let it catch up")),
        }
    }

    /// The group without that replica, or without any nothing at all.
    pub(super) fn without(&self, replica: Option<ReplicaId>) -> Result<Option<Group>, Refusal> {
        let mut leavers = self.group.replicas.keys().filter(|&&id| replica.is_none_or(|replica| replica == id));
        if let Some(id) = leavers.find(|&&id| !self.is_gone(id)) {
            return Err(refusal(format_args!("replica {id} may be running; stop it, and try again in 2 s")));
        }
        let Some(id) = replica else { return Ok(None) };
        self.check_known(id)?;
        if self.group.in_sync.contains(&id) {
            return Err(refusal(format_args!(
                "replica {id} is in the in-sync set, and may be the only one with some messages; \
                 wait until a master has dropped it, or elect one with `sprocket cluster transfer --force`"
            )));
        }
        let mut group = self.group.clone();
        group.replicas.remove(&id);
        Ok(Some(group))
    }

    fn check_known(&self, id: ReplicaId) -> Result<(), Refusal> {
        let unknown = || refusal(format_args!("the group has no replica {id}; `sprocket cluster status` lists them"));
        self.group.replicas.get(&id).map(drop).ok_or_else(unknown)
    }

    pub(super) fn assignment(&self, id: ReplicaId) -> Assignment {
        let Group { version, epoch, in_sync, suspects, successor, replicas, .. } = self.group.clone();
        let absent = replicas.keys().copied().filter(|&id| self.is_absent(id)).collect();
        let others = replicas.into_iter().filter(|(other, _)| *other != id);
        let peers = others.map(|(id, Replica { store, replication_address, max_feature_level, .. })| {
            (id, PeerReplica { store, replication_address, max_feature_level })
        });
        let (master, waits_for) = (self.group.elected_master(), self.waits_for());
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
            waits_for,
        }
    }

    pub(super) fn status(&self, name: Name) -> GroupStatus {
        let &Group { epoch, master, successor, .. } = self.group;
        let replicas = self.group.replicas.iter().map(|(&id, replica)| ReplicaStatus {
            id,
            address: replica.address.clone(),
            is_in_sync: self.group.in_sync.contains(&id),
            is_suspect: self.group.suspects.contains(&id),
            is_alive: self.presence(id) == Presence::Alive,
            is_leaving: self.is_leaving(id),
            log: self.log(id),
        });
        GroupStatus { name, epoch, master, successor, waits_for: self.waits_for(), replicas: replicas.collect() }
    }
}
