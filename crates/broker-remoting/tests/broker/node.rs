use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use sprocket_broker_remoting::{BrokerServer, Options, StartError};
use sprocket_namesrv::NameServer;
use sprocket_settings::{BrokerSettings, NamesrvSettings, Settings};
use sprocket_store::disk::{Disk, OsDisk};
use tempfile::TempDir;

use crate::client::Client;

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Node {
    broker: Option<BrokerServer>,
    name_server: NameServer,
    settings: BrokerSettings,
    disk: Arc<dyn Disk>,
    _directory: TempDir,
}

impl Node {
    /// `settings` are lines of a `broker.conf`.
    pub(crate) async fn start(settings: &str) -> Self {
        Self::on_disk(Arc::new(OsDisk), settings).await
    }

    pub(crate) async fn on_disk(disk: Arc<dyn Disk>, more_settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let name_server_settings = NamesrvSettings {
            listen_port: 0,
            bind_address: [127, 0, 0, 1].into(),
            kv_config_path: directory.path().join("kvConfig.json"),
            ..NamesrvSettings::default()
        };
        let name_server = NameServer::start(name_server_settings, None).unwrap();
        let mut settings = BrokerSettings { store_path_root_dir: directory.path().join("store"), ..Default::default() };
        let common = "brokerName=b\nlistenPort=0\nbindAddress=127.0.0.1\nmaxHashSlotNum=1000\nmaxIndexNum=10000";
        settings.load_text(&format!("{common}\nnamesrvAddr={}", name_server.address())).unwrap();
        settings.load_text("networkThreads=4").unwrap();
        settings.load_text(more_settings).unwrap();
        let mut node = Self { broker: None, name_server, settings, disk, _directory: directory };
        node.start_broker().await;
        node
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.address())
    }

    pub(crate) fn address(&self) -> std::net::SocketAddr {
        self.broker.as_ref().unwrap().address()
    }

    pub(crate) fn inspector(&self) -> sprocket_broker::inspect::Inspector {
        self.broker.as_ref().unwrap().inspector()
    }

    pub(crate) fn store_directory(&self) -> &std::path::Path {
        &self.settings.store_path_root_dir
    }

    pub(crate) fn name_server(&self) -> Client {
        Client::new(self.name_server.address())
    }

    pub(crate) async fn restart(&mut self) -> Client {
        self.broker.take().unwrap().stop().await.unwrap();
        self.start_broker().await
    }

    /// The broker gets no chance to close its store.
    pub(crate) async fn crash_and_restart(&mut self) -> Client {
        self.broker = None;
        self.start_broker().await
    }

    /// Stops the broker, lets `work` at its store directory, and starts it again.
    pub(crate) async fn while_stopped(&mut self, work: impl FnOnce(&std::path::Path)) -> Client {
        self.broker.take().unwrap().stop().await.unwrap();
        work(&self.settings.store_path_root_dir);
        self.start_broker().await
    }

    async fn start_broker(&mut self) -> Client {
        // The old broker's tasks let go of the store only when the runtime gets round to dropping them.
        let broker = eventually("the store to be free", async || {
            let mut options = Options::new(self.settings.clone());
            options.disk = self.disk.clone();
            match BrokerServer::start(options).await {
                Err(StartError::Store(sprocket_store::Error::Locked { .. })) => None,
                started => Some(started.unwrap()),
            }
        });
        self.broker = Some(broker.await);
        self.client()
    }
}

pub(crate) async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Some(value) => return value,
            None => assert!(Instant::now() < deadline, "gave up waiting for {what}"),
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub(crate) fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}
