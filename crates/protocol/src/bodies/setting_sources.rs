//! Where a Sprocket server's settings came from.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::content::json_bodies;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SettingSource {
    #[default]
    Default,
    File,
    /// A run-time change that the file could not take.
    Store,
    Environment,
    CommandLine,
    /// A run-time change that the next start will undo.
    RunTime,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SettingSources {
    /// By key. The settings that are left out have their defaults.
    pub given: BTreeMap<String, SettingSource>,
}

json_bodies!(SettingSources);

impl SettingSources {
    pub fn of(&self, key: &str) -> SettingSource {
        self.given.get(key).copied().unwrap_or_default()
    }
}

impl fmt::Display for SettingSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
