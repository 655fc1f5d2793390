//! Which request goes to which capability, and on which thread.

use std::sync::Arc;
use std::time::Instant;

use sprocket_protocol::requests::*;
use sprocket_protocol::{Content, Refusal, Status};
use sprocket_remoting::{Call, Peer, Service};

use crate::capabilities::Capabilities;
use crate::journal::Stored;
use crate::traffic::Event;
use crate::{assignment, lookup, reply, retry, schedule};

pub(crate) type Handled = Result<(), Refusal>;

pub(crate) struct Dispatcher(pub(crate) Arc<Capabilities>);

impl Service for Dispatcher {
    fn handle(&self, call: &Call<'_>) -> Handled {
        let broker = &*self.0;
        match call.header.code {
            SendMessage::CODE | SendMessage::SPELLED_OUT_CODE | SendMessage::BATCH_CODE => {
                call.read().map(|request| broker.sends.send(&request, call.responder()))
            }
            SendMessage::REPLY_CODE | SendMessage::SPELLED_OUT_REPLY_CODE => {
                let (broker, deferred) = (self.0.clone(), call.defer_for_relay(0)?);
                tokio::spawn(async move {
                    deferred.finish(reply::relay(&broker.sends, &broker.clients, &deferred.call()).await)
                });
                Ok(())
            }
            SendBack::CODE => self.may_block(call, |broker, call| {
                broker.acknowledge(call, retry::send_back(&broker.sends, &broker.dead_letters, &call.read()?))
            }),
            EndTransaction::CODE => {
                let end = |broker: &Capabilities, call: &Call<'_>| {
                    broker.acknowledge(call, broker.transactions.end(&call.read()?))
                };
                if broker.transactions.is_at_hand(&call.read()?) {
                    end(broker, call)
                } else {
                    self.may_block(call, end)
                }
            }
            RecallMessage::CODE => self.may_block(call, |broker, call| {
                broker.acknowledge(call, schedule::recall(&broker.topics, &broker.identity, &call.read()?))
            }),

            PullMessages::CODE | PullMessages::LITE_CODE => broker.pulls.pull(&call.read()?, call.responder()),
            UpdateConsumerOffset::CODE => broker.offsets.update(call),
            QueryConsumerOffset::CODE => self.may_block(call, |broker, call| {
                call.serve(|request: QueryConsumerOffset<'_>| broker.offsets.query(&request))
            }),
            GetMaxOffset::CODE => call.serve(|GetMaxOffset { topic, queue }| {
                Ok(Offset { offset: broker.store.bounds(topic, queue).visible })
            }),
            GetMinOffset::CODE => call
                .serve(|GetMinOffset { topic, queue }| Ok(Offset { offset: broker.store.bounds(topic, queue).start })),
            SearchOffset::CODE => self.may_block(call, |broker, call| {
                call.serve(|request: SearchOffset<'_>| lookup::search_offset(&broker.store, &request))
            }),
            GetEarliestStoreTime::CODE => self.may_block(call, |broker, call| {
                call.serve(|request: GetEarliestStoreTime<'_>| lookup::earliest_store_time(&broker.store, &request))
            }),
            QueryMessages::CODE => self.may_be_large(call, |broker, call| {
                call.serve(|request: QueryMessages<'_>| lookup::query(&broker.store, &broker.settings.get(), &request))
            }),
            ViewMessage::CODE => self.may_be_large(call, |broker, call| {
                call.serve(|request: ViewMessage| lookup::view(&broker.store, &request))
            }),

            Heartbeat::CODE => broker.clients.heartbeat(call),
            UnregisterClient::CODE => call.serve(|request: UnregisterClient<'_>| {
                broker.clients.unregister(call.peer, &request);
                Ok(())
            }),
            GetConsumerIds::CODE => call.serve(|GetConsumerIds { group }| broker.clients.consumer_ids(group)),
            CheckSubscription::CODE => {
                call.serve(|CheckSubscription { check }| broker.clients.check_subscription(&check))
            }
            LockQueues::CODE => call.serve(|LockQueues { claim }| broker.locks.lock(claim, Instant::now())),
            UnlockQueues::CODE => call.serve(|UnlockQueues { claim }| {
                broker.locks.unlock(&claim);
                Ok(())
            }),
            QueryAssignment::CODE => {
                let (broker, QueryAssignment { query }, deferred) = (self.0.clone(), call.read()?, call.defer());
                tokio::spawn(async move {
                    let assignments = assignment::assign(&broker.clients, &broker.registrar, &query).await;
                    deferred.call().responder().answer(assignments);
                });
                Ok(())
            }

            _ => self.administer(call),
        }
    }

    fn disconnected(&self, peer: &Peer) {
        self.0.clients.disconnected(peer);
        self.0.pulls.disconnected(peer.id);
    }

    fn refused(&self, status: Status) {
        self.0.traffic.note(Event::Refused(status), 1);
    }
}

impl Dispatcher {
    /// Handles the request on the blocking pool, so that no other connection waits while it reads the disk.
    pub(crate) fn may_block(
        &self,
        call: &Call<'_>,
        handle: impl FnOnce(&Capabilities, &Call<'_>) -> Handled + Send + 'static,
    ) -> Handled {
        let (broker, deferred) = (self.0.clone(), call.defer());
        tokio::task::spawn_blocking(move || deferred.finish(handle(&broker, &deferred.call())));
        Ok(())
    }

    /// The same for a request whose reply can be large, which is not made while earlier ones are unread. Others must
    /// not be refused for that: 4.9 consumers take any refusal of an offset query as leave to skip to the end.
    pub(crate) fn may_be_large(&self, call: &Call<'_>, handle: fn(&Capabilities, &Call<'_>) -> Handled) -> Handled {
        self.may_block(call, move |broker, call| match call.peer.is_backed_up() {
            true => Err(Status::SYSTEM_BUSY.because("earlier replies on this connection are still unread")),
            false => handle(broker, call),
        })
    }
}

impl Capabilities {
    /// Answers a request that changed something, once the change is safe.
    pub(crate) fn acknowledge<'a>(&self, call: &Call<'_>, reply: Result<impl Content<'a>, Refusal>) -> Handled {
        reply.map(|reply| self.journal.acknowledge(call.responder(), Stored::State, &reply))
    }

    /// As [`Self::acknowledge`], but also once the name servers know, as whoever changed a topic uses it next.
    pub(crate) fn acknowledge_when_routed(&self, call: &Call<'_>, changed: Handled) -> Handled {
        changed?;
        let (registrar, journal, deferred) = (self.registrar.clone(), self.journal.clone(), call.defer());
        tokio::spawn(async move {
            registrar.caught_up().await;
            journal.acknowledge(deferred.call().responder(), Stored::State, &());
        });
        Ok(())
    }
}
