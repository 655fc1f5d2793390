//! The keys of Apache RocketMQ 4.9 to 5.5 that are no settings of Sprocket's, and what becomes of each.

mod broker;
mod namesrv;

pub(crate) use broker::BROKER;
pub(crate) use namesrv::NAMESRV;

use crate::error::{bad_value, quoted};
use crate::notation::{self, Meaning, Notation};

pub(crate) struct Foreign {
    pub(crate) refused: &'static [Refusal],
    pub(crate) without_effect: &'static [WithoutEffect],
    /// Keys that tune the JVM or Apache's inner workings, separated by blanks.
    pub(crate) harmless: &'static [&'static str],
}

/// A key that asks for safety or a layout that Sprocket does not give.
pub(crate) struct Refusal {
    pub(crate) key: &'static str,
    pub(crate) allowed: Allowed,
    /// The cause and the remedy.
    pub(crate) advice: &'static str,
}

pub(crate) enum Allowed {
    False,
    Empty,
    Word(&'static str),
}

/// Keys of one feature that Sprocket does not act on.
pub(crate) struct WithoutEffect {
    pub(crate) reason: &'static str,
    /// `key=value`, separated by blanks. That value draws no warning: it is what Sprocket does, or Apache's
    /// default for a detail of something that Sprocket does not do at all.
    pub(crate) keys: &'static str,
}

pub(crate) enum Verdict {
    AlreadySo,
    Harmless,
    NoEffect(String),
    Refused(String),
    Unreadable(String),
}

impl Foreign {
    pub(crate) fn keys(&self) -> impl Iterator<Item = &'static str> {
        let refused = self.refused.iter().map(|refusal| refusal.key);
        let without_effect = self.without_effect.iter().flat_map(WithoutEffect::pairs).map(|(key, _)| key);
        refused.chain(without_effect).chain(self.harmless_keys())
    }

    pub(crate) fn harmless_keys(&self) -> impl Iterator<Item = &'static str> {
        self.harmless.iter().flat_map(|keys| keys.split_ascii_whitespace())
    }

    /// `None` if the key is not listed.
    pub(crate) fn judge(&self, key: &str, value: &str) -> Option<Verdict> {
        if let Some(refusal) = self.refused.iter().find(|refusal| refusal.key == key) {
            return Some(refusal.judge(value));
        }
        let verdict = self.without_effect.iter().find_map(|feature| feature.judge(key, value));
        verdict.or_else(|| self.harmless_keys().any(|harmless| harmless == key).then_some(Verdict::Harmless))
    }
}

impl Refusal {
    fn judge(&self, value: &str) -> Verdict {
        let allowed = match self.allowed {
            Allowed::False => match Notation::Flag.meaning(value) {
                Some(Meaning::Plain(flag)) => Ok(flag == "false"),
                _ => Err("true or false"),
            },
            Allowed::Empty => Ok(notation::bare(value).is_empty()),
            Allowed::Word(word) => Ok(notation::bare(value).eq_ignore_ascii_case(word)),
        };
        match allowed {
            Ok(true) => Verdict::AlreadySo,
            Ok(false) => Verdict::Refused(format!("{}={} is not supported. {}", self.key, quoted(value), self.advice)),
            Err(expected) => Verdict::Unreadable(bad_value(self.key, value, expected)),
        }
    }
}

impl WithoutEffect {
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.keys.split_ascii_whitespace().map(|pair| pair.split_once('=').unwrap_or((pair, "")))
    }

    fn judge(&self, key: &str, value: &str) -> Option<Verdict> {
        let (_, quiet) = self.pairs().find(|(known, _)| *known == key)?;
        Some(if value.eq_ignore_ascii_case(quiet) {
            Verdict::AlreadySo
        } else {
            // The value stays out of the log: some of these keys hold passwords.
            Verdict::NoEffect(format!("{key} has no effect. {}", self.reason))
        })
    }
}

/// Both of Apache's servers take these.
const NETTY_AND_HOME: &str = "
    rocketmqHome
    serverWorkerThreads serverCallbackExecutorThreads serverSelectorThreads serverOnewaySemaphoreValue
    serverAsyncSemaphoreValue serverSocketSndBufSize serverSocketRcvBufSize serverSocketBacklog
    serverNettyWorkerGroupEnable serverPooledByteBufAllocatorEnable writeBufferHighWaterMark writeBufferLowWaterMark
    useEpollNativeSelector enableShutdownGracefully shutdownWaitTimeSeconds
    clientWorkerThreads clientCallbackExecutorThreads clientOnewaySemaphoreValue clientAsyncSemaphoreValue
    clientChannelMaxIdleTimeSeconds clientSocketSndBufSize clientSocketRcvBufSize clientPooledByteBufAllocatorEnable
    clientCloseSocketIfTimeout connectTimeoutMillis channelNotActiveInterval isScanAvailableNameSrv
    scanAvailableNameSrv disableCallbackExecutor disableNettyWorkerGroup maxReconnectIntervalTimeSeconds
    enableReconnectForGoAway";

const PROXY: WithoutEffect = WithoutEffect { reason: "Sprocket connects directly.", keys: "socksProxyConfig={}" };

const BLACK_LIST: WithoutEffect = WithoutEffect {
    reason: "Only a fixed list of settings can change at run time, and no path is among them.",
    keys: "configBlackList=",
};

const METRICS: WithoutEffect = WithoutEffect {
    reason: "Sprocket has no OpenTelemetry exporter. A broker always serves /metrics on httpPort.",
    keys: "
        metricsExporterType=DISABLE metricsOtelCardinalityLimit=50000 metricsGrpcExporterTarget=
        metricsGrpcExporterHeader= metricGrpcExporterTimeOutInMills=3000 metricGrpcExporterIntervalInMills=60000
        metricLoggingExporterIntervalInMills=10000 metricsPromExporterPort=5557 metricsPromExporterHost=
        metricsLabel= metricsInDelta=false metricsExportBatchSplitEnabled=true metricsExportBatchMaxDataPoints=1000
        metricsExportBatchMaxConcurrent=4 metricsExportOtelMemoryMode=IMMUTABLE_DATA",
};
