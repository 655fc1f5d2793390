//! Every request, declared once with its code, fields and reply. Fields that Sprocket has no use for are left out,
//! unless Apache's servers need them from our client.

mod admin;
mod clients;
mod config;
mod consume;
mod controller;
mod namesrv;
mod produce;
mod replication;

pub use admin::*;
pub use clients::*;
pub use config::*;
pub use consume::*;
pub use controller::*;
pub use namesrv::*;
pub use produce::*;
pub use replication::*;
