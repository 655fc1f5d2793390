//! Changing settings at run time, and saving the change.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sprocket_settings::{BrokerSettings, NamesrvSettings, Settings, UpdateError, save_changes};

fn change(key: &str, value: &str) -> Vec<(String, String)> {
    vec![(key.into(), value.into())]
}

fn saved(before: &[u8], changes: &[(String, String)]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("broker.conf");
    fs::write(&path, before).unwrap();
    save_changes(&path, changes).unwrap();
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    fs::read(path).unwrap()
}

#[test]
fn sending_back_the_whole_text_changes_only_what_was_edited() {
    let present = BrokerSettings::default();
    let edited = present.to_properties().replace("fileReservedTime=72", "fileReservedTime = 024 ");
    let (next, changes) = present.updated(edited.as_bytes()).unwrap();
    assert_eq!(next, BrokerSettings { file_reserved_time: Duration::from_hours(24), ..present });
    assert_eq!(changes, change("fileReservedTime", "24"));
}

#[test]
fn only_listed_settings_change_at_run_time() {
    for line in
        ["storePathRootDir=/etc", "listenPort=1", "listenPort=x", "flushDiskType=ASYNC_FLUSH", "brokerRole=SLAVE"]
    {
        let refused_key = BrokerSettings::default().updated(format!("traceOn=false\n{line}").as_bytes());
        assert_eq!(refused_key, Err(UpdateError::Protected { key: line.split('=').next().unwrap().into() }));
    }
    for key in ["rocketmqHome", "brokerConfigPath", "asyncLearner", "waitTimeMillsInSendQueue"] {
        let refused_key = BrokerSettings::default().updated(format!("{key}=1").as_bytes());
        assert_eq!(refused_key, Err(UpdateError::NoEffect { key: key.into() }));
    }
    let namesrv = NamesrvSettings::default();
    assert_eq!(namesrv.updated(b"kvConfigPath=/a"), Err(UpdateError::Protected { key: "kvConfigPath".into() }));
    assert_eq!(namesrv.updated(b"orderMessageEnable=TRUE").unwrap().1, change("orderMessageEnable", "true"));
}

#[test]
fn an_unknown_key_and_a_bad_value_are_told_apart() {
    let settings = BrokerSettings::default();
    let unknown = UpdateError::UnknownKey { key: "traceon".into(), nearest: Some("traceOn") };
    assert_eq!(settings.updated(b"traceon=false"), Err(unknown));
    for text in [&b"traceOn=1"[..], b"regionId=\xff", b"regionId=\\u12", &vec![b'\n'; 2 << 20]] {
        assert!(matches!(settings.updated(text), Err(UpdateError::BadValue(_))));
    }
}

#[test]
fn saving_keeps_every_other_byte() {
    let cases: [(&[u8], &[u8]); 9] = [
        (
            b"# \xb6\xa9\r\n  traceOn = true \r\n#traceOn=x\r\na=b",
            b"# \xb6\xa9\r\n  traceOn = false\r\n#traceOn=x\r\na=b",
        ),
        (b"\xef\xbb\xbftraceOn:true", b"\xef\xbb\xbftraceOn:false"),
        (b"traceOn=1\na=b\ntraceOn=2\n", b"traceOn=false\na=b\ntraceOn=false\n"),
        (b"traceOn=tr\\\n  ue\na=b\n", b"traceOn=false\na=b\n"),
        (b"traceOn\n", b"traceOn=false\n"),
        (b"", b"traceOn=false\n"),
        (b"a=b\r\nc=d", b"a=b\r\nc=d\r\ntraceOn=false\r\n"),
        (b"a=b\\", b"a=b\\\n\ntraceOn=false\n"),
        (b"a=b\\\ntraceOn=true\n", b"a=b\\\ntraceOn=true\ntraceOn=false\n"),
    ];
    for (before, after) in cases {
        let written = saved(before, &change("traceOn", "false"));
        assert_eq!(written.escape_ascii().to_string(), after.escape_ascii().to_string());
    }
}

#[test]
fn a_utf16_file_keeps_its_text_and_becomes_utf8() {
    let encode = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let written = saved(&encode("\u{feff}# 订单\r\ntraceOn=true\r\n"), &change("traceOn", "false"));
    assert_eq!(written, "# 订单\r\ntraceOn=false\r\n".as_bytes());
}

#[test]
fn saving_creates_a_missing_file_and_keeps_links_and_permissions() {
    let directory = tempfile::tempdir().unwrap();
    let (target, link) = (directory.path().join("real.conf"), directory.path().join("broker.conf"));
    save_changes(&target, &change("traceOn", "true")).unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&target, &link).unwrap();

    save_changes(&link, &change("traceOn", "false")).unwrap();

    assert!(link.is_symlink());
    assert_eq!(fs::read_to_string(&target).unwrap(), "traceOn=false\n");
    assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o640);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_saved_value_reads_back_whatever_the_file_held(
        before in "(regionId|[a=: #\\\\\r\n]){0,12}",
        region in "[a=:#\\\\数🚀]{1,6}",
    ) {
        let written = String::from_utf8(saved(before.as_bytes(), &change("regionId", &region))).unwrap();
        let mut settings = BrokerSettings::default();
        settings.load_text(&written).unwrap();
        prop_assert_eq!(settings, BrokerSettings { region_id: region, ..BrokerSettings::default() });
    }
}
