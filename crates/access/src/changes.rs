//! Changing the files as `mqadmin` asks. Each change waits for the disk, and is in force when it returns.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sprocket_protocol::bodies::DataVersion;
use sprocket_protocol::requests::{PutAccount, PutTrustedAddresses};
use sprocket_protocol::{Millis, Refusal, Status};

use crate::allow_list::patterns;
use crate::document::{Document, Entry, Version};
use crate::files::{MAX_FILE_SIZE, Texts};
use crate::rules::Rules;
use crate::{Account, Accounts, FileError};

impl Accounts {
    pub fn put(&self, request: &PutAccount<'_>, now: Millis) -> Result<(), Refusal> {
        let name = request.access_key;
        let choose = |texts: &Texts| Ok(files_with(name, texts).next().unwrap_or(&self.files.main).to_owned());
        let changed = self.change(choose, now, |document| {
            let entries = document.accounts.get_or_insert_default();
            let place = entries.iter().position(|entry| is_named(entry, name)).unwrap_or_else(|| {
                entries.push(Entry { access_key: Some(name.into()), ..Entry::default() });
                entries.len() - 1
            });
            apply(request, &mut entries[place]);
            // What is only warned of in a file is refused here, where somebody is listening.
            let mut doubt = None;
            Account::new(&entries[place], &mut |warning| doubt = Some(warning))?;
            doubt.map_or(Ok(()), Err)
        });
        changed.map_err(|error| Status::ACCOUNT_NOT_SAVED.because(error))
    }

    pub fn delete(&self, name: &str, now: Millis) -> Result<(), Refusal> {
        let choose = |texts: &Texts| match Vec::from_iter(files_with(name, texts))[..] {
            [only] => Ok(only.to_owned()),
            [] => Err(format!("there is no account {name:?}")),
            // The next file's account of that name would take its place.
            [first, second, ..] => Err(format!("{name:?} is in both {first:?} and {second:?}; edit those files")),
        };
        let changed = self.change(choose, now, |document| {
            document.accounts.get_or_insert_default().retain(|entry| !is_named(entry, name));
            Ok(())
        });
        changed.map_err(|error| Status::ACCOUNT_NOT_DELETED.because(error))
    }

    pub fn put_trusted(&self, request: &PutTrustedAddresses<'_>, now: Millis) -> Result<(), Refusal> {
        let choose = |texts: &Texts| match request.file.map(Path::new) {
            None => Ok(self.files.main.clone()),
            Some(asked) if texts.iter().any(|(path, _)| path == asked) => Ok(asked.into()),
            Some(asked) => Err(format!("{asked:?} is not among the files that accounts are read from")),
        };
        let changed = self.change(choose, now, |document| {
            let addresses = patterns(request.addresses).map(|pattern| Some(pattern.to_owned()));
            document.global_white_remote_addresses = Some(addresses.collect());
            Ok(())
        });
        changed.map_err(|error| Status::TRUSTED_ADDRESSES_NOT_SAVED.because(error))
    }

    /// The main file's version, and each file's by its path.
    pub fn versions(&self) -> (DataVersion, BTreeMap<String, DataVersion>) {
        let rules = self.rules();
        let on_wire =
            |&Version { counter, timestamp }: &Version| DataVersion { counter, timestamp, ..Default::default() };
        let each = rules.versions.iter().map(|(path, version)| (path.display().to_string(), on_wire(version)));
        (rules.versions.get(&self.files.main).map(on_wire).unwrap_or_default(), each.collect())
    }

    /// Starts from what is on the disk, so that an edit by hand that is not in force yet is kept.
    fn change(
        &self,
        choose: impl FnOnce(&Texts) -> Result<PathBuf, String>,
        now: Millis,
        edit: impl FnOnce(&mut Document) -> Result<(), String>,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let mut last_poll = self.last_poll.lock();
        let mut texts = self.files.read()?;
        let path = choose(&texts)?;
        let place = texts.iter().position(|(other, _)| *other == path).unwrap_or_else(|| {
            texts.push((path.clone(), Vec::new()));
            texts.len() - 1
        });
        let mut document = Document::parse(&texts[place].1).map_err(|problem| FileError::new(&path, problem))?;
        edit(&mut document)?;
        texts[place].1 = document.rewritten(now)?;
        if texts[place].1.len() > MAX_FILE_SIZE {
            return Err(FileError::new(&path, "it would be over 16 MiB").into());
        }
        let rules = Rules::parse(&texts)?;
        sprocket_atomic_file::replace(&path, &texts[place].1)
            .map_err(|cause| FileError::new(&path, format_args!("cannot save it, so nothing has changed: {cause}")))?;
        self.install(rules, texts, &mut last_poll);
        Ok(())
    }
}

fn is_named(entry: &Entry, name: &str) -> bool {
    entry.access_key.as_deref() == Some(name)
}

fn files_with<'a>(name: &str, texts: &'a Texts) -> impl Iterator<Item = &'a Path> {
    let has_it = move |document: Document| document.entries().iter().any(|entry| is_named(entry, name));
    texts.iter().filter(move |(_, bytes)| Document::parse(bytes).is_ok_and(has_it)).map(|(path, _)| path.as_path())
}

fn apply(request: &PutAccount<'_>, entry: &mut Entry) {
    for (field, text) in [
        (&mut entry.secret_key, request.secret_key),
        (&mut entry.white_remote_address, request.trusted_addresses.0),
        (&mut entry.default_topic_perm, request.default_topic_rights),
        (&mut entry.default_group_perm, request.default_group_rights),
    ] {
        *field = text.map(Into::into).or(field.take());
    }
    for (field, text) in
        [(&mut entry.topic_perms, request.topic_rights), (&mut entry.group_perms, request.group_rights)]
    {
        let lines = |text: &str| text.split(',').filter(|line| !line.trim().is_empty()).map(Into::into).collect();
        *field = text.0.map(lines).or(field.take());
    }
    entry.admin = Some(request.admin);
}
