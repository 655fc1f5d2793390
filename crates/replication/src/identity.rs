//! What a replica remembers of itself from one run to the next, in `sprocket/replica`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sprocket_protocol::Millis;
use sprocket_protocol::bodies::Run;
use sprocket_store::{ReplicaFile, Result, Store};
use sprocket_sync::Mutex;

use crate::Config;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Identity {
    pub(crate) store: String,
    pub(crate) run: Run,
    /// The last one that the controller has answered.
    pub(crate) previous_run: Run,
    /// Set from a start until a clean stop. If another boot finds it set, unsynced data may be gone. In any boot, the
    /// store may be a copy that was taken while it ran.
    pub(crate) running_in_boot: Option<String>,
    /// Stays set over restarts, until the controller has been told or a slave has made up for the loss.
    pub(crate) is_suspect: bool,
    pub(crate) was_master: bool,
    /// The most that a `SYNC_MASTER` has had at once. Any of them may be the only one with its last messages.
    pub(crate) most_slaves: usize,
    /// Where a slave with a fixed role last found its master. One that is being repaired does not register.
    pub(crate) master_address: Option<String>,
    pub(crate) is_master_apache: bool,
}

impl Identity {
    /// That of the run which starts now. It is not saved yet.
    pub(crate) fn for_new_run(store: &Store, config: &Config, now: Millis) -> Result<Self> {
        // Without a note, the store was Apache's or a lone master's, and there is no telling what stopped it.
        let unnamed = || Self {
            store: config.new_store_id.clone(),
            is_suspect: store.was_killed(),
            was_master: !store.log_summary().is_empty(),
            ..Self::default()
        };
        let mut identity = store.load_replica_file(ReplicaFile::Replica)?.unwrap_or_else(unnamed);
        let last_boot = identity.running_in_boot.replace(config.boot_id.clone().unwrap_or_default());
        let has_replicas = config.mode.election().is_some() || identity.most_slaves > 0;
        identity.is_suspect |= last_boot.is_some_and(|boot| has_replicas || Some(boot) != config.boot_id);
        identity.is_suspect |= store.has_cut_tail();
        identity.begin_run(now);
        Ok(identity)
    }

    /// Runs go by the clock if it allows, so that a store restored from a backup does not repeat one.
    pub(crate) fn begin_run(&mut self, now: Millis) {
        self.run = (self.run + 1).max(now.try_into().unwrap_or(0));
    }
}

/// The identity as it was last saved.
pub(crate) struct SavedIdentity {
    store: Arc<Store>,
    saved: Mutex<Identity>,
    /// Held throughout a change, so that changes take turns and readers never wait for the disk.
    saving: Mutex<()>,
}

impl SavedIdentity {
    pub(crate) fn new(store: Arc<Store>, saved: Identity) -> Self {
        Self { store, saved: Mutex::new(saved), saving: Mutex::default() }
    }

    pub(crate) fn get(&self) -> Identity {
        self.saved.lock().clone()
    }

    /// What `change` makes of the identity, if that is anything new.
    pub(crate) fn changed(&self, change: impl Fn(&mut Identity)) -> Option<Identity> {
        let mut identity = self.get();
        change(&mut identity);
        (identity != *self.saved.lock()).then_some(identity)
    }

    /// Saves a change, and only then makes it. Waits for the disk.
    pub(crate) fn change(&self, change: impl Fn(&mut Identity)) -> Result<()> {
        let _turn = self.saving.lock();
        if let Some(identity) = self.changed(change) {
            self.store.save_replica_file(ReplicaFile::Replica, &identity)?;
            *self.saved.lock() = identity;
        }
        Ok(())
    }
}
