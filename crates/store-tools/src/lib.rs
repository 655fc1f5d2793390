//! Work on a store as a whole, while no broker serves from it.
//!
//! | Function | Job |
//! |---|---|
//! | [`open`] | Opens a broker's store, and takes it over if Apache RocketMQ ran last |
//! | [`check_take_over`] | Lists what would stand in the way of that, while Apache still runs |
//! | [`hand_back`] | Prepares a stopped store for Apache |
//! | [`verify`], [`repair()`] | Find damage, and rebuild the store around it |
//! | [`dump`] | Shows the log's records and holes |
//! | [`with_found_sizes`] | Finds the file sizes that a store was made with |
//!
//! All of them read the log with the walker that recovery uses, each with its own policy for a bad record. They reach
//! into the store only through [`sprocket_store::internals`].

mod error;
mod handback;
mod repair;
mod takeover;

pub use error::Error;
pub use handback::{ApacheVersion, HandBackError, hand_back};
pub use repair::{
    Fault, Hole, Lost, Report, Restored, ScanItem, StageProgress, dump, repair, verify, with_found_sizes,
};
pub use takeover::{Incompatibility, check_take_over, open};
