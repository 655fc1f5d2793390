//! Requests by which operators' tools look into a broker, and through it into its clients.

use crate::bodies::{
    BrokerConsumeStats, ConsumeStats, ConsumerConnections, ConsumerOffsetTable, ConsumerStatus, CorrectionOffsets,
    DelayOffsetTable, GroupList, GroupSubscription, KeyValues, ProducerConnections, ProducerTable, QueueEntries,
    QueueOffsets, ResetBody, Statistic, TimeSpans, TopicList, TopicStats,
};
use crate::content::requests;
use crate::{Millis, QueueOffset};

requests! {
    // The broker and its store.

    28 => GetRuntimeInfo {} -> KeyValues, needs Account;

    315 => GetStatistic<'a> {
        name: &'a str = "statsName",
        /// A topic, `topic@group` or the cluster, depending on the name.
        key: &'a str = "statsKey",
    } -> Statistic, needs Admin;

    202 => GetTopicStats<'a> { topic: &'a str = "topic", } -> TopicStats, needs [Topic(topic)];

    321 => GetQueueEntries<'a> {
        topic: &'a str = "topic",
        queue: u32 = "queueId",
        from: QueueOffset = "index",
        count: u32 = "count",
        /// A group whose subscription each entry is to be matched against.
        group: Option<&'a str> = "consumerGroup",
    } -> QueueEntries, needs { group.map(Group).into_iter().chain([Subscribe(topic)]) };

    45 => GetDelayOffsets {} -> DelayOffsetTable, needs Peer;

    306 => CleanExpiredQueues {} -> (), needs Admin;
    316 => CleanUnusedTopics {} -> (), needs Admin;
    329 => DeleteExpiredLog {} -> (), needs Admin;

    /// Has a transaction that was given up on checked again.
    323 => ReopenTransaction<'a> { offset_message_id: &'a str = "msgId", } -> (), needs Admin;

    // How far groups have read.

    208 => GetConsumeStats<'a> {
        group: &'a str = "consumerGroup",
        topic: Option<&'a str> = "topic",
        /// Separated by `;`. They take the place of `topic`.
        topics: Option<&'a str> = "topicList",
    } -> ConsumeStats, needs {
        let listed = topics.into_iter().flat_map(|list| list.split(';')).filter(|topic| !topic.is_empty());
        listed.chain(topic).map(Topic).chain([Group(group)])
    };

    317 => GetBrokerConsumeStats { ordered_only: bool = "isOrder" => false, } -> BrokerConsumeStats, needs Admin;

    303 => GetTimeSpans<'a> {
        topic: &'a str = "topic",
        group: &'a str = "group",
    } -> TimeSpans, needs [Topic(topic), Group(group)];

    300 => ListGroupsOfTopic<'a> { topic: &'a str = "topic", } -> GroupList, needs [Topic(topic)];
    343 => ListTopicsOfGroup<'a> { group: &'a str = "group", } -> TopicList, needs [Group(group)];
    43 => GetAllConsumerOffsets {} -> ConsumerOffsetTable, needs Peer;

    /// The lowest offset that any group has in each queue.
    308 => GetCorrectionOffsets<'a> {
        topic: &'a str = "topic",
        compared_group: &'a str = "compareGroup",
        /// Separated by commas.
        ignored_groups: &'a str = "filterGroups" => "",
    } -> CorrectionOffsets, needs Admin;

    314 => CloneOffsets<'a> {
        from_group: &'a str = "srcGroup",
        to_group: &'a str = "destGroup",
        topic: Option<&'a str> = "topic",
        /// Takes topics along that the source group no longer subscribes to.
        offline: bool = "offline" => false,
    } -> (), needs Admin;

    222 => ResetOffsets<'a> {
        topic: &'a str = "topic",
        group: &'a str = "group",
        /// -1 for the end of each queue.
        timestamp: Millis = "timestamp" => -1,
        /// Without this, a reset of all queues moves none of them forwards.
        force: bool = "isForce" => false,
        /// Negative for all queues.
        queue: i32 = "queueId" => -1,
        /// For a single queue. Unless it is -1, it takes the place of the time.
        offset: Option<i64> = "offset",
    } -> QueueOffsets, needs [Subscribe(topic), Join(group)];

    /// The broker tells a push consumer to read on from other offsets.
    220 => PushReset<'a> {
        topic: &'a str = "topic",
        group: &'a str = "group",
        timestamp: Millis = "timestamp",
        force: bool = "isForce",
        ..offsets: ResetBody
    } -> (), needs Admin;

    // Connected clients.

    203 => GetConsumerConnections<'a> { group: &'a str = "consumerGroup", } -> ConsumerConnections,
        needs [Group(group)];
    204 => GetProducerConnections<'a> { group: &'a str = "producerGroup", } -> ProducerConnections, needs Admin;
    328 => GetAllProducers {} -> ProducerTable, needs Admin;

    345 => GetSubscription<'a> {
        group: &'a str = "group",
        topic: &'a str = "topic",
    } -> GroupSubscription, needs [Topic(topic), Group(group)];

    /// The broker passes this on to the consumer, and its reply back.
    307 => GetRunningInfo<'a> {
        group: &'a str = "consumerGroup",
        client_id: &'a str = "clientId",
        with_stacks: bool = "jstackEnable" => false,
    } -> Vec<u8>, needs [Group(group)];

    /// The broker adds its name and the record, and then does as for [`GetRunningInfo`].
    309 => ConsumeDirectly<'a> {
        group: &'a str = "consumerGroup",
        client_id: &'a str = "clientId",
        offset_message_id: &'a str = "msgId",
        broker_name: &'a str = "brokerName" => "",
        ..record: &'a [u8]
    } -> Vec<u8>, needs Admin;

    /// The offsets that a group's members hold in their own memory.
    223 => GetConsumerStatus<'a> {
        topic: &'a str = "topic",
        group: &'a str = "group",
        /// A client id, whatever the field is called.
        client_id: Option<&'a str> = "clientAddr",
    } -> ConsumerStatus, needs [Topic(topic), Group(group)];

    /// The broker asks one member for its part of [`GetConsumerStatus`].
    221 => GetMemberStatus<'a> {
        topic: &'a str = "topic",
        group: &'a str = "group",
    } -> ConsumerStatus, needs Admin;
}
