//! `sprocket cluster forget`

use sprocket_protocol::bodies::Retirement;

use super::controller::{self, Whereabouts};
use super::transfer;
use crate::commands::options::{Consent, Options};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The brokerName that the replicas share
    broker: String,
    /// Only this replica, by id or address; without this, all of them and which were in sync
    #[arg(long, value_name = "REPLICA")]
    replica: Option<String>,
    #[command(flatten)]
    whereabouts: Whereabouts,
    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn run(arguments: Arguments, options: &Options) -> anyhow::Result<()> {
    let Arguments { broker, replica, whereabouts, consent } = arguments;
    let client = whereabouts.client(options).await?;
    let group = controller::group(&client, &broker).await?;
    let replica = replica.map(|replica| transfer::replica(&group, &replica)).transpose()?;
    // A single replica that comes back merely gets a new id.
    if replica.is_none() {
        consent.ask(format_args!("forget {broker}, and which of its replicas have every message"))?;
    }
    let retirement = Retirement { group: group.name, replica };
    client.forget(&retirement).await?;
    options.print(&retirement, |_| match replica {
        Some(id) => format!("Forgot replica {id} of {broker}."),
        None => format!("Forgot {broker}."),
    })
}
