mod consumers;
mod pop;
mod producers;
mod proxy;
mod slaves;

use sprocket_broker_remoting::{Advertise, BrokerServer};
use sprocket_client::{Message, Producer};
use sprocket_namesrv::NameServer;

use self::proxy::Proxy;
use crate::servers::Launcher;

const TOPIC: &str = "orders";

struct Cluster {
    address: String,
    name_server: NameServer,
    launcher: Launcher,
}

/// A broker that clients reach only through its proxy.
struct Proxied {
    proxy: Proxy,
    broker: BrokerServer,
}

impl Cluster {
    fn new() -> Self {
        let launcher = Launcher::new();
        let name_server = launcher.name_server();
        Self { address: name_server.address().to_string(), name_server, launcher }
    }

    /// `settings` are lines of a `broker.conf`. A master gets two queues of the topic.
    async fn broker(&self, store: &str, settings: &str) -> Proxied {
        let proxy = Proxy::new().await;
        let mut options = self.launcher.options(store, &self.address, settings);
        options.advertise = Advertise::At { host: "127.0.0.1".to_owned(), port: Some(proxy.address.port()) };
        if options.settings.broker_id == 0 {
            options.topics = vec![(TOPIC.to_owned(), 2)];
        }
        let broker = BrokerServer::start(options).await.unwrap();
        proxy.lead_to(broker.address());
        Proxied { proxy, broker }
    }
}

/// Sends each number as its digits, and returns how many went to the broker called a.
async fn send(producer: &Producer, numbers: std::ops::Range<u32>) -> usize {
    let mut count = 0;
    for number in numbers {
        count += usize::from(producer.send(&Message::new(TOPIC, number.to_string())).await.unwrap().broker == "a");
    }
    count
}
