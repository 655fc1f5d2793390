//! POP's receipts, and the lists in a pop's reply from which a client puts them together.

use std::borrow::Cow;
use std::fmt::{self, Write};

use crate::names::RETRY_PREFIX;
use crate::{Millis, QueueOffset};

/// The most messages that one pop may ask for.
pub const MAX_MESSAGES: usize = 32;
/// The `revive_queue` of an ordered pop.
pub const ORDERED: i32 = 999;

/// Says which topic a popped message is stored in. Apache retries a message by copying it to a second topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicMarker {
    Main = 0,
    /// `%RETRY%group_topic`
    Retry = 1,
    /// `%RETRY%group+topic`
    RetryV2 = 2,
}

impl TopicMarker {
    pub fn parse(text: &str) -> Option<Self> {
        [("0", Self::Main), ("1", Self::Retry), ("2", Self::RetryV2)].into_iter().find(|it| it.0 == text).map(|it| it.1)
    }

    /// As clients work it out from a record.
    pub fn of(stored_in: &str) -> Self {
        match stored_in.strip_prefix(RETRY_PREFIX) {
            None => Self::Main,
            Some(rest) if rest.contains('+') => Self::RetryV2,
            Some(_) => Self::Retry,
        }
    }

    /// The topic that it stands for, when `group` pops `topic`.
    pub fn topic<'a>(self, group: &str, topic: &'a str) -> Cow<'a, str> {
        match self {
            Self::Main => topic.into(),
            Self::Retry => format!("{RETRY_PREFIX}{group}_{topic}").into(),
            Self::RetryV2 => format!("{RETRY_PREFIX}{group}+{topic}").into(),
        }
    }
}

/// The topic that `group` pops to be given messages that are stored in this one.
pub fn main_topic<'a>(stored_in: &'a str, group: &str) -> &'a str {
    let main = || stored_in.strip_prefix(RETRY_PREFIX)?.strip_prefix(group)?.strip_prefix(['_', '+']);
    main().unwrap_or(stored_in)
}

/// Names one lease of one message. As text it is these fields in order, parted by spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PopReceipt<'a> {
    /// A batch of acks counts its messages from here.
    pub start: QueueOffset,
    pub popped_at: Millis,
    pub invisible_millis: i64,
    /// Which of Apache's revive queues keeps the lease, or [`ORDERED`].
    pub revive_queue: i32,
    pub marker: TopicMarker,
    pub broker: &'a str,
    pub queue: u32,
    pub offset: QueueOffset,
}

impl<'a> PopReceipt<'a> {
    /// Whatever follows is ignored: Apache's proxy adds the message's log offset.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut parts = text.split(' ');
        Some(Self {
            start: QueueOffset(parts.next()?.parse().ok()?),
            popped_at: parts.next()?.parse().ok()?,
            invisible_millis: parts.next()?.parse().ok()?,
            revive_queue: parts.next()?.parse().ok()?,
            marker: TopicMarker::parse(parts.next()?)?,
            broker: parts.next()?,
            queue: parts.next()?.parse().ok()?,
            offset: QueueOffset(parts.next()?.parse().ok()?),
        })
    }

    /// The topic to name in an ack, or in a change of invisibility.
    pub fn topic<'t>(&self, group: &str, popped_topic: &'t str) -> Cow<'t, str> {
        // A retry topic has none of its own, whatever the marker says.
        if popped_topic.starts_with(RETRY_PREFIX) {
            popped_topic.into()
        } else {
            self.marker.topic(group, popped_topic)
        }
    }
}

impl fmt::Display for PopReceipt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start, popped_at, invisible_millis, revive_queue, marker, broker, queue, offset } = *self;
        let marker = marker as u8;
        write!(f, "{start} {popped_at} {invisible_millis} {revive_queue} {marker} {broker} {queue} {offset}")
    }
}

/// The lists of a [`Popped`](crate::requests::Popped). Each has entries of a marker, a key and a value, parted by `;`.
#[derive(Debug, Default)]
pub struct PopLists {
    /// By queue, the `start` of its receipts.
    pub start_offsets: String,
    /// By queue, its messages' offsets in the order of the body.
    pub message_offsets: String,
    /// How often each repeated message was delivered before, and then by queue the least of that.
    pub order_counts: String,
}

impl PopLists {
    /// `messages` has each one's offset and earlier deliveries.
    pub fn add_queue(
        &mut self,
        (marker, queue): (TopicMarker, u32),
        start: QueueOffset,
        messages: impl Iterator<Item = (QueueOffset, u32)>,
    ) {
        let begin = |list: &mut String, rest: fmt::Arguments<'_>| {
            let separator = if list.is_empty() { "" } else { ";" };
            _ = write!(list, "{separator}{} {rest}", marker as u8);
        };
        begin(&mut self.start_offsets, format_args!("{queue} {start}"));
        begin(&mut self.message_offsets, format_args!("{queue} "));
        let mut least = u32::MAX;
        for (index, (offset, redeliveries)) in messages.enumerate() {
            self.message_offsets.extend([if index == 0 { "" } else { "," }, itoa::Buffer::new().format(offset.0)]);
            if redeliveries > 0 {
                begin(&mut self.order_counts, format_args!("qo{queue}%{offset} {redeliveries}"));
            }
            least = least.min(redeliveries);
        }
        begin(&mut self.order_counts, format_args!("{queue} {least}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_is_read_as_java_and_the_proxy_write_it() {
        let text = "3 1700000000000 60000 7 2 broker-a 1 5";
        let receipt = PopReceipt::parse(text).unwrap();
        assert_eq!((receipt.to_string().as_str(), &*receipt.topic("g", "t")), (text, "%RETRY%g+t"));
        assert_eq!(PopReceipt::parse(&format!("{text} 4096")), Some(receipt));
        for wrong in ["", "3 1700000000000 60000 7 2 broker-a 1", "3 1700000000000 60000 7 3 broker-a 1 5"] {
            assert_eq!(PopReceipt::parse(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn only_a_groups_own_retry_topics_stand_for_another_topic() {
        let topics = ["%RETRY%g_t", "%RETRY%g+t", "%RETRY%g", "%RETRY%gg_t", "g_t"].map(|topic| main_topic(topic, "g"));
        assert_eq!(topics, ["t", "t", "%RETRY%g", "%RETRY%gg_t", "g_t"]);
    }

    #[test]
    fn the_lists_are_in_apaches_form() {
        let mut lists = PopLists::default();
        lists.add_queue((TopicMarker::Main, 2), QueueOffset(4), [(QueueOffset(4), 2), (QueueOffset(6), 0)].into_iter());
        lists.add_queue((TopicMarker::Retry, 0), QueueOffset(9), [(QueueOffset(9), 1)].into_iter());
        assert_eq!((&*lists.start_offsets, &*lists.message_offsets), ("0 2 4;1 0 9", "0 2 4,6;1 0 9"));
        assert_eq!(lists.order_counts, "0 qo2%4 2;0 2 0;1 qo0%9 1;1 0 1");
    }
}
