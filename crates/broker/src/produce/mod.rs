//! Everything that puts a message into the log. Start at `send`.

pub(crate) mod batch;
pub(crate) mod check_back;
pub(crate) mod deferral;
pub(crate) mod message;
pub(crate) mod recall;
pub(crate) mod reply;
pub(crate) mod retry;
pub(crate) mod schedule;
pub(crate) mod send;
pub(crate) mod send_properties;
pub(crate) mod staged;
pub(crate) mod transactions;
