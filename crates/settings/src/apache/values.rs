//! Comparing each value with the one that Apache takes from the same file.

use super::differences::{ApacheDefault, ApacheValues};
use crate::error::{Position, quoted};
use crate::finding::{Finding, FindingKind};
use crate::loader::{Form, Loader};
use crate::properties::{self, Reader};
use crate::schema::{Schema, Setting};

impl<S: Clone> Schema<S> {
    pub(crate) fn as_apache_reads(&self, file: &[u8]) -> ApacheValues {
        let entries = properties::parse_as(Reader::Java, file);
        let values = self.effective(&entries).into_iter().filter_map(|(key, entry)| {
            let setting = self.find(key)?;
            Some((setting.key, (setting.notation)().for_apache(entry.value.as_deref().ok()?)?.to_owned()))
        });
        values.collect()
    }
}

impl<S: Clone + Default> Loader<'_, S> {
    pub(crate) fn compare_values(&mut self, apache: &ApacheValues, is_take_over: bool) {
        let is_path = |key| self.schema.apache.paths.iter().any(|path| path.key == key);
        let shared = self.schema.own.iter().filter(|setting| setting.is_apaches_too() && !is_path(setting.key));
        let findings: Vec<_> = shared.filter_map(|setting| self.compare(setting, apache, is_take_over)).collect();
        self.findings.extend(findings);
    }

    fn compare(&self, setting: &Setting<S>, apache: &ApacheValues, is_take_over: bool) -> Option<Finding> {
        let (key, ours) = (setting.key, (setting.render)(&self.settings));
        let other_default = self.schema.apache.defaults.iter().find(|default| default.key == key);
        let Some(origin) = self.origins.get(key) else {
            let ApacheDefault { value, matters, consequence, .. } = other_default?;
            let message = format!("{key} is not set, so it is {ours}, where Apache's is {value}. {consequence}");
            let finding = Finding::new(FindingKind::OtherDefault, &Position::default(), Some(key), message);
            let differs = ours != *value && matters(&self.settings);
            return differs.then(|| finding.between(Some((*value).into()), ours));
        };
        if origin.is_variable() || origin.form == Form::Unreadable {
            return None;
        }

        let taken = apache.get(key).cloned().or_else(|| other_default.map(|default| default.value.into()));
        let taken = taken.unwrap_or_else(|| (setting.render)(&S::default()));
        let mut as_apache = self.settings.clone();
        let theirs = if setting.set(&mut as_apache, &taken).is_ok() { (setting.render)(&as_apache) } else { taken };
        if theirs == ours {
            return None;
        }
        // A stray blank or a byte order mark leaves no doubt of what is meant, so only Apache's data is a reason to stop.
        let is_in_doubt = is_take_over || origin.form == Form::Loose;
        let difference = format!("{key} reads as {}, but Apache takes it as {}", quoted(&ours), quoted(&theirs));
        let (kind, message) = if is_in_doubt && (self.schema.apache.deletes_sooner)(&self.settings, &as_apache) {
            let remedy = format!("write `{key}={ours}` or `{key}={theirs}` {PLAINLY}");
            (FindingKind::DeletesSooner, format!("{difference}, and keeps messages that this would delete; {remedy}"))
        } else {
            (FindingKind::ReadDifferently, format!("{difference}; for both to agree, write `{key}={ours}` {PLAINLY}"))
        };
        Some(Finding::new(kind, &origin.position, Some(key), message).between(Some(theirs), ours))
    }
}

const PLAINLY: &str = "with nothing after it, in ASCII without a byte order mark";
