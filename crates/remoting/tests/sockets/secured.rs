//! TLS, and the proof of the cluster's secret.

use std::fs;
use std::path::PathBuf;

use base64::prelude::*;
use pkcs8::pkcs5::pbes2::Parameters;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{ClientConfig, RootCertStore, version};
use sprocket_access::{ClientCertificates, Cluster, KeyFiles, Secret, Trust};
use sprocket_remoting::{ClientTls, ServerTls};
use tempfile::TempDir;

use super::*;

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

impl Authority {
    pub(crate) fn new() -> Self {
        let (mut parameters, directory) = (CertificateParams::default(), TempDir::new().unwrap());
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        fs::write(directory.path().join("ca.pem"), issuer.pem()).unwrap();
        Self { issuer, directory }
    }

    fn file(&self) -> PathBuf {
        self.directory.path().join("ca.pem")
    }

    pub(crate) fn issue(&self, host: &str) -> KeyFiles {
        let (key, path) = (KeyPair::generate().unwrap(), |kind| self.directory.path().join(format!("{host}.{kind}")));
        let certificate = CertificateParams::new([host.into()]).unwrap().signed_by(&key, &self.issuer).unwrap();
        fs::write(path("pem"), certificate.pem()).unwrap();
        fs::write(path("key"), key.serialize_pem()).unwrap();
        KeyFiles { certificate: path("pem"), key: path("key"), password: None }
    }
}

fn serve(server_tls: Option<ServerTls>, cluster: Cluster) -> Fixture {
    let transport = Transport { server_tls, cluster, ..Transport::default() };
    Fixture::start_over(&transport, (Ipv4Addr::LOCALHOST, 0).into(), GENEROUS)
}

fn serve_as(identity: KeyFiles, clients: ClientCertificates) -> Fixture {
    serve(Some(ServerTls::new(Some(identity), clients).unwrap()), Cluster::default())
}

fn cluster(secret: Option<&str>, listed: &str) -> Cluster {
    Cluster::new(secret.map(Secret::new), listed.parse().unwrap())
}

fn self_signed() -> ServerTls {
    ServerTls::new(None, ClientCertificates::Ignored).unwrap()
}

fn trusting(trust: Trust, identity: Option<KeyFiles>) -> Transport {
    Transport { client_tls: Some(ClientTls::new(trust, identity).unwrap()), ..Transport::default() }
}

/// On a new connection: whether the server takes the caller for a node, or else the error.
async fn visit(fixture: &Fixture, transport: &Transport) -> Result<bool, String> {
    let standing = ask(&fixture.link().over(transport), STANDING, b"").await;
    standing.map(|is_node| is_node == "true").map_err(|error| error.to_string())
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T, impl ToString>, cause: &str) {
    let error = outcome.err().expect(cause).to_string();
    assert!(error.contains(cause), "{error}");
}

#[tokio::test]
async fn each_mode_serves_its_kinds_of_client_and_tells_the_others_why_not() {
    let (plain, tls) = (Transport::default(), trusting(Trust::Anyone, None));
    let [disabled, permissive, enforcing] =
        [None, Some(self_signed()), Some(self_signed().enforced())].map(|tls| serve(tls, Cluster::default()));
    for (fixture, client) in [(&disabled, &plain), (&permissive, &plain), (&permissive, &tls), (&enforcing, &tls)] {
        assert_eq!(visit(fixture, client).await, Ok(false));
    }
    assert_fails(visit(&disabled, &tls).await, "may be disabled");
    assert_fails(visit(&enforcing, &plain).await, "takes only TLS");
    assert_eq!((disabled.probe.handled(), enforcing.probe.handled()), (1, 1));
}

#[tokio::test]
async fn frames_of_any_size_pass_whole_in_both_directions_at_once() {
    let fixture = serve(Some(self_signed()), Cluster::default());
    let link = Arc::new(fixture.link().over(&trusting(Trust::Anyone, None)));
    let mut calls = tokio::task::JoinSet::new();
    for size in [0, 1, 16_383, 16_384, 16_385, 96 << 10, MIB, 9 * MIB] {
        let link = link.clone();
        calls.spawn(async move {
            assert!(ask(&link, ECHO, &pattern(size)).await.unwrap() == pattern(size));
            assert!(ask(&link, DOWNLOAD, size.to_string().as_bytes()).await.unwrap() == pattern(size));
        });
    }
    calls.join_all().await;
}

#[tokio::test]
async fn another_client_is_served_in_both_versions_of_tls() {
    let (authority, mut roots) = (Authority::new(), RootCertStore::empty());
    let fixture = serve_as(authority.issue("mq"), ClientCertificates::Ignored);
    roots.add(authority.issuer.der().clone()).unwrap();
    for version in [&version::TLS12, &version::TLS13] {
        #[expect(deprecated, reason = "ring is the only provider that is compiled in")]
        let config = ClientConfig::builder_with_protocol_versions(&[version]);
        let config = config.with_root_certificates(roots.clone()).with_no_client_auth();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        let mut stream = connector.connect("mq".try_into().unwrap(), fixture.raw().await.socket).await.unwrap();
        stream.write_all(&request(ECHO, 1, b"hello")).await.unwrap();
        let mut reply = vec![0; stream.read_u32().await.unwrap() as usize];
        stream.read_exact(&mut reply).await.unwrap();
        assert!(reply.ends_with(b"hello"));
    }
}

#[tokio::test]
async fn a_client_checks_as_much_of_the_servers_certificate_as_it_is_told_to() {
    let (ours, theirs) = (Authority::new(), Authority::new());
    let [here, elsewhere] = ["127.0.0.1", "mq"].map(|host| serve_as(ours.issue(host), ClientCertificates::Ignored));
    let for_host = trusting(Trust::SignedForHost(ours.file()), None);
    assert_eq!(visit(&here, &for_host).await, Ok(false));
    assert_fails(visit(&elsewhere, &for_host).await, "not valid for name");
    assert_eq!(visit(&elsewhere, &trusting(Trust::SignedBy(ours.file()), None)).await, Ok(false));
    assert_fails(visit(&here, &trusting(Trust::SignedBy(theirs.file()), None)).await, "no trusted authority");
}

#[tokio::test]
async fn a_client_certificate_is_checked_if_shown_and_demanded_if_required() {
    let (ours, theirs) = (Authority::new(), Authority::new());
    let (identity, trust) = (ours.issue("mq"), Trust::SignedBy(ours.file()));
    let optional = serve_as(identity.clone(), ClientCertificates::Optional(trust.clone()));
    let required = serve_as(identity, ClientCertificates::Required(trust));
    let [friend, impostor, anonymous] =
        [Some(ours.issue("app")), Some(theirs.issue("app")), None].map(|identity| trusting(Trust::Anyone, identity));
    for fixture in [&optional, &required] {
        assert_eq!(visit(fixture, &friend).await, Ok(false));
        assert!(visit(fixture, &impostor).await.is_err());
    }
    assert_eq!(visit(&optional, &anonymous).await, Ok(false));
    assert!(visit(&required, &anonymous).await.is_err());
    assert_eq!((optional.probe.handled(), required.probe.handled()), (2, 1));
}

#[tokio::test]
async fn new_files_are_used_once_they_fit_together_and_open_connections_go_on() {
    let (old, new) = (Authority::new(), Authority::new());
    let (used, renewed) = (old.issue("mq"), new.issue("mq"));
    let fixture = serve_as(used.clone(), ClientCertificates::Ignored);
    let [of_old, of_new] = [&old, &new].map(|authority| trusting(Trust::SignedBy(authority.file()), None));
    let open = fixture.link().over(&of_old);
    ask(&open, ECHO, b"").await.unwrap();

    fs::copy(renewed.certificate, used.certificate).unwrap();
    assert_eq!(visit(&fixture, &of_old).await, Ok(false));
    fs::copy(renewed.key, used.key).unwrap();
    assert_eq!(visit(&fixture, &of_new).await, Ok(false));
    assert_fails(visit(&fixture, &of_old).await, "no trusted authority");
    ask(&open, ECHO, b"").await.unwrap();

    fs::copy(new.file(), old.file()).unwrap();
    assert_eq!(visit(&fixture, &of_old).await, Ok(false));
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_the_cause() {
    let authority = Authority::new();
    let (good, other) = (authority.issue("mq"), authority.issue("other"));
    let with_key = |key: &PathBuf, password: Option<&str>| {
        let identity = KeyFiles { key: key.clone(), password: password.map(Secret::new), ..good.clone() };
        ServerTls::new(Some(identity), ClientCertificates::Ignored)
    };
    assert_fails(with_key(&"absent.key".into(), None), "absent.key");
    assert_fails(with_key(&good.certificate, None), "no private key");
    assert_fails(with_key(&other.key, None), "not the key of the first certificate");
    assert_fails(ClientTls::new(Trust::SignedBy(good.key.clone()), None), "no certificate");

    let key = KeyPair::from_pem(&fs::read_to_string(&good.key).unwrap()).unwrap();
    let cipher = Parameters::generate_pbkdf2_sha256_aes256cbc(10, b"some salt", [7; 16]).unwrap();
    let encrypted =
        pkcs8::PrivateKeyInfoRef::try_from(key.serialized_der()).unwrap().encrypt_with_params(cipher, "hush");
    let (label, text) = ("ENCRYPTED PRIVATE KEY", BASE64_STANDARD.encode(encrypted.unwrap().as_bytes()));
    fs::write(&good.key, format!("-----BEGIN {label}-----\n{text}\n-----END {label}-----\n")).unwrap();
    assert_fails(with_key(&good.key, None), "no password");
    assert_fails(with_key(&good.key, Some("wrong")), "password is wrong");
    with_key(&good.key, Some("hush")).unwrap();
}

/// Like Apache 4.9's name server, it leaves the request for a nonce unanswered.
struct Deaf;

impl Service for Deaf {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        if call.header.code != 90200 {
            call.responder().answer(Ok(call.body));
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_server_that_ignores_the_proof_is_told_from_one_that_is_slow() {
    let [deaf, slow] = [(); 2].map(|()| Listener::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap());
    let node = |listed| Transport { cluster: cluster(Some("ours"), listed), ..Transport::default() };
    let link = |to: &Listener, listed| Link::new(to.address().to_string(), Arc::new(())).over(&node(listed));
    let (listing, not_listing, early) = (link(&deaf, "127.0.0.1"), link(&deaf, ""), link(&slow, ""));
    let _deaf = Server::start([deaf], Arc::new(Deaf), GENEROUS);
    assert_eq!(ask(&listing, ECHO, b"heard").await.unwrap(), "heard");
    assert_fails(ask(&not_listing, ECHO, b"").await, "has no cluster secret");

    let start_late = async {
        tokio::time::sleep(Duration::from_millis(400)).await;
        Server::start_over(&node(""), [slow], Arc::<Probe>::default(), GENEROUS)
    };
    assert_eq!(tokio::join!(ask(&early, STANDING, b""), start_late).0.unwrap(), "true");
}

#[tokio::test]
async fn a_node_is_one_that_proves_the_secret_or_is_listed() {
    for way in [Transport::default(), trusting(Trust::Anyone, None)] {
        let with = |secret, listed| Transport { cluster: cluster(secret, listed), ..way.clone() };
        let closed = serve(Some(self_signed()), cluster(Some("ours"), ""));
        assert_eq!(visit(&closed, &with(Some("ours"), "")).await, Ok(true));
        assert_eq!(visit(&closed, &with(None, "")).await, Ok(false));
        assert_fails(visit(&closed, &with(Some("theirs"), "")).await, "secrets differ");
        // This one goes on after its proof has failed.
        assert_eq!(visit(&closed, &with(Some("theirs"), "127.0.0.1")).await, Ok(false));

        let without_secret = serve(Some(self_signed()), cluster(None, "127.0.0.1"));
        assert_eq!(visit(&without_secret, &with(None, "")).await, Ok(true));
        assert_fails(visit(&without_secret, &with(Some("ours"), "")).await, "has no cluster secret");
        assert_eq!(visit(&without_secret, &with(Some("ours"), "127.0.0.1")).await, Ok(true));
    }
}

#[tokio::test]
async fn pem_files_may_be_saved_with_a_byte_order_mark() {
    let authority = Authority::new();
    let identity = authority.issue("server");
    let marked = |path| format!("\u{feff}{}", fs::read_to_string(path).unwrap());
    fs::write(&identity.certificate, marked(&identity.certificate)).unwrap();
    fs::write(&identity.key, marked(&identity.key).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    let fixture = serve_as(identity.clone(), ClientCertificates::Ignored);
    visit(&fixture, &trusting(Trust::SignedBy(authority.file()), None)).await.unwrap();
}
