//! Any body reads or fails, and one that reads can be written and read again.
#![no_main]

use sprocket_protocol::bodies::{GroupConfig, HeartbeatData, QueueClaim, RegistrationBody, TopicRoute, TopicTable};
use sprocket_protocol::fastjson::{from_slice, to_vec};

macro_rules! round_trip {
    ($body:expr, $($type:ty),*) => {$(
        if let Ok(value) = from_slice::<$type>($body) {
            assert_eq!(from_slice::<$type>(&to_vec(&value)), Ok(value));
        }
    )*};
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    round_trip!(body, HeartbeatData, QueueClaim, TopicRoute, TopicTable);
    let _ = (from_slice::<serde_json::Value>(body), RegistrationBody::decode(body, false));
    // A group's settings go into the log as standard JSON, so whatever is accepted must come back from there.
    if let Ok(group) = from_slice::<GroupConfig>(body) {
        serde_json::from_slice::<GroupConfig>(&serde_json::to_vec(&group).unwrap()).unwrap();
    }
});
