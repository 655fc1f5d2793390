//! Requests about who is in a group, and who has which queue.

use crate::bodies::{
    AssignmentQuery, Assignments, ConsumerIds, HeartbeatData, LockedQueues, QueueClaim, SubscriptionCheck,
};
use crate::content::{content, requests};

requests! {
    34 => Heartbeat { ..data: HeartbeatData } -> HeartbeatReply;

    35 => UnregisterClient<'a> {
        client_id: &'a str = "clientID",
        producer_group: Option<&'a str> = "producerGroup",
        consumer_group: Option<&'a str> = "consumerGroup",
    } -> ();

    38 => GetConsumerIds<'a> {
        group: &'a str = "consumerGroup",
    } -> ConsumerIds;

    /// The broker tells a group's members to share out its queues again.
    40 => NotifyConsumersChanged<'a> {
        group: &'a str = "consumerGroup",
    } -> ();

    41 => LockQueues { ..claim: QueueClaim } -> LockedQueues;

    42 => UnlockQueues { ..claim: QueueClaim } -> ();

    46 => CheckSubscription { ..check: SubscriptionCheck } -> ();

    /// A consumer lets the broker work out its share of a topic.
    400 => QueryAssignment { ..query: AssignmentQuery } -> Assignments;
}

content! {
    /// Both fields are absent unless the heartbeat had a fingerprint.
    struct HeartbeatReply {
        knows_fingerprints: Option<bool> = "IS_SUPPORT_HEART_BEAT_V2",
        /// Asks for the subscriptions in the next heartbeat.
        wants_subscriptions: Option<bool> = "IS_SUB_CHANGE",
    }
}
