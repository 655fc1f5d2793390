//! Topics and consumer groups. Readers take the store's immutable catalog, and changes are records in the log.

pub(crate) mod attributes;
pub(crate) mod groups;
pub(crate) mod route_changes;
pub(crate) mod topics;
