//! Which request goes to which handler, and on which thread.
//!
//! A request is handled on the network thread, in the read buffer, unless it may have to wait for the disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_broker::{Broker, ConnectionId, Error};
use sprocket_protocol::Status;
use sprocket_protocol::bodies::ConsumerIds;
use sprocket_protocol::requests::*;
use sprocket_remoting::{Call, Peer, Service};
use tokio::sync::Semaphore;

use crate::admin::dispatch as admin;
use crate::channel::connection;
use crate::front_end::FrontEnd;
use crate::status::{Handled, OrRefuse, refusal};
use crate::throttled_sends::ThrottledSends;
use crate::{access, clients, offsets, produce, pull, query, unsupported};

/// How long a request is put off while the broker cannot serve it. Well within the 3 s that clients wait.
const MAX_DELAY: Duration = Duration::from_secs(1);
/// How many queries by key or id run at once. Each can have tens of megabytes in hand.
const MAX_LOOKUPS: usize = 4;

#[derive(Clone)]
pub(crate) struct Dispatcher {
    front: Arc<FrontEnd>,
    throttled: Arc<ThrottledSends>,
    lookups: Arc<Semaphore>,
}

impl Service for Dispatcher {
    fn handle(&self, call: &Call<'_>) -> Handled {
        let (front, broker) = (&*self.front, &*self.front.broker);
        let caller = access::admit(&broker.gate, call)?;
        if !can_serve(broker, call.header.code) {
            return self.put_off(call);
        }
        match call.header.code {
            SendMessage::SEND_MESSAGE_V2 | SendMessage::SEND_MESSAGE | SendMessage::SEND_BATCH_MESSAGE => {
                // Once one send waits, all later ones do, so that none overtakes it.
                match broker.should_throttle_sends() || !self.throttled.is_empty() {
                    false => produce::send(front, call),
                    true => self.throttle(call),
                }
            }
            SendMessage::SEND_REPLY_MESSAGE_V2 | SendMessage::SEND_REPLY_MESSAGE => produce::reply(front, call),
            SendBack::CODE => self.may_block(call, move |front, call| produce::send_back(front, call, &caller)),
            EndTransaction::CODE => match broker.transactions.is_in_memory(&produce::transaction(&call.read()?)) {
                true => produce::end_transaction(front, call, &caller),
                false => self.may_block(call, move |front, call| produce::end_transaction(front, call, &caller)),
            },
            RecallMessage::CODE => self.may_block(call, produce::recall),

            PullMessages::PULL_MESSAGE | PullMessages::LITE_PULL_MESSAGE => pull::pull(broker, call, caller),
            UpdateConsumerOffset::CODE if broker.store.is_leading() || call.header.is_one_way() => {
                offsets::update(front, call)
            }
            UpdateConsumerOffset::CODE => self.may_block(call, offsets::update_on_slave),
            QueryConsumerOffset::CODE => self.may_block(call, offsets::query),
            GetSlaveOffsets::CODE => self.may_be_large(call, offsets::of_slave),
            MergeSlaveOffsets::CODE => self.may_block(call, offsets::merge_from_slave),
            GetMaxOffset::CODE => offsets::max(&broker.messages, call),
            GetMinOffset::CODE => offsets::min(&broker.messages, call),
            SearchOffset::CODE => self.may_block(call, |front, call| offsets::search(&front.broker.messages, call)),

            GetEarliestStoreTime::CODE => {
                self.may_block(call, |front, call| query::earliest_store_time(&front.broker.messages, call))
            }
            QueryMessages::CODE => {
                self.look_up(call, move |front, call| query::search(&front.broker.messages, call, &caller))
            }
            ViewMessage::CODE => {
                self.look_up(call, move |front, call| query::view(&front.broker.messages, call, &caller))
            }

            Heartbeat::CODE => clients::heartbeat(front, call, caller),
            UnregisterClient::CODE => call.serve(|request: UnregisterClient<'_>| {
                broker.clients.unregister(connection(call.peer).id, request.producer_group, request.consumer_group);
                Ok(())
            }),
            GetConsumerIds::CODE => call.serve(|GetConsumerIds { group }| {
                Ok(ConsumerIds { consumer_id_list: broker.clients.consumer_ids(group).or_refuse()? })
            }),
            CheckSubscription::CODE => call.serve(|CheckSubscription { check }| {
                broker.clients.check_subscription(&check.subscription_data).or_refuse()
            }),
            LockQueues::CODE => call.serve(|LockQueues { claim }| broker.lock_queues(claim).or_refuse()),
            UnlockQueues::CODE => call.serve(|UnlockQueues { claim }| {
                broker.locks.unlock(&claim);
                Ok(())
            }),
            QueryAssignment::CODE => clients::assignment(front, call),

            code => match (admin::quick(code), admin::slow(code)) {
                (Some(handle), _) => handle(front, call),
                (_, Some(handle)) => self.may_be_large(call, handle),
                _ => Err(unsupported::request(call)),
            },
        }
    }

    fn disconnected(&self, peer: &Peer) {
        self.front.broker.disconnected(ConnectionId(peer.id.into()));
    }

    fn refused(&self, status: Status) {
        self.front.note_refusal(status);
    }
}

impl Dispatcher {
    pub(crate) fn new(front: Arc<FrontEnd>) -> Self {
        Self { front, throttled: Arc::default(), lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)) }
    }

    /// Times in which the broker cannot serve are mostly short, and clients rest for seconds after a refusal.
    fn put_off(&self, call: &Call<'_>) -> Handled {
        let (dispatcher, deferred) = (self.clone(), call.defer());
        tokio::spawn(async move {
            let (code, deadline) = (deferred.call().header.code, Instant::now() + MAX_DELAY);
            while !can_serve(&dispatcher.front.broker, code) && Instant::now() < deadline {
                tokio::time::sleep(MAX_DELAY / 100).await;
            }
            match can_serve(&dispatcher.front.broker, code) {
                true => deferred.finish(dispatcher.handle(&deferred.call())),
                // A 4.9 consumer takes any refusal of this as leave to skip to the end, but asks again after silence.
                false if code == QueryConsumerOffset::CODE => {}
                false => deferred.finish(Err(refusal(Error::not_readable()))),
            }
        });
        Ok(())
    }

    fn throttle(&self, call: &Call<'_>) -> Handled {
        if self.throttled.push(call)? {
            let Self { front, throttled, .. } = self.clone();
            tokio::spawn(async move {
                let is_ready = || !front.broker.quiesce.is_quiesced() && !front.broker.should_throttle_sends();
                throttled.release(is_ready, |call| produce::send(&front, call)).await;
            });
        }
        Ok(())
    }

    /// Handles the request on the blocking pool, so that no other connection waits while it reads the disk.
    fn may_block(
        &self,
        call: &Call<'_>,
        handle: impl FnOnce(&FrontEnd, &Call<'_>) -> Handled + Send + 'static,
    ) -> Handled {
        let (dispatcher, deferred) = (self.clone(), call.defer());
        tokio::task::spawn_blocking(move || {
            let (broker, call) = (&dispatcher.front.broker, deferred.call());
            let _share = broker.quiesce.share();
            // Replication may have truncated or emptied the store while the request waited.
            deferred.finish(match can_read_for(broker, call.header.code) {
                true => handle(&dispatcher.front, &call),
                false => dispatcher.put_off(&call),
            });
        });
        Ok(())
    }

    /// The same for a request whose reply can be large, which is not made while earlier ones are unread. Others must
    /// not be refused for that: 4.9 consumers take any refusal of an offset query as leave to skip to the end.
    fn may_be_large(
        &self,
        call: &Call<'_>,
        handle: impl FnOnce(&FrontEnd, &Call<'_>) -> Handled + Send + 'static,
    ) -> Handled {
        self.may_block(call, move |front, call| match call.peer.is_backed_up() {
            true => Err(Status::SYSTEM_BUSY.because("earlier replies on this connection are still unread")),
            false => handle(front, call),
        })
    }

    /// The same for a request that copies messages before it knows whether there is memory for its reply.
    fn look_up(
        &self,
        call: &Call<'_>,
        handle: impl FnOnce(&FrontEnd, &Call<'_>) -> Handled + Send + 'static,
    ) -> Handled {
        let (dispatcher, deferred) = (self.clone(), call.defer());
        tokio::spawn(async move {
            let permit = dispatcher.lookups.clone().acquire_owned().await;
            deferred.finish(dispatcher.may_be_large(&deferred.call(), move |front, call| {
                let _permit = permit;
                handle(front, call)
            }));
        });
        Ok(())
    }
}

/// `false` while replication has the store to itself and, for consumers, until its queues can be trusted.
fn can_serve(broker: &Broker, code: i32) -> bool {
    !broker.quiesce.is_quiesced() && can_read_for(broker, code)
}

fn can_read_for(broker: &Broker, code: i32) -> bool {
    let reads_queues = matches!(
        code,
        PullMessages::PULL_MESSAGE
            | PullMessages::LITE_PULL_MESSAGE
            | QueryConsumerOffset::CODE
            | GetMaxOffset::CODE
            | GetMinOffset::CODE
            | SearchOffset::CODE
            | GetEarliestStoreTime::CODE
            | QueryMessages::CODE
            | ViewMessage::CODE
    );
    !reads_queues || broker.is_readable()
}
