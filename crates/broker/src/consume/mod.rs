//! Everything that consumers do: pulls, offsets, queue locks and the sharing out of queues.

pub(crate) mod assignment;
pub(crate) mod lag;
pub(crate) mod locks;
pub(crate) mod lost_tail;
pub(crate) mod offsets;
pub(crate) mod pull;
pub(crate) mod reset;
