//! Applying a file and the environment to settings, without stopping at what is wrong.

use std::collections::BTreeMap;
use std::path::Path;

use crate::error::{Place, quoted, unknown_key};
use crate::file::Contents;
use crate::finding::{Finding, FindingKind, Review};
use crate::foreign::Verdict;
use crate::notation::Meaning;
use crate::properties::{self, Entry};
use crate::schema::{Schema, Setting, value_of};

/// Finding the nearest key is slow, and a file with more mistakes than this is no settings file.
const MAX_SUGGESTIONS: usize = 50;

pub(crate) struct Reading<'a, S: 'static> {
    pub(crate) schema: &'a Schema<S>,
    pub(crate) settings: S,
    pub(crate) findings: Vec<Finding>,
    /// Where each setting that was given got its value.
    pub(crate) origins: BTreeMap<&'static str, Origin>,
}

pub(crate) struct Origin {
    pub(crate) place: Place,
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
        self.place.line.is_none()
    }
}

impl<'a, S: Clone> Reading<'a, S> {
    pub(crate) fn new(schema: &'a Schema<S>, settings: S) -> Self {
        Self { schema, settings, findings: Vec::new(), origins: BTreeMap::new() }
    }

    pub(crate) fn finish(mut self) -> Review<S> {
        self.findings.sort_by_key(|finding| finding.line.unwrap_or(usize::MAX));
        Review { settings: self.settings, findings: self.findings }
    }

    pub(crate) fn report(&mut self, kind: FindingKind, place: &Place, key: &str, message: impl Into<String>) {
        self.findings.push(Finding::new(kind, place, Some(key), message));
    }

    pub(crate) fn apply_file(&mut self, path: &Path) -> Option<Contents> {
        let place = Place::file(path);
        let contents = Contents::read(path).inspect_err(|cause| {
            let message = format!("cannot read the settings file: {cause}");
            self.findings.push(Finding::new(FindingKind::BadLine, &place, None, message));
        });
        contents.inspect(|contents| self.apply_text(contents.text.as_bytes(), &place)).ok()
    }

    pub(crate) fn apply_text(&mut self, text: &[u8], file: &Place) {
        let (schema, entries) = (self.schema, properties::parse(text));
        let winners = schema.winners(&entries);
        for entry in &entries {
            let (place, key) = (file.at_line(entry.line), schema.present_spelling(&entry.key));
            let may_suggest = self.findings.len() < MAX_SUGGESTIONS;
            let mut warn = |message| self.report(FindingKind::Warning, &place, key, message);
            match winners.get(key) {
                None if entry.in_xml_comment => {}
                None => warn(unknown_key(key, may_suggest.then(|| schema.nearest(key)).flatten())),
                Some(winner) if winner.line == entry.line => self.apply_entry(key, entry, &place),
                Some(winner) if winner.value == entry.value => {}
                Some(winner) => warn(format!("{} is overridden by line {}", entry.key, winner.line)),
            }
        }
    }

    fn apply_entry(&mut self, key: &str, entry: &Entry, place: &Place) {
        if entry.in_xml_comment {
            let message = format!("{key} is read although it follows <!--; only # starts a comment");
            self.report(FindingKind::Warning, place, key, message);
        }
        match value_of(entry) {
            Ok(value) => self.apply(key, value, place),
            Err(message) => self.report(FindingKind::BadLine, place, key, message),
        }
    }

    /// Applies a known key.
    pub(crate) fn apply(&mut self, key: &str, value: &str, place: &Place) {
        if let Some(setting) = self.schema.find(key) {
            let form = self.assign(setting, value, place);
            self.origins.insert(setting.key, Origin { place: place.clone(), form });
            return;
        }
        match self.schema.foreign.judge(key, value) {
            Some(Verdict::Unreadable(message)) => self.report(FindingKind::BadLine, place, key, message),
            Some(Verdict::Refused(message)) => self.report(FindingKind::Refused, place, key, message),
            Some(Verdict::NoEffect(message)) => self.report(FindingKind::Warning, place, key, message),
            Some(Verdict::AlreadySo | Verdict::Harmless) | None => {}
        }
    }

    fn assign(&mut self, setting: &Setting<S>, value: &str, place: &Place) -> Form {
        let key = setting.key;
        let (form, plain) = match setting.set(&mut self.settings, value) {
            Ok(()) => (Form::Plain, value.to_owned()),
            Err(message) => match (setting.notation)().meaning(value) {
                Some(Meaning::Unset) => return Form::Loose,
                Some(Meaning::Plain(plain)) if setting.set(&mut self.settings, &plain).is_ok() => (Form::Loose, plain),
                _ => {
                    self.report(FindingKind::BadLine, place, key, message);
                    return Form::Unreadable;
                }
            },
        };
        if let Some(caveat) = (setting.caveat)(&plain) {
            self.report(FindingKind::Warning, place, key, format!("{key}={} {caveat}", quoted(value)));
        }
        form
    }
}
