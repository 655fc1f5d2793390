//! From an append to its verdict.

pub(crate) mod appender;
pub(crate) mod group_commit;
pub(crate) mod quiesce;
pub(crate) mod verdict;
