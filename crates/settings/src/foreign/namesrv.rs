//! Apache's other name server keys.

use super::{Allowed, BLACK_LIST, Foreign, METRICS, NETTY_AND_HOME, PROXY, Refusal, TLS, WithoutEffect};

pub(crate) const NAMESRV: Foreign = Foreign {
    refused: &[
        Refusal {
            key: "enableControllerInNamesrv",
            allowed: Allowed::False,
            advice: "Sprocket has no controller. Run Apache's controller as its own process, then remove this line.",
        },
        TLS,
    ],
    without_effect: &[
        WithoutEffect {
            reason: "Sprocket has no controller, and no slave acts for a master.",
            keys: "
                supportActingMaster=false notifyMinBrokerIdChanged=false controllerType=DLedger controllerDLegerGroup=
                controllerDLegerPeers= controllerDLegerSelfId= controllerStorePath= mappedFileSize=1073741824
                electMasterMaxRetryCount=3 enableElectUncleanMaster=false isProcessReadEvent=false
                processReadEvent=false notifyBrokerRoleChanged=true scanInactiveMasterInterval=5000",
        },
        WithoutEffect {
            reason: "The name server has no such option.",
            keys: "
                productEnvName=center clusterTest=false returnOrderTopicConfigToBroker=true enableAllTopicList=true
                enableTopicList=true needWaitForService=false waitSecondsForService=45
                deleteTopicWithBrokerRegistration=false",
        },
        BLACK_LIST,
        METRICS,
        PROXY,
    ],
    harmless: &[
        NETTY_AND_HOME,
        "configStorePath clientRequestThreadPoolNums clientRequestThreadPoolQueueCapacity defaultThreadPoolNums
        defaultThreadPoolQueueCapacity unRegisterBrokerQueueCapacity controllerThreadPoolNums
        controllerRequestThreadPoolQueueCapacity",
    ],
};
