//! Apache's TLS settings, from each place that they can be in.

use sprocket_settings::{BrokerSettings, ClientAuth, NamesrvSettings, Review, Settings, TlsMode, TlsSettings};

fn tls(text: &str) -> TlsSettings {
    let mut settings = NamesrvSettings::default();
    assert_eq!(settings.load_text(text).unwrap(), []);
    settings.tls
}

#[test]
fn java_options_override_the_file_then_variables_do_and_last_the_tls_file() {
    let (file, mut settings) = (tempfile::NamedTempFile::new().unwrap(), BrokerSettings::default());
    std::fs::write(&file, "tls.server.keyPath=last").unwrap();
    settings.load_text("tls.server.mode=disabled\ntls.server.need.client.auth=OPTIONAL").unwrap();
    let options = "-Xmx8g -Dother=1 -Dtls.server.mode=enforcing -Dtls.server.certPath=java -Dtls.enabled=true";
    let variables = [
        ("SPROCKET_TLS_SERVER_CERT_PATH", "variable"),
        ("SPROCKET_TLS_SERVER_KEY_PATH", "variable"),
        ("JAVA_OPT", options),
        ("JAVA_OPT_EXT", &format!("-Dtls.config.file={}", file.path().display())),
    ];
    let Review { mut settings, findings, .. } =
        settings.review(None, &variables.map(|(name, value)| (name.into(), value.into())));
    let warnings: Vec<_> = findings.iter().filter(|found| found.source.is_some()).map(ToString::to_string).collect();
    assert_eq!(warnings, [r#"JAVA_OPT: "tls.enabled" is not a known setting; did you mean tls.enable?"#]);
    assert_eq!(settings.tls.complete().unwrap(), []);
    let TlsSettings { mode, client_auth, server_certificate, server_key, .. } = settings.tls;
    assert_eq!((mode, client_auth), (TlsMode::Enforcing, ClientAuth::Optional));
    assert_eq!([server_certificate, server_key], ["variable", "last"].map(|path| Some(path.into())));
}

#[test]
fn connections_to_other_nodes_use_tls_if_asked_to_or_if_it_is_enforced() {
    // Whether it accepts TLS, whether it accepts only that, and whether it connects with it.
    for (text, expected) in [
        ("", (Some(false), false)),
        ("tls.server.mode=disabled\ntls.enable=true", (None, true)),
        ("tls.test.mode.enable=false", (Some(false), false)),
        ("useTLS=true", (Some(false), true)),
        ("tls.server.mode=enforcing", (Some(true), true)),
        ("tls.server.mode=enforcing\ntls.enable=false", (Some(true), false)),
        ("tls.test.mode.enable=true\ntls.server.certPath=absent", (Some(false), false)),
    ] {
        let config = tls(text).config().unwrap();
        let found = (config.server.map(|tls| tls.is_enforced), config.client.is_some());
        assert_eq!(found, expected, "{text}");
    }
}

#[test]
fn settings_that_cannot_work_say_what_is_missing() {
    for (text, remedy) in [
        ("tls.server.certPath=a", "tls.server.keyPath"),
        ("tls.test.mode.enable=false\ntls.server.mode=enforcing", "tls.server.certPath"),
        ("tls.server.need.client.auth=require\ntls.server.authClient=true", "tls.server.trustCertPath"),
        ("tls.enable=true\ntls.client.authServer=true", "tls.client.trustCertPath"),
    ] {
        let error = tls(text).config().unwrap_err().to_string();
        assert!(error.contains(remedy), "{error}");
    }
    assert!(tls("tls.config.file=absent.properties").complete().unwrap_err().to_string().contains("absent.properties"));
    let error = BrokerSettings::default().load_text("tls.server.mode=enforced").unwrap_err().to_string();
    assert!(error.contains("disabled, permissive or enforcing"), "{error}");
}

#[test]
fn settings_that_check_less_than_they_seem_to_draw_a_warning() {
    for (text, warning) in [
        ("tls.test.mode.enable=true\ntls.server.authClient=true", "no certificate file is used"),
        ("tls.server.need.client.auth=require", "any client certificate is accepted"),
        ("tls.server.authClient=true", "no client is asked"),
        ("tls.test.mode.enable=false", "self-signed certificate"),
    ] {
        assert!(tls(text).complete().unwrap()[0].to_string().contains(warning), "{text}");
    }
}
