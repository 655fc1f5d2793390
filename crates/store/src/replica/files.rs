//! What a replica must remember but may not append to the log.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::recovery::or_warn;
use crate::{Result, Store};

/// A small file of the owner's, under `sprocket/`. It is void once Apache has run on the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaFile {
    /// Who this replica is, and whether its log can be trusted. Also void once the store has run as a lone master.
    Replica,
    /// Offsets that consumers have committed to a slave.
    Overlay,
    /// The Apache slaves that were found to have another log.
    Diverged,
    /// The Sprocket slaves that a master with a fixed role has had, any of which may hold a record that it lacks.
    Slaves,
}

impl Store {
    /// `None` also if the file is damaged, which is logged.
    pub fn load_replica_file<T: DeserializeOwned>(&self, file: ReplicaFile) -> Result<Option<T>> {
        or_warn(self.files.load(&self.replica_file_path(file)))
    }

    pub(crate) fn has_replica_file(&self, file: ReplicaFile) -> Result<bool> {
        self.files.exists(&self.replica_file_path(file))
    }

    /// Replaces it durably.
    pub fn save_replica_file(&self, file: ReplicaFile, value: &impl Serialize) -> Result<()> {
        let _turn = self.replica.saving_file.lock();
        self.drawing_on_reserve(|| self.files.save(&self.replica_file_path(file), value))
    }

    /// Whether a repair has changed the log since it was last copied anew, or taken as the truth.
    pub fn was_repaired(&self) -> Result<bool> {
        self.files.exists(&self.layout.repaired)
    }

    pub fn note_repair(&self) -> Result<()> {
        self.files.save(&self.layout.repaired, &())
    }

    pub fn forget_repair(&self) -> Result<()> {
        self.files.remove(&self.layout.repaired)
    }

    /// It is gone for good once `sprocket/` is next synced.
    pub(crate) fn remove_replica_file(&self, file: ReplicaFile) -> Result<()> {
        self.files.remove(&self.replica_file_path(file))
    }

    fn replica_file_path(&self, file: ReplicaFile) -> PathBuf {
        self.layout.own.join(match file {
            ReplicaFile::Replica => "replica",
            ReplicaFile::Overlay => "overlay",
            ReplicaFile::Diverged => "diverged",
            ReplicaFile::Slaves => "slaves",
        })
    }
}
