//! What a producer asks for through a message's properties.

use sprocket_protocol::properties::*;
use sprocket_protocol::record::MAX_PROPERTIES_SIZE;
use sprocket_protocol::{Millis, Refusal, Status, names};
use sprocket_settings::BrokerSettings;
use sprocket_state::IndexedProperties;

use crate::admin::unserved;
use crate::clock;

/// What a message waits for before it goes into its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    None,
    /// Levels count from 1.
    Delay {
        level: u32,
    },
    Timer {
        due: Millis,
    },
    /// Its transaction's commit.
    Half,
}

#[derive(Default)]
pub(super) struct Wishes<'a> {
    pub(super) indexed: IndexedProperties<'a>,
    /// The properties, if any of them may ask for special delivery. Few do, so the rest are spared a second look.
    timing: Option<Properties<'a>>,
}

#[derive(Default)]
struct Timing<'a> {
    delay_level: Option<&'a str>,
    timer_seconds: Option<&'a str>,
    timer_millis: Option<&'a str>,
    timer_at: Option<&'a str>,
    /// A consumed timer message that is sent on still has the properties of the timer that has run out.
    has_been_timed: bool,
    is_transactional: bool,
    is_ordered: bool,
    has_priority: bool,
    has_lite_topic: bool,
}

impl<'a> Wishes<'a> {
    /// For properties that follow others with this gist, and so win over them.
    pub(super) fn after(indexed: IndexedProperties<'a>) -> Self {
        Self { indexed, timing: None }
    }

    /// Reads the wishes, and copies the properties but for those that only the broker may set.
    #[inline]
    pub(super) fn take(&mut self, from: Properties<'a>, to: &mut PropertiesBuf) -> Result<(), Refusal> {
        if from.0.len() > MAX_PROPERTIES_SIZE {
            let remark = format_args!("the properties take {} bytes; the limit is {MAX_PROPERTIES_SIZE}", from.0.len());
            return Err(illegal(remark));
        }
        let mut kept = 0;
        for (name, value) in from.iter() {
            match name {
                TAGS => self.indexed.tag = Some(value),
                UNIQUE_KEY => self.indexed.unique_key = Some(value),
                KEYS => self.indexed.keys = Some(value),
                DELAY_LEVEL | TIMER_DELAY_SECONDS | TIMER_DELAY_MILLIS | TIMER_DELIVER_AT | TRANSACTIONAL
                | PRIORITY | LITE_TOPIC => {
                    self.timing = Some(from);
                }
                TIMER_CANCELS => return Err(illegal("a timer is cancelled by recalling it, not by a message")),
                _ if is_the_brokers(name) => continue,
                _ => {}
            }
            kept += name.len() + value.len() + 2;
        }
        if kept == from.terminated_length() {
            to.append(from);
        } else {
            copy_some(from, to);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn hold(&self, topic: &str, settings: &BrokerSettings, now: Millis) -> Result<Hold, Refusal> {
        self.timing.map_or(Ok(Hold::None), |properties| Timing::of(properties).hold(topic, settings, now))
    }
}

#[inline]
fn is_the_brokers(name: &str) -> bool {
    matches!(name, CHECKSUM | SOURCE | POP_RECEIPT | CLUSTER | REGION | TRACE_ON)
}

#[cold]
fn copy_some(from: Properties<'_>, to: &mut PropertiesBuf) {
    from.iter().filter(|(name, _)| !is_the_brokers(name)).for_each(|(name, value)| to.push(name, value));
}

impl<'a> Timing<'a> {
    fn of(properties: Properties<'a>) -> Self {
        let mut timing = Self::default();
        for (name, value) in properties.iter() {
            match name {
                DELAY_LEVEL => timing.delay_level = Some(value),
                TIMER_DELAY_SECONDS => timing.timer_seconds = Some(value),
                TIMER_DELAY_MILLIS => timing.timer_millis = Some(value),
                TIMER_DELIVER_AT => timing.timer_at = Some(value),
                TIMER_DUE => timing.has_been_timed = true,
                TRANSACTIONAL => timing.is_transactional = value.eq_ignore_ascii_case("true"),
                SHARDING_KEY => timing.is_ordered = true,
                PRIORITY => timing.has_priority = value.parse().is_ok_and(|priority: i32| priority >= 0),
                LITE_TOPIC => timing.has_lite_topic = true,
                _ => {}
            }
        }
        timing
    }

    fn hold(&self, topic: &str, settings: &BrokerSettings, now: Millis) -> Result<Hold, Refusal> {
        let wait = match self.delay_level.map(|level| number(DELAY_LEVEL, level)).transpose()? {
            Some(level @ 1..) => Hold::Delay { level: level.try_into().unwrap_or(u32::MAX) },
            _ => self.timer(settings, now)?,
        };
        // A retry is a copy of a message that was consumed, so its transaction is long over, and it must not be lost.
        if topic.starts_with(names::RETRY_PREFIX) {
            return Ok(wait);
        }
        match wait {
            _ if self.has_lite_topic => Err(unserved::refusal(Status::MESSAGE_ILLEGAL, unserved::LITE_TOPICS)),
            // Apache too ignores the priority of a message that is ordered, delayed or transactional.
            Hold::None if self.has_priority && !self.is_ordered && !self.is_transactional => {
                Err(unserved::refusal(Status::MESSAGE_ILLEGAL, unserved::PRIORITY))
            }
            _ if !self.is_transactional => Ok(wait),
            _ if settings.reject_transaction_message => {
                Err(Status::NO_PERMISSION.because("this broker takes no transactions; see rejectTransactionMessage"))
            }
            Hold::None => Ok(Hold::Half),
            _ => Err(illegal("a transactional message cannot be delayed; delay a message that its consumer sends")),
        }
    }

    fn timer(&self, settings: &BrokerSettings, now: Millis) -> Result<Hold, Refusal> {
        let due = match (self.timer_seconds, self.timer_millis, self.timer_at) {
            _ if self.has_been_timed => return Ok(Hold::None),
            (Some(seconds), ..) => now.saturating_add(number(TIMER_DELAY_SECONDS, seconds)?.saturating_mul(1000)),
            (_, Some(millis), _) => now.saturating_add(number(TIMER_DELAY_MILLIS, millis)?),
            (.., Some(at)) => number(TIMER_DELIVER_AT, at)?,
            _ => return Ok(Hold::None),
        };
        let longest = settings.timer_max_delay_sec;
        match due.saturating_sub(now) {
            _ if !settings.timer_wheel_enable => {
                Err(Status::SYSTEM_ERROR.because("timers are off; set timerWheelEnable=true"))
            }
            ..=0 => Ok(Hold::None),
            wait if wait <= clock::millis(longest) => Ok(Hold::Timer { due }),
            _ => Err(illegal(format_args!(
                "a timer may be at most {} s ahead, which is timerMaxDelaySec",
                longest.as_secs()
            ))),
        }
    }
}

fn number(name: &str, text: &str) -> Result<i64, Refusal> {
    text.parse().map_err(|_| illegal(format_args!("the property {name} must be a whole number, not {text:?}")))
}

fn illegal(remark: impl std::fmt::Display) -> Refusal {
    Status::MESSAGE_ILLEGAL.because(remark)
}
