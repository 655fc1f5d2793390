//! What a broker sends to a name server, seen through a proxy that counts it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use sprocket_namesrv::NameServer;
use sprocket_protocol::bodies::{RegistrationBody, TopicConfig, TopicConfigs, TopicList, TopicRoute, TopicTable};
use sprocket_protocol::requests::*;
use sprocket_protocol::{Refusal, Status};
use sprocket_remoting::{Call, Limits, Listener, Server, Service};
use sprocket_settings::NamesrvSettings;
use sprocket_sync::Mutex;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::client::*;
use crate::node::{Node, eventually};

/// More than two pages.
const TOPICS: usize = 5000;
/// A few requests without topics fit in this, and a hundredth of the table does not.
const SMALL: usize = 2500;

struct Proxy {
    address: SocketAddr,
    target: Arc<Mutex<SocketAddr>>,
    sent: Arc<AtomicUsize>,
    _task: JoinSet<()>,
}

impl Proxy {
    async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (address, target, sent) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(target)), Arc::default());
        let (current, counter) = (target.clone(), Arc::clone(&sent));
        let accept = async move {
            while let Ok((broker, _)) = listener.accept().await {
                let target = *current.lock();
                let _ = relay(broker, target, &counter).await;
            }
        };
        Self { address, target, sent, _task: JoinSet::from_iter([accept]) }
    }

    /// The bytes that the broker has sent since this was last asked.
    fn take_sent(&self) -> usize {
        self.sent.swap(0, Ordering::Relaxed)
    }
}

async fn relay(mut broker: TcpStream, target: SocketAddr, sent: &AtomicUsize) -> std::io::Result<()> {
    let mut name_server = TcpStream::connect(target).await?;
    let ((mut requests, mut to_broker), (mut replies, mut to_name_server)) = (broker.split(), name_server.split());
    let forward = async {
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = requests.read(&mut buffer).await? {
            sent.fetch_add(count, Ordering::Relaxed);
            to_name_server.write_all(&buffer[..count]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = forward => ended,
        ended = tokio::io::copy(&mut replies, &mut to_broker) => ended.map(drop),
    }
}

fn name_server(directory: &TempDir) -> (NameServer, Client) {
    let (bind_address, kv_config_path) = (Ipv4Addr::LOCALHOST.into(), directory.path().join("kvConfig.json"));
    let settings = NamesrvSettings { listen_port: 0, bind_address, kv_config_path, ..NamesrvSettings::default() };
    let server = NameServer::start(settings, None).unwrap();
    let client = Client::new(server.address());
    (server, client)
}

async fn broker_with_many_topics(proxy: &Proxy, name_server: &Client) -> Node {
    let node = Node::start(&format!("namesrvAddr={}", proxy.address)).await;
    let topic_config_list = (0..TOPICS).map(|number| TopicConfig::new(&format!("many-{number}"), 1, 6)).collect();
    node.client().must(PutTopics { list: TopicConfigs { topic_config_list } }).await;
    until_it_lists(name_server, TOPICS).await;
    node
}

async fn until_it_lists(name_server: &Client, count: usize) {
    eventually("the topics to be listed", async || {
        let list: TopicList = name_server.must(ListTopics {}).await.read().unwrap();
        (list.topic_list.iter().filter(|topic| topic.starts_with("many-")).count() == count).then_some(())
    })
    .await;
}

/// `None` without a route.
async fn until_permission_is(name_server: &Client, topic: &str, expected: Option<u32>) {
    eventually("the route to change", async || {
        let route = name_server.ask(GetRoute { topic, standard_json_only: false }).await.success::<TopicRoute>();
        (route.ok().map(|route| route.queue_datas[0].perm) == expected).then_some(())
    })
    .await;
}

#[tokio::test]
async fn among_many_topics_a_change_of_one_sends_little_and_so_does_a_registration_with_none() {
    let directory = TempDir::new().unwrap();
    let (server, routes) = name_server(&directory);
    let proxy = Proxy::to(server.address()).await;
    let node = broker_with_many_topics(&proxy, &routes).await;
    assert!(proxy.take_sent() > 100 * SMALL);

    let client = node.client();
    for permission in [6, 4] {
        client.must(topic("one", permission)).await;
        until_permission_is(&routes, "one", Some(permission)).await;
        assert!(proxy.take_sent() < SMALL);
    }
    client.must(DeleteTopic { topic: "one" }).await;
    until_permission_is(&routes, "one", None).await;
    routes.must(DeleteRoute { topic: "one", cluster: None }).await;
    client.must(UpdateBrokerSettings { properties: b"registerNameServerPeriod=200" }).await;
    assert!(proxy.take_sent() < SMALL);
    let periodic =
        eventually("a periodic registration", async || Some(proxy.take_sent()).filter(|sent| *sent > 0)).await;
    assert!(periodic < SMALL);
    until_it_lists(&routes, TOPICS).await;
}

#[tokio::test]
async fn the_whole_table_goes_again_after_a_deleted_route_a_new_permission_and_a_name_servers_restart() {
    let directory = TempDir::new().unwrap();
    let (server, routes) = name_server(&directory);
    let proxy = Proxy::to(server.address()).await;
    let node = broker_with_many_topics(&proxy, &routes).await;
    let client = node.client();

    routes.must(DeleteRoute { topic: "many-1", cluster: None }).await;
    client.must(topic("one", 6)).await;
    until_permission_is(&routes, "many-1", Some(6)).await;
    for permission in [4, 6] {
        client.must(UpdateBrokerSettings { properties: format!("brokerPermission={permission}").as_bytes() }).await;
        until_permission_is(&routes, "many-1", Some(permission)).await;
    }

    server.stop().await;
    client.must(DeleteTopic { topic: "many-2" }).await;
    let (server, routes) = name_server(&directory);
    *proxy.target.lock() = server.address();
    until_it_lists(&routes, TOPICS - 1).await;
    until_permission_is(&routes, "many-2", None).await;
    proxy.take_sent();
    client.must(topic("two", 6)).await;
    until_permission_is(&routes, "two", Some(6)).await;
    assert!(proxy.take_sent() < SMALL);
}

/// As Apache 4's name server, it never answers a code that it does not know.
#[derive(Default)]
struct WholeTablesOnly(Mutex<TopicTable>);

impl Service for WholeTablesOnly {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        match call.header.code {
            CompareVersion::CODE => {
                let reply = Raw { fields: "changed=true".into(), body: String::new() };
                call.responder().answer_with(Status::SUCCESS, "", &reply, Vec::new());
            }
            RegisterBroker::CODE => {
                let RegisterBroker { body, compressed, .. } = call.read()?;
                *self.0.lock() = RegistrationBody::decode(body, compressed)?;
                call.responder().answer(Ok(()));
            }
            _ => {}
        }
        Ok(())
    }
}

#[tokio::test]
async fn an_older_name_server_that_takes_over_the_address_gets_whole_tables() {
    let directory = TempDir::new().unwrap();
    let (server, routes) = name_server(&directory);
    let proxy = Proxy::to(server.address()).await;
    let node = broker_with_many_topics(&proxy, &routes).await;

    let (listener, older) =
        (Listener::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap(), Arc::<WholeTablesOnly>::default());
    *proxy.target.lock() = listener.address();
    let _older = Server::start([listener], older.clone(), Limits { connections: 10, idle_timeout: Duration::ZERO });
    server.stop().await;
    for name in ["one", "two"] {
        node.client().must(topic(name, 6)).await;
        let has_all =
            |table: &TopicTable| table.topic_config_table.len() > TOPICS && table.topic_config_table.contains_key(name);
        eventually("a whole table", async || has_all(&older.0.lock()).then_some(())).await;
    }
}
