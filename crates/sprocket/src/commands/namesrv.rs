//! `sprocket namesrv`

use std::fmt::Display;
use std::path::PathBuf;

use sprocket_console::NameServerPort;
use sprocket_namesrv::NameServer;
use sprocket_protocol::bodies::SettingSource;
use sprocket_settings::{NamesrvSettings, Settings};

use crate::signals::StopSignal;
use crate::{access_warnings, output, server};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A settings file, as Apache's name server takes it
    #[arg(short, long, alias = "configFile", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Ignored, as by Apache; the address is bindAddress and listenPort
    #[arg(short, long, alias = "namesrvAddr", value_name = "HOST:PORT")]
    namesrv: Option<String>,
    /// Print every setting, and exit
    #[arg(short, long, alias = "printConfigItem")]
    print: bool,
}

pub(super) async fn run(Arguments { config, namesrv, print }: Arguments, mut stop: StopSignal) -> anyhow::Result<()> {
    let (mut settings, mut sources) = match print {
        true => server::read_settings(NamesrvSettings::default(), config.as_deref())?,
        false => server::accept(server::review_settings(NamesrvSettings::default(), config.as_deref()))?,
    };
    sources.attribute(SettingSource::File, &mut settings, |settings| server::complete_tls(&mut settings.tls))?;
    server::apply_kept(&mut sources, settings.kept_changes_file(), &mut settings, print)?;
    if print {
        return output::print(settings.to_properties().trim_end());
    }
    if namesrv.is_some() {
        tracing::warn!(
            "-n is ignored, as by Apache's name server; to listen elsewhere, set bindAddress and listenPort"
        );
    }
    access_warnings::warn(None, Some(&settings));
    server::raise_descriptor_limit();
    let name_server = NameServer::start(settings.clone(), Some(sources))?;
    let http = settings
        .http_port
        .map(|port| NameServerPort::start(&settings, port, name_server.start_monitor()))
        .transpose()?;
    let (address, controller) = (name_server.address(), name_server.controller_address());
    let url = http.as_ref().map(NameServerPort::url);
    let mut servers = vec![("name server", &address as &dyn Display)];
    servers.extend(controller.as_ref().map(|controller| ("controller", controller as _)));
    servers.extend(url.as_ref().map(|url| ("monitoring", url as _)));
    server::announce_ready(&servers, &[("name server's", name_server.listeners())]);
    let failure = stop.or(name_server.failure()).await;
    drop(http);
    name_server.stop().await;
    failure.map_or(Ok(()), |failure| Err(failure.into()))
}
