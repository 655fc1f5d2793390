//! `sprocket cluster`

mod status;

use super::options::Options;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the brokers, with their roles, versions and rates; this is the default
    Status,
}

pub(super) async fn run(Arguments { command, options }: Arguments) -> anyhow::Result<()> {
    match command.unwrap_or(Command::Status) {
        Command::Status => status::run(&options).await,
    }
}
