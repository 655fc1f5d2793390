//! Which request goes to which capability, and on which thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_protocol::bodies::LockedQueues;
use sprocket_protocol::requests::*;
use sprocket_protocol::{Content, Refusal, Status};
use sprocket_remoting::{Call, Peer, Service};
use sprocket_replication::{Role, WriteRejection};
use sprocket_store::Store;

use crate::admin::unserved;
use crate::capabilities::Capabilities;
use crate::journal::Stored;
use crate::refusals::{not_readable, unwilling};
use crate::traffic::Event;
use crate::{access, assignment, lookup, reply, retry, schedule};

/// Well within the 3 s that clients wait for most answers.
const MAX_DELAY: Duration = Duration::from_secs(1);

pub(crate) type Handled = Result<(), Refusal>;

pub(crate) struct Dispatcher(pub(crate) Arc<Capabilities>);

impl Service for Dispatcher {
    fn handle(&self, call: &Call<'_>) -> Handled {
        let broker = &*self.0;
        let caller = access::admit(&broker.gate, call)?;
        if !self.can_serve(call.header.code) {
            return self.put_off(call);
        }
        match call.header.code {
            SendMessage::CODE | SendMessage::SEND_MESSAGE | SendMessage::SEND_BATCH_MESSAGE => {
                if broker.waiting_sends.must_wait(&broker.store) { self.send_later(call) } else { broker.send(call) }
            }
            SendMessage::SEND_REPLY_MESSAGE_V2 | SendMessage::SEND_REPLY_MESSAGE => {
                let (broker, deferred) = (self.0.clone(), call.defer_for_relay(0)?);
                tokio::spawn(async move {
                    deferred.finish(reply::relay(&broker.sends, &broker.clients, &deferred.call()).await)
                });
                Ok(())
            }
            SendBack::CODE => self.may_block(call, move |broker, call| {
                broker.acknowledge(call, retry::send_back(&broker.sends, &broker.dead_letters, &call.read()?, &caller))
            }),
            EndTransaction::CODE => {
                let end = move |broker: &Capabilities, call: &Call<'_>| {
                    broker.acknowledge(call, broker.transactions.end(&call.read()?, &caller))
                };
                if broker.store.is_at_end(call.read::<EndTransaction<'_>>()?.half_log_offset) {
                    end(broker, call)
                } else {
                    self.may_block(call, end)
                }
            }
            RecallMessage::CODE => self.may_block(call, |broker, call| {
                broker.acknowledge(call, schedule::recall(&broker.topics, &broker.identity, &call.read()?))
            }),

            PullMessages::CODE | PullMessages::LITE_PULL_MESSAGE => {
                let request: PullMessages<'_> = call.read()?;
                unserved::check_not_lite(request.lite_topic)?;
                broker.pulls.pull(&request, caller, call.responder())
            }
            UpdateConsumerOffset::CODE if broker.store.is_leading() || call.header.is_one_way() => {
                broker.pulls.rejoins.note_commit(call.peer, &call.read()?);
                broker.offsets.update(call)
            }
            UpdateConsumerOffset::CODE => self.may_block(call, |broker, call| match broker.store.is_leading() {
                // It was elected while the request waited.
                true => broker.offsets.update(call),
                false => call.serve(|request: UpdateConsumerOffset<'_>| broker.offsets.update_on_slave(&request)),
            }),
            GetSlaveOffsets::CODE => self.may_be_large(call, |broker, call| {
                call.serve(|GetSlaveOffsets {}| {
                    broker.offsets.journal_commits().map(|()| broker.offsets.overlay.some())
                })
            }),
            MergeSlaveOffsets::CODE => self.may_block(call, |broker, call| {
                broker.replica.admit().map_err(unwilling)?;
                broker.offsets.overlay.put(call.read::<MergeSlaveOffsets>()?.committed.offsets);
                broker.acknowledge(call, broker.offsets.journal_commits())
            }),
            QueryConsumerOffset::CODE => self.may_block(call, |broker, call| {
                call.serve(|request: QueryConsumerOffset<'_>| broker.offsets.query(&request))
            }),
            GetMaxOffset::CODE => call.serve(|GetMaxOffset { topic, queue }| {
                Ok(broker.pulls.rejoins.tell(call.peer, topic, queue, broker.store.bounds(topic, queue).visible))
            }),
            GetMinOffset::CODE => call.serve(|GetMinOffset { topic, queue }| {
                Ok(broker.pulls.rejoins.tell(call.peer, topic, queue, broker.store.bounds(topic, queue).start))
            }),
            SearchOffset::CODE => self.may_block(call, |broker, call| {
                call.serve(|request: SearchOffset<'_>| {
                    let Offset { offset } = lookup::search_offset(&broker.store, &request)?;
                    Ok(broker.pulls.rejoins.tell(call.peer, request.topic, request.queue, offset))
                })
            }),
            GetEarliestStoreTime::CODE => self.may_block(call, |broker, call| {
                call.serve(|request: GetEarliestStoreTime<'_>| lookup::earliest_store_time(&broker.store, &request))
            }),
            QueryMessages::CODE => self.look_up(call, move |broker, call| {
                let mut found = lookup::query(&broker.store, &broker.settings.get(), &call.read()?)?;
                let records = std::mem::take(&mut found.records);
                caller.check_first_topics(&records)?;
                call.responder().answer_with(Status::SUCCESS, "", &found, vec![records.into()]);
                Ok(())
            }),
            ViewMessage::CODE => self.look_up(call, move |broker, call| {
                let record = lookup::view(&broker.store, &call.read()?, &caller)?;
                call.responder().answer_with(Status::SUCCESS, "", &(), vec![record.into()]);
                Ok(())
            }),

            Heartbeat::CODE => broker.clients.heartbeat(call, caller),
            UnregisterClient::CODE => call.serve(|request: UnregisterClient<'_>| {
                broker.clients.unregister(call.peer, &request);
                Ok(())
            }),
            GetConsumerIds::CODE => call.serve(|GetConsumerIds { group }| broker.clients.consumer_ids(group)),
            CheckSubscription::CODE => {
                call.serve(|CheckSubscription { check }| broker.clients.check_subscription(&check))
            }
            LockQueues::CODE => call.serve(|LockQueues { claim }| match Instant::now() {
                now if broker.term.may_grant_locks(&broker.replica, now) => broker.locks.lock(claim, now),
                _ => Ok(LockedQueues::default()),
            }),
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
    /// `false` while replication has the store to itself and, for consumers, until its queues can be trusted.
    fn can_serve(&self, code: i32) -> bool {
        !self.0.turns.is_suspended() && self.0.can_read_for(code)
    }

    /// Such times are mostly short, and clients rest for seconds after a refusal.
    fn put_off(&self, call: &Call<'_>) -> Handled {
        let (dispatcher, deferred) = (Self(self.0.clone()), call.defer());
        tokio::spawn(async move {
            let (code, deadline) = (deferred.call().header.code, Instant::now() + MAX_DELAY);
            while !dispatcher.can_serve(code) && Instant::now() < deadline {
                tokio::time::sleep(MAX_DELAY / 100).await;
            }
            match dispatcher.can_serve(code) {
                true => deferred.finish(dispatcher.handle(&deferred.call())),
                // A 4.9 consumer takes any refusal of this as leave to skip to the end, but asks again after silence.
                false if code == QueryConsumerOffset::CODE => {}
                false => deferred.finish(Err(not_readable())),
            }
        });
        Ok(())
    }

    fn send_later(&self, call: &Call<'_>) -> Handled {
        if self.0.waiting_sends.push(call)? {
            let broker = self.0.clone();
            // A store that has failed or is full never catches up, and refuses the send with the reason.
            let has_room = |store: &Store| !store.is_backlogged() || store.check_writable().is_err();
            tokio::spawn(async move {
                let is_ready = || !broker.turns.is_suspended() && has_room(&broker.store);
                broker.waiting_sends.release(is_ready, |call| broker.send(call)).await;
            });
        }
        Ok(())
    }

    /// Handles the request on the blocking pool, so that no other connection waits while it reads the disk.
    pub(crate) fn may_block(
        &self,
        call: &Call<'_>,
        handle: impl FnOnce(&Capabilities, &Call<'_>) -> Handled + Send + 'static,
    ) -> Handled {
        let (broker, deferred) = (self.0.clone(), call.defer());
        tokio::task::spawn_blocking(move || {
            let _share = broker.turns.share();
            // Replication may have cut or emptied the store while the request waited.
            let call = deferred.call();
            deferred.finish(match broker.can_read_for(call.header.code) {
                true => handle(&broker, &call),
                false => Self(broker.clone()).put_off(&call),
            });
        });
        Ok(())
    }

    /// The same for a request whose reply can be large, which is not made while earlier ones are unread. Others must
    /// not be refused for that: 4.9 consumers take any refusal of an offset query as leave to skip to the end.
    pub(crate) fn may_be_large(
        &self,
        call: &Call<'_>,
        handle: impl FnOnce(&Capabilities, &Call<'_>) -> Handled + Send + 'static,
    ) -> Handled {
        self.may_block(call, move |broker, call| match call.peer.is_backed_up() {
            true => Err(Status::SYSTEM_BUSY.because("earlier replies on this connection are still unread")),
            false => handle(broker, call),
        })
    }

    /// The same for a request that copies messages before it knows whether there is memory for its reply.
    fn look_up(
        &self,
        call: &Call<'_>,
        handle: impl FnOnce(&Capabilities, &Call<'_>) -> Handled + Send + 'static,
    ) -> Handled {
        let (dispatcher, deferred) = (Self(self.0.clone()), call.defer());
        tokio::spawn(async move {
            let turn = dispatcher.0.lookups.clone().acquire_owned().await;
            deferred.finish(dispatcher.may_be_large(&deferred.call(), move |broker, call| {
                let _turn = turn;
                handle(broker, call)
            }));
        });
        Ok(())
    }
}

impl Capabilities {
    pub(crate) fn is_readable(&self) -> bool {
        self.store.is_readable() && self.replica.role() != Role::AwaitingSlave
    }

    fn can_read_for(&self, code: i32) -> bool {
        let reads_queues = matches!(
            code,
            PullMessages::CODE
                | PullMessages::LITE_PULL_MESSAGE
                | QueryConsumerOffset::CODE
                | GetMaxOffset::CODE
                | GetMinOffset::CODE
                | SearchOffset::CODE
                | GetEarliestStoreTime::CODE
                | QueryMessages::CODE
                | ViewMessage::CODE
        );
        !reads_queues || self.is_readable()
    }

    fn send(&self, call: &Call<'_>) -> Handled {
        call.read().map(|request| self.sends.send(&request, call.responder()))
    }

    /// Answers a request that changed something, once the change is safe.
    pub(crate) fn acknowledge<'a>(&self, call: &Call<'_>, reply: Result<impl Content<'a>, Refusal>) -> Handled {
        reply.map(|reply| self.journal.acknowledge(call.responder(), Stored::State, &reply))
    }

    /// As [`Self::acknowledge`], but also once the name servers know, as whoever changed a topic uses it next.
    pub(crate) fn acknowledge_when_routed(&self, call: &Call<'_>, changed: Handled) -> Handled {
        changed?;
        let (registrar, journal, deferred) = (self.registrar.clone(), self.journal.clone(), call.defer());
        let role = self.replica.role();
        tokio::spawn(async move {
            registrar.caught_up().await;
            match journal.replica.role() == role {
                true => journal.acknowledge(deferred.call().responder(), Stored::State, &()),
                false => deferred.finish(Err(unwilling(WriteRejection::NotMaster))),
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sprocket_protocol::LogOffset;
    use sprocket_remoting::Link;
    use sprocket_settings::{BrokerSettings, Settings};
    use tokio::sync::oneshot;

    use super::*;
    use crate::{Broker, Options};

    #[tokio::test]
    async fn a_request_that_waited_while_replication_emptied_the_store_is_not_answered_from_it() {
        let directory = tempfile::tempdir().unwrap();
        let mut settings = BrokerSettings { store_path_root_dir: directory.path().into(), ..Default::default() };
        settings.load_text("listenPort=0\nbindAddress=127.0.0.1\nmappedFileSizeCommitLog=65536").unwrap();
        let broker = Broker::start(Options::new(settings)).await.unwrap();
        let link = Link::new(broker.address().to_string(), Arc::new(()));
        let (peer, patience) = (link.peer().await.unwrap(), Duration::from_secs(30));

        // Without the flag, requests get as far as those that arrive just before it is set.
        let ((tell_alone, is_alone), (go_on, may_go_on)) = (oneshot::channel(), oneshot::channel());
        let capabilities = broker.capabilities.clone();
        let replication = tokio::task::spawn_blocking(move || {
            let store = &capabilities.store;
            capabilities.turns.alone(|| {
                tell_alone.send(()).unwrap();
                may_go_on.blocking_recv().unwrap();
                store.follow().and_then(|_| store.plant_afresh(store.seed()?, LogOffset(0))).unwrap();
            });
        });
        is_alone.await.unwrap();
        let request = GetEarliestStoreTime { topic: "TBW102", queue: 0 };
        let (reply, ()) = tokio::join!(biased; peer.exchange(GetEarliestStoreTime::CODE, &request, patience), async {
            // A connection's requests are dispatched in order.
            peer.call(&GetReplicationStatus {}, patience).await.unwrap();
            go_on.send(()).unwrap();
        });
        replication.await.unwrap();
        assert_eq!(reply.unwrap().header.status(), Status::SERVICE_NOT_AVAILABLE);
        assert_eq!(broker.inspector().message(LogOffset(0)).err().unwrap().status, Status::SERVICE_NOT_AVAILABLE);
    }
}
