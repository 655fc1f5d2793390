//! The real binary, started, stopped and killed.

mod commands;
mod kills;
mod ledger;
#[cfg(feature = "root-tests")]
mod real_disks;
mod running;
