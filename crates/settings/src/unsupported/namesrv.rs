//! Apache's other name server keys.

use super::{BLACK_LIST, METRICS, NETTY_AND_HOME, PROXY, UnsupportedKeys, WithoutEffect};

pub(crate) const NAMESRV: UnsupportedKeys = UnsupportedKeys {
    refused: &[],
    without_effect: &[
        WithoutEffect {
            reason: "No slave acts for a master. The controller elects one.",
            keys: "supportActingMaster=false notifyMinBrokerIdChanged=false",
        },
        WithoutEffect {
            reason: "Only `sprocket cluster transfer BROKER --force` elects from outside the in-sync set.",
            keys: "enableElectUncleanMaster=false",
        },
        WithoutEffect {
            reason: "The controller has no such option.",
            keys: "
                controllerType=DLedger mappedFileSize=1073741824 electMasterMaxRetryCount=3 isProcessReadEvent=false
                processReadEvent=false notifyBrokerRoleChanged=true scanInactiveMasterInterval=5000",
        },
        WithoutEffect {
            reason: "The controller's members are in controllerDLegerPeers, whatever controllerType says.",
            keys: "
                jRaftGroupId=jRaft-Controller jRaftServerId=localhost:9880
                jRaftInitConf=localhost:9880,localhost:9881,localhost:9882
                jRaftControllerRPCAddr=localhost:9770,localhost:9771,localhost:9772 jRaftElectionTimeoutMs=1000
                jRaftScanWaitTimeoutMs=1000 jRaftSnapshotIntervalSecs=3600",
        },
        WithoutEffect {
            reason: "The name server has no such option.",
            keys: "
                productEnvName=center clusterTest=false returnOrderTopicConfigToBroker=true enableAllTopicList=true
                enableTopicList=true needWaitForService=false waitSecondsForService=45
                deleteTopicWithBrokerRegistration=false",
        },
        WithoutEffect {
            reason: "A name server serves /metrics on httpPort.",
            keys: "metricsExporterType=DISABLE metricsPromExporterPort=5557 metricsPromExporterHost=",
        },
        BLACK_LIST,
        METRICS,
        PROXY,
    ],
    harmless: &[
        NETTY_AND_HOME,
        "configStorePath clientRequestThreadPoolNums clientRequestThreadPoolQueueCapacity defaultThreadPoolNums
        defaultThreadPoolQueueCapacity unRegisterBrokerQueueCapacity controllerThreadPoolNums
        controllerRequestThreadPoolQueueCapacity jraftConfig",
    ],
};
