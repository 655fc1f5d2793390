//! The replication thread, and what it may ask of the broker.
//!
//! It has a runtime of its own, so that a slave which is catching up takes no time from producers.

use std::io;
use std::sync::Arc;

use sprocket_broker::{Broker, clock};
use sprocket_protocol::Millis;
use sprocket_protocol::bodies::{Assignment, Report};
use sprocket_remoting::{Listener, Transport};
use sprocket_replication::{Controller, Fatal, Host, Master};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use crate::replication::master_client::MasterClient;
use crate::replication::tcp::Tcp;

/// Dropping it ends replication at once, as a kill would.
pub(crate) struct Replicator {
    _kill: oneshot::Sender<()>,
    /// Closes when replication has ended.
    failure: watch::Receiver<Option<Arc<Fatal>>>,
}

struct BrokerHost {
    broker: Arc<Broker>,
    master: Arc<MasterClient>,
    network: Handle,
    controller: sprocket_controller::Client,
}

impl Replicator {
    /// Call it on network thread 0.
    pub(crate) fn start(
        broker: Arc<Broker>,
        master: Arc<MasterClient>,
        listener: Option<Listener>,
        transport: &Transport,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let ((_kill, killed), (fail, failure), network) = (oneshot::channel(), watch::channel(None), Handle::current());
        let entered = runtime.enter();
        let net = Tcp::start(listener, transport, broker.settings.get().ha_housekeeping_interval);
        drop(entered);
        let net = match net {
            Ok(net) => net,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let controller = sprocket_controller::Client::new(&broker.settings.get().controller_addr, transport);
        let host = BrokerHost { broker: broker.clone(), master, network, controller };
        let replicate = async move || {
            tokio::select! {
                _ = killed => None,
                ended = host.broker.replica.run(&net, &host) => ended.err(),
            }
        };
        std::thread::Builder::new().name("replication".into()).spawn(move || {
            let ended = runtime.block_on(replicate());
            // Work on the store that was left running is waited for.
            drop(runtime);
            broker.quiesce.wait_for_shares();
            drop(broker);
            fail.send_replace(ended.map(Arc::new));
        })?;
        Ok(Self { _kill, failure })
    }

    /// Waits until replication has ended, and says why, unless it was asked to.
    pub(crate) async fn ended(&self) -> Option<Arc<Fatal>> {
        let mut failure = self.failure.clone();
        while failure.changed().await.is_ok() {}
        failure.borrow().clone()
    }
}

impl Host for BrokerHost {
    fn now(&self) -> Millis {
        clock::now()
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let broker = self.broker.clone();
        finished(tokio::task::spawn_blocking(move || {
            let _share = broker.quiesce.share();
            work()
        }))
        .await
    }

    async fn exclusively<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let broker = self.broker.clone();
        finished(tokio::task::spawn_blocking(move || broker.exclusively(work))).await
    }

    fn progressed(&self) {
        self.broker.commit.wake();
    }

    async fn locate_master(&self) -> Result<Master, String> {
        let master = self.master.clone();
        finished(self.network.spawn(async move { master.locate().await })).await
    }
}

impl Controller for BrokerHost {
    async fn report(&self, report: &Report) -> Result<Assignment, String> {
        self.controller.report(report).await.map_err(|error| error.to_string())
    }
}

pub(super) async fn finished<T>(task: JoinHandle<T>) -> T {
    match task.await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The broker's runtime is gone, and this thread is about to be told.
        Err(_) => std::future::pending().await,
    }
}
