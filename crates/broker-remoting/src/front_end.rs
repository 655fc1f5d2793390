//! What the handlers share: the broker, and the front end's own state.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sprocket_broker::Broker;
use sprocket_broker::inspect::{FrontEndStatus, NameServer};
use sprocket_protocol::{Content, Status};
use sprocket_remoting::Call;
use sprocket_replication::WriteRejection;
use sprocket_store::disk::Disk;

use crate::held_replies::HeldReplies;
use crate::registration::Registrar;
use crate::replication::slave_lag::SlaveLag;
use crate::status::{Handled, OrRefuse, refusal};

pub(crate) struct FrontEnd {
    pub(crate) broker: Arc<Broker>,
    pub(crate) held: Arc<HeldReplies>,
    pub(crate) registrar: Arc<Registrar>,
    pub(crate) slave_lag: Arc<SlaveLag>,
    pub(crate) disk: Arc<dyn Disk>,
    refused: Mutex<BTreeMap<i32, u64>>,
}

impl FrontEnd {
    pub(crate) fn new(broker: Arc<Broker>, registrar: Arc<Registrar>, disk: Arc<dyn Disk>) -> Self {
        let held = HeldReplies::subscribe(broker.commit.clone());
        Self { broker, held, registrar, slave_lag: Arc::default(), disk, refused: Mutex::default() }
    }

    /// Answers a request that changed something, once the change is safe.
    pub(crate) fn acknowledge<'a>(&self, call: &Call<'_>, reply: sprocket_broker::Result<impl Content<'a>>) -> Handled {
        reply.or_refuse().map(|reply| self.held.hold_for_change(call.responder(), &reply))
    }

    /// The same, but also once the name servers know, as whoever changed a topic uses it next.
    pub(crate) fn acknowledge_when_routed(&self, call: &Call<'_>, changed: sprocket_broker::Result<()>) -> Handled {
        changed.or_refuse()?;
        let (registrar, held, broker) = (self.registrar.clone(), self.held.clone(), self.broker.clone());
        let (role, deferred) = (broker.replica.role(), call.defer());
        tokio::spawn(async move {
            registrar.caught_up().await;
            // An end that is about to be truncated might never get a verdict, and would hold up all later replies.
            match broker.replica.role() == role && !broker.quiesce.is_quiesced() {
                true => held.hold_for_change(deferred.call().responder(), &()),
                false => deferred.finish(Err(refusal(WriteRejection::NotMaster))),
            }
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
        *self.refused.lock().entry(status.0).or_default() += 1;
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
        self.refused.lock().clone()
    }
}
