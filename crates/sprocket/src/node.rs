//! A broker together with its HTTP port.

use std::net::SocketAddr;

use sprocket_broker::{Broker, Options};
use sprocket_console::Console;

use crate::signals::StopSignal;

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
        self.console.url()
    }

    /// Serves until it is told to stop, or cannot go on.
    pub(crate) async fn run(self, mut stop: StopSignal) -> anyhow::Result<()> {
        let failure = tokio::select! {
            () = stop.wait() => None,
            failure = self.broker.failure() => Some(failure),
        };
        self.console.detach();
        let stopped = self.broker.stop().await;
        failure.map_or_else(|| Ok(stopped?), |failure| Err(failure.into()))
    }
}
