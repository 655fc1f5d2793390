//! The `sprocket` command. Standard output carries only a command's result; all else goes to standard error.

mod access_warnings;
mod commands;
mod logging;
mod node;
mod output;
mod server;
mod signals;
mod store;
mod terminal;
mod time;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

use crate::commands::Command;
use crate::logging::Logging;
use crate::output::{Incomplete, LeftOut};

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (commit ", env!("BUILT_FROM_COMMIT"), ")");

/// No option takes a secret, because other users can see a command line.
const SECRET_KEY_VARIABLE: &str = "SPROCKET_SECRET_KEY";
/// It is a server's setting and a command's option at once, so that commands work in a server's container.
const CLUSTER_SECRET_VARIABLE: &str = "SPROCKET_CLUSTER_SECRET_FILE";

/// A name server, broker and command line for Apache RocketMQ's protocol.
#[derive(Parser)]
#[command(name = "sprocket", version = VERSION)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: Logging,
}

fn main() -> ExitCode {
    let Arguments { command, logging } = Arguments::parse_from(arguments());
    let log = logging.start();
    let failure = run(command).err();
    log.finish(failure.as_ref());
    // Clap takes 2, for bad usage.
    failure.map_or(ExitCode::SUCCESS, |error| {
        ExitCode::from(if error.is::<Incomplete>() || error.is::<LeftOut>() { 3 } else { 1 })
    })
}

/// Beside `--enable-proxy`, Apache's `mqbroker` takes `-pc` for one option, which clap would read as `-p -c`.
fn arguments() -> impl Iterator<Item = OsString> {
    let has_proxy = std::env::args_os().any(|argument| argument == "--enable-proxy");
    std::env::args_os()
        .map(move |argument| if has_proxy && argument == "-pc" { "--proxy-config".into() } else { argument })
}

fn run(command: Command) -> anyhow::Result<()> {
    // Enough reads at once to keep a disk busy; more threads would only take memory.
    const BLOCKING_THREADS: usize = 16;
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.max_blocking_threads(BLOCKING_THREADS).thread_name("blocking");
    let runtime = builder.enable_all().build().context("cannot start")?;
    let outcome = runtime.block_on(command.run());
    // A thread may be blocked on standard input or output for good.
    runtime.shutdown_background();
    outcome
}
