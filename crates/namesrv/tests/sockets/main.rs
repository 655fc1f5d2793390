//! The name server, as brokers, clients and tools meet it.

mod configuration;
mod routes;

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sprocket_namesrv::NameServer;
use sprocket_protocol::bodies::{RegistrationBody, TopicConfig, TopicTable};
use sprocket_protocol::requests::{GetRoute, RegisterBroker};
use sprocket_protocol::{Content, Refusal, Request};
use sprocket_remoting::{CallError, Link};
use sprocket_settings::NamesrvSettings;
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

fn settings_in(directory: &Path) -> NamesrvSettings {
    NamesrvSettings {
        listen_port: 0,
        bind_address: Ipv4Addr::LOCALHOST.into(),
        kv_config_path: directory.join("namesrv/kvConfig.json"),
        scan_not_active_broker_interval: Duration::from_millis(10),
        ..NamesrvSettings::default()
    }
}

fn start() -> (NameServer, Client, TempDir) {
    let directory = TempDir::new().unwrap();
    let server = NameServer::start(settings_in(directory.path()), None).unwrap();
    let client = Client::of(&server);
    (server, client, directory)
}

struct Client(Link);

impl Client {
    fn of(server: &NameServer) -> Self {
        Self(Link::new(server.address().to_string(), Arc::new(())))
    }

    async fn call<'a, R: Request<'a, Reply: for<'r> Content<'r>> + Sync>(
        &self,
        request: R,
    ) -> Result<R::Reply, Refusal> {
        self.0.peer().await.unwrap().call(&request, PATIENCE).await.map_err(|error| match error {
            CallError::Refused(refusal) => refusal,
            other => panic!("{other}"),
        })
    }

    async fn register(&self, topics: &str) {
        self.call(master(&body(topics))).await.unwrap();
    }
}

fn table(topics: impl IntoIterator<Item = TopicConfig>) -> TopicTable {
    let topics = topics.into_iter().map(|topic| (topic.topic_name.clone(), topic.into()));
    TopicTable { topic_config_table: topics.collect(), ..TopicTable::default() }
}

fn body(topics: &str) -> RegistrationBody {
    RegistrationBody::encode(&table(topics.split(' ').map(|name| TopicConfig::new(name, 4, 6))))
}

fn master(body: &RegistrationBody) -> RegisterBroker<'_> {
    RegisterBroker {
        broker_name: "a",
        broker_address: "127.0.0.1:10911",
        cluster: "east",
        replication_address: "127.0.0.1:10912",
        broker_id: 0,
        compressed: body.compressed,
        body_checksum: sprocket_protocol::checksum(&body.bytes),
        heartbeat_timeout_millis: None,
        body: &body.bytes,
    }
}

fn route_of(topic: &str) -> GetRoute<'_> {
    GetRoute { topic, standard_json_only: false }
}
