//! What all the files say together, at one moment.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;

use crate::document::{Document, Version};
use crate::files::Texts;
use crate::{Account, AllowList, FileError};

#[derive(Default)]
pub(crate) struct Rules {
    pub(crate) accounts: HashMap<String, Arc<Account>>,
    trusted: Vec<AllowList>,
    pub(crate) versions: BTreeMap<PathBuf, Version>,
    pub(crate) warnings: Vec<FileError>,
}

impl Rules {
    pub(crate) fn parse(texts: &Texts) -> Result<Self, FileError> {
        let mut rules = Self::default();
        for (path, bytes) in texts {
            let (at, mut warnings) = (|problem| FileError::new(path, problem), Vec::new());
            let document = Document::parse(bytes).map_err(at)?;
            rules.add(&document, &mut warnings).map_err(at)?;
            rules.warnings.extend(warnings.into_iter().map(at));
            rules.versions.insert(path.clone(), document.version());
        }
        Ok(rules)
    }

    pub(crate) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted.iter().any(|list| list.contains(address))
    }

    fn add(&mut self, document: &Document, warnings: &mut Vec<String>) -> Result<(), String> {
        warnings.extend(document.unknown.keys().map(unknown_key));
        for pattern in document.global_white_remote_addresses.iter().flatten().flatten() {
            self.trusted.push(pattern.parse().map_err(|error| format!("globalWhiteRemoteAddresses: {error}"))?);
        }
        for (number, entry) in (1..).zip(document.entries()) {
            let about = |problem: String| match &entry.access_key {
                Some(name) => format!("account {name:?}: {problem}"),
                None => format!("account number {number}: {problem}"),
            };
            let mut warn = |problem| warnings.push(about(problem));
            let account = Account::new(entry, &mut warn).map_err(about)?;
            entry.unknown.keys().map(unknown_key).for_each(&mut warn);
            if self.accounts.contains_key(account.name()) {
                warn("an earlier account has this name, so this one is ignored".into());
            } else {
                self.accounts.insert(account.name().into(), Arc::new(account));
            }
        }
        Ok(())
    }
}

fn unknown_key(key: impl AsRef<str>) -> String {
    // A slip such as `secretKey=…` can turn a secret into part of a key.
    let word = key.as_ref().split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
    format!("the key {word:?} is unknown, and ignored")
}
