//! Requests that change or list a broker's topics, groups and settings.

use crate::bodies::{
    GroupBan, GroupConfig, GroupConfigs, GroupDeletions, GroupTable, ModeChoice, SettingSources, TopicConfig,
    TopicConfigs, TopicList, TopicTable,
};
use crate::content::{content, requests};

requests! {
    UPDATE_AND_CREATE_TOPIC = 17 => PutTopic<'a> {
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

    UPDATE_AND_CREATE_TOPIC_LIST = 18 => PutTopics { ..list: TopicConfigs } -> (), needs Admin;

    DELETE_TOPIC_IN_BROKER = 215 => DeleteTopic<'a> {
        topic: &'a str = "topic",
    } -> (), needs Admin;

    DELETE_TOPIC_IN_BROKER_LIST = 5002 => DeleteTopics { ..list: TopicList } -> (), needs Admin;

    GET_TOPIC_CONFIG = 351 => GetTopic<'a> { topic: &'a str = "topic", } -> TopicConfig, needs [Topic(topic)];

    /// Without any field it asks for the whole table. [`paging`](crate::paging) explains them.
    GET_ALL_TOPIC_CONFIG = 21 => GetAllTopics {
        position: Option<u32> = "topicSeq",
        /// A [`DataVersion`](crate::bodies::DataVersion), in JSON.
        version: Option<String> = "dataVersion",
        max_entries: Option<u32> = "maxTopicNum",
        /// Sprocket's own.
        after: Option<String> = "startAfter",
    } -> TopicPage, needs Peer;

    GET_SYSTEM_TOPIC_LIST_FROM_BROKER = 305 => ListSystemTopics {} -> TopicList, needs Account;

    UPDATE_AND_CREATE_SUBSCRIPTIONGROUP = 200 => PutGroup { ..config: GroupConfig } -> (), needs Admin;
    UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST = 225 => PutGroups { ..list: GroupConfigs } -> (), needs Admin;

    DELETE_SUBSCRIPTIONGROUP = 207 => DeleteGroup<'a> {
        group: &'a str = "groupName",
        remove_offsets: bool = "cleanOffset" | "removeOffset" => false,
    } -> (), needs Admin;

    DELETE_SUBSCRIPTION_GROUP_LIST = 5003 => DeleteGroups { ..list: GroupDeletions } -> (), needs Admin;

    GET_SUBSCRIPTIONGROUP_CONFIG = 352 => GetGroup<'a> { group: &'a str = "group", } -> GroupConfig,
        needs [Group(group)];

    /// Its fields are as those of [`GetAllTopics`].
    GET_ALL_SUBSCRIPTIONGROUP_CONFIG = 201 => GetAllGroups {
        position: Option<u32> = "groupSeq",
        version: Option<String> = "dataVersion",
        max_entries: Option<u32> = "maxGroupNum",
        after: Option<String> = "startAfter",
    } -> GroupPage, needs Peer;

    /// Forbids a group to read a topic, or allows it again. Without `readable` it only asks.
    UPDATE_AND_GET_GROUP_FORBIDDEN = 353 => BanGroup<'a> {
        group: &'a str = "group",
        topic: &'a str = "topic",
        readable: Option<bool> = "readable",
    } -> GroupBan, needs Admin;

    SET_MESSAGE_REQUEST_MODE = 401 => SetRequestMode { ..choice: ModeChoice } -> (), needs Admin;

    UPDATE_BROKER_CONFIG = 25 => UpdateBrokerSettings<'a> { ..properties: &'a [u8] } -> (), needs Admin;
    GET_BROKER_CONFIG = 26 => GetBrokerSettings {} -> SettingsText, needs Admin;
    /// Sprocket's own, which name servers serve too.
    GET_SETTING_SOURCES = 90040 => GetSettingSources {} -> SettingSources, needs Admin;
}

content! {
    struct TopicPage {
        /// Of the whole table. It is absent if this is the whole table, from Sprocket or from Apache before 5.4.
        total: Option<u32> = "totalTopicNum",
        /// Sprocket's own, which also says that the broker obeys `startAfter`.
        has_more: Option<bool> = "hasMore",
        ..table: TopicTable
    }

    struct GroupPage {
        total: Option<u32> = "totalGroupNum",
        has_more: Option<bool> = "hasMore",
        ..table: GroupTable
    }

    struct SettingsText {
        /// A [`DataVersion`](crate::bodies::DataVersion), in JSON.
        version: String = "version",
        ..properties: Vec<u8>
    }
}
