//! Credentials and TLS, against servers that insist on both.

use sprocket_broker_remoting::BrokerServer;
use sprocket_client::{Consumer, Decision, Endpoint, Error, Message, PopConsumer, Producer, StartFrom, Tls};
use sprocket_namesrv::NameServer;

use crate::fixture::next;
use crate::popping::next_popped;
use crate::servers::{Launcher, PATIENCE};

const ACCOUNTS: &str = "
accounts:
- accessKey: billing
  secretKey: billing-secret
  topicPerms: [orders=PUB|SUB]
  groupPerms: [billing=SUB]";

/// The paths of a self-signed certificate and its key.
fn certificate(launcher: &Launcher, name: &str, host: &str) -> (String, String) {
    let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    let write = |kind, text: String| launcher.write(&format!("{name}.{kind}"), &text);
    (write("pem", made.cert.pem()), write("key", made.signing_key.serialize_pem()))
}

struct Secured {
    _broker: BrokerServer,
    name_server: NameServer,
    launcher: Launcher,
    /// The one certificate that the servers show, and trust.
    own: (String, String),
}

impl Secured {
    async fn start(host: &str) -> Self {
        let launcher = Launcher::new();
        let (pem, key) = certificate(&launcher, "own", host);
        let tls = format!(
            "tls.server.mode=enforcing\ntls.test.mode.enable=false
            tls.server.certPath={pem}\ntls.server.keyPath={key}\ntls.server.trustCertPath={pem}
            tls.server.authClient=true\ntls.server.need.client.auth=require
            tls.client.certPath={pem}\ntls.client.keyPath={key}"
        );
        let name_server = launcher.name_server_with(&tls);
        let more = format!("{tls}\naclEnable=true\naclFile={}", launcher.write("acl.yml", ACCOUNTS));
        let broker =
            BrokerServer::start(launcher.options("store", &name_server.address().to_string(), &more)).await.unwrap();
        Self { _broker: broker, name_server, launcher, own: (pem, key) }
    }

    fn tls(&self) -> Tls {
        Tls::trusting(&self.own.0).certificate(&self.own.0, &self.own.1)
    }

    fn plain(&self) -> Endpoint {
        Endpoint::new(self.name_server.address().to_string()).timeout(PATIENCE)
    }

    fn billing(&self, tls: Tls) -> Endpoint {
        self.plain().credentials("billing", "billing-secret").tls(tls).unwrap()
    }
}

async fn send(endpoint: Endpoint, topic: &str) -> Result<(), Error> {
    let producer = Producer::builder(endpoint).timeout(PATIENCE).attempts(1).build()?;
    producer.send(&Message::new(topic, "first")).await.map(drop)
}

async fn consume(endpoint: Endpoint, group: &str) -> Result<Consumer, Error> {
    Consumer::builder(endpoint, group).subscribe("orders").start_from(StartFrom::First).start().await
}

#[tokio::test]
async fn every_kind_of_request_is_signed_and_encrypted() {
    let cluster = Secured::start("127.0.0.1").await;
    let endpoint = cluster.billing(cluster.tls());
    assert!(!format!("{endpoint:?} {:?}", cluster.tls().key_password("billing-secret")).contains("billing-secret"));
    let builder = Producer::builder(endpoint.clone()).timeout(PATIENCE).group("payments");
    // So that only the decision itself can commit.
    let producer = builder.check_back(["orders"], async |_| Decision::Unknown).build().unwrap();
    let message = |body| Message::new("orders", body);

    producer.send(&message("plain")).await.unwrap();
    producer.send_batch(&[message("batch 1"), message("batch 2")]).await.unwrap();
    producer.send_one_way(&message("one way")).await.unwrap();
    producer.prepare(&message("decided")).await.unwrap().commit().await.unwrap();

    let (mut consumer, mut bodies) = (consume(endpoint, "billing").await.unwrap(), Vec::new());
    while bodies.len() < 6 {
        let delivery = next(&mut consumer).await;
        let body = String::from_utf8_lossy(delivery.body()).into_owned();
        if body == "plain" && !bodies.contains(&body) {
            delivery.retry().await.unwrap();
        } else {
            delivery.acknowledge();
        }
        bodies.push(body);
    }
    bodies.sort();
    assert_eq!(bodies, ["batch 1", "batch 2", "decided", "one way", "plain", "plain"]);
    consumer.stop().await.unwrap();
}

#[tokio::test]
async fn a_pop_consumer_signs_and_encrypts_its_requests() {
    let cluster = Secured::start("127.0.0.1").await;
    let endpoint = cluster.billing(cluster.tls());
    send(endpoint.clone(), "orders").await.unwrap();
    let member = |group| PopConsumer::builder(endpoint.clone(), group).subscribe("orders").start_from(StartFrom::First);
    assert!(matches!(member("strangers").start().await, Err(Error::Refused { code: 16, .. })));

    let mut consumer = member("billing").start().await.unwrap();
    let delivery = next_popped(&mut consumer).await;
    delivery.extend(PATIENCE).await.unwrap();
    delivery.acknowledge().await.unwrap();
    consumer.stop().await.unwrap();
}

#[tokio::test]
async fn a_refusal_says_what_is_lacking() {
    let cluster = Secured::start("127.0.0.1").await;
    let (billing, stranger) = (cluster.billing(cluster.tls()), cluster.plain().tls(cluster.tls()).unwrap());
    send(billing.clone(), "orders").await.unwrap();
    let wrong_key = stranger.clone().credentials("billing", "a wrong key");
    for (outcome, lacking) in [
        (send(stranger.clone(), "orders").await, "not signed"),
        (consume(stranger, "billing").await.map(drop), "not signed"),
        (send(wrong_key, "orders").await, "secret key"),
        (send(billing.clone(), "salaries").await, "PUB"),
        (consume(billing, "auditors").await.map(drop), "auditors"),
    ] {
        let is_told = matches!(&outcome, Err(Error::Refused { code: 16, remark, .. }) if remark.contains(lacking));
        assert!(is_told, "{lacking}: {outcome:?}");
    }
}

#[tokio::test]
async fn each_side_must_trust_the_other() {
    let cluster = Secured::start("mq.example").await;
    let ((pem, key), (other_pem, other_key)) = (&cluster.own, certificate(&cluster.launcher, "other", "127.0.0.1"));
    send(cluster.billing(cluster.tls().any_host()), "orders").await.unwrap();
    send(cluster.billing(Tls::unverified().certificate(pem, key)), "orders").await.unwrap();
    for (fault, endpoint) in [
        ("another host", cluster.billing(cluster.tls())),
        ("another authority", cluster.billing(Tls::trusting(&other_pem).any_host().certificate(pem, key))),
        ("no certificate", cluster.billing(Tls::unverified())),
        ("another certificate", cluster.billing(Tls::unverified().certificate(&other_pem, other_key))),
        ("no TLS", cluster.plain().credentials("billing", "billing-secret")),
    ] {
        let outcome = send(endpoint, "orders").await;
        assert!(matches!(&outcome, Err(error) if error.to_string().contains("TLS")), "{fault}: {outcome:?}");
    }
}

#[test]
fn a_file_that_cannot_be_used_is_named_at_once() {
    let launcher = Launcher::new();
    let empty = launcher.write("empty.pem", "");
    for tls in [Tls::trusting(&empty), Tls::unverified().certificate(&empty, &empty)] {
        let outcome = Endpoint::new("127.0.0.1:1").tls(tls);
        assert!(matches!(&outcome, Err(Error::Invalid { reason, .. }) if reason.contains(&empty)), "{outcome:?}");
    }
}
