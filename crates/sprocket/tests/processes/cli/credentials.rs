//! The options for credentials and TLS.

use std::process::Stdio;

use tempfile::TempDir;

use super::test_cluster::Outcome;
use crate::reserved_port::reserved_port;
use crate::running::{Running, serve, sprocket, wait_until};

const ACCOUNTS: &str = "
accounts:
- {accessKey: operator, secretKey: operator-secret, admin: true}
- {accessKey: billing, secretKey: billing-secret, topicPerms: [orders=PUB|SUB], groupPerms: [billing=SUB]}";

const TLS: &str = "--tls-trust own.pem --tls-cert own.pem --tls-key own.key";

/// A server that is closed to strangers, and a directory with the files that open it.
struct Secured {
    server: Running,
    directory: TempDir,
}

impl Secured {
    /// It wants an account and a certificate.
    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let (pem, key) = (own.cert.pem(), own.signing_key.serialize_pem());
        for (name, text) in
            [("own.pem", &*pem), ("own.key", &key), ("acl.yml", ACCOUNTS), ("secret", "billing-secret\n")]
        {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        let settings = "aclEnable=true\naclFile=acl.yml\ntls.server.mode=enforcing\ntls.test.mode.enable=false
            tls.server.certPath=own.pem\ntls.server.keyPath=own.key\ntls.server.trustCertPath=own.pem
            tls.server.authClient=true\ntls.server.need.client.auth=require
            tls.client.certPath=own.pem\ntls.client.keyPath=own.key";
        Self { server: Running::start(serve(directory.path(), settings).current_dir(&directory)), directory }
    }

    fn run(&self, line: &str, variables: &[(&str, &str)]) -> Outcome {
        let mut command = sprocket();
        command.args(line.split(' ')).envs(variables.iter().copied()).current_dir(&self.directory);
        Outcome::of(command.env("NAMESRV_ADDR", self.server.address("name server")).stdin(Stdio::null()))
    }
}

#[test]
fn commands_take_secrets_from_files_and_the_environment() {
    let cluster = Secured::start();
    assert!(cluster.server.address("console").starts_with("https://"));
    let operator = [
        ("SPROCKET_ACCESS_KEY", "operator"),
        ("SPROCKET_SECRET_KEY", "operator-secret"),
        ("SPROCKET_TLS_TRUST", "own.pem"),
        ("SPROCKET_TLS_CERT", "own.pem"),
        ("SPROCKET_TLS_KEY", "own.key"),
    ];
    let billing = format!("--access-key billing --secret-key-file secret {TLS}");
    for (line, variables, printed) in [
        ("topic create orders --queues 1", &operator[..], "read-write"),
        (&format!("send orders paid --key order-7 {billing}"), &[], ""),
        // The options outrank the environment.
        (&format!("consume orders --group billing --from first --count 1 {billing}"), &operator, "paid"),
        (&format!("message key orders order-7 {billing}"), &[], "paid"),
        ("topic describe orders", &operator, "billing"),
        ("group lag billing", &operator, "orders"),
        ("group list", &operator, "billing"),
        ("cluster", &operator, "master"),
        ("doctor --disk-limit 100", &operator, ""),
    ] {
        let outcome = cluster.run(line, variables);
        assert!(outcome.code == 0 && outcome.out.contains(printed), "{line}: {outcome:?}");
    }
    assert!(!cluster.run("send --help", &operator).out.contains("operator-secret"));
}

#[test]
fn a_refusal_names_the_option_that_is_missing_or_wrong() {
    let cluster = Secured::start();
    for (line, remedy) in [
        ("send orders paid".to_owned(), "--tls-trust"),
        ("topic list".to_owned(), "--tls-trust"),
        (format!("send orders paid {TLS}"), "--access-key"),
        (format!("topic list {TLS}"), "--access-key"),
        (format!("send orders paid --access-key operator --secret-key-file secret {TLS}"), "check the access key"),
        (format!("topic create orders --access-key billing --secret-key-file secret {TLS}"), "admin"),
        ("topic list --access-key billing".to_owned(), "SPROCKET_SECRET_KEY"),
        ("topic list --secret-key-file secret".to_owned(), "--access-key"),
        ("topic list --access-key billing --secret-key-file absent".to_owned(), "absent"),
        ("topic list --tls-cert own.pem".to_owned(), "--tls-unverified"),
        ("topic list --tls-unverified --tls-key own.key".to_owned(), "--tls-cert"),
        ("topic list --tls-trust secret".to_owned(), "secret"),
    ] {
        let outcome = cluster.run(&line, &[]);
        assert!(outcome.code == 1 && outcome.errors.contains(remedy), "{line}: {outcome:?}");
        assert!(!outcome.errors.contains("billing-secret"), "{line}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_closed_controller_takes_the_cluster_secret_or_an_admin() {
    let directory = tempfile::tempdir().unwrap();
    let port = reserved_port();
    let settings = format!(
        "bindAddress=127.0.0.1\nlistenPort=0\nkvConfigPath=kv.json\nenableControllerInNamesrv=true
        controllerDLegerPeers=n0-127.0.0.1:{port}\ncontrollerDLegerSelfId=n0\ncontrollerStorePath=raft
        aclEnable=true\naclFile=acl.yml\nclusterSecretFile=cluster"
    );
    let secrets = [("cluster", "0123456789abcdef"), ("operator", "operator-secret"), ("billing", "billing-secret")];
    for (name, text) in secrets.into_iter().chain([("namesrv.conf", &*settings), ("acl.yml", ACCOUNTS)]) {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    let server = Running::start(sprocket().args(["namesrv", "-c", "namesrv.conf"]).current_dir(&directory));
    let cluster = Secured { server, directory };
    let ask = |options: &str| cluster.run(format!("cluster controller {options}").trim(), &[]);

    let direct = format!("--controller 127.0.0.1:{port}");
    for options in
        [&format!("{direct} --cluster-secret-file cluster"), "--access-key operator --secret-key-file operator"]
    {
        wait_until(options, async || ask(options).out.contains("leader")).await;
    }
    for (options, remedy) in [
        ("", "not signed"),
        ("--access-key billing --secret-key-file billing", "admin"),
        ("--cluster-secret-file operator", "secret"),
    ] {
        let outcome = ask(&format!("{direct} {options}"));
        assert!(outcome.code == 1 && outcome.errors.contains(remedy), "{options}: {outcome:?}");
    }
}

#[tokio::test]
async fn one_variable_gives_the_cluster_secret_to_a_server_and_to_every_command() {
    let directory = tempfile::tempdir().unwrap();
    let settings = format!(
        "bindAddress=127.0.0.1\nlistenPort=0\nkvConfigPath=kv.json\nenableControllerInNamesrv=true
        controllerDLegerPeers=n0-127.0.0.1:{}\ncontrollerDLegerSelfId=n0\ncontrollerStorePath=raft",
        reserved_port()
    );
    std::fs::write(directory.path().join("namesrv.conf"), settings).unwrap();
    std::fs::write(directory.path().join("cluster"), "0123456789abcdef").unwrap();
    let (name, file) = ("SPROCKET_CLUSTER_SECRET_FILE", "cluster");
    let server =
        Running::start(sprocket().args(["namesrv", "-c", "namesrv.conf"]).env(name, file).current_dir(&directory));
    let cluster = Secured { server, directory };
    wait_until("a leader", async || cluster.run("cluster", &[(name, file)]).out.contains("leader")).await;
    assert!(cluster.run("cluster", &[]).errors.contains("not known as a node"));
}
