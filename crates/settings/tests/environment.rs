//! Settings from environment variables.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use sprocket_settings::{BrokerSettings, FindingKind, FlushDiskType, NamesrvSettings, Settings};

/// The warnings, or else all that stops start-up.
fn load<S: Settings>(settings: &mut S, variables: &[(&str, &str)]) -> Result<Vec<String>, String> {
    let variables: Vec<_> = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
    let mut review = settings.clone().review(None, &variables);
    review.findings.retain(|finding| finding.source.is_some());
    let messages: Vec<_> = review.findings.iter().map(ToString::to_string).collect();
    if review.findings.iter().any(|finding| finding.kind.stops_start_up()) {
        return Err(messages.concat());
    }
    *settings = review.settings;
    Ok(messages)
}

#[test]
fn a_variable_overrides_the_file_however_its_words_are_divided() {
    let mut settings = BrokerSettings::default();
    settings.load_text("listenPort=1\nbrokerName=kept\nbrokerIP1=10.0.0.1").unwrap();
    let variables = [
        ("SPROCKET_LISTEN_PORT", " 2\r"),
        ("SPROCKET_flushDiskType", "async_flush"),
        ("SPROCKET_BROKER_IP_1", ""),
        ("SPROCKET_MAPPED_FILE_SIZE_COMMIT_LOG", "8192"),
        ("SPROCKET_STORE_PATH_ROOT_DIR", r"/a\nb"),
        ("SPROCKET_SERVER_WORKER_THREADS", "8"),
        ("LISTEN_PORT", "3"),
    ];
    assert_eq!(load(&mut settings, &variables).unwrap(), [""; 0]);
    assert_eq!((settings.listen_port, settings.flush_disk_type), (2, FlushDiskType::AsyncFlush));
    assert_eq!((&*settings.broker_name, settings.broker_ip1), ("kept", None));
    assert_eq!((settings.mapped_file_size_commit_log, settings.store_path_root_dir), (8192, r"/a\nb".into()));
}

#[test]
fn every_setting_has_a_variable_of_its_own() {
    fn check<S: Settings>() {
        for line in S::default().to_properties().lines() {
            let key = line.split_once('=').unwrap().0;
            let name = format!("SPROCKET_{}", key.to_uppercase().replace('.', "_"));
            if key.ends_with("Secret") || key.ends_with("Password") {
                let mut settings = S::default();
                assert_eq!(load(&mut settings, &[(&name, "any text")]).unwrap(), [""; 0]);
                assert!(settings.to_properties().contains(&format!("{key}=******")), "{key}");
                continue;
            }
            // The keys that are shown only for Apache's tools draw a warning, and the rest an error.
            let outcome = load(&mut S::default(), &[(&name, "\u{1}\0")]);
            let complaint = outcome.map_or_else(|errors| errors, |warnings| warnings.concat());
            assert!(complaint.starts_with(&format!("{name}: {key}")), "{complaint}");
        }
    }
    check::<BrokerSettings>();
    check::<NamesrvSettings>();
}

#[test]
fn a_bad_or_contradicted_value_names_its_variable() {
    let mut settings = BrokerSettings::default();
    let mut refused_key = |variables| load(&mut settings, variables).unwrap_err();
    assert_eq!(
        refused_key(&[("SPROCKET_BROKER_NAME", "a"), ("SPROCKET_LISTEN_PORT", "many")]),
        r#"SPROCKET_LISTEN_PORT: listenPort is "many", but must be a whole number from 0 to 65535"#
    );
    assert!(
        refused_key(&[("SPROCKET_LISTEN_PORT", "1"), ("SPROCKET_LISTENPORT", "2")]).contains("also sets listenPort")
    );
    assert!(refused_key(&[("SPROCKET_ENABLE_DLEGER_COMMIT_LOG", "true")]).contains("is not supported"));
    let not_text = [("SPROCKET_BROKER_NAME".into(), OsString::from_vec(vec![0xff]))];
    assert_eq!(settings.review(None, &not_text).findings[0].kind, FindingKind::BadLine);
}

#[test]
fn an_unknown_variable_warns_without_its_value() {
    let warnings = load(&mut BrokerSettings::default(), &[("SPROCKET_FLUSH_DISC_TYPE", "secret")]).unwrap();
    assert_eq!(
        warnings,
        ["SPROCKET_FLUSH_DISC_TYPE: no setting has this name; did you mean SPROCKET_FLUSH_DISK_TYPE?"]
    );
}

#[test]
fn what_kubernetes_sets_for_a_service_named_sprocket_is_ignored() {
    let mut settings = BrokerSettings::default();
    let links = [
        ("SPROCKET_PORT", "tcp://10.0.0.1:9876"),
        ("SPROCKET_HTTP_PORT", "tcp://10.0.0.2:10910"),
        ("SPROCKET_PORT_9876_TCP_ADDR", "10.0.0.1"),
        ("SPROCKET_SERVICE_HOST", "10.0.0.1"),
        ("SPROCKET_HTTP_SERVICE_PORT_METRICS", "10910"),
    ];
    assert_eq!(load(&mut settings, &links).unwrap(), [""; 0]);
    assert_eq!(settings, BrokerSettings::default());
}
