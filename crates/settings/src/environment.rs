//! Settings from environment variables: `SPROCKET_FLUSH_DISK_TYPE` is `flushDiskType`.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::error::{Position, quoted, unknown_key};
use crate::finding::{Finding, FindingKind};
use crate::loader::Loader;
use crate::properties::is_blank;

const PREFIX: &str = "SPROCKET_";
/// What Apache's scripts pass to Java, in this order.
const JAVA_OPTIONS: [&str; 2] = ["JAVA_OPT", "JAVA_OPT_EXT"];

impl<S: Clone> Loader<'_, S> {
    pub(crate) fn apply_environment(&mut self, variables: &[(OsString, OsString)]) {
        self.apply_java_options(variables);
        let (schema, mut seen) = (self.schema, BTreeMap::new());
        for (name, value) in variables {
            let name = name.to_string_lossy();
            let Some(words) = name.strip_prefix(PREFIX) else { continue };
            let (position, value) = (Position::variable(&name), value.to_string_lossy());
            let value = value.trim_matches(is_blank).to_owned();
            if is_service_link(words, &value) {
                continue;
            }
            let letters = words.replace('_', "");
            let former = schema.renamed.iter().map(|(former, _)| *former);
            let Some(key) = schema.keys().chain(former).find(|key| key.replace('.', "").eq_ignore_ascii_case(&letters))
            else {
                let hint = schema.nearest(&letters).map(|key| format!("; did you mean {}?", variable_for(key)));
                let message = format!("no setting has this name{}", hint.unwrap_or_default());
                self.findings.push(Finding::new(FindingKind::Warning, &position, None, message));
                continue;
            };
            let key = schema.present_spelling(key);
            match seen.insert(key, (name.clone(), value.clone())) {
                // The environment has no order, so neither could be said to win.
                Some((other, others_value)) if others_value != value => {
                    let message = format!("{} also sets {key}; remove one of them", quoted(&other));
                    self.report(FindingKind::BadLine, &position, key, message);
                }
                _ => self.apply(key, &value, &position),
            }
        }
    }

    /// Apache takes its TLS settings as system properties. Java's other options mean nothing here.
    fn apply_java_options(&mut self, variables: &[(OsString, OsString)]) {
        for name in JAVA_OPTIONS {
            let Some((_, options)) = variables.iter().find(|(given, _)| given == name) else { continue };
            let (position, options) = (Position::variable(name), options.to_string_lossy());
            let properties = options.split_whitespace().filter_map(|option| option.strip_prefix("-D"));
            for property in properties.filter(|property| property.starts_with("tls.")) {
                let (key, value) = property.split_once('=').unwrap_or((property, ""));
                match self.schema.knows(key) {
                    true => self.apply(key, value, &position),
                    false => {
                        self.report(FindingKind::Warning, &position, key, unknown_key(key, self.schema.nearest(key)))
                    }
                }
            }
        }
    }
}

/// Kubernetes sets variables of these forms for each service, such as one named `sprocket` or `sprocket-http`.
fn is_service_link(words: &str, value: &str) -> bool {
    let words = format!("_{words}_");
    value.starts_with("tcp://") || ["_SERVICE_HOST_", "_SERVICE_PORT_", "_TCP_"].iter().any(|part| words.contains(part))
}

/// The environment variable that sets this key.
pub fn variable_for(key: &str) -> String {
    let mut name = PREFIX.to_owned();
    for (before, letter) in " ".chars().chain(key.chars()).zip(key.chars()) {
        name.extend((before.is_ascii_lowercase() && letter.is_ascii_uppercase()).then_some('_'));
        name.push(if letter == '.' { '_' } else { letter.to_ascii_uppercase() });
    }
    name
}
