//! `sprocket topic`

mod change;
mod show;

use super::options::{Options, Purpose};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the topics
    List {
        /// Also the brokers' own topics, and those of groups' retries and dead letters
        #[arg(long)]
        all: bool,
    },
    /// Create a topic, with its queues spread over a cluster's masters or over chosen brokers
    Create(change::Create),
    /// Show a topic's queues, and the groups that read it
    Describe { topic: String },
    /// Change a topic's queues, permission or attributes
    Update(change::Update),
    /// Delete a topic and its messages
    Delete(change::Delete),
}

pub(super) async fn run(Arguments { command, options }: Arguments) -> anyhow::Result<()> {
    let purpose = match command {
        Command::List { .. } | Command::Describe { .. } => Purpose::Query,
        Command::Create(_) | Command::Update(_) | Command::Delete(_) => Purpose::Change,
    };
    let work = async |cluster: &_| match command {
        Command::List { all } => show::list(cluster, all, &options).await,
        Command::Create(arguments) => change::create(cluster, arguments, &options).await,
        Command::Describe { topic } => show::describe(cluster, &topic, &options).await,
        Command::Update(arguments) => change::update(cluster, arguments, &options).await,
        Command::Delete(arguments) => change::delete(cluster, arguments, &options).await,
    };
    options.on_cluster(purpose, work).await
}
