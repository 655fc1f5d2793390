//! Accounts, request signatures and permissions. This crate knows nothing of sockets.
//!
//! A server puts each request to its [`Gate`], which finds out from the signature who is asking, and from the
//! request's declaration what they need. [`Accounts`] keeps the rules in step with their files. [`Cluster`] says who is
//! a node, and [`Networks`] which addresses are served where there are no accounts. [`TlsConfig`] names the certificates.

mod account;
mod accounts;
mod allow_list;
mod changes;
mod cluster;
mod document;
mod files;
mod gate;
mod networks;
mod refusal_log;
mod rules;
mod secret;
mod signature;
mod tls;

pub use account::{Account, Denied};
pub use accounts::Accounts;
pub use allow_list::{AllowList, BadAddress};
pub use cluster::Cluster;
pub use files::{FileError, Files};
pub use gate::{Caller, Gate, Origin};
pub use networks::{Networks, own_public_subnets};
pub use refusal_log::log_refusal;
pub use secret::Secret;
pub use signature::{Credentials, TextSignature};
pub use tls::{ClientCertificates, ClientTlsConfig, KeyFiles, ServerTlsConfig, TlsConfig, Trust};
