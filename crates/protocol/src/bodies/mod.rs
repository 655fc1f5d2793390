//! JSON bodies. Field names are Apache's, in alphabetical order as it writes them, and absent fields take its defaults.

mod admin;
mod clients;
mod config;
mod controller;
mod dead_letters;
mod election;
mod feature_level;
mod held;
mod membership;
mod pop;
mod registration;
mod replication;
mod routes;
mod setting_sources;
mod summaries;
mod topic_changes;
mod with_records;

pub use admin::*;
pub use clients::*;
pub use config::*;
pub use controller::*;
pub use dead_letters::*;
pub use election::*;
pub use feature_level::*;
pub use held::*;
pub use membership::*;
pub use pop::*;
pub use registration::*;
pub use replication::*;
pub use routes::*;
pub use setting_sources::*;
pub use summaries::*;
pub use topic_changes::*;
pub use with_records::*;
