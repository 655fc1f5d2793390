//! `sprocket serve`

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use anyhow::Context;
use sprocket_broker_grpc::{USUAL_PORT, UnknownTopics, front_end};
use sprocket_broker_remoting::{Advertise, Options};
use sprocket_namesrv::NameServer;
use sprocket_net::reachable;
use sprocket_protocol::bodies::SettingSource::{CommandLine, File};
use sprocket_settings::{BrokerSettings, FindingKind, FlushDiskType, ListenerAddresses, NamesrvSettings, Sources};

use crate::node::Node;
use crate::signals::StopSignal;
use crate::{access_warnings, server};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The address to listen on; 0.0.0.0 for all [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,
    /// The name server's port, which is the one that clients are given; 0 picks a free one
    #[arg(long, default_value_t = 9876)]
    port: u16,
    /// The broker's port; 0 picks a free one [default: 10911]
    #[arg(long, value_name = "PORT")]
    broker_port: Option<u16>,
    /// One more port for gRPC clients, which the broker's takes too; 0 picks a free one [default: 8081, if it is free]
    #[arg(long, value_name = "PORT")]
    grpc_port: Option<u16>,
    /// Where messages are kept [default: ./sprocket-data]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Keep messages in a temporary directory, and remove it on exit; sends do not wait for the disk
    #[arg(long, conflicts_with = "store")]
    ephemeral: bool,
    /// Create this topic unless it exists; may be repeated [default queues: 8]
    #[arg(long, value_name = "NAME[:QUEUES]", value_parser = parse_topic)]
    topic: Vec<(String, Option<u32>)>,
    /// The broker's address as clients are told it [default: the one that they reached the name server on]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<Advertise>,
    /// The name server's named listeners; the broker's are its setting `listeners`
    #[arg(long, value_name = "NAME://IP:PORT", value_parser = ListenerAddresses::to_listen_on)]
    namesrv_listeners: Option<ListenerAddresses>,
    /// A broker's settings file; the options above override it
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(super) async fn run(arguments: Arguments, mut stop: StopSignal) -> anyhow::Result<()> {
    let mut review = server::review_settings(defaults(arguments.ephemeral), arguments.config.as_deref());
    if arguments.ephemeral || arguments.store.is_some() {
        review.findings.retain(|finding| finding.kind != FindingKind::OtherDirectory);
    }
    let (mut settings, mut sources) = server::accept(review)?;
    sources.attribute(File, &mut settings, |settings| server::complete_tls(&mut settings.tls))?;
    let temporary = arguments.ephemeral.then(|| tempfile::Builder::new().prefix("sprocket-").tempdir());
    let temporary = temporary.transpose().context("cannot make a temporary directory; set TMPDIR, or use --store")?;
    sources.attribute(CommandLine, &mut settings, |settings| {
        settings.bind_address = arguments.listen.unwrap_or(settings.bind_address);
        settings.listen_port = arguments.broker_port.unwrap_or(settings.listen_port);
        settings.grpc_server_port = arguments.grpc_port.or(settings.grpc_server_port);
        if let Some(store) = temporary.as_ref().map(|directory| directory.path().into()).or(arguments.store) {
            (settings.store_path_root_dir, settings.store_path_commit_log) = (store, None);
        }
    });
    // The broker registers with its own name server alone, whose warnings cover both.
    sources.set(CommandLine, &mut settings, "namesrvAddr", "")?;
    sources.apply_kept(settings.kept_changes_file(), &mut settings)?;
    server::raise_descriptor_limit();

    let mut name_server_settings = NamesrvSettings {
        listen_port: arguments.port,
        bind_address: settings.bind_address,
        listeners: arguments.namesrv_listeners.unwrap_or(ListenerAddresses::NONE),
        kv_config_path: settings.store_path_root_dir.join("namesrv/kvConfig.json"),
        max_connections: settings.max_connections,
        ..settings.share_access_control()?
    };
    let mut name_server_sources = Sources::default();
    name_server_sources.attribute_defaults(CommandLine, &name_server_settings);
    name_server_sources.apply_kept(name_server_settings.kept_changes_file(), &mut name_server_settings)?;
    access_warnings::warn(Some(&settings), Some(&name_server_settings));
    let name_server = NameServer::start(name_server_settings, Some(name_server_sources))?;
    settings.namesrv_addr = vec![reachable(name_server.address()).to_string()];

    let usual_queues = settings.default_topic_queue_nums;
    // A server on whichever ports are free is a test's, and must not take this one from another.
    let grpc_port_if_free = (arguments.port != 0 && settings.listen_port != 0).then_some(USUAL_PORT);
    let mut options = Options::new(settings);
    (options.http2, options.grpc_port_if_free) = (Some(front_end(UnknownTopics::Create)), grpc_port_if_free);
    options.sources = sources;
    options.advertise = arguments.advertise.unwrap_or(Advertise::AsReached);
    options.topics = arguments.topic.into_iter().map(|(name, queues)| (name, queues.unwrap_or(usual_queues))).collect();
    let broker = Node::start(options, &mut stop).await?;

    broker.announce_ready(Some(&name_server));
    let stopped = broker.run(stop).await;
    name_server.stop().await;
    stopped
}

/// Private to this machine, and with every feature on.
fn defaults(is_ephemeral: bool) -> BrokerSettings {
    BrokerSettings {
        flush_disk_type: if is_ephemeral { FlushDiskType::AsyncFlush } else { FlushDiskType::SyncFlush },
        // Not the host's name, which changes with every new container while the store stays.
        broker_name: "broker-a".into(),
        bind_address: Ipv4Addr::LOCALHOST.into(),
        store_path_root_dir: "sprocket-data".into(),
        enable_property_filter: true,
        trace_topic_enable: true,
        recall_message_enable: true,
        ..BrokerSettings::default()
    }
}

fn parse_topic(text: &str) -> Result<(String, Option<u32>), String> {
    let Some((name, queues)) = text.split_once(':') else { return Ok((text.into(), None)) };
    let queues = queues.parse().ok().filter(|queues| *queues > 0).ok_or("the number of queues must be 1 or more")?;
    Ok((name.into(), Some(queues)))
}
