//! Deciding transactions, and asking producers about those that stay undecided.

use std::sync::Arc;
use std::time::Duration;

use sprocket_access::{Caller, Gate};
use sprocket_protocol::properties::{
    CHECK_IMMUNITY_SECONDS, CHECK_TIMES, PRODUCER_GROUP, REAL_QUEUE, REAL_TOPIC, UNIQUE_KEY,
};
use sprocket_protocol::record::{Message, Record, Seal, flags};
use sprocket_protocol::requests::{CheckTransaction, EndTransaction};
use sprocket_protocol::{Millis, Need, QueueOffset, Refusal, Status};
use sprocket_remoting::Peer;
use sprocket_settings::BrokerSettings;
use sprocket_state::{Change, Half, Source};
use sprocket_store::{Decision, Error, Store};

use crate::clients::Clients;
use crate::clock;
use crate::identity::Identity;
use crate::journal::Journal;
use crate::live_settings::LiveSettings;
use crate::refusals::OrRefuse;
use crate::traffic::{Event, Traffic};

/// A half message is kept until it is decided, so it cannot put its checks off for ever.
const LONGEST_IMMUNITY: Duration = Duration::from_hours(72);

pub(crate) struct Transactions {
    pub(crate) gate: Gate,
    pub(crate) store: Arc<Store>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) traffic: Arc<Traffic>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) settings: LiveSettings,
}

impl Transactions {
    pub(crate) fn end(&self, request: &EndTransaction<'_>, caller: &Caller) -> Result<(), Refusal> {
        let decision = match request.decision {
            flags::COMMITTED => Decision::Commit,
            flags::ROLLED_BACK => Decision::Rollback,
            // The producer does not know yet, and will be asked again.
            0 => return Ok(()),
            other => {
                return Err(Status::INVALID_PARAMETER.because(format_args!("{other} is not a decision; use 8 or 12")));
            }
        };
        let not_open = || Status::SYSTEM_ERROR.because("no such transaction is undecided; the first decision is final");
        let half = self.store.half(request.half_queue_offset).or_refuse()?.ok_or_else(not_open)?;
        let Record { message, placement, .. } = half.record();
        caller.check_record(Need::Publish, &message)?;
        if placement.log_offset != request.half_log_offset
            || message.properties.get(PRODUCER_GROUP) != Some(request.producer_group)
        {
            return Err(Status::SYSTEM_ERROR.because("the half message has another producer group or log offset"));
        }
        self.store.decide(&half, decision, clock::now()).or_refuse()?.then_some(()).ok_or_else(not_open)?;
        let topic = message.properties.get(REAL_TOPIC).unwrap_or_default().into();
        self.traffic
            .note(if decision == Decision::Commit { Event::Committed(topic) } else { Event::RolledBack(topic) }, 1);
        Ok(())
    }

    /// One step of the thread that checks back.
    pub(crate) fn check_back(&self) -> Result<Duration, Error> {
        const AT_ONCE: usize = 1024;
        let (settings, end) = (self.settings.get(), self.store.state().halves_end);
        let mut from = if self.store.is_leading() { QueueOffset(0) } else { end };
        loop {
            let state = self.store.state();
            let halves: Vec<_> =
                state.halves.range(from..end).take(AT_ONCE).map(|(number, half)| (*number, *half)).collect();
            drop(state);
            let Some((last, _)) = halves.last() else { return Ok(settings.transaction_check_interval) };
            from = *last + 1;
            for (number, half) in halves {
                // One that fails must not keep the others waiting, nor bring the next round forward.
                if let Err(error) = self.check(number, half, &settings, clock::now()) {
                    tracing::error!("cannot check back on the transaction at {}: {error}", half.log_offset);
                }
            }
            self.journal.wake();
        }
    }

    fn check(&self, number: QueueOffset, half: Half, settings: &BrokerSettings, now: Millis) -> Result<(), Error> {
        let stored = match self.store.half(number) {
            Ok(Some(stored)) => stored,
            Ok(None) => return Ok(()),
            Err(damage @ Error::DamagedLog { .. }) => {
                self.store.sequencer(now)?.change(&Change::Settled(Source::Half(number)))?;
                return Err(damage);
            }
            Err(error) => return Err(error),
        };
        let held = stored.record();
        let own_immunity = held.message.properties.get(CHECK_IMMUNITY_SECONDS).and_then(|seconds| seconds.parse().ok());
        let immunity = own_immunity.map_or(settings.transaction_time_out, Duration::from_secs).min(LONGEST_IMMUNITY);
        if half.checks == 0 && clock::duration(now - half.touched_at) < immunity {
            return Ok(());
        }
        let group = held.message.properties.get(PRODUCER_GROUP).unwrap_or_default();
        if half.checks >= settings.transaction_check_max {
            if self.store.decide(&stored, Decision::Abandon, now)? {
                tracing::warn!(
                    "group {group:?} never decided the transaction {}; it is in TRANS_CHECK_MAX_TIME_TOPIC",
                    held.id()
                );
            }
            return Ok(());
        }
        // With nobody to ask the check still counts, or a group that is gone for good would be waited for for ever.
        let producer = self.choose_producer(group, &held.message, number.0 + u64::from(half.checks));
        if producer.is_none_or(|producer| self.ask(&producer, &held, half.checks + 1)) {
            self.store.sequencer(now)?.change(&Change::HalfChecked(number))?;
        }
        Ok(())
    }

    /// Successive checks go to different members, in case one of them cannot tell. Anybody can join a producer
    /// group, and the question carries the message, so only those are asked who could have sent it.
    fn choose_producer(&self, group: &str, half: &Message<'_>, turn: u64) -> Option<Arc<Peer>> {
        let roster = self.clients.roster();
        let sent = Need::Publish(half.properties.get(REAL_TOPIC).unwrap_or_default());
        let members = roster.producers.get(group)?.values();
        let members: Vec<_> = members.filter(|member| self.gate.still_allows(&member.caller, sent)).collect();
        Some(members[turn.checked_rem(members.len() as u64)? as usize].peer.clone())
    }

    /// Says whether the question went out.
    fn ask(&self, producer: &Peer, held: &Record<'_>, check: u32) -> bool {
        let property = |name| held.message.properties.get(name);
        let (topic, queue) =
            (property(REAL_TOPIC).unwrap_or_default(), property(REAL_QUEUE).and_then(|id| id.parse().ok()));
        let properties = held.message.properties.without(&[CHECK_TIMES]).with(CHECK_TIMES, check);
        let as_sent = Message { topic, queue: queue.unwrap_or(0), properties: properties.view(), ..held.message };
        let (mut record, id) = (Vec::new(), held.id().to_string());
        as_sent.encode(held.placement, Seal::Unsealed, &mut record);
        let unique_key = property(UNIQUE_KEY).unwrap_or(&id);
        let request = CheckTransaction {
            topic,
            broker_name: &self.identity.name,
            half_queue_offset: held.placement.queue_offset,
            half_log_offset: held.placement.log_offset,
            unique_key,
            transaction_id: unique_key,
            offset_message_id: &id,
            record: &record,
        };
        producer.notify(&request).is_ok()
    }
}
