//! A view of a running broker, for its metrics and its console. Nothing here changes the broker.
//!
//! The locks that the network thread needs are held only to copy out one topic's or group's figures, or a list of
//! names. Calls that read messages wait for the disk, so they belong on a thread that may block.

mod counters;
mod dead_letters;
mod groups;
mod inspector;
mod messages;
mod topics;
mod trace;

pub use counters::{Counts, Flow, Pending, Pulse, Storage, Subject};
pub use groups::{Conflict, Connection, GroupSummary, Member, Membership};
pub use inspector::{About, FrontEndStatus, Inspector, NameServer};
pub use messages::{Found, Window};
pub use sprocket_replication::{Link, Role, SlaveStatus, Status as Replication};
pub use sprocket_store::StoredRecord;
pub use topics::{QueueSummary, TopicSummary};
pub use trace::{Fate, Happening, History, Step, origin_of};

pub use crate::consume::lag::Backlog;
pub use crate::stats::histogram::{Histogram, Latencies, Sizes};
pub use crate::stats::traffic::{Event, MessageKind};
