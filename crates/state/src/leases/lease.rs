//! What a group knows of a message that it has popped and not acknowledged.

use serde::{Deserialize, Serialize};
use sprocket_protocol::properties::{Properties, SHARDING_KEY};
use sprocket_protocol::{Millis, checksum};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// The time that its receipt bears, which rises with each new receipt for the message. 0 if it has had none.
    pub popped_at: Millis,
    /// When it may be delivered again, in [steady time](crate::Clock).
    pub deadline: Millis,
    pub message_group: MessageGroup,
    pub deliveries: u16,
    /// Whether the last delivery is not to count.
    pub is_suspended: bool,
}

impl Lease {
    /// For a message that has yet to be delivered, from `since` on.
    pub fn waiting(message_group: MessageGroup, since: Millis) -> Self {
        Self { popped_at: 0, deadline: since, message_group, deliveries: 0, is_suspended: false }
    }

    pub fn is_waiting(&self) -> bool {
        self.popped_at == 0
    }

    /// Whether a consumer has it, or has put it off.
    pub fn is_invisible(&self, now: Millis) -> bool {
        !self.is_waiting() && now < self.deadline
    }

    /// What the next delivery gives as the number of earlier ones.
    pub fn counted_deliveries(&self) -> u16 {
        self.deliveries.saturating_sub(self.is_suspended.into())
    }

    /// The lease with which it is delivered next.
    pub fn delivered(&self, popped_at: Millis, deadline: Millis) -> Self {
        let deliveries = self.counted_deliveries().saturating_add(1);
        Self { popped_at, deadline, deliveries, is_suspended: false, ..*self }
    }
}

/// The messages that an ordered pop keeps in order. It is a hash, so two groups may rarely count as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MessageGroup(u32);

impl MessageGroup {
    /// For a message that was not popped in order.
    pub const UNORDERED: Self = Self(0);
    /// For one that names no group, and those that were popped with it.
    pub const WHOLE_QUEUE: Self = Self(1);

    pub fn of(properties: Properties<'_>) -> Self {
        properties.get(SHARDING_KEY).map_or(Self::WHOLE_QUEUE, |key| Self(checksum(key.as_bytes()).max(2)))
    }

    pub fn is_ordered(self) -> bool {
        self != Self::UNORDERED
    }
}

/// Consecutive messages with one lease, and last their number. As a pair of the two, it would take a third more memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run(Millis, Millis, MessageGroup, u16, bool, u8);

impl Run {
    pub(super) fn new(
        Lease { popped_at, deadline, message_group, deliveries, is_suspended }: Lease,
        count: u8,
    ) -> Self {
        Self(popped_at, deadline, message_group, deliveries, is_suspended, count)
    }

    pub(super) fn lease(self) -> Lease {
        let Self(popped_at, deadline, message_group, deliveries, is_suspended, _) = self;
        Lease { popped_at, deadline, message_group, deliveries, is_suspended }
    }

    pub(super) fn count(self) -> u64 {
        self.5.into()
    }
}
