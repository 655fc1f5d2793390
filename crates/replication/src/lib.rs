//! Keeping the replicas of a set byte for byte the same, and saying when a record is safe.
//!
//! A [`Replica`] has two sides. Its owner asks it whether a send may be taken and whether one may be acknowledged.
//! And [`Replica::run`], one future that spawns nothing, does all the talking through [`Net`], [`Host`] and
//! [`Controller`], so that a simulation can run it on a made-up network and clock.
//!
//! To follow a connection, read `slave` and `master` for the two ends of the handshake, `handshake` for what they
//! settle, and then `ship` and `receive`. `election` swaps the ends as the controller says, and `in_sync` has the
//! rules by which an elected master commits. `repair` fetches damaged records from other replicas, in any role.

mod config;
mod election;
mod environment;
mod error;
mod feature_level;
mod frame_reader;
mod handshake;
mod identity;
mod in_sync;
mod listener;
mod master;
mod readiness;
mod receive;
mod repair;
mod replica;
mod replica_state;
mod ship;
mod slave;
mod stream;
mod unclean_start;

pub use config::{Config, Election, Mode, StreamSettings};
pub use environment::{Controller, Host, Master, Net, Wire, write_copied};
pub use error::Fatal;
pub use feature_level::FeatureLevelStatus;
pub use handshake::refuse_slave;
pub use repair::StartupRepair;
pub use replica::{Replica, Verdict, WriteRejection};
pub use replica_state::{Link, Role, SlaveStatus, Status};
pub use stream::{GREETING, OFFER_OF_PROOF};
