//! Where a running server's settings came from, and where its run-time changes go.
//!
//! A change goes into the settings file. If that cannot be written, it is kept in the store and stands in for the
//! file's line until that line is edited. So in both cases the later of a change and an edit wins, and a variable or
//! an option beats both at the next start.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sprocket_protocol::bodies::{SettingSource, SettingSources};
use sprocket_protocol::escape::EscapeControls;

use crate::Settings;
use crate::error::{Error, Position, UpdateError};
use crate::file::{save_changes, values_in};
use crate::kept::{KeptChange, KeptChanges};
use crate::properties::escape;

/// [`Settings::plain_value`], for this kind of server.
type PlainValue = fn(&str, &str) -> Option<String>;

/// The default has no place for changes, which then last until the server stops.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    file: Option<PathBuf>,
    /// By key, for all that are not at their defaults.
    given: BTreeMap<String, SettingSource>,
    /// The keys that a variable or an option will set again at the next start.
    overridden: BTreeSet<String>,
    kept: Option<KeptChanges>,
    plain_value: Option<PlainValue>,
    /// The kept changes' file still has some that an edit has replaced.
    has_outdated: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the change was not made, as {} cannot be saved: {cause}", path.display())]
pub struct SaveError {
    pub path: PathBuf,
    pub cause: io::Error,
}

impl Sources {
    pub(crate) fn new(file: Option<&Path>, given: BTreeMap<String, SettingSource>) -> Self {
        Self { file: file.map(Into::into), given, ..Self::default() }
    }

    pub fn report(&self) -> SettingSources {
        SettingSources { given: self.given.clone() }
    }

    /// The changes that are kept at `path`, as `key=value`.
    pub fn kept_at(path: PathBuf) -> Result<Vec<String>, Error> {
        let line = |(key, change): (String, KeptChange)| format!("{}={}", escape(&key), escape(&change.value));
        Ok(KeptChanges::read(path)?.changes.into_iter().map(line).collect())
    }

    /// Runs `change`, and notes that the values which it has changed came from `source`.
    pub fn attribute<S: Settings, T>(
        &mut self,
        source: SettingSource,
        settings: &mut S,
        change: impl FnOnce(&mut S) -> T,
    ) -> T {
        let (before, outcome) = (settings.clone(), change(settings));
        self.given.extend(differing_keys(&before, settings).into_iter().map(|key| (key, source)));
        outcome
    }

    /// For settings that did not start from the usual defaults: what nothing else has given came from `source`.
    pub fn attribute_defaults<S: Settings>(&mut self, source: SettingSource, defaults: &S) {
        for key in differing_keys(&S::default(), defaults) {
            self.given.entry(key).or_insert(source);
        }
    }

    /// As [`Settings::set`], for a value from this source.
    pub fn set(
        &mut self,
        source: SettingSource,
        settings: &mut impl Settings,
        key: &str,
        value: &str,
    ) -> Result<(), Error> {
        settings.set(key, value).inspect(|()| _ = self.given.insert(key.into(), source))
    }

    /// Applies the changes that earlier runs have kept at `path`, where later ones will go too. It writes nothing.
    pub fn apply_kept<S: Settings>(&mut self, path: PathBuf, settings: &mut S) -> Result<(), Error> {
        let mut kept = KeptChanges::read(path)?;
        self.plain_value = Some(S::plain_value);
        let (position, count) = (Position::file(&kept.path), kept.changes.len());
        if count > 0 {
            let now =
                self.values_in_file().map_err(|error| Position::file(&error.path).error(error.cause.to_string()))?;
            for (key, old) in kept.changes.extract_if(.., |key, change| change.in_file.as_ref() != now.get(key)) {
                tracing::info!(
                    "{} has been edited in the settings file, which ends its change to {:?}",
                    key.escape_controls(),
                    old.value
                );
            }
        }
        let overrides = |source| matches!(source, SettingSource::Environment | SettingSource::CommandLine);
        self.overridden =
            self.given.iter().filter(|(_, source)| overrides(**source)).map(|(key, _)| key.clone()).collect();
        for (key, KeptChange { value, .. }) in &kept.changes {
            if self.overridden.contains(key) {
                tracing::warn!(
                    "{key} was changed to {value:?} at run time, but a variable or an option overrides that"
                );
                continue;
            }
            match settings.updated(format!("{}={}", escape(key), escape(value)).as_bytes()) {
                Ok((updated, _)) => *settings = updated,
                // A later release has kept it, and will use it again.
                Err(unknown @ UpdateError::UnknownKey { .. }) => {
                    tracing::warn!("{position}{unknown}");
                    continue;
                }
                Err(error) => return Err(position.error(error.to_string())),
            }
            tracing::info!("{key} is {value:?}, as changed at run time, until it is edited in the settings file");
            self.given.insert(key.clone(), SettingSource::Store);
        }
        (self.has_outdated, self.kept) = (kept.changes.len() < count, Some(kept));
        Ok(())
    }

    /// So that undoing an edit does not bring back the change that it ended. Call it once the store is this server's.
    pub fn drop_outdated(&mut self) {
        if let Some(kept) = self.kept.as_ref().filter(|_| std::mem::take(&mut self.has_outdated))
            && let Err(cause) = kept.write()
        {
            tracing::warn!("cannot take the changes that have ended out of {}: {cause}", kept.path.display());
        }
    }

    /// Saves and logs what [`Settings::updated`] returned. Waits for the disk.
    pub fn save(&mut self, changes: &[(String, String)]) -> Result<(), SaveError> {
        let is_in_file = match self.file.as_ref().map(|path| (path, save_changes(path, changes))) {
            Some((_, Ok(()))) => true,
            Some((path, Err(cause))) if !is_read_only(&cause) || self.kept.is_none() => {
                return Err(SaveError { path: path.clone(), cause });
            }
            _ => false,
        };
        self.keep(changes, is_in_file)?;
        for (key, value) in changes {
            let (source, place) = match &self.kept {
                _ if self.overridden.contains(key) => {
                    (SettingSource::RunTime, ", until a variable or an option sets it again")
                }
                Some(kept) if kept.changes.contains_key(key) => (SettingSource::Store, ", and is kept in the store"),
                _ if self.file.is_some() => (SettingSource::File, ""),
                _ => (SettingSource::RunTime, ", until the server stops"),
            };
            tracing::info!("{key} is now {value:?}{place}");
            self.given.insert(key.clone(), source);
        }
        Ok(())
    }

    /// Keeps those that differ from the settings file, in place of earlier changes to the same keys.
    fn keep(&mut self, changes: &[(String, String)], is_in_file: bool) -> Result<(), SaveError> {
        let Some(earlier) = &self.kept else { return Ok(()) };
        let (mut kept, mut in_file) = (earlier.clone(), self.values_in_file()?);
        for (key, value) in changes {
            match in_file.remove(key) {
                in_file if is_in_file || in_file.as_ref() == Some(value) => kept.changes.remove(key),
                in_file => kept.changes.insert(key.clone(), KeptChange { value: value.clone(), in_file }),
            };
        }
        if kept.changes != earlier.changes {
            kept.write().map_err(|cause| SaveError { path: kept.path.clone(), cause })?;
        }
        self.kept = Some(kept);
        Ok(())
    }

    /// As it is now, as it may have been edited while the server ran. Another comment or unit is the same value.
    fn values_in_file(&self) -> Result<BTreeMap<String, String>, SaveError> {
        let read = |path: &PathBuf| values_in(path).map_err(|cause| SaveError { path: path.clone(), cause });
        let mut values = self.file.as_ref().map_or_else(|| Ok(BTreeMap::new()), read)?;
        for (key, text) in &mut values {
            if let Some(plain) = self.plain_value.and_then(|plain_value| plain_value(key, text)) {
                *text = plain;
            }
        }
        Ok(values)
    }
}

fn differing_keys<S: Settings>(before: &S, after: &S) -> Vec<String> {
    let (before, after) = (before.to_properties(), after.to_properties());
    let before: BTreeSet<_> = before.lines().collect();
    after
        .lines()
        .filter(|line| !before.contains(line))
        .filter_map(|line| Some(line.split_once('=')?.0.into()))
        .collect()
}

/// A file that is mounted by itself is busy, and cannot be replaced.
fn is_read_only(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::ResourceBusy)
}
