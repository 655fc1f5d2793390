//! The settings of running servers.

use std::collections::BTreeMap;

use sprocket_protocol::bodies::SettingSources;
use sprocket_protocol::requests::{
    GetBrokerSettings, GetNamesrvSettings, GetSettingSources, UpdateBrokerSettings, UpdateNamesrvSettings,
};

use crate::cluster::Node;
use crate::{Broker, Cluster, NameServer, Result};
use sprocket_client::Error;

/// Values by key, as in `broker.conf`.
pub type Settings = BTreeMap<String, String>;

impl Cluster {
    pub async fn settings(&self, broker: &Broker) -> Result<Settings> {
        Ok(broker_settings(self.node(broker)?).await?)
    }

    /// `None` for a broker that cannot tell, as Apache's.
    pub async fn setting_sources(&self, broker: &Broker) -> Result<Option<SettingSources>> {
        Ok(self.node(broker)?.server.try_call(&GetSettingSources {}).await?)
    }

    /// The broker also saves them, in its settings file or else its store. Apache ignores keys that it does not know.
    pub async fn change_settings(&self, broker: &Broker, changes: &Settings) -> Result<()> {
        Ok(self.node(broker)?.server.call(&UpdateBrokerSettings { properties: write(changes).as_bytes() }).await?)
    }
}

impl NameServer {
    pub async fn settings(&self) -> Result<Settings> {
        Ok(read(&self.server.call(&GetNamesrvSettings {}).await?))
    }

    /// As [`Cluster::setting_sources`].
    pub async fn setting_sources(&self) -> Result<Option<SettingSources>> {
        // Apache 4's name server never answers a code that it does not know.
        if !is_sprockets(&self.settings().await?) {
            return Ok(None);
        }
        Ok(self.server.try_call(&GetSettingSources {}).await?)
    }

    /// As [`Cluster::change_settings`].
    pub async fn change_settings(&self, changes: &Settings) -> Result<()> {
        Ok(self.server.call(&UpdateNamesrvSettings { properties: write(changes).as_bytes() }).await?)
    }
}

/// Apache's name server lacks this key.
pub(crate) fn is_sprockets(of_name_server: &Settings) -> bool {
    of_name_server.contains_key("maxConnections")
}

pub(crate) async fn broker_settings(node: &Node) -> Result<Settings, Error> {
    Ok(read(&node.server.call(&GetBrokerSettings {}).await?.properties))
}

/// Values stay as the server wrote them, since Apache escapes nothing.
fn read(text: &[u8]) -> Settings {
    let text = String::from_utf8_lossy(text);
    let entries = text.lines().filter_map(|line| line.split_once('='));
    entries.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// In the syntax of `java.util.Properties`, with an escape for whatever could mean something there.
fn write(settings: &Settings) -> String {
    let escaped = |text: &str| -> String {
        let unit = |unit: u16| match u8::try_from(unit).map(char::from) {
            Ok(plain) if plain.is_ascii_alphanumeric() => plain.to_string(),
            _ => format!("\\u{unit:04X}"),
        };
        text.encode_utf16().map(unit).collect()
    };
    settings.iter().map(|(key, value)| format!("{}={}\n", escaped(key), escaped(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_smuggle_in_another_setting() {
        let settings = [("a".to_owned(), "1\nb=2".to_owned())].into();
        assert_eq!(write(&settings), "a=1\\u000Ab\\u003D2\n");
    }
}
