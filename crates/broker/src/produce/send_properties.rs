//! What a producer asks for through a message's properties.

use sprocket_protocol::properties::*;
use sprocket_protocol::record::MAX_PROPERTIES_SIZE;
use sprocket_protocol::{Millis, names};
use sprocket_settings::BrokerSettings;
use sprocket_state::IndexedProperties;

use crate::clock;
use crate::error::{Error, ErrorKind, Result, unsupported};
use crate::produce::deferral::Deferral;

#[derive(Default)]
pub(super) struct SendProperties<'a> {
    pub(super) indexed: IndexedProperties<'a>,
    /// The properties, if any of them may ask for special delivery. Few do, so the rest are spared a second look.
    delivery: Option<Properties<'a>>,
}

pub(super) enum Priority {
    None,
    Is(u32),
    /// As in Apache, a message that is ordered or deferred loses its priority.
    Void,
}

#[derive(Default)]
struct DeliveryProperties<'a> {
    delay_level: Option<&'a str>,
    timer_seconds: Option<&'a str>,
    timer_millis: Option<&'a str>,
    timer_at: Option<&'a str>,
    /// A consumed timer message that is sent on still has the properties of the timer that has run out.
    has_been_timed: bool,
    is_transactional: bool,
    is_ordered: bool,
    priority: Option<u32>,
    has_lite_topic: bool,
}

impl<'a> SendProperties<'a> {
    /// For properties that follow others with these, and so win over them.
    pub(super) fn after(indexed: IndexedProperties<'a>) -> Self {
        Self { indexed, delivery: None }
    }

    /// Reads what is asked for, and copies the properties but for those that only the broker may set.
    #[inline]
    pub(super) fn read(&mut self, from: Properties<'a>, to: &mut PropertiesBuf) -> Result<()> {
        if from.0.len() > MAX_PROPERTIES_SIZE {
            let message =
                format_args!("the properties take {} bytes; the limit is {MAX_PROPERTIES_SIZE}", from.0.len());
            return Err(illegal(message));
        }
        let mut kept = 0;
        for (name, value) in from.iter() {
            match name {
                TAGS => self.indexed.tag = Some(value),
                UNIQUE_KEY => self.indexed.unique_key = Some(value),
                KEYS => self.indexed.keys = Some(value),
                DELAY_LEVEL | TIMER_DELAY_SECONDS | TIMER_DELAY_MILLIS | TIMER_DELIVER_AT | TRANSACTIONAL
                | PRIORITY | LITE_TOPIC => {
                    self.delivery = Some(from);
                }
                TIMER_CANCELS => return Err(illegal("a timer is cancelled by recalling it, not by a message")),
                _ if is_reserved(name) => continue,
                _ => {}
            }
            kept += name.len() + value.len() + 2;
        }
        if kept == from.terminated_length() {
            to.append(from);
        } else {
            copy_unreserved(from, to);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn deferral(
        &self,
        topic: &str,
        settings: &BrokerSettings,
        now: impl FnOnce() -> Millis,
    ) -> Result<Deferral> {
        self.delivery.map_or(Ok(Deferral::None), |properties| {
            DeliveryProperties::of(properties).deferral(topic, settings, now())
        })
    }

    #[inline]
    pub(super) fn priority(&self, deferral: Deferral) -> Priority {
        match self.delivery.map(DeliveryProperties::of) {
            Some(DeliveryProperties { priority: Some(priority), is_ordered, .. }) => {
                if is_ordered || deferral != Deferral::None { Priority::Void } else { Priority::Is(priority) }
            }
            _ => Priority::None,
        }
    }
}

#[inline]
fn is_reserved(name: &str) -> bool {
    matches!(name, CHECKSUM | SOURCE | POP_RECEIPT | CLUSTER | REGION | TRACE_ON)
}

#[cold]
fn copy_unreserved(from: Properties<'_>, to: &mut PropertiesBuf) {
    from.iter().filter(|(name, _)| !is_reserved(name)).for_each(|(name, value)| to.push(name, value));
}

impl<'a> DeliveryProperties<'a> {
    fn of(properties: Properties<'a>) -> Self {
        let mut delivery = Self::default();
        for (name, value) in properties.iter() {
            match name {
                DELAY_LEVEL => delivery.delay_level = Some(value),
                TIMER_DELAY_SECONDS => delivery.timer_seconds = Some(value),
                TIMER_DELAY_MILLIS => delivery.timer_millis = Some(value),
                TIMER_DELIVER_AT => delivery.timer_at = Some(value),
                TIMER_DUE => delivery.has_been_timed = true,
                TRANSACTIONAL => delivery.is_transactional = value.eq_ignore_ascii_case("true"),
                SHARDING_KEY => delivery.is_ordered = true,
                PRIORITY => delivery.priority = value.parse().ok().and_then(|it: i32| it.try_into().ok()),
                LITE_TOPIC => delivery.has_lite_topic = true,
                _ => {}
            }
        }
        delivery
    }

    fn deferral(&self, topic: &str, settings: &BrokerSettings, now: Millis) -> Result<Deferral> {
        let wait = match self.delay_level.map(|level| number(DELAY_LEVEL, level)).transpose()? {
            Some(level @ 1..) => Deferral::Delay { level: level.try_into().unwrap_or(u32::MAX) },
            _ => self.timer(settings, now)?,
        };
        // A retry is a copy of a message that was consumed, so its transaction is long over, and it must not be lost.
        if topic.starts_with(names::RETRY_PREFIX) {
            return Ok(wait);
        }
        match wait {
            _ if self.has_lite_topic => Err(ErrorKind::IllegalMessage.unsupported(unsupported::LITE_TOPICS)),
            _ if !self.is_transactional => Ok(wait),
            _ if settings.reject_transaction_message => {
                Err(ErrorKind::Forbidden.because("this broker takes no transactions; see rejectTransactionMessage"))
            }
            Deferral::None => Ok(Deferral::Transaction),
            _ => Err(illegal("a transactional message cannot be delayed; delay a message that its consumer sends")),
        }
    }

    fn timer(&self, settings: &BrokerSettings, now: Millis) -> Result<Deferral> {
        let due = match (self.timer_seconds, self.timer_millis, self.timer_at) {
            _ if self.has_been_timed => return Ok(Deferral::None),
            (Some(seconds), ..) => now.saturating_add(number(TIMER_DELAY_SECONDS, seconds)?.saturating_mul(1000)),
            (_, Some(millis), _) => now.saturating_add(number(TIMER_DELAY_MILLIS, millis)?),
            (.., Some(at)) => number(TIMER_DELIVER_AT, at)?,
            _ => return Ok(Deferral::None),
        };
        let max_delay = settings.timer_max_delay_sec;
        match due.saturating_sub(now) {
            _ if !settings.timer_wheel_enable => {
                Err(ErrorKind::Disabled.because("timers are off; set timerWheelEnable=true"))
            }
            ..=0 => Ok(Deferral::None),
            wait if wait <= clock::millis(max_delay) => Ok(Deferral::Timer { due }),
            _ => Err(illegal(format_args!(
                "a timer may be at most {} s ahead, which is timerMaxDelaySec",
                max_delay.as_secs()
            ))),
        }
    }
}

fn number(name: &str, text: &str) -> Result<i64> {
    text.parse().map_err(|_| illegal(format_args!("the property {name} must be a whole number, not {text:?}")))
}

fn illegal(message: impl std::fmt::Display) -> Error {
    ErrorKind::IllegalMessage.because(message)
}
