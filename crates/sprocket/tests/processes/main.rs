//! The real binary, started, stopped and killed.

mod cli;
mod commands;
mod documented;
mod kills;
mod ledger;
#[cfg(feature = "root-tests")]
mod real_disks;
mod running;
mod supervision;
