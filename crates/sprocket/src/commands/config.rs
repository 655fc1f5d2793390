//! `sprocket config`

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use anyhow::{Context, bail, ensure};
use futures_util::future::join_all;
use serde::Serialize;
use sprocket_admin::{AdminError, Broker, Cluster, NameServer, Settings, setting_differs};
use sprocket_protocol::bodies::{SettingSource, SettingSources};

use super::options::{Confirmation, Options, Purpose, Scope, parse_pair};
use crate::output::{self, Incomplete, Table, or_dash};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show settings, with a column for each server
    Get {
        /// Only those whose key contains one of these, in either case
        #[arg(value_name = "KEY")]
        keys: Vec<String>,
        /// Only those in which the servers differ, apart from their own names, addresses, ports and paths
        #[arg(long)]
        differences: bool,
        /// Also show where each value came from: default, file, store, environment, command-line or run-time
        #[arg(long)]
        sources: bool,
        #[command(flatten)]
        selection: ServerSelection,
    },
    /// Change settings while the servers run, and in their files or, if those are read-only, their stores
    Set {
        #[arg(value_name = "KEY=VALUE", required = true, value_parser = parse_pair)]
        changes: Vec<(String, String)>,
        #[command(flatten)]
        selection: ServerSelection,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
struct ServerSelection {
    #[command(flatten)]
    scope: Scope,
    /// The name servers, in place of the brokers
    #[arg(long, conflicts_with_all = ["cluster", "brokers"])]
    name_servers: bool,
}

impl ServerSelection {
    /// Slaves are among them, as each may have to take its master's place.
    fn servers<'a>(&self, cluster: &'a Cluster) -> anyhow::Result<Vec<Server<'a>>> {
        if self.name_servers {
            return Ok(cluster.name_servers().iter().map(Server::NameServer).collect());
        }
        let names = self.scope.broker_names(cluster)?;
        let brokers = cluster.brokers().filter(|broker| names.contains(&broker.name));
        Ok(brokers.map(|broker| Server::Broker(cluster, broker)).collect())
    }
}

enum Server<'a> {
    Broker(&'a Cluster, &'a Broker),
    NameServer(&'a NameServer),
}

impl Server<'_> {
    async fn settings(&self) -> Result<Settings, AdminError> {
        match self {
            Self::Broker(cluster, broker) => cluster.settings(broker).await,
            Self::NameServer(server) => server.settings().await,
        }
    }

    async fn sources(&self) -> Result<Option<SettingSources>, AdminError> {
        match self {
            Self::Broker(cluster, broker) => cluster.setting_sources(broker).await,
            Self::NameServer(server) => server.setting_sources().await,
        }
    }

    async fn values(&self, with_sources: bool) -> Result<Column, AdminError> {
        let (settings, sources) =
            (self.settings().await?, if with_sources { Some(self.sources().await?) } else { None });
        Ok(Column { settings, sources })
    }

    async fn change(&self, changes: &Settings) -> Result<(), AdminError> {
        match self {
            Self::Broker(cluster, broker) => cluster.change_settings(broker, changes).await,
            Self::NameServer(server) => server.change_settings(changes).await,
        }
    }
}

impl Display for Server<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broker(_, broker) => broker.fmt(f),
            Self::NameServer(server) => server.address().fmt(f),
        }
    }
}

pub(super) async fn run(Arguments { command, options }: Arguments) -> anyhow::Result<()> {
    let (Command::Get { selection, .. } | Command::Set { selection, .. }) = &command;
    // With servers that are named, it does not matter that others are down.
    let are_named = selection.name_servers || !selection.scope.brokers.is_empty();
    let work = async |cluster: &Cluster| match command {
        Command::Get { keys, differences, sources, selection } => {
            get(&selection.servers(cluster)?, &keys, differences, sources, &options).await
        }
        Command::Set { changes, selection, confirmation } => {
            set(&selection.servers(cluster)?, &changes.into_iter().collect(), &confirmation, &options).await
        }
    };
    options.on_cluster(if are_named { Purpose::Change } else { Purpose::Query }, work).await
}

struct Column {
    settings: Settings,
    /// `None` unless they were asked for, and `Some(None)` if the server cannot tell.
    sources: Option<Option<SettingSources>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Cell {
    Value(String),
    WithSource { value: String, source: Option<SettingSource> },
}

impl Column {
    fn cells(self, keys: &BTreeSet<String>) -> BTreeMap<String, Cell> {
        let cell = |key: &str, value| match &self.sources {
            None => Cell::Value(value),
            Some(sources) => Cell::WithSource { value, source: sources.as_ref().map(|sources| sources.of(key)) },
        };
        let shown = self.settings.iter().filter(|(key, _)| keys.contains(*key));
        shown.map(|(key, value)| (key.clone(), cell(key, value.clone()))).collect()
    }
}

impl Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(value) => value.fmt(f),
            Self::WithSource { value, source: Some(source) } => format!("{value} ({source})").trim_start().fmt(f),
            Self::WithSource { value, source: None } => format!("{value} (unknown)").trim_start().fmt(f),
        }
    }
}

async fn get(
    servers: &[Server<'_>],
    key_filters: &[String],
    differences: bool,
    with_sources: bool,
    options: &Options,
) -> anyhow::Result<()> {
    let mut columns = BTreeMap::new();
    for (server, settings) in
        servers.iter().zip(join_all(servers.iter().map(|server| server.values(with_sources))).await)
    {
        match settings {
            Ok(column) => _ = columns.insert(server.to_string(), column),
            Err(error) => output::tell(format_args!("{server} is left out: {error}")),
        }
    }
    ensure!(!columns.is_empty(), "no server answers; `sprocket doctor` says what is wrong");
    let matches = |key: &str| {
        key_filters.is_empty() || key_filters.iter().any(|filter| key.to_lowercase().contains(&filter.to_lowercase()))
    };
    let settings = columns.values().map(|column| &column.settings);
    let mut keys: BTreeSet<_> = settings.clone().flat_map(Settings::keys).filter(|key| matches(key)).cloned().collect();
    ensure!(!keys.is_empty(), "no setting's key contains {}; leave it out to see them all", output::list(key_filters));
    keys.retain(|key| !differences || setting_differs(key, settings.clone()));
    let columns: BTreeMap<_, _> = columns.into_iter().map(|(server, column)| (server, column.cells(&keys))).collect();

    let table = |columns: &BTreeMap<String, BTreeMap<String, Cell>>| {
        let mut table = Table::new(&Vec::from_iter(["KEY"].into_iter().chain(columns.keys().map(String::as_str))));
        for key in &keys {
            let values: Vec<_> = columns.values().map(|cells| or_dash(cells.get(key))).collect();
            table.row(&Vec::from_iter([key].into_iter().chain(&values).map(|cell| cell as &dyn Display)));
        }
        table
    };
    if options.json || !keys.is_empty() {
        options.print(&columns, table)?;
    }
    ensure!(columns.len() == servers.len(), Incomplete);
    Ok(())
}

#[derive(Serialize)]
struct Change<'a> {
    server: String,
    key: &'a str,
    from: String,
    to: Option<String>,
}

/// For a change that has not simply gone into the settings file.
fn caveat(source: SettingSource) -> Option<&'static str> {
    match source {
        SettingSource::Store => Some(
            "is kept in the store, as no settings file can be written. It wins over the file until that key is edited there",
        ),
        SettingSource::RunTime | SettingSource::Environment | SettingSource::CommandLine => {
            Some("will be set again by a variable or an option at the next start, so change that too")
        }
        SettingSource::Default | SettingSource::File => None,
    }
}

async fn set(
    servers: &[Server<'_>],
    changes: &Settings,
    confirmation: &Confirmation,
    options: &Options,
) -> anyhow::Result<()> {
    let mut before = Vec::new();
    for server in servers {
        let settings = server.settings().await.with_context(|| format!("nothing was changed, because of {server}"))?;
        // Apache would answer with success, and do nothing.
        if let Some(key) = changes.keys().find(|key| !settings.contains_key(*key)) {
            let nearest = output::nearest(key, settings.keys().map(String::as_str));
            let remedy =
                nearest.map_or_else(|| "`sprocket config get` lists them".into(), |near| format!("is it {near}?"));
            bail!("{server} has no setting {key:?}, so nothing was changed; {remedy}");
        }
        before.push(settings);
    }
    let shown = output::list(changes.iter().map(|(key, value)| format!("{key}={value}")));
    confirmation.ask(format_args!("set {shown} on {}", output::list(servers)))?;

    let (mut made, mut caveats) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (done, (server, before)) in servers.iter().zip(before).enumerate() {
        server.change(changes).await.with_context(|| match done {
            0 => format!("cannot change {server}"),
            _ => format!("changed {}, but cannot change {server}", output::list(&servers[..done])),
        })?;
        let mut after = server.settings().await?;
        let change = |key| Change { server: server.to_string(), key, from: before[key].clone(), to: after.remove(key) };
        made.extend(changes.keys().map(String::as_str).map(change));
        let sources = server.sources().await?.unwrap_or_default();
        for (key, caveat) in changes.keys().filter_map(|key| Some((key, caveat(sources.of(key))?))) {
            caveats.entry((key, caveat)).or_default().push(server);
        }
    }
    for ((key, caveat), servers) in caveats {
        output::tell(format_args!("on {}, {key} {caveat}", output::list(servers)));
    }
    options.print(&made, |made| {
        let mut table = Table::new(&["SERVER", "KEY", "FROM", "TO"]);
        made.iter().for_each(|Change { server, key, from, to }| table.row(&[server, key, from, &or_dash(to.as_ref())]));
        table
    })
}
