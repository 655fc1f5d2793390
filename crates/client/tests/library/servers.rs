use std::time::Duration;

use sprocket_broker_remoting::Options;
use sprocket_namesrv::NameServer;
use sprocket_settings::{BrokerSettings, NamesrvSettings, Settings};
use tempfile::TempDir;

/// What the tests rely on. The interop harness gives Apache's brokers the same.
const FEATURES: &str = "
    enablePropertyFilter=true
    recallMessageEnable=true
    messageDelayLevel=1s 3s 1s 2s
    transactionTimeOut=3000
    transactionCheckInterval=2000";

const SMALL_AND_LOCAL: &str = "
    listenPort=0
    bindAddress=127.0.0.1
    mappedFileSizeCommitLog=16777216
    maxHashSlotNum=1000
    maxIndexNum=10000";

/// Even a server on loopback can be silent for seconds on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Starts Sprocket's servers in this process, with their files in one directory.
pub(crate) struct Launcher(TempDir);

impl Launcher {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Returns the file's path.
    pub(crate) fn write(&self, name: &str, text: &str) -> String {
        let path = self.0.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    pub(crate) fn name_server(&self) -> NameServer {
        self.name_server_with("")
    }

    /// `more` are lines of its settings file.
    pub(crate) fn name_server_with(&self, more: &str) -> NameServer {
        let mut settings = NamesrvSettings {
            listen_port: 0,
            bind_address: [127, 0, 0, 1].into(),
            kv_config_path: self.0.path().join("kvConfig.json"),
            ..NamesrvSettings::default()
        };
        settings.load_text(more).unwrap();
        NameServer::start(settings, None).unwrap()
    }

    /// `more` are lines of a `broker.conf`.
    pub(crate) fn options(&self, store: &str, name_servers: &str, more: &str) -> Options {
        let mut settings = BrokerSettings { store_path_root_dir: self.0.path().join(store), ..Default::default() };
        for text in [FEATURES, SMALL_AND_LOCAL, &format!("namesrvAddr={name_servers}"), more] {
            settings.load_text(text).unwrap();
        }
        Options::new(settings)
    }
}
