//! Requests that Sprocket makes of Apache's brokers, and does not serve.

use crate::Request;
use crate::content::content;

content! {
    /// The reply is a list of ACL 2.0 users in JSON, or empty.
    struct ListUsers {}

    /// How many POP requests of a group are waiting for a message.
    struct CountWaitingPops<'a> {
        group: &'a str = "consumerGroup",
        topic: &'a str = "topic",
        /// -1 for those that read every queue.
        queue: i32 = "queueId",
    }

    struct WaitingPops {
        count: u32 = "pollingNum",
    }
}

impl ListUsers {
    pub const AUTH_LIST_USER: i32 = 3005;
}

impl Request<'_> for ListUsers {
    const CODE: i32 = Self::AUTH_LIST_USER;
    type Reply = Vec<u8>;
}

impl CountWaitingPops<'_> {
    pub const POLLING_INFO: i32 = 200_055;
}

impl<'a> Request<'a> for CountWaitingPops<'a> {
    const CODE: i32 = Self::POLLING_INFO;
    type Reply = WaitingPops;
}
