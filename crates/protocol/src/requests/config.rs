//! Requests that change or list a broker's topics, groups and settings.

use crate::bodies::{
    GroupBan, GroupConfig, GroupConfigs, GroupTable, ModeChoice, TopicConfig, TopicConfigs, TopicList, TopicTable,
};
use crate::content::{content, requests};

requests! {
    17 => PutTopic<'a> {
        topic: &'a str = "topic",
        /// Unused, but Apache refuses the request without it.
        template: &'a str = "defaultTopic" => "",
        read_queues: i32 = "readQueueNums",
        write_queues: i32 = "writeQueueNums",
        permission: u32 = "perm",
        filter_type: &'a str = "topicFilterType" => "SINGLE_TAG",
        system_flags: Option<i32> = "topicSysFlag",
        order: bool = "order" => false,
        /// Changes to the attributes, as `+key=value,-key`.
        attributes: Option<&'a str> = "attributes",
    } -> ();

    18 => PutTopics { ..list: TopicConfigs } -> ();

    215 => DeleteTopic<'a> {
        topic: &'a str = "topic",
    } -> ();

    351 => GetTopic<'a> { topic: &'a str = "topic", } -> TopicConfig;
    21 => GetAllTopics {} -> TopicTable;
    305 => ListSystemTopics {} -> TopicList;

    200 => PutGroup { ..config: GroupConfig } -> ();
    225 => PutGroups { ..list: GroupConfigs } -> ();

    207 => DeleteGroup<'a> {
        group: &'a str = "groupName",
        remove_offsets: bool = "cleanOffset" | "removeOffset" => false,
    } -> ();

    352 => GetGroup<'a> { group: &'a str = "group", } -> GroupConfig;
    201 => GetAllGroups {} -> GroupTable;

    /// Forbids a group to read a topic, or allows it again. Without `readable` it only asks.
    353 => BanGroup<'a> {
        group: &'a str = "group",
        topic: &'a str = "topic",
        readable: Option<bool> = "readable",
    } -> GroupBan;

    401 => SetRequestMode { ..choice: ModeChoice } -> ();

    25 => UpdateBrokerSettings<'a> { ..properties: &'a [u8] } -> ();
    26 => GetBrokerSettings {} -> SettingsText;
}

content! {
    struct SettingsText {
        /// A [`DataVersion`](crate::bodies::DataVersion), in JSON.
        version: String = "version",
        ..properties: Vec<u8>
    }
}
