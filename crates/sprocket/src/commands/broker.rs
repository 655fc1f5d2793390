//! `sprocket broker`

use std::path::PathBuf;

use sprocket_broker::Options;
use sprocket_settings::{BrokerSettings, Settings};

use crate::node::Node;
use crate::signals::StopSignal;
use crate::{open_doors, server};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A settings file, as Apache's broker takes it
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The name servers, separated by ; or , [default: namesrvAddr, or else $NAMESRV_ADDR]
    #[arg(short, long, value_name = "HOST:PORT")]
    namesrv: Option<String>,
}

pub(super) async fn run(Arguments { config, namesrv }: Arguments, stop: StopSignal) -> anyhow::Result<()> {
    let mut settings = server::load_settings(BrokerSettings::default(), config.as_deref())?;
    server::complete_tls(&mut settings.tls)?;
    let from_environment = || std::env::var("NAMESRV_ADDR").ok().filter(|_| settings.namesrv_addr.is_empty());
    if let Some(addresses) = namesrv.or_else(from_environment) {
        settings.set("namesrvAddr", &addresses)?;
    }
    open_doors::warn(Some(&settings), None)?;
    server::raise_descriptor_limit();
    let mut options = Options::new(settings);
    options.settings_file = config;
    let broker = Node::start(options).await?;
    server::announce_ready(&[("broker", &broker.address()), ("console", &broker.console())]);
    broker.run(stop).await
}
