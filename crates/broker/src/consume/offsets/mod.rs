//! How far each consumer group has read.

pub(crate) mod consumer_offsets;
pub(crate) mod pending_resets;
pub(crate) mod position;
pub(crate) mod pull_offsets;
pub(crate) mod slave_commits;
