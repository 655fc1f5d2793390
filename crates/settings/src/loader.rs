//! Applying a file and the environment to settings, without stopping at what is wrong.

use std::collections::BTreeMap;
use std::path::Path;

use sprocket_protocol::bodies::SettingSource;

use crate::Sources;
use crate::error::{Position, quoted, unknown_key};
use crate::file::Contents;
use crate::finding::{Finding, FindingKind, Review};
use crate::notation::Meaning;
use crate::properties::{self, Entry};
use crate::schema::{Schema, Setting, value_of};
use crate::unsupported::KeyStatus;

/// Finding the nearest key is slow, and a file with more mistakes than this is no settings file.
const MAX_SUGGESTIONS: usize = 50;

pub(crate) struct Loader<'a, S: 'static> {
    pub(crate) schema: &'a Schema<S>,
    pub(crate) settings: S,
    pub(crate) findings: Vec<Finding>,
    /// Where each setting that was given got its value.
    pub(crate) origins: BTreeMap<&'static str, Origin>,
}

pub(crate) struct Origin {
    pub(crate) position: Position,
    pub(crate) form: Form,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Plain,
    /// With a unit, a comment or the like.
    Loose,
    Unreadable,
}

impl Origin {
    pub(crate) fn is_variable(&self) -> bool {
        self.position.line.is_none()
    }
}

impl<'a, S: Clone> Loader<'a, S> {
    pub(crate) fn new(schema: &'a Schema<S>, settings: S) -> Self {
        Self { schema, settings, findings: Vec::new(), origins: BTreeMap::new() }
    }

    /// `file` is the one that run-time changes go to.
    pub(crate) fn finish(mut self, file: Option<&Path>) -> Review<S> {
        self.findings.sort_by_key(|finding| finding.line.unwrap_or(usize::MAX));
        let source =
            |origin: &Origin| if origin.is_variable() { SettingSource::Environment } else { SettingSource::File };
        let given = self.origins.iter().map(|(key, origin)| (key.to_string(), source(origin))).collect();
        Review { settings: self.settings, findings: self.findings, sources: Sources::new(file, given) }
    }

    pub(crate) fn report(&mut self, kind: FindingKind, position: &Position, key: &str, message: impl Into<String>) {
        self.findings.push(Finding::new(kind, position, Some(key), message));
    }

    pub(crate) fn apply_file(&mut self, path: &Path) -> Option<Contents> {
        let position = Position::file(path);
        let contents = Contents::read(path).inspect_err(|cause| {
            let message = format!("cannot read the settings file: {cause}");
            self.findings.push(Finding::new(FindingKind::BadLine, &position, None, message));
        });
        contents.inspect(|contents| self.apply_text(contents.text.as_bytes(), &position)).ok()
    }

    pub(crate) fn apply_text(&mut self, text: &[u8], file: &Position) {
        let (schema, entries) = (self.schema, properties::parse(text));
        let effective = schema.effective(&entries);
        for entry in &entries {
            let (position, key) = (file.at_line(entry.line), schema.present_spelling(&entry.key));
            let may_suggest = self.findings.len() < MAX_SUGGESTIONS;
            let mut warn = |message| self.report(FindingKind::Warning, &position, key, message);
            match effective.get(key) {
                None if entry.in_xml_comment => {}
                None => warn(unknown_key(key, may_suggest.then(|| schema.nearest(key)).flatten())),
                Some(chosen) if chosen.line == entry.line => self.apply_entry(key, entry, &position),
                Some(chosen) if chosen.value == entry.value => {}
                Some(chosen) => warn(format!("{} is overridden by line {}", entry.key, chosen.line)),
            }
        }
    }

    fn apply_entry(&mut self, key: &str, entry: &Entry, position: &Position) {
        if entry.in_xml_comment {
            let message = format!("{key} is read although it follows <!--; only # starts a comment");
            self.report(FindingKind::Warning, position, key, message);
        }
        match value_of(entry) {
            Ok(value) => self.apply(key, value, position),
            Err(message) => self.report(FindingKind::BadLine, position, key, message),
        }
    }

    /// Applies a known key.
    pub(crate) fn apply(&mut self, key: &str, value: &str, position: &Position) {
        if let Some(setting) = self.schema.find(key) {
            let form = self.assign(setting, value, position);
            self.origins.insert(setting.key, Origin { position: position.clone(), form });
            return;
        }
        match self.schema.unsupported.classify(key, value) {
            Some(KeyStatus::Unreadable(message)) => self.report(FindingKind::BadLine, position, key, message),
            Some(KeyStatus::Refused(message)) => self.report(FindingKind::Refused, position, key, message),
            Some(KeyStatus::NoEffect(message)) => self.report(FindingKind::Warning, position, key, message),
            Some(KeyStatus::AlreadyInEffect | KeyStatus::Harmless) | None => {}
        }
    }

    fn assign(&mut self, setting: &Setting<S>, value: &str, position: &Position) -> Form {
        let key = setting.key;
        let (form, plain) = match setting.set(&mut self.settings, value) {
            Ok(()) => (Form::Plain, value.to_owned()),
            Err(message) => match (setting.notation)().meaning(value) {
                Some(Meaning::Unset) => return Form::Loose,
                Some(Meaning::Plain(plain)) if setting.set(&mut self.settings, &plain).is_ok() => (Form::Loose, plain),
                _ => {
                    self.report(FindingKind::BadLine, position, key, message);
                    return Form::Unreadable;
                }
            },
        };
        if let Some(caveat) = (setting.caveat)(&plain) {
            self.report(FindingKind::Warning, position, key, format!("{key}={} {caveat}", quoted(value)));
        }
        form
    }
}
