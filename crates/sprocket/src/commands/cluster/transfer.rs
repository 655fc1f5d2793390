//! `sprocket cluster transfer`

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use sprocket_controller::Client;
use sprocket_protocol::bodies::{ReplicaId, ReplicaSetStatus, Transfer};

use super::controller::{self, ControllerOptions};
use crate::commands::options::{Confirmation, Options};

/// Long enough for a master that does not resign to be deposed, across a change of the controller's leader.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The brokerName that the replicas share
    broker: String,
    /// The replica that is to be master, by id or address; without this, the one with the longest log
    #[arg(long, value_name = "REPLICA")]
    to: Option<String>,
    /// When every in-sync replica is gone, elect another and lose what it lacks
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    controller_options: ControllerOptions,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub(super) async fn run(arguments: Arguments, options: &Options) -> anyhow::Result<()> {
    let Arguments { broker, to, force, controller_options, confirmation } = arguments;
    let client = controller_options.client(options).await?;
    let before = controller::replica_set(&client, &broker).await?;
    let mut to = to.map(|to| replica(&before, &to)).transpose()?;
    if force {
        let running = before.replicas.iter().filter(|replica| replica.is_alive && !replica.is_leaving);
        let longest = running.filter(|replica| Some(replica.id) != before.master).max_by_key(|replica| replica.log);
        let chosen = to.or(longest.map(|replica| replica.id)).context("no other replica is running; start one")?;
        confirmation.ask(format_args!(
            "make replica {chosen} the master of {broker}, and lose for good every message that it lacks"
        ))?;
        to = Some(chosen);
    }
    client.transfer(&Transfer { group: before.name.clone(), epoch: before.epoch, to, is_forced: force }).await?;
    let after = outcome(&client, &before).await?;
    options.print(&after, |after| controller::replica_table(std::slice::from_ref(after)))?;
    let is_as_asked = after.master != before.master && to.is_none_or(|to| after.master == Some(to));
    ensure!(is_as_asked, "the chosen replica dropped out, and another was elected; try again when it is in sync");
    Ok(())
}

/// `wanted` is an id or an address.
pub(super) fn replica(replica_set: &ReplicaSetStatus, wanted: &str) -> anyhow::Result<ReplicaId> {
    // Of stores that have had one address, the last is the one that is there.
    let found =
        replica_set.replicas.iter().rfind(|replica| wanted.parse() == Ok(replica.id) || replica.address == wanted);
    let unknown = || format!("{} has no replica {wanted:?}; `sprocket cluster status` lists them", replica_set.name);
    found.map(|replica| replica.id).with_context(unknown)
}

async fn outcome(client: &Client, before: &ReplicaSetStatus) -> anyhow::Result<ReplicaSetStatus> {
    let deadline = Instant::now() + TRANSFER_TIMEOUT;
    while Instant::now() < deadline {
        match controller::replica_set(client, &before.name).await {
            Ok(replica_set) if replica_set.epoch > before.epoch => return Ok(replica_set),
            Ok(ReplicaSetStatus { successor: None, .. }) => {
                bail!("the transfer was called off, as the successor dropped out; try again when it is in sync")
            }
            _ => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
    bail!("the transfer has begun but not ended; `sprocket cluster status` shows how it stands")
}
