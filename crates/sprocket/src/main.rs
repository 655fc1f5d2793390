//! The `sprocket` command. Standard output carries only a command's result; all else goes to standard error.

mod commands;
mod server;
mod signals;
mod store;
mod terminal;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

use crate::commands::Command;
use crate::signals::StopSignal;

/// A name server, broker and command line for Apache RocketMQ's protocol.
#[derive(Parser)]
#[command(name = "sprocket", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let Arguments { command } = Arguments::parse();
    start_logging();
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // If standard error is gone too, the exit status is all that is left.
            let _ = writeln!(io::stderr(), "sprocket: {}", terminal::escaped(format!("{error:#}").as_bytes()));
            ExitCode::FAILURE
        }
    }
}

fn start_logging() {
    let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let format = tracing_subscriber::fmt().with_ansi(has_colour).with_target(false);
    // It would report a closed standard error on standard error, which panics.
    format.with_writer(io::stderr).log_internal_errors(false).init();
}

fn run(command: Command) -> anyhow::Result<()> {
    // Enough reads at once to keep a disk busy; more threads would only take memory.
    const BLOCKING_THREADS: usize = 16;
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(BLOCKING_THREADS).build().context("cannot start")?;
    let outcome = runtime.block_on(async { command.run(StopSignal::listen()?).await });
    // A thread may be blocked on standard input or output for good.
    runtime.shutdown_background();
    outcome
}
