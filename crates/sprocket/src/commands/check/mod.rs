//! `sprocket check`: what stands in the way of replacing a running Apache broker.

mod addresses;
mod broker_check;
mod clients;
mod files;
mod running;

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::ensure;
use serde::Serialize;

use super::options::Options;
use crate::output::{self, Severity, count};

#[derive(clap::Args)]
#[command(mut_arg("namesrv", |option| option.help(NAME_SERVERS)))]
pub(crate) struct Arguments {
    /// The broker's settings file. Run this on the broker's machine, as the user that Sprocket is to run as
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    options: Options,
}

const NAME_SERVERS: &str = "The name servers, separated by ; or , [default: namesrvAddr, or else $NAMESRV_ADDR]";

type Finding = output::Finding<Kind>;

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Refused,
    OtherDirectory,
    Layout,
    TopicType,
    GrpcProducer,
    User,
    RefusedAddress,
    NotChecked,
    /// As the settings or the store name it.
    #[serde(untagged)]
    Named(String),
}

#[derive(Serialize)]
struct Report {
    safe: bool,
    findings: Vec<Finding>,
}

pub(super) async fn run(Arguments { config, options }: Arguments) -> anyhow::Result<()> {
    let mut findings = Vec::new();
    if let Some((settings, gate)) = files::examine(&config, &mut findings) {
        let endpoint = options.name_servers(&settings.namesrv_addr).map(|at| options.endpoint_at(&at)).transpose()?;
        running::examine(endpoint, &settings, gate.as_ref(), &mut findings).await;
    }
    findings.sort_by_key(|finding| finding.severity);
    let number_of = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
    let (problems, unknowns) = (number_of(Severity::Problem), number_of(Severity::Unknown));

    options.print(&Report { safe: problems + unknowns == 0, findings }, |Report { safe, findings }| {
        let verdict = safe.then(|| "Found nothing in the way of the move.".to_owned());
        findings.iter().map(Finding::to_string).chain(verdict).collect::<Vec<_>>().join("\n\n")
    })?;
    ensure!(problems == 0, "the move is not safe: found {}", count(problems, "problem"));
    ensure!(unknowns == 0, "the move is not known to be safe: {} could not be checked", count(unknowns, "thing"));
    Ok(())
}

fn not_checked(what: impl ToString, cause: impl Display, remedy: &str) -> Finding {
    Severity::Unknown.of(Kind::NotChecked, what, format!("This could not be found out: {cause}."), remedy)
}

/// The first few, and how many more there are.
fn first_few(names: impl IntoIterator<Item = impl Display, IntoIter: ExactSizeIterator>) -> String {
    const SHOWN: usize = 5;
    let names = names.into_iter();
    match names.len().saturating_sub(SHOWN) {
        0 => output::list(names),
        more => format!("{} and {more} more", output::list(names.take(SHOWN))),
    }
}
