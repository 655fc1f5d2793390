//! Every request, declared once with its code, fields, reply and the permission that it needs. Fields that Sprocket
//! has no use for are left out, unless Apache's servers need them from our client.

mod accounts;
mod admin;
mod apache;
mod clients;
mod config;
mod consume;
mod controller;
mod namesrv;
mod produce;
mod replication;

pub use accounts::*;
pub use admin::*;
pub use apache::*;
pub use clients::*;
pub use config::*;
pub use consume::*;
pub use controller::*;
pub use namesrv::*;
pub use produce::*;
pub use replication::*;

/// `None` if no request has this code.
pub fn needs(code: i32) -> Option<crate::Needs> {
    produce::declared_needs(code)
        .or_else(|| consume::declared_needs(code))
        .or_else(|| clients::declared_needs(code))
        .or_else(|| namesrv::declared_needs(code))
        .or_else(|| config::declared_needs(code))
        .or_else(|| admin::declared_needs(code))
        .or_else(|| accounts::declared_needs(code))
        .or_else(|| replication::declared_needs(code))
        .or_else(|| controller::declared_needs(code))
}
