//! `sprocket store`: work on a store directory, without a broker.

mod dump;
mod export;
mod report;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sprocket_broker::store_config;
use sprocket_settings::{BrokerSettings, Sources};
use sprocket_store::disk::OsDisk;
use sprocket_store::{Store, StoreConfig};
use sprocket_store_tools::{self as tools, StageProgress};

use crate::output::{self, print};
use crate::server;
use crate::signals::StopSignal;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Read a whole store, and name what is damaged; changes nothing
    Verify(Arguments),
    /// Print the records of the commit log; changes nothing
    Dump(dump::Arguments),
    /// Set damaged bytes aside, rebuild queues and indexes, and say what is missing
    Repair(Arguments),
    /// Prepare a cleanly stopped store for Apache RocketMQ, or say what it would lose
    Export(export::Arguments),
    /// Prepare a store for the earlier Sprocket release, while its feature level is still 1
    Downgrade(Location),
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    location: Location,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct Location {
    /// The store directory, which the broker's settings call storePathRootDir
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The broker's settings file, for a commit log that is elsewhere or delay levels of its own
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Location {
    /// The settings that the store was made with. Its own files have the last word on their sizes.
    fn store_config(&self) -> anyhow::Result<StoreConfig> {
        let (settings, _) = server::read_settings(BrokerSettings::default(), self.config.as_deref())?;
        // A log inside the store goes along with it, or work on a copy would reach into the original.
        let place_log = |log: PathBuf| match log.strip_prefix(&settings.store_path_root_dir) {
            Ok(within) => self.directory.join(within),
            Err(_) => log,
        };
        let log_directory = settings.store_path_commit_log.clone().map(place_log);
        let config = StoreConfig { root: self.directory.clone(), log_directory, ..store_config(&settings) };
        Ok(tools::with_found_sizes(Arc::new(OsDisk), config)?)
    }

    /// Another broker would go back to its settings file, whose retention may be shorter.
    fn tell_of_kept_changes(&self, reader: &str) -> anyhow::Result<()> {
        let settings = BrokerSettings { store_path_root_dir: self.directory.clone(), ..BrokerSettings::default() };
        let kept = Sources::kept_at(settings.kept_changes_file())?;
        if !kept.is_empty() {
            let kept = output::list(kept);
            output::tell(format_args!("{reader} ignores the changes kept in the store; put them in its file: {kept}"));
        }
        Ok(())
    }
}

pub(crate) async fn run(command: Command, mut stop: StopSignal) -> anyhow::Result<()> {
    let is_repair = matches!(command, Command::Repair(_));
    let work = tokio::task::spawn_blocking(move || match command {
        Command::Verify(arguments) => verify(&arguments),
        Command::Dump(arguments) => dump::run(&arguments),
        Command::Repair(arguments) => repair(&arguments),
        Command::Export(arguments) => export::run(&arguments),
        Command::Downgrade(location) => downgrade(&location),
    });
    match stop.or(work).await {
        Some(outcome) => outcome?,
        None if is_repair => bail!("interrupted; run the same command again to finish the repair"),
        None => bail!("interrupted"),
    }
}

fn verify(Arguments { location, json }: &Arguments) -> anyhow::Result<()> {
    let config = location.store_config()?;
    let found = with_progress(|progress| tools::verify(Arc::new(OsDisk), &config, progress))?;
    print(if *json { report::json(&found)? } else { report::of_verify(&found) })?;
    ensure!(found.is_sound(), "{} is damaged; see `sprocket store repair --help`", location.directory.display());
    Ok(())
}

fn repair(Arguments { location, json }: &Arguments) -> anyhow::Result<()> {
    let (config, now) = (location.store_config()?, jiff::Timestamp::now().as_millisecond());
    let found = with_progress(|progress| tools::repair(Arc::new(OsDisk), &config, now, progress))?;
    print(if *json { report::json(&found)? } else { report::of_repair(&found) })
}

fn downgrade(location: &Location) -> anyhow::Result<()> {
    location.tell_of_kept_changes("the earlier release")?;
    Store::downgrade(Arc::new(OsDisk), location.store_config()?, jiff::Timestamp::now().as_millisecond())?;
    print(format!(
        "{} is ready for the earlier release, which will derive its queues again",
        location.directory.display()
    ))
}

/// Shows how far `work` has got on standard error, if that is a terminal.
fn with_progress<T>(work: impl FnOnce(&dyn Fn(StageProgress)) -> T) -> T {
    let style = |template| ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    work(&|StageProgress { stage, done, total }| {
        if bar.message() != stage {
            let measured = "{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left";
            bar.set_style(style(if total > 0 { measured } else { "{msg} {spinner} {elapsed}" }));
            bar.reset();
            bar.set_message(stage);
            bar.enable_steady_tick(std::time::Duration::from_millis(200));
        }
        bar.set_length(total);
        bar.set_position(done);
    })
}
