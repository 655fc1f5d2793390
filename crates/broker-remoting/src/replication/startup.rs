//! Having other replicas repair a store that cannot be opened. Only the replication port is served meanwhile.

use sprocket_broker::{clock, replica_config};
use sprocket_protocol::Millis;
use sprocket_protocol::bodies::{Assignment, Report};
use sprocket_remoting::Transport;
use sprocket_replication::{Controller, Host, Master, StartupRepair};
use sprocket_store::{Error, StoreConfig};
use tokio::sync::oneshot;

use crate::advertise;
use crate::options::{Options, StartError};
use crate::ports::Ports;
use crate::replication::host::finished;
use crate::replication::tcp::Tcp;

/// A broker that has not started: nothing else uses its store.
struct Starting(sprocket_controller::Client);

/// Returns when the store is worth opening again.
pub(crate) async fn repair_store(
    failure: Error,
    store: &StoreConfig,
    Options { settings, advertise, disk, boot_id, stop_waiting, .. }: &Options,
    transport: &Transport,
) -> Result<(), StartError> {
    if !matches!(failure, Error::DamagedLog { .. }) {
        return Err(failure.into());
    }
    let ports = Ports::bind(settings, Vec::new(), None)?;
    let config = replica_config(settings, &advertise::identity(settings, advertise, &ports).await, boot_id.clone());
    let Ports { clients, slaves, .. } = ports;
    drop(clients);
    let master = settings.ha_master_address.first().cloned();
    let repair = StartupRepair::new(failure, (disk.clone(), store.clone()), config, master, clock::now())?;

    let (settings, transport, stop_waiting) = (settings.clone(), transport.clone(), stop_waiting.clone());
    let (_alive, abandoned) = oneshot::channel::<()>();
    let run = async move || {
        let net = Tcp::start(slaves, &transport, settings.ha_housekeeping_interval).map_err(StartError::Thread)?;
        let host = Starting(sprocket_controller::Client::new(&settings.controller_addr, &transport));
        let stop = async {
            tokio::select! { _ = abandoned => {}, () = stop_waiting.notified() => {} }
        };
        Ok(repair.run(&net, &host, stop).await?)
    };
    // On a runtime of its own, at whose end the port is closed and the store let go.
    finished(tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(StartError::Thread)?.block_on(run())
    }))
    .await
}

impl Host for Starting {
    fn now(&self) -> Millis {
        clock::now()
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        finished(tokio::task::spawn_blocking(work)).await
    }

    async fn exclusively<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.blocking(work).await
    }

    fn progressed(&self) {}

    async fn locate_master(&self) -> Result<Master, String> {
        Err("this broker has not registered with the name servers yet".into())
    }
}

impl Controller for Starting {
    async fn report(&self, report: &Report) -> Result<Assignment, String> {
        self.0.report(report).await.map_err(|error| error.to_string())
    }
}
