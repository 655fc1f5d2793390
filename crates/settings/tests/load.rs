//! Reading settings files.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sprocket_settings::FindingKind::*;
use sprocket_settings::{BrokerSettings, Finding, FlushDiskType, Hours, NamesrvSettings, Review, Settings};

const CLEAN: &str = "# orders\nbrokerName=broker-a\nfileReservedTime=48\nflushDiskType=ASYNC_FLUSH\ntraceOn=false\n";

fn review(bytes: &[u8]) -> Review<BrokerSettings> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("broker.conf");
    std::fs::write(&path, bytes).unwrap();
    let start = BrokerSettings { store_path_root_dir: directory.path().join("store"), ..Default::default() };
    let mut review = start.review(Some(&path), &[]);
    review.settings.store_path_root_dir = BrokerSettings::default().store_path_root_dir;
    review
}

/// The settings and the warnings, or else the first thing that stops start-up.
fn load_bytes(bytes: &[u8]) -> Result<(BrokerSettings, Vec<String>), String> {
    let Review { settings, findings, .. } = review(bytes);
    if let Some(stop) = findings.iter().find(|finding| finding.kind.stops_start_up()) {
        return Err(stop.to_string());
    }
    Ok((settings, findings.iter().filter(|finding| finding.kind == Warning).map(ToString::to_string).collect()))
}

fn with_warnings(text: &str) -> (BrokerSettings, Vec<String>) {
    let mut settings = BrokerSettings::default();
    let warnings = settings.load_text(text).unwrap();
    (settings, warnings.iter().map(ToString::to_string).collect())
}

fn quietly(text: &str) -> BrokerSettings {
    let (settings, warnings) = with_warnings(text);
    assert_eq!(warnings, [""; 0], "{text}");
    settings
}

fn error(text: &str) -> String {
    BrokerSettings::default().load_text(text).expect_err(text).to_string()
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let expected = BrokerSettings {
        broker_name: "broker-a".into(),
        file_reserved_time: Duration::from_hours(48),
        flush_disk_type: FlushDiskType::AsyncFlush,
        trace_on: false,
        ..BrokerSettings::default()
    };
    let texts = [
        CLEAN.to_owned(),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace("# orders\n", "\u{feff}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', " \t\n\n  "),
        CLEAN.replace('\n', "\u{a0}\n\u{3000}"),
        CLEAN.replace('=', " = "),
        CLEAN.replace('=', ": "),
        CLEAN.replace('=', "\t"),
        CLEAN.replace('=', "=\\\r\n    "),
        CLEAN.replace('#', "!"),
        CLEAN.replace("broker-a", "\\u0062roker\\-a"),
        CLEAN.replace("ASYNC_FLUSH", "async_flush").replace("false", "FALSE"),
        format!("<!--\n  Licensed to the ASF; see\n\n  http://www.apache.org/licenses/LICENSE-2.0\n  -->\n{CLEAN}"),
    ];
    let marked = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let encoded = [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        // A GBK comment whose last byte is a backslash.
        [b"# \xb6\xa9\xb5\xa5\xd5\x5c\n", &CLEAN.as_bytes()[9..]].concat(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain(encoded) {
        assert_eq!(load_bytes(&bytes), Ok((expected.clone(), vec![])), "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_bad_value_names_its_file_line_key_value_and_what_is_expected() {
    let message = load_bytes(b"# hours\r\n\r\nfileReservedTime=two days\r\n").unwrap_err();
    let expected = "broker.conf, line 3: fileReservedTime is \"two days\", but must be a whole number of hours \
        from 0 to 2147483647";
    assert!(message.ends_with(expected), "{message}");
}

#[test]
fn what_has_one_meaning_is_read_so() {
    for (written, plain) in [
        ("diskMaxUsedSpaceRatio=75%", ""),
        ("diskMaxUsedSpaceRatio=88 %", "diskMaxUsedSpaceRatio=88"),
        ("fileReservedTime=120 # hours", "fileReservedTime=120"),
        ("fileReservedTime=7d", "fileReservedTime=168"),
        ("mappedFileSizeCommitLog=1GB", ""),
        ("mappedFileSizeCommitLog=512 MiB", "mappedFileSizeCommitLog=536870912"),
        ("maxMessageSize=1024 * 1024 * 8", "maxMessageSize=8388608"),
        ("maxMessageSize=65,536", "maxMessageSize=65536"),
        ("syncFlushTimeout=2s", "syncFlushTimeout=2000"),
        ("brokerId=", ""),
        ("flushDiskType=", ""),
        ("listenPort=\"10921\";", "listenPort=10921"),
        ("brokerRole='SYNC_MASTER' // waits", "brokerRole=SYNC_MASTER"),
        ("aclEnable=yes", "aclEnable=true"),
        ("traceOn=0", "traceOn=false"),
        ("namesrvAddr=a:1;b:2 #both", "namesrvAddr=a:1;b:2"),
        ("enableLmq=false # unused", ""),
    ] {
        assert_eq!(quietly(written), quietly(plain), "{written}");
    }
    let gbk_comment = load_bytes(b"fileReservedTime=96 #\xd0\xa1\xca\xb1").unwrap();
    assert_eq!(gbk_comment, (quietly("fileReservedTime=96"), vec![]));
}

#[test]
fn a_line_that_apache_passed_over_may_not_delete_what_it_kept() {
    for (line, apache, sprocket) in [
        ("fileReservedTime=48 # hours", "72", "48"),
        ("fileReservedTime=2d", "72", "48"),
        ("diskMaxUsedSpaceRatio=60%", "75", "60"),
        ("cleanFileForciblyEnable=yes", "false", "true"),
        ("deleteWhen=04 # at night", "", "04"),
        ("diskSpaceCleanForciblyRatio=70%\ncleanFileForciblyEnable=true", "85", "70"),
    ] {
        let found = review(line.as_bytes()).findings.remove(0);
        let values = (found.apache.as_deref(), found.sprocket.as_deref());
        assert_eq!((found.kind, values), (DeletesSooner, (Some(apache), Some(sprocket))), "{line}");
    }
}

#[test]
fn a_review_finds_all_that_is_wrong_or_differs_from_apache_and_applies_the_rest() {
    let text = "\u{feff}listenPort=10921\ntraceOn=maybe\nenableLmq=true\ncolour=red\nslaveReadEnable=true \n\
        flushDiskType=sync_flush\nbrokerName=a \nbrokerPermission=9\nmaxConnections=5 \nenabledAppendPropCRC=true";
    let Review { settings, findings, .. } = review(text.as_bytes());
    let found: Vec<_> = findings
        .iter()
        .map(|Finding { line, kind, key, apache, .. }| (*line, *kind, key.as_deref().unwrap(), apache.as_deref()))
        .collect();
    assert_eq!(
        found,
        [
            (Some(1), ReadDifferently, "listenPort", Some("10911")),
            (Some(2), BadLine, "traceOn", None),
            (Some(3), Refused, "enableLmq", None),
            (Some(4), Warning, "colour", None),
            (Some(5), ReadDifferently, "slaveReadEnable", Some("false")),
            (Some(6), ReadDifferently, "flushDiskType", Some("ASYNC_FLUSH")),
            (Some(8), BadLine, "brokerPermission", None),
            (None, OtherDefault, "cleanFileForciblyEnable", Some("true")),
            (None, OtherDefault, "timerMaxDelaySec", Some("259200")),
        ]
    );
    assert_eq!((settings.listen_port, &*settings.broker_name, settings.max_connections), (10921, "a", 5));
}

#[test]
fn values_outside_a_settings_range_are_errors() {
    let too_many_levels = format!("messageDelayLevel={}", "1s ".repeat(65));
    let long_name = format!("brokerName={}", "b".repeat(128));
    for line in [
        "listenPort=65536",
        "listenPort=10,91",
        "traceOn=maybe",
        "aclEnable=",
        "brokerName=a # ours",
        "fileReservedTime=90min",
        "maxMessageSize=1.024",
        "brokerId=master",
        "flushDiskType=SYNC",
        "brokerPermission=8",
        "mappedFileSizeCommitLog=4095",
        "mappedFileSizeCommitLog=2147483648",
        "mappedFileSizeConsumeQueue=2147483647",
        "flushIntervalCommitLog=0",
        "fileReservedTime=-1",
        "deleteWhen=24",
        "diskMaxUsedSpaceRatio=0.75",
        "maxCommitLogSize=1.5G",
        "maxCommitLogSize=99999999999T",
        "messageDelayLevel=",
        "messageDelayLevel=1s 5",
        &too_many_levels,
        &long_name,
        "brokerName=..",
        "brokerClusterName=a/b",
        "msgTraceTopicName=a.b",
        "regionId=a\\u0001b",
        "brokerIP1=10.0.0.256",
        "brokerIP1=10.0.0.1:10911",
        "bindAddress=localhost",
        "namesrvAddr=10.0.0.1",
        "namesrvAddr=a:9876 b:9876",
        "storePathRootDir=",
        "storePathRootDir=D:\\rocketmq",
        "storePathCommitLog=/disk1/log,/disk2/log",
    ] {
        let key = line.split('=').next().unwrap();
        assert!(error(line).starts_with(&format!("line 1: {key} is \"")), "{}", error(line));
    }
}

#[test]
fn values_are_read_in_their_units() {
    let addresses = quietly("namesrvAddr=10.0.0.1:9876, ns-2.example:9877;[::1]:9878;").namesrv_addr;
    assert_eq!(addresses, ["10.0.0.1:9876", "ns-2.example:9877", "[::1]:9878"]);
    let levels = quietly("messageDelayLevel=90s  2m 3h 1d").message_delay_level;
    assert_eq!(levels, [90, 120, 10_800, 86_400].map(Duration::from_secs));
    let hours = quietly("deleteWhen=04;23; 0").delete_when;
    assert_eq!((0..=u8::MAX).filter(|&hour| hours.contains(hour)).collect::<Vec<_>>(), [0, 4, 23]);
    assert_eq!(quietly("deleteWhen=").delete_when, Hours::default());
    assert_eq!(quietly("maxCommitLogSize=20g").max_commit_log_size, Some(20 << 30));
    assert_eq!(quietly("maxCommitLogSize=0").max_commit_log_size, None);
    assert_eq!(quietly("maxCommitLogSize=").max_commit_log_size, None);
    assert_eq!(quietly("mappedFileSizeConsumeQueue=300001").mapped_file_size_consume_queue, 300_020);
    assert_eq!(quietly("timerMaxDelaySec=60").timer_max_delay_sec, Duration::from_secs(60));
    assert_eq!(quietly("syncFlushTimeout=60").sync_flush_timeout, Duration::from_millis(60));
    assert_eq!(quietly("storePathRootDir=/数据/\\ud83d\\ude80").store_path_root_dir.to_str(), Some("/数据/🚀"));
}

#[test]
fn text_that_cannot_be_decoded_is_refused_rather_than_guessed() {
    for (bytes, cause) in [
        (&b"storePathRootDir=/\xca\xfd\xbe\xdd"[..], "line 1: the value of storePathRootDir is not in UTF-8"),
        (b"storePathRootDir=C:\\users", "write a backslash as \\\\"),
        (b"t\0r\0a\0c\0e\0", "save it as UTF-8"),
        (b"\xff\xfet\0r\0a\0c\0e\0O\0n\0=\0t", "the value of traceOn is not in UTF-8"),
        (&vec![b'#'; 2 << 20], "larger than 1 MiB"),
    ] {
        let message = load_bytes(bytes).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_load_keeps_what_the_file_omits_and_a_failed_one_changes_nothing() {
    let mut settings = BrokerSettings { listen_port: 1234, ..BrokerSettings::default() };
    settings.load_text(CLEAN).unwrap();
    assert_eq!(settings.listen_port, 1234);
    let before = settings.clone();
    settings.load_text("listenPort=1\ntraceOn=maybe").unwrap_err();
    assert_eq!(settings, before);
}

#[test]
fn lines_that_may_surprise_are_warned_of() {
    for (text, warning) in [
        ("flushDiskTyp=SYNC_FLUSH", "\"flushDiskTyp\" is not a known setting; did you mean flushDiskType?"),
        ("<!-- a -->\nACLENABLE=true", "line 2: \"ACLENABLE\" is not a known setting; did you mean aclEnable?"),
        ("colour\u{1b}=red", "\"colour\\u{1b}\" is not a known setting"),
        ("enableSlaveActingMaster=true", "has no such option, and no slave acts for a master."),
        (
            "initAuthenticationUser=pw",
            "has no effect. Accounts come from aclFile alone, and nodes prove clusterSecret.",
        ),
        ("brokerRole=SLAVE\nbrokerRole=ASYNC_MASTER", "line 1: brokerRole is overridden by line 2"),
        ("metricsExporterType=OTLP_GRPC", "a broker serves /metrics on httpPort"),
        ("diskMaxUsedSpaceRatio=99", "is outside 10 to 95, so 95 is used"),
        ("registerNameServerPeriod=300000", "so 60000 is used"),
        ("storePathRootDir=~/store", "mean nothing in this file"),
        ("<!--\ntraceOn=false\n-->", "traceOn is read although it follows <!--; only # starts a comment"),
    ] {
        let (_, warnings) = with_warnings(text);
        assert!(matches!(&warnings[..], [only] if only.ends_with(warning)), "{text}: {warnings:?}");
    }
    assert_eq!(with_warnings("diskMaxUsedSpaceRatio=99").0.disk_max_used_space_ratio, 95);
}

#[test]
fn the_present_spelling_of_a_key_beats_the_former() {
    let (settings, warnings) = with_warnings("haMaxGapNotInSync=8192\nhaSlaveFallbehindMax=4096");
    assert_eq!(settings.ha_max_gap_not_in_sync, 8192);
    assert_eq!(warnings, ["line 2: haSlaveFallbehindMax is overridden by line 1"]);
}

#[test]
fn jvm_tuning_and_what_is_already_so_are_accepted_silently() {
    let text = "sendMessageThreadPoolNums=128\ntransientStorePoolEnable=true\nserverSocketSndBufSize=1\n\
        totalReplicas=2\nrocketmqHome=/opt\ntimerPrecisionMs=100\nbrokerId=0\n\
        brokerRole=async_master\naclEnable=FALSE\nstoreType=default\nslaveReadEnable=false";
    assert_eq!(quietly(text), BrokerSettings::default());
}

#[test]
fn asking_for_safety_or_a_layout_that_is_not_given_stops_start_up() {
    for line in [
        "enableDLegerCommitLog=true",
        "storeType=defaultRocksDB",
        "configManagerVersion=v2",
        "enableLmq=true",
        "enableMultiDispatch=true",
        "timerRocksDBEnable=true",
        "transRocksDBEnable=true",
        "indexRocksDBEnable=true",
        "popConsumerKVServiceEnable=true",
        "messageStorePlugIn=org.apache.rocketmq.tieredstore.TieredMessageStore",
    ] {
        assert!(error(line).contains("is not supported. Sprocket"), "{}", error(line));
    }
}

#[test]
fn a_slave_stays_a_slave_whatever_follows_the_word() {
    let settings = quietly("brokerRole=SLAVE \nbrokerId = 1\nhaSlaveFallbehindMax=5");
    assert_eq!((settings.broker_role.name(), settings.broker_id, settings.ha_max_gap_not_in_sync), ("SLAVE", 1, 5));
    assert!(error("brokerRole=MASTER").contains("ASYNC_MASTER, SYNC_MASTER or SLAVE"));
}

#[test]
fn a_controllers_peers_have_distinct_names_and_addresses() {
    let mut settings = NamesrvSettings::default();
    settings.load_text("controllerDLegerPeers = n0-mq-0.example:9877;n1-[::1]:9878").unwrap();
    let peers: Vec<_> = settings.controller_peers.iter().map(|(name, address)| (&**name, &**address)).collect();
    assert_eq!(peers, [("n0", "mq-0.example:9877"), ("n1", "[::1]:9878")]);
    for wrong in ["a:1", "n0-a", "n0-a:0", "-a:1", "n/0-a:1", "n0-a:1;n0-b:1", "n0-a:1;n1-a:1"] {
        assert!(settings.set("controllerDLegerPeers", wrong).is_err(), "{wrong}");
    }
}

#[test]
fn set_takes_a_value_literally_and_refuses_what_it_would_not_act_on() {
    let mut settings = BrokerSettings::default();
    settings.set("storePathRootDir", " /a\\b ").unwrap();
    assert_eq!(settings.store_path_root_dir.to_str(), Some("/a\\b"));
    for (key, value, cause) in [
        ("listenport", "1", "did you mean listenPort?"),
        ("listenPort", "x", "must be a whole number"),
        ("enableLmq", "true", "is not supported"),
        ("asyncLearner", "true", "has no effect"),
    ] {
        assert!(settings.set(key, value).unwrap_err().to_string().contains(cause), "{key}");
    }
}

#[test]
fn the_properties_text_reads_back_as_the_same_settings() {
    let settings = quietly(&format!("{CLEAN}storePathCommitLog=/数据/a\\\\b\nnamesrvAddr=a:1,b:2\nbrokerIP1=::1"));
    let text = settings.to_properties();
    assert!(text.is_ascii());
    assert_eq!(quietly(&text), settings);
    for line in [
        "brokerId=0",
        "brokerRole=ASYNC_MASTER",
        "deleteWhen=04",
        "fileReservedTime=48",
        "messageDelayLevel=1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h",
    ] {
        assert!(text.lines().any(|shown| shown == line), "{line}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_value_is_refused_or_reads_back_from_the_properties_text(value in "[0-9]{1,20}|[0-9a-z:;,. \\\\=#数\n]{0,8}") {
        let defaults = BrokerSettings::default();
        let mut settings = defaults.clone();
        // A secret is the one thing that must not read back.
        for line in defaults.to_properties().lines().filter(|line| !line.ends_with("Secret=") && !line.ends_with("Password=")) {
            let before = settings.clone();
            if settings.set(line.split('=').next().unwrap(), &value).is_err() {
                prop_assert_eq!(&settings, &before);
            }
        }
        prop_assert_eq!(with_warnings(&settings.to_properties()).0, settings);
    }
}

#[test]
fn a_list_of_addresses_may_have_quotes_and_a_comment() {
    let mut settings = BrokerSettings::default();
    settings.load_text("proxyProtocolAddresses=\"10.0.0.9\"\nallowedAddresses=192.0.2.0/24 # the office").unwrap();
    assert_eq!(settings.proxy_protocol_addresses.to_string(), "10.0.0.9");
    assert_eq!(settings.allowed_addresses.to_string(), "192.0.2.0/24");
}
