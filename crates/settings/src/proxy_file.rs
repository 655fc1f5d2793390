//! `rmq-proxy.json`, the settings of Apache's proxy. Those that apply to a broker which serves gRPC itself are taken over.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use sprocket_protocol::fastjson;

use crate::error::{Error, Position, Warning, quoted};
use crate::file::Contents;
use crate::{BrokerSettings, Settings};

/// These are settings of the broker too, under the same names.
const SHARED: &str = "
    grpcServerPort enableTopicMessageTypeCheck userPropertyMaxNum maxUserPropertySize maxMessageGroupSize
    grpcClientProducerMaxAttempts grpcClientConsumerLongPollingBatchSize grpcClientConsumerMaxLongPollingTimeoutMillis
    minInvisibleTimeMillsForRecv maxInvisibleTimeMills defaultInvisibleTimeMills renewMaxTimeMillis";
const ACCESS_CONTROL: [&str; 3] = ["authenticationEnabled", "authorizationEnabled", "enableACL"];
const CERTIFICATE: [(&str, &str); 3] = [
    ("tlsCertPath", "tls.server.certPath"),
    ("tlsKeyPath", "tls.server.keyPath"),
    ("tlsKeyPassword", "tls.server.keyPassword"),
];
/// They say how the proxy finds its brokers.
const NEEDLESS: [&str; 4] = ["rocketMQClusterName", "proxyMode", "brokerConfigPath", "useEndpointPortFromRequest"];

/// Its values, by key. Each is taken out once it has been dealt with.
pub struct ProxyFile {
    path: PathBuf,
    values: BTreeMap<String, String>,
}

impl ProxyFile {
    /// Where Apache's proxy would look, if there is a file.
    pub fn usual_path() -> Option<PathBuf> {
        let home =
            ["RMQ_PROXY_HOME", "ROCKETMQ_HOME"].into_iter().filter_map(std::env::var_os).find(|it| !it.is_empty())?;
        Some(Path::new(&home).join("conf/rmq-proxy.json")).filter(|path| path.exists())
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Position::file(path).error(format!("cannot read the proxy's settings: {cause}"))
        };
        let text = Contents::read(path).map_err(|cause| unreadable(&cause))?.text;
        let values: BTreeMap<String, Value> =
            fastjson::from_slice(text.as_bytes()).map_err(|cause| unreadable(&cause))?;
        let values = values.into_iter().filter_map(|(key, value)| match value {
            Value::Null => None,
            Value::String(text) => (!text.trim().is_empty()).then(|| (key, text.trim().to_owned())),
            other => Some((key, other.to_string())),
        });
        Ok(Self { path: path.into(), values: values.collect() })
    }

    /// The broker's own file and the environment go over these.
    pub fn defaults(&mut self) -> Result<BrokerSettings, Error> {
        let mut settings = BrokerSettings::default();
        for key in SHARED.split_whitespace() {
            self.move_into(&mut settings, key, key)?;
        }
        Ok(settings)
    }

    /// Fills in what the broker's settings leave open, and says what has no effect.
    pub fn complete(mut self, settings: &mut BrokerSettings) -> Result<Vec<Warning>, Error> {
        let position = Position::file(&self.path);
        for key in ACCESS_CONTROL {
            if self.take_flag(key) == Some(true) && !settings.controls_access() {
                let remedy = "set aclEnable=true in the broker's settings, and give it the accounts";
                return Err(position.error(format!(
                    "{key} is true, but the broker would serve gRPC clients without an account; {remedy}"
                )));
            }
        }
        if settings.namesrv_addr.is_empty() {
            self.move_into(settings, "namesrvAddr", "namesrvAddr")?;
        }
        if self.take_flag("tlsTestModeEnable") == Some(false) && settings.tls.server_certificate.is_none() {
            let usual = |name| self.path.with_file_name("tls").join(name).display().to_string();
            for (key, path) in [("tlsCertPath", usual("rocketmq.crt")), ("tlsKeyPath", usual("rocketmq.key"))] {
                self.values.entry(key.into()).or_insert(path);
            }
            CERTIFICATE.into_iter().try_for_each(|(key, own)| self.move_into(settings, key, own))?;
        }
        // The broker's own hold for all clients.
        let same = [
            ("namesrvAddr", settings.namesrv_addr.join(";")),
            ("maxMessageSize", settings.max_message_size.to_string()),
        ];
        self.values.retain(|key, value| {
            !NEEDLESS.contains(&&**key) && !same.iter().any(|own| (own.0, &own.1) == (key, value))
        });
        let keys: Vec<_> = self.values.keys().map(|key| quoted(key).to_string()).collect();
        let warning =
            position.warning(format!("these have no effect, or the broker's own settings hold: {}", keys.join(", ")));
        Ok(Vec::from_iter((!keys.is_empty()).then_some(warning)))
    }

    fn take_flag(&mut self, key: &str) -> Option<bool> {
        self.values.remove(key).map(|value| !matches!(&*value.to_ascii_lowercase(), "false" | "0"))
    }

    fn move_into(&mut self, settings: &mut BrokerSettings, key: &str, own_key: &str) -> Result<(), Error> {
        let set = self.values.remove(key).map(|value| settings.set(own_key, &value));
        set.transpose().map(drop).map_err(|error| Position::file(&self.path).error(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(proxy: impl AsRef<[u8]>, broker: &str) -> Result<(BrokerSettings, String), String> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("rmq-proxy.json");
        std::fs::write(&path, proxy).unwrap();
        let load = || {
            let mut file = ProxyFile::read(&path)?;
            let mut settings = file.defaults()?;
            settings.load_text(broker)?;
            let warnings = file.complete(&mut settings)?;
            Ok::<_, Error>((settings, warnings.iter().map(ToString::to_string).collect()))
        };
        load().map_err(|error| error.to_string())
    }

    #[test]
    fn what_applies_is_taken_over_unless_the_broker_has_its_own_and_the_rest_is_named() {
        let proxy = r#"{"rocketMQClusterName": "c", "grpcServerPort": 18081, "userPropertyMaxNum": "7", "namesrvAddr": "n:1",
            "maxInvisibleTimeMills": 5000, "maxMessageSize": 9, "grpcThreadPoolNums": 4, "tlsKeyPassword": "",}"#;
        let (settings, warning) = load(proxy, "maxInvisibleTimeMills=6000").unwrap();
        assert_eq!((settings.grpc_server_port, settings.user_property_max_num), (Some(18081), 7));
        assert_eq!((settings.max_invisible_time_mills.as_secs(), settings.namesrv_addr), (6, vec!["n:1".to_owned()]));
        assert!(warning.ends_with(r#": "grpcThreadPoolNums", "maxMessageSize""#), "{warning}");
        assert_eq!(
            load("\u{FEFF}{\r\n\"maxMessageSize\": 4194304\r\n}\r\n", "").unwrap(),
            (BrokerSettings::default(), String::new())
        );
    }

    #[test]
    fn the_proxys_certificate_serves_where_the_broker_has_none() {
        let proxy = r#"{"tlsTestModeEnable": false, "tlsCertPath": "/etc/proxy.crt"}"#;
        let tls = load(proxy, "").unwrap().0.tls;
        assert_eq!(tls.server_certificate, Some("/etc/proxy.crt".into()));
        assert!(tls.server_key.unwrap().ends_with("tls/rocketmq.key"));
        let (own, warning) = load(proxy, "tls.server.certPath=/etc/own.crt").unwrap();
        assert!(own.tls.server_certificate == Some("/etc/own.crt".into()) && warning.contains("tlsCertPath"));
        assert_eq!(load(r#"{"tlsCertPath": "/etc/proxy.crt"}"#, "").unwrap().0.tls.server_certificate, None);
    }

    #[test]
    fn a_proxy_that_was_closed_is_not_replaced_by_an_open_broker() {
        assert!(load(r#"{"authenticationEnabled": true}"#, "").unwrap_err().contains("set aclEnable=true"));
        assert_eq!(load(r#"{"authenticationEnabled": true}"#, "aclEnable=true").unwrap().1, "");
    }

    #[test]
    fn a_bad_file_or_value_is_named() {
        for (proxy, cause) in
            [("grpcServerPort=1", "cannot read the proxy's"), (r#"{"grpcServerPort": 70000}"#, "grpcServerPort")]
        {
            let error = load(proxy, "").unwrap_err();
            assert!(error.contains("rmq-proxy.json") && error.contains(cause), "{error}");
        }
    }
}
