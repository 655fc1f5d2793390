//! Requests that change or list a broker's topics and groups.

use crate::bodies::{GroupConfig, GroupTable, TopicTable};
use crate::content::requests;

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

    215 => DeleteTopic<'a> {
        topic: &'a str = "topic",
    } -> ();

    21 => GetAllTopics {} -> TopicTable;

    200 => PutGroup { ..config: GroupConfig } -> ();

    207 => DeleteGroup<'a> {
        group: &'a str = "groupName",
        remove_offsets: bool = "cleanOffset" | "removeOffset" => false,
    } -> ();

    201 => GetAllGroups {} -> GroupTable;
}
