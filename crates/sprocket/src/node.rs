//! A broker together with its HTTP port.

use std::fmt::Display;
use std::pin::pin;
use std::time::Duration;

use sprocket_broker_remoting::{BrokerServer, Options};
use sprocket_console::Console;
use sprocket_namesrv::NameServer;

use crate::server;
use crate::signals::StopSignal;

pub(crate) struct Node {
    broker: BrokerServer,
    console: Console,
    shutdown_delay: Duration,
}

impl Node {
    pub(crate) async fn start(options: Options, stop: &mut StopSignal) -> anyhow::Result<Self> {
        let (console, shutdown_delay) = (Console::start(&options.settings)?, options.settings.shutdown_delay);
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
        Ok(Self { broker, console, shutdown_delay })
    }

    /// gRPC and metrics are named only if they have ports of their own.
    pub(crate) fn announce_ready(&self, name_server: Option<&NameServer>) {
        let addresses = [
            ("name server", name_server.map(NameServer::address)),
            ("broker", Some(self.broker.address())),
            ("gRPC", self.broker.grpc_address()),
            ("metrics", self.console.metrics_address()),
        ];
        let (addresses, console) =
            (addresses.iter().filter_map(|(role, at)| Some((*role, at.as_ref()? as _))), self.console.url());
        let listeners = [
            ("name server's", name_server.map(NameServer::listeners).unwrap_or_default()),
            ("broker's", self.broker.listeners()),
        ];
        server::announce_ready(&Vec::from_iter(addresses.chain([("console", &console as &dyn Display)])), &listeners);
    }

    /// Serves until it is told to stop, or cannot go on.
    pub(crate) async fn run(self, mut stop: StopSignal) -> anyhow::Result<()> {
        let failure = tokio::select! {
            () = stop.wait() => None,
            failure = self.broker.failure() => Some(failure),
        };
        self.console.detach();
        let lingers = failure.is_none() && self.broker.is_master() && !self.shutdown_delay.is_zero();
        let stopped = self.broker.stop().await;
        if lingers {
            // While a pod keeps its address, a client with an old route is refused at once, and tries another broker.
            tracing::info!("stopped; the process stays for {:?}, as shutdownDelay says", self.shutdown_delay);
            let _ = tokio::time::timeout(self.shutdown_delay, stop.next()).await;
        }
        failure.map_or_else(|| Ok(stopped?), |failure| Err(failure.into()))
    }
}
