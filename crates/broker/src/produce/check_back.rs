//! Asking producers about transactions that stay undecided.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_access::Gate;
use sprocket_protocol::properties::{CHECK_IMMUNITY_SECONDS, CHECK_TIMES, PRODUCER_GROUP, REAL_QUEUE, REAL_TOPIC};
use sprocket_protocol::record::{Message, Record};
use sprocket_protocol::{LogOffset, Need, QueueOffset};
use sprocket_settings::BrokerSettings;
use sprocket_state::{Change, Half, Source};
use sprocket_store::{Decision, Error, Store};
use sprocket_sync::Mutex;

use crate::clients::channel::ClientChannel;
use crate::clients::heartbeats::Clients;
use crate::clock;
use crate::commit::appender::Appender;
use crate::live_settings::LiveSettings;

/// A half message is kept until it is decided, so it cannot put its checks off for ever.
const MAX_IMMUNITY: Duration = Duration::from_hours(72);
/// How soon a new half message is noticed.
const MAX_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct TransactionChecker {
    pub(crate) gate: Gate,
    pub(crate) store: Arc<Store>,
    pub(crate) appender: Arc<Appender>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) settings: LiveSettings,
    /// Those of the half messages that await their first check, so that each is read only once meanwhile.
    pub(crate) immunities: Mutex<BTreeMap<LogOffset, Option<Duration>>>,
}

impl TransactionChecker {
    /// One step of the thread that checks back.
    pub(crate) fn run(&self) -> Result<Duration, Error> {
        const AT_ONCE: usize = 1024;
        self.store.check_running()?;
        let (settings, started, end) = (self.settings.get(), Instant::now(), self.store.state().halves_end);
        let mut wait = MAX_WAIT.min(settings.transaction_check_interval);
        let mut from = if self.store.is_leading() { QueueOffset(0) } else { end };
        let immunities = &mut *self.immunities.lock();
        let known = std::mem::take(immunities);
        loop {
            let (now, state) = (clock::now_for(&self.store), self.store.state());
            let halves: Vec<_> =
                state.halves.range(from..end).take(AT_ONCE).map(|(number, half)| (*number, *half)).collect();
            drop(state);
            // However many there are, looking takes a small part of the time.
            let Some((last, _)) = halves.last() else { return Ok(wait.max(10 * started.elapsed().min(MAX_WAIT))) };
            from = *last + 1;
            for (number, half) in halves {
                let due = match half.checks {
                    0 => {
                        let immunity = known.get(&half.log_offset).map_or_else(|| self.immunity(number), |it| *it);
                        immunities.insert(half.log_offset, immunity);
                        let immunity = immunity.unwrap_or(settings.transaction_time_out).min(MAX_IMMUNITY);
                        self.store.by_present_clock(half.log_offset, half.touched_at) + clock::millis(immunity)
                    }
                    // If the last check seems to lie ahead, the clock has been set back.
                    _ if half.touched_at > now + clock::millis(MAX_WAIT) => now,
                    _ => half.touched_at.saturating_add(clock::millis(settings.transaction_check_interval)),
                };
                if due > now {
                    wait = wait.min(clock::duration(due - now));
                } else if let Err(error) = self.check(number, half, clock::duration(now - due), &settings) {
                    // It must not keep the others waiting.
                    tracing::error!("cannot check back on the transaction at {}: {error}", half.log_offset);
                }
            }
            self.appender.wake_commit_task();
        }
    }

    /// How long the producer has asked to be left alone. A record that cannot be read is reported by its check.
    fn immunity(&self, half: QueueOffset) -> Option<Duration> {
        let stored = self.store.half(half).ok()??;
        stored.record().message.properties.get(CHECK_IMMUNITY_SECONDS)?.parse().ok().map(Duration::from_secs)
    }

    fn check(
        &self,
        number: QueueOffset,
        half: Half,
        overdue: Duration,
        settings: &BrokerSettings,
    ) -> Result<(), Error> {
        let now = clock::now();
        let stored = match self.store.half(number) {
            Ok(Some(stored)) => stored,
            Ok(None) => return Ok(()),
            Err(damage @ (Error::DamagedLog { .. } | Error::LostRecord(_))) => {
                self.store.sequencer(now)?.change(&Change::Settled(Source::Half(number)))?;
                return Err(damage);
            }
            Err(error) => return Err(error),
        };
        let record = stored.record();
        let group = record.message.properties.get(PRODUCER_GROUP).unwrap_or_default();
        if half.checks >= settings.transaction_check_max {
            if self.store.decide(&stored, Decision::Abandon, now)? {
                tracing::warn!(
                    "group {group:?} never decided the transaction {}; it is in TRANS_CHECK_MAX_TIME_TOPIC",
                    record.id()
                );
            }
            return Ok(());
        }
        let is_checked = match self.choose_producer(group, &record.message, number.0 + u64::from(half.checks)) {
            Some(producer) => ask(&*producer, &record, half.checks + 1),
            // A new producer's first heartbeat can come after its first send. But in the end the check counts, or a
            // group that is gone for good would be waited for for ever.
            None => half.checks > 0 || overdue >= settings.transaction_check_interval,
        };
        if is_checked {
            self.store.sequencer(now)?.change(&Change::HalfChecked(number))?;
        }
        Ok(())
    }

    /// Successive checks go to different members, in case one of them cannot tell. Anybody can join a producer
    /// group, and the question carries the message, so only those are asked who could have sent it.
    fn choose_producer(&self, group: &str, half: &Message<'_>, turn: u64) -> Option<Arc<dyn ClientChannel>> {
        let registry = self.clients.registry();
        let sent = Need::Publish(half.properties.get(REAL_TOPIC).unwrap_or_default());
        let members = registry.producers.get(group)?.values();
        let members: Vec<_> = members.filter(|member| self.gate.still_allows(&member.caller, sent)).collect();
        Some(members[turn.checked_rem(members.len() as u64)? as usize].channel.clone())
    }
}

/// Says whether the question went out.
fn ask(producer: &dyn ClientChannel, half: &Record<'_>, check: u32) -> bool {
    let property = |name| half.message.properties.get(name);
    let (topic, queue) =
        (property(REAL_TOPIC).unwrap_or_default(), property(REAL_QUEUE).and_then(|id| id.parse().ok()));
    let properties = half.message.properties.without(&[CHECK_TIMES]).with(CHECK_TIMES, check);
    let as_sent = Message { topic, queue: queue.unwrap_or(0), properties: properties.view(), ..half.message };
    producer.check_transaction(&as_sent, half.placement).is_ok()
}
