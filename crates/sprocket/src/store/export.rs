//! `sprocket store export`: prepare a store for Apache's broker.

use std::sync::Arc;

use sprocket_store::disk::OsDisk;
use sprocket_store_tools::{self as tools, ApacheVersion};

use super::{Location, print};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The generation of Apache RocketMQ that will open the store
    #[arg(long = "for", value_name = "VERSION")]
    version: Version,
    #[command(flatten)]
    location: Location,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Version {
    #[value(name = "4.9")]
    Four,
    #[value(name = "5")]
    Five,
}

pub(super) fn run(Arguments { version, location }: &Arguments) -> anyhow::Result<()> {
    let (apache, name) = match version {
        Version::Four => (ApacheVersion::Four, "4.9"),
        Version::Five => (ApacheVersion::Five, "5.x"),
    };
    location.tell_of_kept_changes("Apache")?;
    let now = jiff::Timestamp::now().as_millisecond();
    let timers = tools::hand_back(Arc::new(OsDisk), location.store_config()?, apache, now)?;
    print(format!("{} is ready for Apache RocketMQ {name}; pending timers: {timers}", location.directory.display()))
}
