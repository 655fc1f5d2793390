//! Settings from environment variables: `SPROCKET_FLUSH_DISK_TYPE` is `flushDiskType`.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::error::{Error, Place, Warning, quoted};
use crate::properties::is_blank;
use crate::schema::Schema;

const PREFIX: &str = "SPROCKET_";

impl<S: Clone> Schema<S> {
    pub(crate) fn load_environment(
        &self,
        settings: &mut S,
        variables: &[(OsString, OsString)],
    ) -> Result<Vec<Warning>, Error> {
        let (mut loaded, mut warnings, mut seen) = (settings.clone(), Vec::new(), BTreeMap::new());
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
            let Some(key) = self.keys().chain(former).find(|key| key.eq_ignore_ascii_case(&letters)) else {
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
        name.push(letter.to_ascii_uppercase());
    }
    name
}
