//! What a producer asks for through a message's properties.

use sprocket_protocol::properties::{self, Properties, PropertiesBuf};
use sprocket_protocol::record::LONGEST_PROPERTIES;
use sprocket_protocol::{Millis, Refusal, Status, names};
use sprocket_settings::BrokerSettings;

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
    pub(super) unique_key: Option<&'a str>,
    pub(super) keys: Option<&'a str>,
    delay_level: Option<&'a str>,
    timer_seconds: Option<&'a str>,
    timer_millis: Option<&'a str>,
    timer_at: Option<&'a str>,
    /// A consumed timer message that is sent on still has the properties of the timer that has run out.
    has_been_timed: bool,
    is_transactional: bool,
}

impl<'a> Wishes<'a> {
    /// Reads the wishes while it copies the properties, leaving out those that only the broker may set.
    pub(super) fn copy(from: Properties<'a>, to: &mut PropertiesBuf) -> Result<Self, Refusal> {
        if from.0.len() > LONGEST_PROPERTIES {
            let remark = format_args!("the properties take {} bytes; the limit is {LONGEST_PROPERTIES}", from.0.len());
            return Err(illegal(remark));
        }
        let mut wishes = Self::default();
        for (name, value) in from.iter() {
            match name {
                properties::CHECKSUM | properties::SOURCE | properties::POP_RECEIPT => continue,
                properties::CLUSTER | properties::REGION | properties::TRACE_ON => continue,
                properties::UNIQUE_KEY => wishes.unique_key = Some(value),
                properties::KEYS => wishes.keys = Some(value),
                properties::DELAY_LEVEL => wishes.delay_level = Some(value),
                properties::TIMER_DELAY_SECONDS => wishes.timer_seconds = Some(value),
                properties::TIMER_DELAY_MILLIS => wishes.timer_millis = Some(value),
                properties::TIMER_DELIVER_AT => wishes.timer_at = Some(value),
                properties::TIMER_DUE => wishes.has_been_timed = true,
                properties::TRANSACTIONAL => wishes.is_transactional = value.eq_ignore_ascii_case("true"),
                properties::TIMER_CANCELS => {
                    return Err(illegal("a timer is cancelled by recalling it, not by a message"));
                }
                _ => {}
            }
            to.push(name, value);
        }
        Ok(wishes)
    }

    pub(super) fn hold(&self, topic: &str, settings: &BrokerSettings, now: Millis) -> Result<Hold, Refusal> {
        let wait = match self.delay_level.map(|level| number(properties::DELAY_LEVEL, level)).transpose()? {
            Some(level @ 1..) => Hold::Delay { level: level.try_into().unwrap_or(u32::MAX) },
            _ => self.timer(settings, now)?,
        };
        // A retry is a copy of a message that was consumed, so its transaction is long over.
        if !self.is_transactional || topic.starts_with(names::RETRY_PREFIX) {
            return Ok(wait);
        }
        match wait {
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
            (Some(seconds), ..) => {
                now.saturating_add(number(properties::TIMER_DELAY_SECONDS, seconds)?.saturating_mul(1000))
            }
            (_, Some(millis), _) => now.saturating_add(number(properties::TIMER_DELAY_MILLIS, millis)?),
            (.., Some(at)) => number(properties::TIMER_DELIVER_AT, at)?,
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
