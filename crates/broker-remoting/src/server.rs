//! Starting and stopping a broker with its ports.

use std::net::SocketAddr;
use std::sync::Arc;

use sprocket_access::Gate;
use sprocket_broker::inspect::Inspector;
use sprocket_broker::{BackgroundTasks, Broker, BrokerParts, OpenError, clock};
use sprocket_protocol::Name;
use sprocket_remoting::{Http2Service, Limits, Listener, NetworkThreads, Server, Transport};
use sprocket_replication::{Fatal, Role};
use sprocket_settings::BrokerSettings;
use sprocket_store::Store;
use tokio::task::JoinSet;

use crate::advertise;
use crate::dispatch::Dispatcher;
use crate::front_end::FrontEnd;
use crate::options::{Options, StartError};
use crate::ports::Ports;
use crate::registration::Registrar;
use crate::replication::host::Replicator;
use crate::replication::master_client::MasterClient;
use crate::replication::{slave_sync, startup};
use crate::second_front_end::Host;

/// A running broker. Dropping it is like killing it; [`Self::stop`] is the clean way.
pub struct BrokerServer {
    address: SocketAddr,
    grpc_address: Option<SocketAddr>,
    listeners: Vec<(Name, SocketAddr)>,
    server: Server,
    http2: Option<Arc<dyn Http2Service>>,
    registration: JoinSet<()>,
    /// A slave's requests to its master.
    slave_tasks: JoinSet<()>,
    background: BackgroundTasks,
    replicator: Replicator,
    /// Each network thread's, which ends once it has released its last reply.
    writers: JoinSet<()>,
    /// Thread 0's.
    front: Arc<FrontEnd>,
    /// Last, so that its threads outlive all that may run on them.
    _threads: NetworkThreads,
}

impl BrokerServer {
    /// Recovers the store, with other replicas' help if need be, and starts serving. Returns once the name servers
    /// that are up know the topics.
    pub async fn start(mut options: Options) -> Result<Self, StartError> {
        sprocket_broker::check_role(&options.settings).map_err(StartError::Role)?;
        let gate = options.settings.gate()?;
        let transport = Transport::open(options.settings.tls.config()?, &gate)?;
        let config = sprocket_broker::examine_store(&options.disk, &mut options.settings)?;
        let store = loop {
            match sprocket_store_tools::open(options.disk.clone(), config.clone(), clock::now()) {
                Ok(store) => break Arc::new(store),
                Err(failure) => startup::repair_store(failure, &config, &options, &transport).await?,
            }
        };
        // The first error is the one to report; without the close, the next start merely recovers.
        Self::serve(store.clone(), gate, transport, options).await.inspect_err(|_| _ = store.close())
    }

    /// The address of the main port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address of the port that was opened for gRPC clients, if any was.
    pub fn grpc_address(&self) -> Option<SocketAddr> {
        self.grpc_address
    }

    /// The named ones, with the addresses that they are bound to.
    pub fn listeners(&self) -> &[(Name, SocketAddr)] {
        &self.listeners
    }

    pub fn is_master(&self) -> bool {
        matches!(self.front.broker.replica.role(), Role::Master { .. })
    }

    pub fn inspector(&self) -> Inspector {
        Inspector::new(self.front.broker.clone(), self.front.clone())
    }

    /// Returns only if the broker cannot go on as a replica, as when its log has diverged. It should then be stopped.
    pub async fn failure(&self) -> Arc<Fatal> {
        match self.replicator.ended().await {
            Some(failure) => failure,
            None => std::future::pending().await,
        }
    }

    /// Leaves the routes, lets slaves catch up, answers what has been accepted, and closes the store.
    pub async fn stop(mut self) -> Result<(), sprocket_store::Error> {
        self.registration.shutdown().await;
        self.front.registrar.unregister().await;
        self.background.stop_writes();
        self.replicator.ended().await;
        let stop_serving = async {
            while self.writers.join_next().await.is_some() {}
            if let Some(http2) = &self.http2 {
                http2.stop().await;
            }
            self.server.stop().await;
            self.slave_tasks.shutdown().await;
        };
        self.background.stop(stop_serving).await
    }

    async fn serve(store: Arc<Store>, gate: Gate, transport: Transport, options: Options) -> Result<Self, StartError> {
        let Options { settings, sources, advertise, topics, http2, grpc_port_if_free, disk, boot_id, .. } = options;
        let ports = Ports::bind(&settings, settings.named_listeners()?, grpc_port_if_free)?;
        let identity = advertise::identity(&settings, &advertise, &ports).await;
        let (address, Ports { clients, grpc, named, slaves }) = (ports.clients[0].address(), ports);
        let grpc_address = grpc.as_ref().map(Listener::address);
        let named: Vec<_> = named.into_iter().map(|(listener, _)| listener).collect();
        let bound = named.iter().filter_map(|it| Some((it.name()?.clone(), it.address()))).collect();
        let limits = Limits {
            connections: settings.max_connections,
            idle_timeout: settings.server_channel_max_idle_time_seconds,
        };
        if settings.namesrv_addr.is_empty() {
            tracing::warn!("no name server is set, so clients cannot find this broker; set namesrvAddr or pass -n");
        }
        let settings = BrokerSettings { listen_port: address.port(), ..settings };
        let broker = Broker::open(BrokerParts { store, settings, sources, identity, gate, boot_id })?;
        for (topic, queues) in &topics {
            broker.topics.ensure(topic, *queues).map_err(OpenError::Setup)?;
        }
        let registrar = Arc::new(Registrar::new(&broker, &transport));
        let master = Arc::new(MasterClient::new(registrar.clone(), broker.settings.clone(), transport.clone()));
        let role = broker.replica.role();
        let is_always_master = matches!(role, Role::Master { .. } | Role::AwaitingSlave);
        if is_always_master {
            slave_sync::collect_from_slaves(&broker.slave_commits, &registrar, &transport).await;
        }

        let _threads = NetworkThreads::start(broker.settings.get().network_threads()).map_err(StartError::Thread)?;
        let (runtimes, fronts) = (_threads.runtimes(), FrontEnd::per_thread(&broker, &registrar, &disk));
        let (front, mut writers) = (Arc::new(fronts[0].clone()), JoinSet::new());
        for (writer, runtime) in fronts.iter().map(|front| front.writer.clone()).zip(runtimes) {
            writers.spawn_on(async move { writer.run().await }, runtime);
        }
        let background = BackgroundTasks::start(&broker, runtimes).map_err(StartError::Thread)?;
        let replicator =
            Replicator::start(broker.clone(), master.clone(), slaves, &transport).map_err(StartError::Thread)?;
        let mut slave_tasks = JoinSet::new();
        if !is_always_master {
            slave_tasks.spawn(slave_sync::run(broker.clone(), master));
        }
        if let Role::Slave { .. } = role {
            slave_tasks.spawn(front.slave_lag.clone().watch(broker.clone(), registrar.clone(), transport.clone()));
        }
        let dispatchers = Dispatcher::per_thread(fronts, runtimes);
        let host = Host { broker, transport: transport.clone(), runtimes: runtimes.to_vec(), first: front.clone() };
        let (http2, listeners) = (http2.map(|start| start(host)), clients.into_iter().chain(grpc).chain(named));
        let service_of = |thread: usize| Arc::new(dispatchers[thread].clone()) as _;
        let server = Server::start_on(runtimes, &transport, listeners, service_of, http2.clone(), limits);
        let registration = registrar.start();
        registrar.caught_up().await;
        Ok(Self {
            address,
            grpc_address,
            listeners: bound,
            server,
            http2,
            registration,
            slave_tasks,
            background,
            replicator,
            writers,
            front,
            _threads,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sprocket_protocol::bodies::MessageSearch;
    use sprocket_protocol::requests::{FindMessages, GetEarliestStoreTime, GetReplicationStatus};
    use sprocket_protocol::{LogOffset, Status};
    use sprocket_remoting::Link;
    use sprocket_settings::Settings;
    use tokio::sync::oneshot;

    use super::*;

    #[test]
    fn a_request_that_waited_while_replication_emptied_the_store_is_not_answered_from_it() {
        // With one blocking thread, a request can be made to wait in the pool's queue.
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).enable_all().build();
        runtime.unwrap().block_on(async {
            let directory = tempfile::tempdir().unwrap();
            let mut settings = BrokerSettings { store_path_root_dir: directory.path().into(), ..Default::default() };
            settings.load_text("listenPort=0\nbindAddress=127.0.0.1\nmappedFileSizeCommitLog=65536").unwrap();
            let broker = BrokerServer::start(Options::new(settings)).await.unwrap();
            let link = Link::new(broker.address().to_string(), Arc::new(()));
            let (peer, timeout) = (link.peer().await.unwrap(), Duration::from_secs(30));

            let ((go_on, may_go_on), core) = (oneshot::channel(), broker.front.broker.clone());
            let replication = tokio::task::spawn_blocking(move || {
                may_go_on.blocking_recv().unwrap();
                let empty = |_| core.store.reset_and_install_state(core.store.state_transfer()?, LogOffset(0));
                core.exclusively(|| core.store.follow().and_then(empty).unwrap());
            });
            let request = GetEarliestStoreTime { topic: "TBW102", queue: 0 };
            let (reply, ()) = tokio::join!(biased; peer.exchange(GetEarliestStoreTime::CODE, &request, timeout), async {
                // A connection's requests are dispatched in order.
                peer.call(&GetReplicationStatus {}, timeout).await.unwrap();
                go_on.send(()).unwrap();
            });
            replication.await.unwrap();
            assert_eq!(reply.unwrap().header.status(), Status::SERVICE_NOT_AVAILABLE);
            let search = FindMessages { search: MessageSearch { limit: 1, ..MessageSearch::default() } };
            let reply = peer.exchange(FindMessages::CODE, &search, timeout).await;
            assert_eq!(reply.unwrap().header.status(), Status::SERVICE_NOT_AVAILABLE);
        });
    }
}
