//! What the handlers on one network thread share: the broker, and the front end's own state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use sprocket_broker::inspect::{FrontEndStatus, NameServer};
use sprocket_broker::{Broker, Share, Writer};
use sprocket_protocol::{Content, Status};
use sprocket_remoting::{Call, Peer};
use sprocket_replication::WriteRejection;
use sprocket_store::disk::Disk;
use sprocket_sync::Mutex;

use crate::held_replies::HeldFrames;
use crate::registration::Registrar;
use crate::replication::slave_lag::SlaveLag;
use crate::status::{Handled, OrRefuse, refusal};

/// Cheap to clone. The first two are the thread's own, and all threads share the rest.
#[derive(Clone)]
pub(crate) struct FrontEnd {
    pub(crate) thread: usize,
    pub(crate) writer: Arc<Writer<HeldFrames>>,
    pub(crate) broker: Arc<Broker>,
    pub(crate) registrar: Arc<Registrar>,
    pub(crate) slave_lag: Arc<SlaveLag>,
    pub(crate) disk: Arc<dyn Disk>,
    refused: Arc<Mutex<BTreeMap<i32, Refusals>>>,
}

/// Those with one response code.
#[derive(Clone, Copy)]
pub(crate) struct Refusals {
    pub(crate) count: u64,
    pub(crate) last_at: Instant,
}

impl FrontEnd {
    /// One for each network thread.
    pub(crate) fn per_thread(broker: &Arc<Broker>, registrar: &Arc<Registrar>, disk: &Arc<dyn Disk>) -> Vec<Self> {
        let (slave_lag, refused) = (Arc::default(), Arc::default());
        let of_thread = |thread| Self {
            thread,
            writer: Arc::new(broker.writer(thread, HeldFrames::default())),
            broker: broker.clone(),
            registrar: registrar.clone(),
            slave_lag: Arc::clone(&slave_lag),
            disk: disk.clone(),
            refused: Arc::clone(&refused),
        };
        (0..broker.settings.get().network_threads()).map(of_thread).collect()
    }

    /// Call it on the network thread. `None` while replication has the store to itself.
    #[inline]
    pub(crate) fn try_share(&self) -> Option<Share<'_>> {
        self.broker.quiesce.try_share(self.thread)
    }

    /// This broker's address, as this client can use it.
    pub(crate) fn address_for(&self, client: &Peer) -> String {
        self.broker.identity.address_for(client.listener.as_deref(), client.local_address)
    }

    /// Answers a request that changed something, once the change is safe.
    pub(crate) fn acknowledge<'a>(&self, call: &Call<'_>, reply: sprocket_broker::Result<impl Content<'a>>) -> Handled {
        reply.or_refuse().map(|reply| self.writer.hold_for_change(|held| held.hold_change(call.responder(), &reply)))
    }

    /// The same, but the answer's status says if the change is stored less safely than promised.
    pub(crate) fn acknowledge_as_send<'a>(
        &self,
        call: &Call<'_>,
        reply: sprocket_broker::Result<impl Content<'a>>,
    ) -> Handled {
        reply.or_refuse().map(|reply| self.writer.hold_for_change(|held| held.hold_promise(call.responder(), &reply)))
    }

    /// The same, but also once the name servers know, as whoever changed a topic uses it next.
    pub(crate) fn acknowledge_when_routed(&self, call: &Call<'_>, changed: sprocket_broker::Result<()>) -> Handled {
        changed.or_refuse()?;
        let (front, role, deferred) = (self.clone(), self.broker.replica.role(), call.defer());
        tokio::spawn(async move {
            front.registrar.caught_up().await;
            // The change may have been truncated meanwhile.
            deferred.finish(match front.try_share().filter(|_| front.broker.replica.role() == role) {
                Some(_share) => front.acknowledge(&deferred.call(), Ok(())),
                None => Err(refusal(WriteRejection::NotMaster)),
            });
        });
        Ok(())
    }

    /// Answers once the name servers know, without waiting for the log.
    pub(crate) fn answer_when_routed(&self, call: &Call<'_>, reply: impl for<'a> Content<'a> + Send + 'static) {
        let (registrar, deferred) = (self.registrar.clone(), call.defer());
        tokio::spawn(async move {
            registrar.caught_up().await;
            deferred.call().responder().answer(Ok(reply));
        });
    }

    pub(crate) fn note_refusal(&self, status: Status) {
        let (last_at, mut refused) = (Instant::now(), self.refused.lock());
        let count = refused.get(&status.0).map_or(0, |before| before.count) + 1;
        refused.insert(status.0, Refusals { count, last_at });
    }

    /// By response code.
    pub(crate) fn refusals(&self) -> BTreeMap<i32, Refusals> {
        self.refused.lock().clone()
    }
}

impl FrontEndStatus for FrontEnd {
    fn name_servers(&self) -> Vec<NameServer> {
        self.registrar.statuses().collect()
    }

    fn why_slave_lags(&self) -> Option<String> {
        self.slave_lag.why_not_ready()
    }

    fn refused_requests(&self) -> BTreeMap<i32, u64> {
        self.refusals().into_iter().map(|(code, refusals)| (code, refusals.count)).collect()
    }
}
