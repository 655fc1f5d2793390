#[cfg(feature = "root-tests")]
mod networks;
pub(crate) mod nodes;

use std::fs::{self, File};
use std::io::Read;
use std::process::Stdio;
use std::sync::Arc;

use sprocket_access::{KeyFiles, Trust};
use sprocket_protocol::Status;
use sprocket_protocol::requests::{GetBrokerSettings, GetNamesrvSettings, GetRoute, GetRuntimeInfo, ListTopics};
use sprocket_remoting::{ClientTls, Link, Transport};

use crate::running::{Running, ask, serve, sprocket, wait_until};

const SECRET: &str = "hush-0123456789abcdef";

#[tokio::test]
async fn apaches_files_are_all_that_a_lone_server_needs_and_the_log_shows_no_secret() {
    for settings in ["aclEnable=true".into(), format!("aclEnable=true\nclusterSecret={SECRET}")] {
        let home = tempfile::tempdir().unwrap();
        let (accounts, log) = (home.path().join("conf/plain_acl.yml"), home.path().join("log"));
        fs::create_dir(home.path().join("conf")).unwrap();
        fs::write(&accounts, format!("accounts:\n- accessKey: someone\n  secretKey: {SECRET}\n  colour: red")).unwrap();
        let mut command = serve(home.path(), &settings);
        let server = Running::start(command.env("ROCKETMQ_HOME", home.path()).stderr(File::create(&log).unwrap()));

        fs::write(&accounts, format!("accounts:\n- accessKey: someone\n  secretKey: [{SECRET}")).unwrap();
        let logged = || fs::read_to_string(&log).unwrap();
        wait_until("the broken file to be noticed", async || logged().contains("stay in force")).await;
        let replies = [
            ask(&server.connect("broker"), GetRuntimeInfo {}).await,
            ask(&server.connect("name server"), ListTopics {}).await,
        ];
        assert_eq!(replies.map(|reply| reply.unwrap().header.status()), [Status::NO_PERMISSION; 2]);
        let route = ask(&server.connect("name server"), GetRoute { topic: "TBW102", standard_json_only: false }).await;
        assert_eq!(route.unwrap().header.status(), Status::SUCCESS);
        assert!(server.terminate().success());

        let log = logged();
        assert!(!log.contains("cannot register") && !log.contains("admits no other node"), "{log}");
        assert!(log.contains("colour") && !log.contains(SECRET), "{log}");
    }
}

#[tokio::test]
async fn the_keys_of_acl_2_never_pick_up_the_accounts_in_apaches_home() {
    let home = tempfile::tempdir().unwrap();
    let sample = home.path().join("conf/plain_acl.yml");
    fs::create_dir(home.path().join("conf")).unwrap();
    fs::write(&sample, "globalWhiteRemoteAddresses: [127.0.0.1]").unwrap();
    for key in ["authenticationEnabled", "authorizationEnabled"] {
        let settings = format!("{key}=true\nbindAddress=127.0.0.1\nlistenPort=0\nstorePathRootDir=store");
        let (lone, mut broker) = (serve(home.path(), &settings), sprocket());
        broker.args(["broker", "-c", "broker.conf"]);
        for mut command in [lone, broker] {
            let log = home.path().join("log");
            command.current_dir(&home).env("ROCKETMQ_HOME", home.path()).stderr(File::create(&log).unwrap());
            let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
            let has_started = child.stdout.take().unwrap().read(&mut [0]).unwrap() > 0;
            child.kill().unwrap();
            child.wait().unwrap();
            let log = fs::read_to_string(&log).unwrap();
            assert!(!has_started && log.contains("set aclFile") && !log.contains("accounts in force"), "{log}");
        }
        let server = Running::start(&mut serve(home.path(), &format!("{key}=true\naclFile={}", sample.display())));
        assert!(server.terminate().success());
    }
}

#[tokio::test]
async fn apaches_tls_options_close_every_port_to_clients_without_the_certificate_and_no_secret_is_shown() {
    let home = tempfile::tempdir().unwrap();
    let [pem, file, log] = ["node.pem", "tls.properties", "log"].map(|name| home.path().join(name));
    let made = rcgen::generate_simple_self_signed(["mq".into()]).unwrap();
    fs::write(&pem, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    let mut lines = "tls.test.mode.enable=false\ntls.server.need.client.auth=require\n\
        tls.server.authClient=true\ntls.client.authServer=true\n"
        .to_owned();
    for side in ["client", "server"] {
        lines.extend(["cert", "key", "trustCert"].map(|kind| format!("tls.{side}.{kind}Path={}\n", pem.display())));
        lines += &format!("tls.{side}.keyPassword={SECRET}\n");
    }
    fs::write(&file, lines).unwrap();
    let mut command = serve(home.path(), &format!("clusterSecret={SECRET}"));
    command.env("JAVA_OPT", format!("-Xmx1g -Dtls.server.mode=enforcing -Dtls.config.file={}", file.display()));
    let server = Running::start(command.stderr(File::create(&log).unwrap()));

    let over_tls = |identity| Transport {
        client_tls: Some(ClientTls::new(Trust::SignedBy(pem.clone()), identity).unwrap()),
        ..Transport::default()
    };
    let certified = over_tls(Some(KeyFiles { certificate: pem.clone(), key: pem.clone(), password: None }));
    let main: u16 = server.address("broker").rsplit_once(':').unwrap().1.parse().unwrap();
    let vip = format!("127.0.0.1:{}", main - 2);
    for (address, is_broker) in [(server.address("broker"), true), (&vip, true), (server.address("name server"), false)]
    {
        let settings = async |transport: &Transport| {
            let link = Link::new(address, Arc::new(())).over(transport);
            if is_broker { ask(&link, GetBrokerSettings {}).await } else { ask(&link, GetNamesrvSettings {}).await }
        };
        assert_eq!(settings(&Transport::default()).await.unwrap().header.status(), Status::NO_PERMISSION);
        assert!(settings(&over_tls(None)).await.is_none());
        let shown = String::from_utf8(settings(&certified).await.unwrap().body.into()).unwrap();
        assert!(shown.contains("tls.server.keyPassword=******") && !shown.contains(SECRET), "{shown}");
    }
    assert!(server.terminate().success());
    let log = fs::read_to_string(&log).unwrap();
    assert!(!log.contains("cannot register") && !log.contains(SECRET), "{log}");
}
