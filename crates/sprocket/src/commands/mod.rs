//! The subcommands, one to a file or directory.

mod bench;
mod broker;
mod catalog_plan;
mod check;
mod cluster;
mod completions;
mod config;
mod consume;
mod doctor;
mod group;
mod identity;
mod manifest;
mod message;
mod namesrv;
mod options;
mod pending;
mod ready;
mod send;
mod serve;
mod topic;

use crate::signals::StopSignal;
use crate::store;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run a name server and a broker in one process
    Serve(serve::Arguments),
    /// Run a name server
    Namesrv(namesrv::Arguments),
    /// Run a broker
    Broker(broker::Arguments),
    /// Say what stands in the way of replacing a running Apache broker; changes nothing
    Check(check::Arguments),
    /// Send a message, or one for each line of standard input
    Send(send::Arguments),
    /// Print a topic's messages, one body a line, as a member of a consumer group
    Consume(consume::Arguments),
    /// List, create, describe, change or delete topics
    Topic(topic::Arguments),
    /// Show consumer groups' lag and members, move their offsets, or send their dead letters again
    Group(group::Arguments),
    /// Find messages by id, key, time or offset, and see which groups have consumed them
    Message(message::Arguments),
    /// List the messages that are due later, or cancel them
    Timer(pending::Arguments<pending::Timer>),
    /// List the undecided transactions, or decide them
    Transaction(pending::Arguments<pending::Transaction>),
    /// Show, add or drain the brokers of a cluster, or choose their masters
    Cluster(cluster::Arguments),
    /// Print the topics and groups as a YAML file
    Export(manifest::Export),
    /// Make the topics and groups as a YAML file says
    Apply(manifest::Apply),
    /// Show or change the settings of running servers
    Config(config::Arguments),
    /// Measure throughput and latency, against any RocketMQ server
    Bench(bench::Arguments),
    /// Look for the usual causes of lost routes, missing messages and growing backlogs
    Doctor(doctor::Arguments),
    /// Ask a server whether it is ready, as a container's health check does
    Ready(ready::Arguments),
    /// Verify, print or repair a store directory
    #[command(subcommand)]
    Store(store::Command),
    /// Print a script that makes a shell complete these commands
    Completions(completions::Arguments),
}

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        self.dispatch().await.map_err(identity::with_remedy)
    }

    async fn dispatch(self) -> anyhow::Result<()> {
        // A command that does not listen is simply ended by the signal.
        let stop = StopSignal::listen;
        match self {
            Self::Serve(arguments) => serve::run(arguments, stop()?).await,
            Self::Namesrv(arguments) => namesrv::run(arguments, stop()?).await,
            Self::Broker(arguments) => broker::run(arguments, stop()?).await,
            Self::Check(arguments) => check::run(arguments).await,
            Self::Send(arguments) => send::run(arguments, stop()?).await,
            Self::Consume(arguments) => consume::run(arguments, stop()?).await,
            Self::Cluster(arguments) => cluster::run(arguments).await,
            Self::Topic(arguments) => topic::run(arguments).await,
            Self::Group(arguments) => group::run(arguments).await,
            Self::Message(arguments) => message::run(arguments).await,
            Self::Timer(arguments) => pending::timer(arguments).await,
            Self::Transaction(arguments) => pending::transaction(arguments).await,
            Self::Export(arguments) => manifest::export(arguments).await,
            Self::Apply(arguments) => manifest::apply(arguments).await,
            Self::Config(arguments) => config::run(arguments).await,
            Self::Bench(arguments) => bench::run(arguments, stop()?).await,
            Self::Doctor(arguments) => doctor::run(arguments).await,
            Self::Ready(arguments) => ready::run(arguments).await,
            Self::Completions(arguments) => completions::run(&arguments),
            Self::Store(command) => store::run(command, stop()?).await,
        }
    }
}
