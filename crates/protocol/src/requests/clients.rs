//! Requests about who is in a group, and who has which queue.

use crate::Need;
use crate::bodies::{
    AssignmentQuery, Assignments, ConsumerIds, HeartbeatData, LockedQueues, QueueClaim, SubscriptionCheck,
};
use crate::content::{content, requests};

requests! {
    HEART_BEAT = 34 => Heartbeat { ..data: HeartbeatData } -> HeartbeatReply, needs {
        data.consumer_data_set.iter().flat_map(|consumer| {
            let topics = consumer.subscription_data_set.iter().map(|subscription| Subscribe(&subscription.topic));
            topics.chain([Join(&consumer.group_name)])
        })
    };

    UNREGISTER_CLIENT = 35 => UnregisterClient<'a> {
        client_id: &'a str = "clientID",
        producer_group: Option<&'a str> = "producerGroup",
        consumer_group: Option<&'a str> = "consumerGroup",
    } -> (), needs { consumer_group.map(Join) };

    GET_CONSUMER_LIST_BY_GROUP = 38 => GetConsumerIds<'a> {
        group: &'a str = "consumerGroup",
    } -> ConsumerIds, needs [Group(group)];

    /// The broker tells a group's members to share out its queues again.
    NOTIFY_CONSUMER_IDS_CHANGED = 40 => NotifyConsumersChanged<'a> {
        group: &'a str = "consumerGroup",
    } -> (), needs Admin;

    LOCK_BATCH_MQ = 41 => LockQueues { ..claim: QueueClaim } -> LockedQueues, needs { to_claim(&claim) };

    UNLOCK_BATCH_MQ = 42 => UnlockQueues { ..claim: QueueClaim } -> (), needs { to_claim(&claim) };

    CHECK_CLIENT_CONFIG = 46 => CheckSubscription { ..check: SubscriptionCheck } -> (),
        needs [Subscribe(&check.subscription_data.topic), Join(&check.group)];

    /// A consumer lets the broker work out its share of a topic.
    QUERY_ASSIGNMENT = 400 => QueryAssignment { ..query: AssignmentQuery } -> Assignments,
        needs [Subscribe(&query.topic), Join(&query.consumer_group)];
}

fn to_claim(claim: &QueueClaim) -> impl Iterator<Item = Need<'_>> {
    claim.mq_set.iter().map(|queue| Need::Subscribe(&queue.topic)).chain([Need::Join(&claim.consumer_group)])
}

content! {
    /// Both fields are absent unless the heartbeat had a fingerprint.
    struct HeartbeatReply {
        knows_fingerprints: Option<bool> = "IS_SUPPORT_HEART_BEAT_V2",
        /// Asks for the subscriptions in the next heartbeat.
        wants_subscriptions: Option<bool> = "IS_SUB_CHANGE",
    }
}
