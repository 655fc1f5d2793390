//! `sprocket namesrv`

use std::path::PathBuf;

use sprocket_namesrv::NameServer;
use sprocket_settings::NamesrvSettings;

use crate::signals::StopSignal;
use crate::{open_doors, server};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A settings file, as Apache's name server takes it
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(super) async fn run(Arguments { config }: Arguments, mut stop: StopSignal) -> anyhow::Result<()> {
    let mut settings = server::load_settings(NamesrvSettings::default(), config.as_deref())?;
    server::complete_tls(&mut settings.tls)?;
    open_doors::warn(None, Some(&settings))?;
    server::raise_descriptor_limit();
    let name_server = NameServer::start(settings, config)?;
    let address = name_server.address();
    match name_server.controller_address() {
        Some(controller) => server::announce_ready(&[("name server", &address), ("controller", &controller)]),
        None => server::announce_ready(&[("name server", &address)]),
    }
    stop.wait().await;
    name_server.stop().await;
    Ok(())
}
