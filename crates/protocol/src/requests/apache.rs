//! Requests that Sprocket makes of Apache's brokers, and does not serve.

use crate::Request;
use crate::content::content;

content! {
    /// The reply is a list of ACL 2.0 users in JSON, or empty.
    struct ListUsers {}
}

impl ListUsers {
    pub const AUTH_LIST_USER: i32 = 3005;
}

impl Request<'_> for ListUsers {
    const CODE: i32 = Self::AUTH_LIST_USER;
    type Reply = Vec<u8>;
}
