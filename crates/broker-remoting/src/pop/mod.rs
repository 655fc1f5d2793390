//! POP: the requests in the broker's terms, and their results in Apache's.

mod reply;
mod requests;

pub(crate) use requests::{ack, ack_batch, change_invisible_time, count_waiting, notice, peek, pop};
