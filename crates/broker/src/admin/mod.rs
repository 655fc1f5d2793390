//! What `mqadmin` and the dashboard ask of a broker. `dispatch` leads from each request to its subject.

mod attributes;
mod connections;
mod dispatch;
mod groups;
mod history;
mod meters;
mod progress;
mod queues;
mod relay;
mod replicas;
mod reposition;
mod runtime;
mod topics;
pub(crate) mod unserved;
mod upkeep;

pub(crate) use connections::has_dropped;
pub(crate) use meters::{Meters, Series};
pub(crate) use queues::stored_at;
pub(crate) use reposition::follow_up_resets;
