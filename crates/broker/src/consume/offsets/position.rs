use std::collections::BTreeMap;

use sprocket_protocol::{Name, QueueOffset};

/// Group, topic and queue.
pub(crate) type Position = (Name, Name, u32);

/// One group's offsets in one topic, by queue.
pub type QueueOffsets = BTreeMap<u32, QueueOffset>;
