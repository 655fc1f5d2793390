//! Requests that change or list a broker's topics, groups and settings.

use crate::bodies::{
    GroupBan, GroupConfig, GroupConfigs, GroupDeletions, GroupTable, ModeChoice, TopicConfig, TopicConfigs, TopicList,
    TopicTable,
};
use crate::content::{content, requests};

requests! {
    17 => PutTopic<'a> {
        topic: &'a str = "topic",
        /// Unused, but Apache refuses the request without it.
        default_topic: &'a str = "defaultTopic" => "",
        read_queues: i32 = "readQueueNums",
        write_queues: i32 = "writeQueueNums",
        permission: u32 = "perm",
        filter_type: &'a str = "topicFilterType" => "SINGLE_TAG",
        system_flags: Option<i32> = "topicSysFlag",
        order: bool = "order" => false,
        /// Changes to the attributes, as `+key=value,-key`.
        attributes: Option<&'a str> = "attributes",
    } -> (), needs Admin;

    18 => PutTopics { ..list: TopicConfigs } -> (), needs Admin;

    215 => DeleteTopic<'a> {
        topic: &'a str = "topic",
    } -> (), needs Admin;

    5002 => DeleteTopics { ..list: TopicList } -> (), needs Admin;

    351 => GetTopic<'a> { topic: &'a str = "topic", } -> TopicConfig, needs [Topic(topic)];
    21 => GetAllTopics {} -> TopicTable, needs Peer;
    305 => ListSystemTopics {} -> TopicList, needs Account;

    200 => PutGroup { ..config: GroupConfig } -> (), needs Admin;
    225 => PutGroups { ..list: GroupConfigs } -> (), needs Admin;

    207 => DeleteGroup<'a> {
        group: &'a str = "groupName",
        remove_offsets: bool = "cleanOffset" | "removeOffset" => false,
    } -> (), needs Admin;

    5003 => DeleteGroups { ..list: GroupDeletions } -> (), needs Admin;

    352 => GetGroup<'a> { group: &'a str = "group", } -> GroupConfig, needs [Group(group)];
    201 => GetAllGroups {} -> GroupTable, needs Peer;

    /// Forbids a group to read a topic, or allows it again. Without `readable` it only asks.
    353 => BanGroup<'a> {
        group: &'a str = "group",
        topic: &'a str = "topic",
        readable: Option<bool> = "readable",
    } -> GroupBan, needs Admin;

    401 => SetRequestMode { ..choice: ModeChoice } -> (), needs Admin;

    25 => UpdateBrokerSettings<'a> { ..properties: &'a [u8] } -> (), needs Admin;
    26 => GetBrokerSettings {} -> SettingsText, needs Admin;
}

content! {
    struct SettingsText {
        /// A [`DataVersion`](crate::bodies::DataVersion), in JSON.
        version: String = "version",
        ..properties: Vec<u8>
    }
}
