//! From an append to its verdict.
//!
//! Each network thread has a [`writer`], which stages that thread's sends and holds their replies. All of them share one
//! [`group_commit`], which runs on whichever thread asks for it, and tells the others through their [`inbox`].

pub(crate) mod appender;
pub(crate) mod arrivals;
pub(crate) mod group_commit;
pub(crate) mod inbox;
pub(crate) mod quiesce;
pub(crate) mod verdict;
pub(crate) mod writer;
