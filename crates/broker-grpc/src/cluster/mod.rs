//! The cluster, as calls see it: each replica set's master behind one interface, whichever broker that is at the moment.

mod local;
pub(crate) mod messaging;
pub(crate) mod remote;
mod retry_checks;
pub(crate) mod route;
pub(crate) mod routes;

use std::sync::Arc;
use std::time::Duration;

use sprocket_broker::inspect::Role;
use sprocket_broker::{Broker, ExtensionKind};
use sprocket_broker_remoting::Host;
use sprocket_protocol::Millis;
use sprocket_remoting::Transport;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use self::local::Local;
use self::messaging::{Messaging, Origin};
use self::retry_checks::RetryChecks;
use self::route::{ReplicaSet, Route};
use self::routes::{Routes, UnknownTopics};
use crate::failure::{Failure, Result};
use crate::messages::handles::Lease;
use crate::proto::Code;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// From a call's first failure. Clients try again themselves.
const MAX_RETRYING: Duration = Duration::from_secs(2);

pub(crate) type Master = Arc<dyn Messaging>;

pub(crate) struct Cluster {
    pub(crate) broker: Arc<Broker>,
    pub(crate) transport: Transport,
    pub(crate) routes: Arc<Routes>,
    pub(crate) retry_checks: RetryChecks,
    /// One for each network thread.
    locals: Vec<Arc<Local>>,
}

impl Cluster {
    /// Also returns the writers' tasks.
    pub(crate) fn start(host: &Arc<Host>, unknown_topics: UnknownTopics) -> (Arc<Self>, JoinSet<()>) {
        let (broker, mut writers) = (host.broker.clone(), JoinSet::new());
        let locals = host.runtimes.iter().enumerate().map(|(thread, runtime)| {
            let local = Local::new(&broker, thread, &host.runtimes[0]);
            let writer = local.writer.clone();
            writers.spawn_on(async move { writer.run().await }, runtime);
            Arc::new(local)
        });
        let (locals, routes) = (locals.collect(), Arc::new(Routes::new(host.clone(), unknown_topics)));
        (
            Arc::new(Self {
                broker,
                transport: host.transport.clone(),
                routes,
                retry_checks: RetryChecks::default(),
                locals,
            }),
            writers,
        )
    }

    /// Whether this broker is that replica set's master. It knows sooner than the name servers.
    pub(crate) fn leads(&self, replica_set: &str) -> bool {
        *self.broker.identity.name == *replica_set && matches!(self.broker.replica.role(), Role::Master { .. })
    }

    pub(crate) fn has_master(&self, set: &ReplicaSet) -> bool {
        set.master.is_some() || self.leads(&set.name)
    }

    pub(crate) fn master(&self, origin: &Origin, set: &ReplicaSet) -> Result<Master> {
        match &set.master {
            _ if self.leads(&set.name) => Ok(self.local(origin)),
            Some(master) => Ok(master.clone()),
            None => Err(Failure::unavailable(format_args!("broker {} has no master at the moment", set.name))),
        }
    }

    /// The broker to ask about a topic's type or a group's settings: this one if it has the topic, as a slave too.
    pub(crate) fn nearest(&self, origin: &Origin, route: &Route) -> Result<Master> {
        if route.replica_set(&self.broker.identity.name).is_some_and(|set| set.missing_since.is_none()) {
            return Ok(self.local(origin));
        }
        let remote = route.replica_sets.iter().find_map(|set| set.master.clone());
        Ok(remote.ok_or_else(|| Failure::unavailable("no broker with the topic has a master at the moment"))?)
    }

    pub(crate) fn local(&self, origin: &Origin) -> Master {
        self.locals[origin.thread].clone()
    }

    /// Has the master of one of the topic's replica sets do something, and follows a failover.
    pub(crate) async fn on_master<T, F: Future<Output = Result<T>>>(
        &self,
        origin: &Origin,
        (topic, replica_set): (&str, &str),
        act: impl Fn(Master) -> F,
    ) -> Result<T> {
        let attempt = async || {
            if self.leads(replica_set) {
                return act(self.local(origin)).await;
            }
            let route = self.routes.get(topic).await?;
            let absent = || {
                Failure::unavailable(format_args!("the name servers know no broker {replica_set:?} with topic {topic}"))
            };
            act(self.master(origin, route.replica_set(replica_set).ok_or_else(absent)?)?).await
        };
        let mut retries = Retries::default();
        loop {
            match attempt().await {
                Err(failure) => Box::pin(retries.after(failure, self, origin, topic)).await?,
                done => return done,
            }
        }
    }

    pub(crate) async fn ack(&self, origin: &Origin, lease: &Lease) -> Result<()> {
        self.on_master(origin, lease.place(), |master| async move { master.ack(origin, lease).await }).await
    }

    /// See [`Messaging::extend`].
    pub(crate) async fn extend(
        &self,
        origin: &Origin,
        lease: &Lease,
        invisible_for: Millis,
        kind: ExtensionKind,
    ) -> Result<Lease> {
        self.on_master(origin, lease.place(), |master| async move {
            master.extend(origin, lease, invisible_for, kind).await
        })
        .await
    }
}

/// One call's attempts.
#[derive(Default)]
pub(crate) struct Retries {
    first_failure: Option<Instant>,
}

impl Retries {
    /// Returns once another attempt is worth it, with a newer route, or else gives the failure back.
    pub(crate) async fn after(
        &mut self,
        failure: Failure,
        cluster: &Cluster,
        origin: &Origin,
        topic: &str,
    ) -> Result<()> {
        let pause = if self.first_failure.is_some() { RETRY_PAUSE } else { Duration::ZERO };
        let until = origin.deadline.min(*self.first_failure.get_or_insert_with(Instant::now) + MAX_RETRYING);
        if !failure.is_transient {
            return Err(failure);
        }
        sleep(pause).await;
        // Even if this call has no time left, the next one should find the new master.
        let refreshed =
            timeout_at(until.max(Instant::now() + RETRY_PAUSE), cluster.routes.at_most(topic, RETRY_PAUSE)).await;
        match refreshed {
            Ok(Err(gone @ Failure { code: Code::TOPIC_NOT_FOUND, .. })) => Err(gone),
            _ if Instant::now() + RETRY_PAUSE >= until => Err(failure),
            _ => Ok(()),
        }
    }
}
