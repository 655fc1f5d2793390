//! Requests to a name server.

use crate::bodies::{ClusterInfo, TopicRoute};
use crate::content::requests;

requests! {
    105 => GetRoute<'a> {
        topic: &'a str = "topic",
        standard_json_only: bool = "acceptStandardJsonOnly" => false,
    } -> TopicRoute;

    106 => GetClusterInfo {} -> ClusterInfo;
}
