//! Everything that consumers do: pulls, pops, offsets, queue locks and the sharing out of queues.

pub(crate) mod assignment;
pub(crate) mod lag;
pub(crate) mod locks;
pub(crate) mod lost_tail;
pub(crate) mod offsets;
mod permissions;
pub(crate) mod pop;
pub(crate) mod pull;
pub(crate) mod reply_limits;
pub(crate) mod reset;
