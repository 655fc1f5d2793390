//! Run-time changes that the settings file could not take, in a file of their own beside the server's data.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Position};
use crate::file::Contents;

#[derive(Clone, Debug)]
pub(crate) struct KeptChanges {
    pub(crate) path: PathBuf,
    /// By key.
    pub(crate) changes: BTreeMap<String, KeptChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct KeptChange {
    pub(crate) value: String,
    /// What the settings file had for the key when it was changed. Once that differs, the file has been edited since.
    pub(crate) in_file: Option<String>,
}

impl KeptChanges {
    /// To start without them could delete messages that a longer retention was to keep, so damage is an error.
    pub(crate) fn read(path: PathBuf) -> Result<Self, Error> {
        let changes = match Contents::read(&path) {
            Ok(Contents { text, .. }) => serde_json::from_str(&text).map_err(io::Error::from),
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(BTreeMap::new()),
            Err(cause) => Err(cause),
        };
        match changes {
            Ok(changes) => Ok(Self { path, changes }),
            Err(cause) => Err(Position::file(&path).error(format!(
                "cannot read the settings that were changed at run time: {cause}; restore the file, or delete it to \
                 start without them"
            ))),
        }
    }

    pub(crate) fn write(&self) -> io::Result<()> {
        sprocket_atomic_file::create_parents(&self.path)?;
        sprocket_atomic_file::replace(&self.path, &serde_json::to_vec_pretty(&self.changes)?)
    }
}
