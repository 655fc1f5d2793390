//! The replica sets as Raft's state machine. It lives in memory, and starts from its last snapshot.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Types, record, recorded};
use crate::elections::ReplicaSets;
use crate::{Records, Storage};

const SNAPSHOT: &str = "snapshot";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct MachineState {
    pub(super) meta: SnapshotMetaOf<Types>,
    pub(super) groups: ReplicaSets,
}

impl From<MachineState> for SnapshotOf<Types, ReplicaSets> {
    fn from(MachineState { meta, groups }: MachineState) -> Self {
        Snapshot { meta, snapshot: groups }
    }
}

#[derive(Clone)]
pub(crate) struct StateMachine {
    storage: Arc<dyn Storage>,
    applied: Arc<Mutex<MachineState>>,
    /// Held while it is saved, as one may be built while another is installed.
    snapshot: Arc<tokio::sync::Mutex<Option<MachineState>>>,
}

impl StateMachine {
    pub(super) fn load(storage: Arc<dyn Storage>, records: &Records) -> io::Result<Self> {
        let snapshot: Option<MachineState> = recorded(records, SNAPSHOT)?;
        let applied = Arc::new(Mutex::new(snapshot.clone().unwrap_or_default()));
        Ok(Self { storage, applied, snapshot: Arc::new(snapshot.into()) })
    }

    pub(crate) fn with_replica_sets<T>(&self, look: impl FnOnce(&ReplicaSets) -> T) -> T {
        look(&self.applied.lock().groups)
    }

    pub(crate) fn members(&self) -> StoredMembershipOf<Types> {
        self.applied.lock().meta.last_membership.clone()
    }

    async fn save(&self, image: &MachineState) -> io::Result<()> {
        let mut snapshot = self.snapshot.lock().await;
        if snapshot.as_ref().is_none_or(|saved| saved.meta.last_log_id < image.meta.last_log_id) {
            self.storage.save(vec![record(SNAPSHOT, image)]).await?;
            *snapshot = Some(image.clone());
        }
        Ok(())
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = ReplicaSets;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ReplicaSets>> {
        let image = self.applied.lock().clone();
        self.save(&image).await?;
        Ok(image.into())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = ReplicaSets;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = self.applied.lock().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut applied = self.applied.lock();
            applied.meta.last_log_id = Some(entry.log_id);
            let took_effect = match entry.payload {
                EntryPayload::Blank => true,
                EntryPayload::Normal(change) => applied.groups.apply(change),
                EntryPayload::Membership(members) => {
                    applied.meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
                    true
                }
            };
            if let Some(responder) = responder {
                responder.send(took_effect);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, groups: ReplicaSets) -> io::Result<()> {
        let image = MachineState { meta: meta.clone(), groups };
        self.save(&image).await?;
        *self.applied.lock() = image;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ReplicaSets>>> {
        Ok(self.snapshot.lock().await.clone().map(Into::into))
    }
}
