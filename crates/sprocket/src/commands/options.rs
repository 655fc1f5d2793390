//! The options that commands share when they are clients of a cluster.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde::Serialize;
use sprocket_admin::{Admin, AdminError, Cluster};
use sprocket_client::Endpoint;

use super::identity::Identity;
use crate::output::{self, Incomplete};
use crate::time;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub(super) struct Options {
    /// The name servers, separated by ; or , [default: $NAMESRV_ADDR, or else 127.0.0.1:9876]
    #[arg(short, long, global = true, value_name = "HOST:PORT")]
    namesrv: Option<String>,
    /// How long a server may take to answer
    #[arg(long, global = true, value_name = "DURATION", default_value = "10s", value_parser = time::parse_duration)]
    pub(super) timeout: Duration,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub(super) json: bool,
    #[command(flatten)]
    identity: Identity,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// It covers whichever brokers answer.
    Query,
    /// It fails unless it reaches all the brokers that it needs, so the others do not matter.
    Change,
}

impl Options {
    pub(super) fn endpoint(&self) -> anyhow::Result<Endpoint> {
        self.endpoint_at(self.name_servers(&[]).as_deref().unwrap_or("127.0.0.1:9876"))
    }

    /// In a broker's order: `-n`, then those of its settings, then the environment.
    pub(super) fn name_servers(&self, configured: &[String]) -> Option<String> {
        let configured = (!configured.is_empty()).then(|| configured.join(";"));
        self.namesrv.clone().or(configured).or_else(|| std::env::var("NAMESRV_ADDR").ok())
    }

    pub(super) fn endpoint_at(&self, name_servers: &str) -> anyhow::Result<Endpoint> {
        self.identity.apply(Endpoint::new(name_servers).timeout(self.timeout))
    }

    pub(super) fn admin(&self) -> anyhow::Result<Admin> {
        Ok(Admin::new(self.endpoint()?)?.with_cluster_secret(self.identity.cluster_secret()?))
    }

    pub(super) async fn cluster(&self) -> anyhow::Result<Cluster> {
        Ok(self.admin()?.cluster().await?)
    }

    /// Does `work`, and then names the brokers that it had to do without.
    pub(super) async fn on_cluster(
        &self,
        purpose: Purpose,
        work: impl AsyncFnOnce(&Cluster) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let cluster = self.cluster().await?;
        let outcome = work(&cluster).await;
        let (mut unavailable_masters, is_done) =
            (cluster.unavailable_masters(), purpose == Purpose::Change && outcome.is_ok());
        // Nobody can tell whether a change concerned a broker that is gone.
        unavailable_masters.retain(|master| master.is_gone || !is_done);
        unavailable_masters.iter().for_each(output::tell);
        outcome.map_err(with_remedy)?;
        ensure!(is_done || unavailable_masters.iter().all(|master| master.is_covered), Incomplete);
        Ok(())
    }

    /// Prints a command's result, as JSON or else as `for_people` lays it out.
    pub(super) fn print<T: Serialize, D: Display>(
        &self,
        result: &T,
        for_people: impl FnOnce(&T) -> D,
    ) -> anyhow::Result<()> {
        if self.json { output::print(output::json_line(result)) } else { output::print(for_people(result)) }
    }
}

pub(super) fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    let remedy = match error.downcast_ref() {
        Some(AdminError::NotFound { kind: "topic", .. }) => "`sprocket topic list` shows those that there are",
        Some(AdminError::NotFound { kind: "group", .. }) => "`sprocket group list` shows those that there are",
        Some(AdminError::NotFound { .. }) => "`sprocket cluster` shows those that there are",
        Some(AdminError::Exists { kind: "topic", .. }) => "change it with `sprocket topic update`",
        Some(AdminError::Exists { .. }) => "change it with `sprocket group update`",
        Some(AdminError::SeveralClusters { .. }) => "choose with --cluster or --broker",
        Some(AdminError::NoMaster { .. } | AdminError::Call(sprocket_client::Error::Network { .. })) => {
            "`sprocket doctor` says what is wrong with that broker"
        }
        _ => return error,
    };
    anyhow!("{error:#}; {remedy}")
}

/// Which brokers a command is about.
#[derive(clap::Args)]
pub(super) struct Scope {
    /// Only the brokers of this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only the broker of this name; may be repeated
    #[arg(long = "broker", value_name = "NAME", conflicts_with = "cluster")]
    pub(super) brokers: Vec<String>,
}

impl Scope {
    pub(super) fn chosen(&self) -> sprocket_admin::Scope {
        sprocket_admin::Scope { cluster: self.cluster.clone(), brokers: self.brokers.clone() }
    }

    /// Sorted, and each once.
    pub(super) fn broker_names(&self, cluster: &Cluster) -> anyhow::Result<Vec<String>> {
        Ok(cluster.brokers_in(&self.chosen())?)
    }
}

/// The confirmation that anything destructive needs.
#[derive(clap::Args)]
pub(super) struct Confirmation {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Confirmation {
    /// `action` completes "This would".
    pub(super) fn ask(&self, action: impl Display) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        let action = output::text(action);
        ensure!(io::stdin().is_terminal(), "this would {action}; add --yes to go ahead");
        write!(io::stderr(), "This would {action}. Go ahead? [y/N] ").context("cannot ask; add --yes to go ahead")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).context("cannot read the answer; add --yes to go ahead")?;
        ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
        Ok(())
    }
}

pub(super) fn parse_pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
