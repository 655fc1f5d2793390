//! `sprocket broker`

use std::path::PathBuf;

use anyhow::ensure;
use sprocket_broker_remoting::Options;
use sprocket_settings::{BrokerSettings, Settings, variable_for};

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
    /// Print every setting, and exit
    #[arg(short, long, alias = "printConfigItem")]
    print: bool,
    /// Print the important settings, and exit
    #[arg(short = 'm', long, alias = "printImportantConfig")]
    print_important: bool,
    #[arg(long, hide = true)]
    enable_proxy: bool,
    /// Ignored, as by Apache; settings go in the file or the environment
    #[arg(value_name = "KEY=VALUE", value_parser = parse_pair)]
    ignored: Vec<(String, String)>,
}

pub(super) async fn run(arguments: Arguments, mut stop: StopSignal) -> anyhow::Result<()> {
    let Arguments { config, namesrv, print, print_important, enable_proxy, ignored } = arguments;
    ensure!(!enable_proxy, "Sprocket has no gRPC proxy; leave out --enable-proxy, if no client uses gRPC");
    let only_prints = print || print_important;
    let mut settings = match only_prints {
        true => server::read_settings(BrokerSettings::default(), config.as_deref())?,
        false => server::accept(server::review_settings(BrokerSettings::default(), config.as_deref()))?,
    };
    server::complete_tls(&mut settings.tls)?;
    let from_environment = || std::env::var("NAMESRV_ADDR").ok().filter(|_| settings.namesrv_addr.is_empty());
    if let Some(addresses) = namesrv.or_else(from_environment) {
        settings.set("namesrvAddr", &addresses)?;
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
    options.settings_file = config;
    let broker = Node::start(options, &mut stop).await?;
    server::announce_ready(&[("broker", &broker.address()), ("console", &broker.console())]);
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
