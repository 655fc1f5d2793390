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

impl Request<'_> for ListUsers {
    const CODE: i32 = 3005;
    type Reply = Vec<u8>;
}

impl<'a> Request<'a> for CountWaitingPops<'a> {
    const CODE: i32 = 200_055;
    type Reply = WaitingPops;
}
