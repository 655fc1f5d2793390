//! `sprocket broker`

use std::path::PathBuf;

use sprocket_broker_grpc::{USUAL_PORT, UnknownTopics, front_end};
use sprocket_broker_remoting::{Advertise, Options};
use sprocket_protocol::bodies::SettingSource::{CommandLine, Environment, File};
use sprocket_settings::{BrokerSettings, ProxyFile, Settings, variable_for};

use super::options::parse_pair;
use crate::node::Node;
use crate::signals::StopSignal;
use crate::{access_warnings, output, server};

/// Those of Sprocket's settings that Apache marks as important.
const IMPORTANT: &str = "
    accessMessageInMemoryMaxRatio aclEnable allAckInSyncStateSet autoCreateSubscriptionGroup autoCreateTopicEnable
    brokerClusterName brokerIP1 brokerId brokerName brokerRole cleanFileForciblyEnable deleteWhen fileReservedTime
    flushCommitLogTimed flushDiskType flushIntervalCommitLog haMasterAddress inSyncReplicas listenPort
    maxTransferBytesOnMessageInMemory maxTransferCountOnMessageInMemory messageIndexEnable minInSyncReplicas
    msgTraceTopicName namesrvAddr rejectTransactionMessage storePathCommitLog storePathRootDir traceTopicEnable
    transactionCheckInterval transactionCheckMax transactionTimeOut";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A settings file, as Apache's broker takes it
    #[arg(short, long, alias = "configFile", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The name servers, separated by ; or , [default: namesrvAddr, or else $NAMESRV_ADDR]
    #[arg(short, long, alias = "namesrvAddr", value_name = "HOST:PORT")]
    namesrv: Option<String>,
    /// The broker's address as clients are told it, where a port is forwarded to it [default: brokerIP1 and listenPort]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<Advertise>,
    /// Print every setting, and exit
    #[arg(short, long, alias = "printConfigItem")]
    print: bool,
    /// Print the important settings, and exit
    #[arg(short = 'm', long, alias = "printImportantConfig")]
    print_important: bool,
    /// Listen for gRPC clients on 8081 too, and read rmq-proxy.json; the broker's own port takes them in any case
    #[arg(long)]
    enable_proxy: bool,
    /// The settings of Apache's proxy; also -pc [default: conf/rmq-proxy.json under $RMQ_PROXY_HOME or $ROCKETMQ_HOME]
    #[arg(long, alias = "proxyConfigPath", value_name = "FILE", requires = "enable_proxy")]
    proxy_config: Option<PathBuf>,
    /// Ignored, as by Apache; settings go in the file or the environment
    #[arg(value_name = "KEY=VALUE", value_parser = parse_pair)]
    ignored: Vec<(String, String)>,
}

pub(super) async fn run(arguments: Arguments, mut stop: StopSignal) -> anyhow::Result<()> {
    let Arguments { config, namesrv, advertise, print, print_important, enable_proxy, proxy_config, ignored } =
        arguments;
    let proxy_config = proxy_config.or_else(ProxyFile::usual_path).filter(|_| enable_proxy);
    let mut proxy_file = proxy_config.as_deref().map(ProxyFile::read).transpose()?;
    let defaults = proxy_file.as_mut().map(ProxyFile::defaults).transpose()?.unwrap_or_default();
    let only_prints = print || print_important;
    let (mut settings, mut sources) = match only_prints {
        true => server::read_settings(defaults.clone(), config.as_deref())?,
        false => server::accept(server::review_settings(defaults.clone(), config.as_deref()))?,
    };
    sources.attribute_defaults(File, &defaults);
    sources.attribute(File, &mut settings, |settings| server::complete_tls(&mut settings.tls))?;
    if let Some(addresses) = namesrv {
        sources.set(CommandLine, &mut settings, "namesrvAddr", &addresses)?;
    }
    server::apply_kept(&mut sources, settings.kept_changes_file(), &mut settings, only_prints)?;
    if let Some(addresses) = std::env::var("NAMESRV_ADDR").ok().filter(|_| settings.namesrv_addr.is_empty()) {
        sources.set(Environment, &mut settings, "namesrvAddr", &addresses)?;
    }
    if let Some(file) = proxy_file {
        let warnings = sources.attribute(File, &mut settings, |settings| file.complete(settings))?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    if enable_proxy && settings.grpc_server_port.is_none() {
        sources.set(CommandLine, &mut settings, "grpcServerPort", &USUAL_PORT.to_string())?;
    }
    ignored.iter().for_each(|(key, value)| warn_unless_so(&settings, key, value));
    if only_prints {
        let is_important = |line: &str| IMPORTANT.split_whitespace().any(|key| line.split('=').next() == Some(key));
        let all = settings.to_properties();
        let shown: Vec<_> = all.lines().filter(|line| print || is_important(line)).collect();
        return output::print(shown.join("\n"));
    }
    access_warnings::warn(Some(&settings), None);
    server::raise_descriptor_limit();
    let mut options = Options::new(settings);
    (options.sources, options.http2) = (sources, Some(front_end(UnknownTopics::Refuse)));
    options.advertise = advertise.unwrap_or_default();
    let broker = Node::start(options, &mut stop).await?;
    broker.announce_ready(None);
    broker.run(stop).await
}

/// Obeying such an argument would make a script that Apache ran mean something else.
fn warn_unless_so(settings: &BrokerSettings, key: &str, value: &str) {
    let mut obeyed = settings.clone();
    if obeyed.set(key, value).is_err() || obeyed != *settings {
        let variable = variable_for(key);
        tracing::warn!("{key} on the command line is ignored, as by Apache; put it in the file, or set {variable}");
    }
}
