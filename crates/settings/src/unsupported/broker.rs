//! Apache's other broker keys.

use super::{Allowed, BLACK_LIST, METRICS, NETTY_AND_HOME, PROXY, RefusedKey, UnsupportedKeys, WithoutEffect};

pub(crate) const BROKER: UnsupportedKeys = UnsupportedKeys {
    refused: REFUSED,
    without_effect: WITHOUT_EFFECT,
    harmless: &[NETTY_AND_HOME, BOOKKEEPING, THREADS_AND_QUEUES, MEMORY_AND_LOCKS, HOUSEKEEPING],
};

const NO_DLEDGER: &str = "Sprocket has no DLedger. \
    Keep this broker on Apache RocketMQ, or use enableControllerMode in its place and start with an empty store.";
const NO_ROCKSDB: &str = "Sprocket cannot read RocksDB. \
    Keep this broker on Apache RocketMQ, or remove this line and start with an empty store.";
const NO_LIGHT_QUEUES: &str = "Sprocket has no light message queues or lite topics. \
    Keep this broker on Apache RocketMQ, or remove this line if no client uses them.";
const NO_ROCKSDB_TIMERS: &str = "Sprocket cannot read timers in RocksDB, nor tell which of them were delivered. \
    Run Apache with timerRocksDBStopScan=true until those timers are delivered, and then remove both lines.";
const NO_ROCKSDB_TRANSACTIONS: &str = "Sprocket cannot read open transactions in RocksDB. \
    Run Apache with transWriteOriginTransHalfEnable=true until they are decided, and then remove both lines.";
const NO_ROCKSDB_INDEX: &str = "Sprocket cannot read a key index in RocksDB. \
    Remove this line, and Sprocket builds its index from the log.";
const NO_ROCKSDB_POP: &str = "Sprocket cannot read which popped messages are unacknowledged. \
    Stop the POP consumers, run `mqadmin exportPopRecord` under Apache, and remove this line.";
const NO_PLUG_INS: &str = "Sprocket has no store plug-ins, and cannot read what tiered storage has taken off the disk. \
    Remove this line once no consumer needs those messages, and set fileReservedTime to cover what the tier kept.";

const REFUSED: &[RefusedKey] = &[
    RefusedKey { key: "enableDLegerCommitLog", allowed: Allowed::False, advice: NO_DLEDGER },
    RefusedKey { key: "storeType", allowed: Allowed::Word("default"), advice: NO_ROCKSDB },
    RefusedKey { key: "configManagerVersion", allowed: Allowed::Word("v1"), advice: NO_ROCKSDB },
    RefusedKey { key: "enableLmq", allowed: Allowed::False, advice: NO_LIGHT_QUEUES },
    RefusedKey { key: "enableMultiDispatch", allowed: Allowed::False, advice: NO_LIGHT_QUEUES },
    RefusedKey { key: "timerRocksDBEnable", allowed: Allowed::False, advice: NO_ROCKSDB_TIMERS },
    RefusedKey { key: "transRocksDBEnable", allowed: Allowed::False, advice: NO_ROCKSDB_TRANSACTIONS },
    RefusedKey { key: "indexRocksDBEnable", allowed: Allowed::False, advice: NO_ROCKSDB_INDEX },
    RefusedKey { key: "popConsumerKVServiceEnable", allowed: Allowed::False, advice: NO_ROCKSDB_POP },
    RefusedKey { key: "messageStorePlugIn", allowed: Allowed::Empty, advice: NO_PLUG_INS },
];

const WITHOUT_EFFECT: &[WithoutEffect] = &[
    WithoutEffect {
        reason: "Apache ignores this spelling too. It is mappedFileSize..., and a store that exists keeps its sizes.",
        keys: "mapedFileSizeCommitLog= mapedFileSizeConsumeQueue=",
    },
    WithoutEffect {
        reason: "Sprocket's replication has no such option, and no slave acts for a master.",
        keys: "
            duplicationEnable=false haFlowControlEnable=false maxHaTransferByteInSecond=104857600
            enableAutoInSyncReplicas=false asyncLearner=false
            syncMasterFlushOffsetWhenStartup=false syncFromLastFile=false maxChecksumRange=1073741824
            maxSlaveResendLength=268435456 enableSlaveActingMaster=false enableRemoteEscape=false skipPreOnline=false
            lockInStrictMode=false forwardTimeout=3000 compatibleWithOldNameSrv=true brokerHeartbeatInterval=1000
            brokerNotActiveTimeoutMillis=10000 sendHeartbeatTimeoutMillis=1000 syncBrokerMemberGroupPeriod=1000",
    },
    WithoutEffect {
        reason: "Sprocket has no DLedger, and its controller has no such option.",
        keys: "
            dLegerGroup= dLegerPeers= dLegerSelfId= preferredLeaderId= enableBatchPush=false isEnableBatchPush=false
            storePathDLedgerCommitLog= storePathEpochFile= storePathBrokerIdentity=
            syncBrokerMetadataPeriod=5000 checkSyncStateSetPeriod=5000
            syncControllerMetadataPeriod=10000 controllerHeartBeatTimeoutMills=10000
            brokerElectionPriority=2147483647",
    },
    WithoutEffect {
        reason: "Accounts come from aclFile alone, and nodes prove clusterSecret.",
        keys: "
            configName= clusterName= authConfigPath= authenticationProvider= authenticationMetadataProvider=
            authenticationStrategy= authenticationWhitelist= authorizationProvider= authorizationMetadataProvider=
            authorizationStrategy= authorizationWhitelist= initAuthenticationUser=
            innerClientAuthenticationCredentials= migrateAuthFromV1Enabled=false",
    },
    WithoutEffect {
        reason: "Sprocket keeps POP's leases in its log, and needs no revive or retry topics.",
        keys: "
            popPollingMapSize=100000 popFromRetryProbabilityForPriority=0 reviveQueueNum=8 reviveInterval=1000
            reviveMaxSlow=3 reviveScanTime=10000 reviveAckWaitMs=180000 enableSkipLongAwaitingAck=false
            enablePopLog=false enablePopBufferMerge=false popCkStayBufferTime=10000 popCkStayBufferTimeOut=3000
            popCkMaxBufferSize=200000 popCkOffsetMaxQueueSize=20000 enablePopBatchAck=false
            popLongPollingForceNotifyInterval=800 enableNotifyBeforePopCalculateLag=true
            enableNotifyAfterPopOrderLockRelease=true initPopOffsetByCheckMsgInMem=true
            retrieveMessageFromPopRetryTopicV1=true enableRetryTopicV2=false popFromRetryProbability=20
            popConsumerFSServiceInit=true popConsumerKVServiceLog=false popConsumerKVServiceInit=false
            popReviveMaxReturnSizePerRead=16384 popReviveMaxAttemptTimes=16
            popResponseReturnActualRetryTopic=false
            skipWhenCKRePutReachMaxTimes=false appendAckAsync=false appendCkAsync=false
            loadBalancePollNameServerInterval=30000 popPollingMapExpireTimeSeconds=600 popReviveConcurrency=32
            popReviveSkipIfGroupAbsent=true useSeparateRetryQueue=false useMessageFilterForNotification=true
            maxMessageFilterNumForNotification=64 popOrderLockTimerTickMs=100 popOrderLockTimerTicksPerWheel=512",
    },
    WithoutEffect {
        reason: "Sprocket has no lite topics.",
        keys: "
            liteEventCheckInterval=10000 liteTtlCheckInterval=120000 minLiteTTl=900000 enableLitePopLog=false
            liteSubscriptionCheckInterval=120000 liteSubscriptionCheckTimeoutMills=180000 enableLmqQuota=false
            maxLiteSubscriptionCount=100000 maxClientEventCount=100 liteEventCapacityCacheTtlMs=5000
            liteEventFullDispatchDelayTime=10000 liteEventFullDispatchDelayTimeForWildcardGroup=10000
            liteLagLatencyCollectEnable=false liteLagLatencyMetricsEnable=false liteLagCountMetricsEnable=false
            liteLagLatencyTopK=50",
    },
    WithoutEffect {
        reason: "Only messageIndexEnable turns the key index off.",
        keys: "indexFileWriteEnable=true indexFileReadEnable=true",
    },
    WithoutEffect {
        reason: "Sprocket goes by namesrvAddr and controllerAddr alone, and always uses every address of a name.",
        keys: "
            fetchNamesrvAddrByAddressServer=false fetchNameSrvAddrByDnsLookup=false fetchNamesrvAddrInterval=10000
            updateNameServerAddrPeriod=120000 rmqAddressServerDomain= rmqAddressServerSubGroup=
            fetchControllerAddrByDnsLookup=false",
    },
    WithoutEffect {
        reason: "Sprocket has no store plug-ins, tiered storage, compaction or RocksDB.",
        keys: "
            tieredStorageLevel=DISABLE tieredStoreFilePath= tieredStoreFileReservedTime=72
            tieredBackendServiceProvider= tieredMetadataServiceProvider= objectStoreEndpoint= objectStoreBucket=
            objectStoreAccessKey= objectStoreSecretKey= readOnlyCommitLogStorePaths= enableCompaction=false
            rocksdbCQDoubleWriteEnable=false rocksdbCQSelectiveDoubleWriteEnable=false
            combineCQLoadingCQTypes=default;defaultRocksDB combineCQPreferCQType=default
            combineAssignOffsetCQType=default combineCQUseRocksdbForLmq=false useSeparateStorePathForRocksdbCQ=false
            useSingleRocksDBForAllConfigs=false persistConsumerOffsetIncrementally=false
            transWriteOriginTransHalfEnable=true timerRocksDBStopScan=false",
    },
    WithoutEffect {
        reason: "Sprocket tests a selector against each message as it is pulled.",
        keys: "
            enableCalcFilterBitMap=false enableConsumeQueueExt=false expectConsumerNumUseFilter=32
            maxErrorRateOfBloomFilter=20 filterDataCleanTimeSpan=86400000 filterSupportRetry=false filterServerNums=0
            bitMapLengthConsumeQueueExt=64 mappedFileSizeConsumeQueueExt=50331648 maxFilterMessageSize=16000",
    },
    WithoutEffect {
        reason: "Sprocket does not throttle consumers that are far behind.",
        keys: "
            maxTransferCountOnMessageInDisk=8 maxTransferBytesOnMessageInDisk=65536
            disableConsumeIfConsumerReadSlowly=false consumerFallbehindThreshold=17179869184
            coldDataFlowControlEnable=false coldDataScanEnable=false coldCtrStrategyEnable=false
            usePIDColdCtrStrategy=true cgColdReadThreshold=3145728 globalColdReadThreshold=104857600
            enableNetWorkFlowControl=false",
    },
    WithoutEffect {
        reason: "Sends are refused when free space is below 5% of the volume or 1 GiB, whichever is less.",
        keys: "diskSpaceWarningLevelRatio= logicalDiskSpaceCleanForciblyThreshold=0.8 replicasPerDiskPartition=1",
    },
    WithoutEffect {
        reason: "Sprocket's timer has no such option.",
        keys: "
            timerStopEnqueue=false timerStopDequeue=false timerInterceptDelayLevel=false timerSkipUnknownError=false
            timerEnableRetryUntilSuccess=false timerCongestNumEachSlot=2147483647 timerRollWindowSlot=172800
            timerRecallToTimeWheelEnable=true timerRecallToTimelineEnable=true",
    },
    WithoutEffect {
        reason: "The broker has no such option.",
        keys: "
            startAcceptSendRequestTimeStamp=0 disappearTimeAfterStart=-1 rejectPullConsumerEnable=false
            litePullMessageEnable=true useStaticSubscription=false useServerSideResetOffset=true
            enableBroadcastOffsetStore=true broadcastOffsetExpireSecond=120 broadcastOffsetExpireMaxSecond=300
            subscriptionExpiredTimeout=600000 realTimeNotifyConsumerChange=true validateSystemTopicWhenUpdateTopic=true
            enableMixedMessageType=false clearRetryTopicWhenDeleteTopic=true allowRecallWhenBrokerNotWriteable=true
            enableRegisterProducer=true enableCreateSysGroup=true checkCRCOnRecover=true forceVerifyPropCRC=false
            messageIndexSafe=false defaultQueryMaxNum=32 maxTopicLength=127 autoMessageVersionOnTopicLen=true
            enableCleanExpiredOffset=false pullBatchMaxMessageCount=160 readUnCommitted=false maxDelayTime=40
            maxLmqConsumeQueueNum=20000 brokerConfigPaths= isBrokerContainer=false isInBrokerContainer=false
            inBrokerContainer=false serverLoadBalancerEnable=true",
    },
    BLACK_LIST,
    METRICS,
    PROXY,
];

const BOOKKEEPING: &str = "totalReplicas brokerConfigPath cleanOfflineBrokerInterval";

const THREADS_AND_QUEUES: &str = "
    sendMessageThreadPoolNums putMessageFutureThreadPoolNums pullMessageThreadPoolNums litePullMessageThreadPoolNums
    ackMessageThreadPoolNums processReplyMessageThreadPoolNums queryMessageThreadPoolNums adminBrokerThreadPoolNums
    clientManageThreadPoolNums consumerManageThreadPoolNums loadBalanceProcessorThreadPoolNums heartbeatThreadPoolNums
    recoverThreadPoolNums endTransactionThreadPoolNums batchDispatchRequestThreadPoolNums compactionThreadNum
    timerGetMessageThreadNum timerPutMessageThreadNum dispatchCqThreads
    sendThreadPoolQueueCapacity putThreadPoolQueueCapacity pullThreadPoolQueueCapacity litePullThreadPoolQueueCapacity
    ackThreadPoolQueueCapacity replyThreadPoolQueueCapacity queryThreadPoolQueueCapacity
    clientManagerThreadPoolQueueCapacity consumerManagerThreadPoolQueueCapacity heartbeatThreadPoolQueueCapacity
    endTransactionPoolQueueCapacity adminBrokerThreadPoolQueueCapacity loadBalanceThreadPoolQueueCapacity
    brokerFastFailureEnable waitTimeMillsInSendQueue waitTimeMillsInPullQueue waitTimeMillsInLitePullQueue
    waitTimeMillsInHeartbeatQueue waitTimeMillsInTransactionQueue waitTimeMillsInAckQueue
    waitTimeMillsInAdminBrokerQueue osPageCacheBusyTimeOutMills putMessageTimeout maxAsyncPutMessageRequests
    asyncSendEnable enableAsyncReput recoverConcurrently enableBuildConsumeQueueConcurrently dispatchFromSenderThread
    wakeCommitWhenPutMessage wakeFlushWhenPutMessage enableFastChannelEventProcess timerEnableDisruptor highSpeedMode
    enableScheduleAsyncDeliver scheduleAsyncDeliverMaxPendingLimit scheduleAsyncDeliverMaxResendNum2Blocked
    timerReputServiceCorePoolSize timerReputServiceMaxPoolSize timerReputServiceQueueCapacity
    transactionCheckRocksdbCoreThreads transactionCheckRocksdbMaxThreads transactionCheckRocksdbQueueCapacity";

const MEMORY_AND_LOCKS: &str = "
    transientStorePoolEnable transientStorePoolSize fastFailIfNoBufferInStorePool transferMsgByHeap
    warmMapedFileEnable timerWarmEnable flushLeastPagesWhenWarmMapedFile flushCommitLogLeastPages
    flushConsumeQueueLeastPages commitCommitLogLeastPages commitIntervalCommitLog commitCommitLogThoroughInterval
    flushCommitLogThoroughInterval flushConsumeQueueThoroughInterval flushIntervalConsumeQueue
    useReentrantLockWhenPutMessage useABSLock spinLockCollisionRetreatOptimalDegree topicQueueLockNum debugLockEnable
    mappedFileSwapEnable commitLogForceSwapMapInterval commitLogSwapMapInterval commitLogSwapMapReserveFileNum
    logicQueueForceSwapMapInterval logicQueueSwapMapInterval logicQueueSwapMapReserveFileNum cleanSwapedMapInterval
    destroyMapedFileIntervalForcibly redeleteHangedFileInterval putMsgIndexHightWater dispatchCqCacheNum
    searchBcqByCacheEnable putConsumeQueueDataByFileChannel dataReadAheadEnable accessMessageInMemoryHotRatio
    userCacheMaxNum userCacheExpiredSecond userCacheRefreshSecond aclCacheMaxNum aclCacheExpiredSecond
    aclCacheRefreshSecond statefulAuthenticationCacheMaxNum statefulAuthenticationCacheExpiredSecond
    statefulAuthorizationCacheMaxNum statefulAuthorizationCacheExpiredSecond
    writeWithoutMmap sharedByteBufferNum maxCheckMessageReuseBufferSize correctMinOffsetMadviseEnable
    enableRunningFlagsInFlush popRocksdbBlockCacheSize popRocksdbWriteBufferSize";

const HOUSEKEEPING: &str = "
    timerPrecisionMs timerFlushIntervalMs timerEnableCheckMetrics timerCheckMetricsWhen timerMetricSmallThreshold
    timerProgressLogIntervalMs timerColdDataCheckIntervalMs mappedFileSizeTimerLog mapperFileSizeBatchConsumeQueue
    flushDelayOffsetInterval flushConsumerOffsetHistoryInterval consumerOffsetUpdateVersionStep
    delayOffsetUpdateVersionStep transactionMetricFlushInterval transactionOpMsgMaxSize transactionOpBatchInterval
    deleteCommitLogFilesInterval deleteConsumeQueueFilesInterval deleteFileBatchMax maxBatchDeleteFilesNum
    maxRecoveryCommitlogFiles recheckReputOffsetFromCq travelCqFileNumWhenGetMessage
    correctLogicMinOffsetSleepInterval correctLogicMinOffsetForceInterval
    compressedRegister forceRegister enableSingleTopicRegister enableSplitRegistration splitRegistrationSize
    commercialEnable commercialBaseCount commercialSizePerMsg commercialTimerCount commercialTransCount
    commercialBigCount accountStatsEnable accountStatsPrintZeroValues maxStatsIdleTimeInMinutes enableDetailStat
    autoDeleteUnusedStats enableScheduleMessageStats enableLmqStats diskFallRecorded estimateAccumulation
    maxConsumeQueueScan sampleCountThreshold sampleSteps isolateLogEnable printChannelGroups printChannelGroupsMinNum
    compactionMappedFileSize compactionCqMappedFileSize compactionScheduleInternal maxOffsetMapSize
    cleanRocksDBDirtyCQIntervalMin statRocksDBCQIntervalSec memTableFlushIntervalMs realTimePersistRocksDBConfig
    enableRocksDBLog rocksdbCompressionType bottomMostCompressionTypeForConsumeQueueStore rocksdbFlushWalFrequency
    rocksdbWalFileRollingThreshold rocksdbMaxSizeAmplificationPercent iteratorWhenUseRocksdbConsumeQueue
    combineCQEnableCheckSelf combineCQMaxExtraSearchCommitLogFiles maxRocksDBIndexQueryDays timerRocksDBPrecisionMs
    timerRocksDBRollMaxTps timerRocksDBTimeExpiredMaxTps timerRocksDBRollIntervalHours timerRocksDBRollRangeHours
    timerWheelSnapshotFlush timerWheelSnapshotIntervalMs appendTopicForTimerDeleteKey commitLogRecoverMaxNum
    checkCommitLogOffsetOnRecover enableAcceleratedRecovery enableLogConsumeQueueRepeatedlyBuildWhenRecover
    batchDeleteTopicMaxRate batchDeleteSubscriptionGroupMaxRate enableSplitMetadata splitMetadataSize
    enableRemotingMetrics enableMessageStoreMetrics enablePopMetrics enableConnectionMetrics enableTransactionMetrics
    enableStatsMetrics enableRequestMetrics enableLagAndDlqMetrics";
