//! The settings in which servers disagree.

use std::collections::BTreeSet;

use crate::Settings;

/// Besides ports and paths, these say which server it is and where.
const OWN_KEYS: [&str; 16] = [
    "brokerName",
    "brokerId",
    "brokerIP1",
    "brokerIP2",
    "bindAddress",
    "listeners",
    "advertisedListeners",
    "haMasterAddress",
    "metricsPromExporterHost",
    "consoleHostNames",
    "rocketmqHome",
    "aclFile",
    "clusterSecretFile",
    "tls.config.file",
    "controllerDLegerSelfId",
    "dLegerSelfId",
];

/// Whether servers that should agree on this setting do not. One that does not have the key takes no part.
pub fn setting_differs<'a>(key: &str, servers: impl IntoIterator<Item = &'a Settings>) -> bool {
    if OWN_KEYS.contains(&key) || key.ends_with("Port") || key.contains("Path") {
        return false;
    }
    let values = servers.into_iter().filter_map(|settings| comparable(key, settings));
    values.collect::<BTreeSet<_>>().len() > 1
}

fn comparable<'a>(key: &str, settings: &'a Settings) -> Option<BTreeSet<&'a str>> {
    let (value, is) = (settings.get(key)?.as_str(), |key, value| settings.get(key).is_some_and(|found| found == value));
    match key {
        // Only masters with fixed roles have a choice.
        "brokerRole" if value == "SLAVE" || is("enableControllerMode", "true") => None,
        "controllerAddr" if !is("enableControllerMode", "true") => None,
        "namesrvAddr" | "controllerAddr" | "controllerDLegerPeers" => {
            Some(value.split([';', ',']).map(str::trim).filter(|address| !address.is_empty()).collect())
        }
        _ => Some([value].into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn differs(key: &str, values: &[&str]) -> bool {
        let servers = values.iter().map(|value| Settings::from([(key.to_owned(), (*value).to_owned())]));
        setting_differs(key, &Vec::from_iter(servers.chain([Settings::new()])))
    }

    #[test]
    fn masters_roles_are_compared_and_addresses_in_any_order() {
        assert!(!differs("brokerRole", &["SYNC_MASTER", "SLAVE"]));
        assert!(differs("brokerRole", &["SYNC_MASTER", "SLAVE", "ASYNC_MASTER"]));
        assert!(!differs("namesrvAddr", &["a:1;b:1", "b:1;a:1;"]));
        assert!(differs("namesrvAddr", &["a:1;b:1", "a:1"]));
    }
}
