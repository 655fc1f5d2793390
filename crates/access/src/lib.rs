//! Accounts, request signatures and permissions. This crate knows nothing of sockets.
//!
//! A server puts each request to its [`Gate`], which finds out from the signature who is asking, and from the
//! request's declaration what they need. [`Accounts`] keeps the rules in step with their files.

mod account;
mod accounts;
mod allow_list;
mod changes;
mod cluster;
mod document;
mod files;
mod gate;
mod rules;
mod secret;
mod signature;

pub use account::Account;
pub use accounts::Accounts;
pub use allow_list::{AllowList, BadAddress};
pub use cluster::Cluster;
pub use files::{FileError, Files, replace_file};
pub use gate::{Caller, Gate, Origin};
pub use secret::Secret;
pub use signature::Credentials;
