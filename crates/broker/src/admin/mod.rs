//! What `mqadmin` and the dashboard ask of a broker.

pub(crate) mod groups;
pub(crate) mod topics;
