//! A broker together with its HTTP port.

use std::net::SocketAddr;
use std::pin::pin;

use sprocket_broker_remoting::{BrokerServer, Options};
use sprocket_console::Console;

use crate::signals::StopSignal;

pub(crate) struct Node {
    broker: BrokerServer,
    console: Console,
}

impl Node {
    pub(crate) async fn start(options: Options, stop: &mut StopSignal) -> anyhow::Result<Self> {
        let console = Console::start(&options.settings)?;
        let (stop_waiting, mut starting) = (options.stop_waiting.clone(), pin!(BrokerServer::start(options)));
        let broker = match stop.or(&mut starting).await {
            Some(started) => started?,
            // One that has its store open already gets as far as a clean stop.
            None => {
                stop_waiting.notify_one();
                starting.await?
            }
        };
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
