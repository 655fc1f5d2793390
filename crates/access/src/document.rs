//! The text of a `plain_acl.yml`. None of these types is `Debug`, as they hold keys.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use sprocket_protocol::Millis;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Document {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) global_white_remote_addresses: Option<Vec<Option<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) accounts: Option<Vec<Entry>>,
    /// A list, of which only the first counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) data_version: Option<Vec<Version>>,
    #[serde(flatten, skip_serializing)]
    pub(crate) unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Entry {
    pub(crate) access_key: Option<String>,
    pub(crate) secret_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) white_remote_address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) admin: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) default_topic_perm: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) default_group_perm: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) topic_perms: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) group_perms: Option<Vec<String>>,
    #[serde(flatten, skip_serializing)]
    pub(crate) unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Version {
    pub(crate) counter: i64,
    pub(crate) timestamp: Millis,
}

impl Document {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let (text, _, false) = encoding_rs::UTF_8.decode(bytes) else {
            return Err("the text is not UTF-8; convert it".into());
        };
        // The parser's own messages quote the text, which has keys in it.
        let document: Option<Self> = serde_saphyr::from_str(&text).map_err(|error| {
            let place = error.location().map(|at| format!("line {}, column {}: ", at.line(), at.column()));
            format!(
                "{}this is not YAML in the form of plain_acl.yml; look for wrong indentation, a repeated key, a \
                 missing dash, or a value that needs quotes",
                place.unwrap_or_default()
            )
        })?;
        Ok(document.unwrap_or_default())
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        self.accounts.as_deref().unwrap_or_default()
    }

    pub(crate) fn version(&self) -> Version {
        self.data_version.iter().flatten().next().copied().unwrap_or_default()
    }

    /// The text of the next version. Comments and unknown keys are not in it.
    pub(crate) fn rewritten(mut self, now: Millis) -> Result<Vec<u8>, String> {
        self.data_version = Some(vec![Version { counter: self.version().counter.saturating_add(1), timestamp: now }]);
        self.unknown.clear();
        self.accounts.iter_mut().flatten().for_each(|entry| entry.unknown.clear());
        let text = serde_saphyr::to_string(&self).ok().map(String::into_bytes);
        text.filter(|text| Self::parse(text).is_ok_and(|read_back| read_back == self))
            .ok_or_else(|| "a value cannot be written as YAML; use printable characters".into())
    }
}
