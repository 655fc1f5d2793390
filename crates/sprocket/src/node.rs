//! A broker together with its HTTP port.

use std::net::SocketAddr;

use sprocket_broker::{Broker, Options};
use sprocket_console::Console;
use sprocket_remoting::reachable;

pub(crate) struct Node {
    broker: Broker,
    console: Console,
}

impl Node {
    pub(crate) async fn start(options: Options) -> anyhow::Result<Self> {
        let console = Console::start(&options.settings)?;
        let broker = Broker::start(options).await?;
        console.attach(broker.inspector());
        Ok(Self { broker, console })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.broker.address()
    }

    pub(crate) fn console(&self) -> String {
        format!("http://{}", reachable(self.console.address()))
    }

    pub(crate) async fn stop(self) -> Result<(), sprocket_store::Error> {
        self.console.detach();
        self.broker.stop().await
    }
}
