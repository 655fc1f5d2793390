//! `sprocket cluster forget`

use sprocket_protocol::bodies::Retirement;

use super::controller::{self, ControllerOptions};
use super::transfer;
use crate::commands::options::{Confirmation, Options};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The brokerName that the replicas share
    broker: String,
    /// Only this replica, by id or address; without this, all of them and which were in sync
    #[arg(long, value_name = "REPLICA")]
    replica: Option<String>,
    #[command(flatten)]
    controller_options: ControllerOptions,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub(super) async fn run(arguments: Arguments, options: &Options) -> anyhow::Result<()> {
    let Arguments { broker, replica, controller_options, confirmation } = arguments;
    let client = controller_options.client(options).await?;
    let replica_set = controller::replica_set(&client, &broker).await?;
    let replica = replica.map(|replica| transfer::replica(&replica_set, &replica)).transpose()?;
    // A single replica that comes back merely gets a new id.
    if replica.is_none() {
        confirmation.ask(format_args!("forget {broker}, and which of its replicas have every message"))?;
    }
    let retirement = Retirement { group: replica_set.name, replica };
    client.forget(&retirement).await?;
    options.print(&retirement, |_| match replica {
        Some(id) => format!("Forgot replica {id} of {broker}."),
        None => format!("Forgot {broker}."),
    })
}
