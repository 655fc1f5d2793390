//! The key-value table, and its file in the shape of Apache's `kvConfig.json`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::KeyValues;
use sprocket_protocol::fastjson;

use crate::StartError;

/// The namespace that lists, by topic, the queues that ordered producers use.
pub(crate) const ORDERED_TOPICS: &str = "ORDER_TOPIC_CONFIG";

/// Leaves any namespace small enough for a reply.
const MAX_FILE_SIZE: usize = 8 << 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Values {
    config_table: BTreeMap<String, BTreeMap<String, String>>,
}

impl Values {
    pub(crate) fn get(&self, namespace: &str, key: &str) -> Option<String> {
        self.config_table.get(namespace)?.get(key).cloned()
    }

    pub(crate) fn list(&self, namespace: &str) -> Option<KeyValues> {
        Some(KeyValues { table: self.config_table.get(namespace)?.clone() })
    }

    pub(crate) fn put(&mut self, namespace: String, key: String, value: String) {
        self.config_table.entry(namespace).or_default().insert(key, value);
    }

    pub(crate) fn delete(&mut self, namespace: &str, key: &str) {
        if let Some(table) = self.config_table.get_mut(namespace) {
            table.remove(key);
        }
    }

    /// A missing file is an empty table.
    pub(crate) fn load(path: &Path) -> Result<Self, StartError> {
        let damaged = |cause| StartError::DamagedValues { path: path.to_owned(), cause };
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes)) {
            Ok(..=MAX_FILE_SIZE) => fastjson::from_slice(&bytes).map_err(|cause| damaged(cause.to_string())),
            Ok(_) => Err(damaged("it is larger than 8 MiB".into())),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(cause) => Err(StartError::UnreadableValues { path: path.to_owned(), cause }),
        }
    }

    /// After a crash the file is either the old one or the new one.
    pub(crate) fn save(&self, path: &Path) -> io::Result<()> {
        let bytes = fastjson::to_vec(self);
        if bytes.len() > MAX_FILE_SIZE {
            return Err(io::Error::other("it would pass 8 MiB; delete some values"));
        }
        sprocket_atomic_file::create_parents(path)?;
        sprocket_atomic_file::replace(path, &bytes)
    }
}
