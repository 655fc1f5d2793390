//! Work that is in the log but not done: delays, timers and undecided transactions.

use std::fmt;

use serde::{Deserialize, Serialize};
use sprocket_protocol::properties::TIMER_DUE;
use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, Millis, QueueOffset, names};

/// Identifies a timer, and orders timers as they are delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TimerKey {
    pub due: Millis,
    pub offset: LogOffset,
}

impl TimerKey {
    /// The timer that this record sets, if it sets one.
    #[inline]
    pub fn of(record: &Record<'_>) -> Option<Self> {
        let due = (record.message.topic == names::TIMER_TOPIC).then(|| record.message.properties.get(TIMER_DUE))??;
        Some(Self { due: due.parse().ok()?, offset: record.placement.log_offset })
    }
}

/// The pending work that a record settles. Settling and its result are one record, so no crash can part them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// This delayed message, and all before it in its level's queue.
    Delay {
        queue: u32,
        offset: QueueOffset,
    },
    /// This timer, and all then pending that are due before it.
    Timers(TimerKey),
    /// This timer alone: it was recalled, or written again further on.
    Timer(TimerKey),
    Half(QueueOffset),
}

impl Source {
    /// Reads the form that `Display` writes, which is the value of the source property.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(':');
        let kind = parts.next()?;
        let mut number = || parts.next()?.parse::<i64>().ok();
        Some(match kind {
            "delay" => Self::Delay { queue: number()? as u32, offset: QueueOffset(number()? as u64) },
            "timers" => Self::Timers(TimerKey { due: number()?, offset: LogOffset(number()? as u64) }),
            "timer" => Self::Timer(TimerKey { due: number()?, offset: LogOffset(number()? as u64) }),
            "half" => Self::Half(QueueOffset(number()? as u64)),
            _ => return None,
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delay { queue, offset } => write!(f, "delay:{queue}:{offset}"),
            Self::Timers(key) => write!(f, "timers:{}:{}", key.due, key.offset),
            Self::Timer(key) => write!(f, "timer:{}:{}", key.due, key.offset),
            Self::Half(offset) => write!(f, "half:{offset}"),
        }
    }
}

/// The half message of an undecided transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Half {
    pub log_offset: LogOffset,
    /// When it was stored, or its producer last asked about it.
    pub touched_at: Millis,
    pub checks: u32,
    /// The decision topic's end when it was stored. Apache must reread that topic from here.
    pub decisions_from: QueueOffset,
}
