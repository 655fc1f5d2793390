//! Settings from environment variables: `SPROCKET_FLUSH_DISK_TYPE` is `flushDiskType`.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::error::{Error, Place, Warning, quoted, unknown_key};
use crate::properties::is_blank;
use crate::schema::Schema;

const PREFIX: &str = "SPROCKET_";
/// What Apache's scripts pass to Java, in this order.
const JAVA_OPTIONS: [&str; 2] = ["JAVA_OPT", "JAVA_OPT_EXT"];

impl<S: Clone> Schema<S> {
    pub(crate) fn load_environment(
        &self,
        settings: &mut S,
        variables: &[(OsString, OsString)],
    ) -> Result<Vec<Warning>, Error> {
        let (mut loaded, mut seen) = (settings.clone(), BTreeMap::new());
        let mut warnings = self.load_java_options(&mut loaded, variables)?;
        for (name, value) in variables {
            let name = name.to_string_lossy();
            let Some(words) = name.strip_prefix(PREFIX) else { continue };
            let place = Place::variable(&name);
            let value = value.to_str().ok_or_else(|| place.error("the value is not UTF-8"))?.trim_matches(is_blank);
            if is_service_link(words, value) {
                continue;
            }
            let letters = words.replace('_', "");
            let former = self.renamed.iter().map(|(former, _)| *former);
            let Some(key) = self.keys().chain(former).find(|key| key.replace('.', "").eq_ignore_ascii_case(&letters))
            else {
                let hint = self.nearest(&letters).map(|key| format!("; did you mean {}?", variable_for(key)));
                warnings.push(place.warning(format!("no setting has this name{}", hint.unwrap_or_default())));
                continue;
            };
            let key = self.present_spelling(key);
            // The environment has no order, so neither could be said to win.
            if let Some((other, _)) = seen.insert(key, (name.clone(), value)).filter(|(_, other)| *other != value) {
                return Err(place.error(format!("{} also sets {key}; remove one of them", quoted(&other))));
            }
            let caveat = self.apply(&mut loaded, key, value).map_err(|message| place.error(message))?;
            warnings.extend(caveat.map(|caveat| place.warning(caveat)));
        }
        *settings = loaded;
        Ok(warnings)
    }

    /// Apache takes its TLS settings as system properties. Java's other options mean nothing here.
    fn load_java_options(&self, settings: &mut S, variables: &[(OsString, OsString)]) -> Result<Vec<Warning>, Error> {
        let mut warnings = Vec::new();
        for name in JAVA_OPTIONS {
            let Some((_, options)) = variables.iter().find(|(given, _)| given == name) else { continue };
            let (place, options) = (Place::variable(name), options.to_string_lossy());
            let properties = options.split_whitespace().filter_map(|option| option.strip_prefix("-D"));
            for property in properties.filter(|property| property.starts_with("tls.")) {
                let (key, value) = property.split_once('=').unwrap_or((property, ""));
                let caveat = match self.knows(key) {
                    true => self.apply(settings, key, value).map_err(|message| place.error(message))?,
                    false => Some(unknown_key(key, self.nearest(key))),
                };
                warnings.extend(caveat.map(|caveat| place.warning(caveat)));
            }
        }
        Ok(warnings)
    }
}

/// Kubernetes sets variables of these forms for each service, such as one named `sprocket` or `sprocket-http`.
fn is_service_link(words: &str, value: &str) -> bool {
    let words = format!("_{words}_");
    value.starts_with("tcp://") || ["_SERVICE_HOST_", "_SERVICE_PORT_", "_TCP_"].iter().any(|part| words.contains(part))
}

fn variable_for(key: &str) -> String {
    let mut name = PREFIX.to_owned();
    for (before, letter) in " ".chars().chain(key.chars()).zip(key.chars()) {
        name.extend((before.is_ascii_lowercase() && letter.is_ascii_uppercase()).then_some('_'));
        name.push(if letter == '.' { '_' } else { letter.to_ascii_uppercase() });
    }
    name
}
