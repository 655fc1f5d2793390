//! `sprocket cluster controller`, and the options with which other commands reach the controller.

use anyhow::Context;
use sprocket_admin::reported_lag;
use sprocket_controller::Client;
use sprocket_protocol::bodies::{ControllerStatus, MemberStatus, ReplicaSetStatus, ReplicaStatus};

use crate::commands::options::{Confirmation, Options};
use crate::output::{self, Table, or_dash};

#[derive(clap::Args)]
pub(super) struct ControllerOptions {
    /// The controller's members, as in controllerAddr; without this, the name servers are asked
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ';')]
    controller: Vec<String>,
}

impl ControllerOptions {
    pub(super) async fn client(&self, options: &Options) -> anyhow::Result<Client> {
        let remedy = "none of these name servers runs a controller; name one that does, or use --controller";
        self.find(options).await?.context(remedy)
    }

    pub(super) async fn find(&self, options: &Options) -> anyhow::Result<Option<Client>> {
        if !self.controller.is_empty() {
            return Ok(Some(options.admin()?.controller_at(&self.controller)));
        }
        Ok(options.cluster().await?.controller().await)
    }
}

pub(super) async fn replica_set(client: &Client, name: &str) -> anyhow::Result<ReplicaSetStatus> {
    let groups = client.status().await?.groups;
    let known = output::list(groups.iter().map(|replica_set| &replica_set.name));
    let replica_set = groups.into_iter().find(|replica_set| *replica_set.name == *name);
    replica_set.with_context(|| format!("the controller has no broker {name:?}; it knows {known}"))
}

pub(super) async fn show(controller_options: ControllerOptions, options: &Options) -> anyhow::Result<()> {
    options.print(&controller_options.client(options).await?.status().await?, tables)
}

#[derive(clap::Args)]
pub(super) struct Removal {
    /// Its controllerDLegerSelfId
    member: String,
    #[command(flatten)]
    controller_options: ControllerOptions,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub(super) async fn remove_member(removal: Removal, options: &Options) -> anyhow::Result<()> {
    let Removal { member, controller_options, confirmation } = removal;
    let client = controller_options.client(options).await?;
    confirmation.ask(format_args!("take {member} out of the controller"))?;
    client.remove_member(&member).await?;
    options.print(&client.status().await?.members, |members| member_table(members))
}

pub(super) fn tables(ControllerStatus { members, groups }: &ControllerStatus) -> String {
    let waiting = groups.iter().filter_map(|replica_set| Some((&replica_set.name, replica_set.waits_for.as_ref()?)));
    let waiting: String =
        waiting.map(|(name, cause)| format!("\n\n{name} has no master, and waits for {cause}")).collect();
    format!("{}\n\n{}{waiting}", replica_table(groups), member_table(members))
}

pub(super) fn replica_table(groups: &[ReplicaSetStatus]) -> Table {
    let mut table = Table::new(&["BROKER", ">REPLICA", "ROLE", ">EPOCH", "IN SYNC", "STATE", ">LAG", "ADDRESS"]);
    for replica_set in groups {
        for replica in &replica_set.replicas {
            let role = match Some(replica.id) {
                id if id == replica_set.master => "master",
                id if id == replica_set.successor => "successor",
                _ if replica_set.master.is_some() => "slave",
                _ => "waiting",
            };
            let in_sync = match replica {
                ReplicaStatus { is_suspect: true, .. } => "suspect",
                ReplicaStatus { is_in_sync: true, .. } => "yes",
                _ => "no",
            };
            let state = match replica {
                ReplicaStatus { is_alive: false, .. } => "silent",
                ReplicaStatus { is_leaving: true, .. } => "leaving",
                _ => "up",
            };
            let lag = or_dash(reported_lag(replica_set, replica));
            table.row(&[
                &replica_set.name,
                &replica.id,
                &role,
                &replica_set.epoch,
                &in_sync,
                &state,
                &lag,
                &replica.address,
            ]);
        }
    }
    table
}

fn member_table(members: &[MemberStatus]) -> Table {
    let mut table = Table::new(&["CONTROLLER", "ROLE", "STATE", "ADDRESS"]);
    for member in members {
        let role = match member {
            MemberStatus { is_leader: true, .. } => "leader",
            MemberStatus { is_voter: true, .. } => "follower",
            _ => "joining",
        };
        table.row(&[&member.name, &role, &if member.is_alive { "up" } else { "silent" }, &member.address]);
    }
    table
}
