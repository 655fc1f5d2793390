//! How the log says what a group has popped and acknowledged.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use sprocket_protocol::{Name, QueueOffset};

use super::Lease;

/// What has happened in one queue. It is stored by the position of each field and variant, not by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PopChange {
    pub group: Name,
    pub topic: Name,
    pub queue: u32,
    pub steps: Vec<PopStep>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PopStep {
    /// These have been looked at for the first time. Those that the next steps do not lease are done with.
    ///
    /// It counts only if it begins where the last one ended, so a lost record repeats messages and skips none.
    Advance(Range<QueueOffset>),
    Lease {
        first: QueueOffset,
        count: u8,
        lease: Lease,
    },
    /// These are acknowledged, or are otherwise done with.
    Finish(Range<QueueOffset>),
}

impl PopChange {
    pub fn new(group: &Name, topic: &Name, queue: u32) -> Self {
        Self { group: group.clone(), topic: topic.clone(), queue, steps: Vec::new() }
    }

    pub fn lease(&mut self, offset: QueueOffset, lease: Lease) {
        match self.steps.last_mut() {
            Some(PopStep::Lease { first, count, lease: last })
                if *count < u8::MAX && *last == lease && *first + u64::from(*count) == offset =>
            {
                *count += 1;
            }
            _ => self.steps.push(PopStep::Lease { first: offset, count: 1, lease }),
        }
    }

    pub fn finish(&mut self, offset: QueueOffset) {
        match self.steps.last_mut() {
            Some(PopStep::Finish(range)) if range.end == offset => range.end = offset + 1,
            _ => self.steps.push(PopStep::Finish(offset..offset + 1)),
        }
    }
}

/// Names a leased message in the source property of its copy. A copy in the topic of leased messages stands in for it
/// from then on, and any other ends the lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeasedMessage<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: u32,
    pub offset: QueueOffset,
}

impl<'a> LeasedMessage<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut parts = text.strip_prefix("lease:")?.split(':');
        let (group, topic) = (parts.next()?, parts.next()?);
        Some(Self {
            group,
            topic,
            queue: parts.next()?.parse().ok()?,
            offset: QueueOffset(parts.next()?.parse().ok()?),
        })
    }
}

impl fmt::Display for LeasedMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lease:{}:{}:{}:{}", self.group, self.topic, self.queue, self.offset)
    }
}
