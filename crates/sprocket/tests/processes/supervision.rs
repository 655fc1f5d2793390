//! What a service manager and a log collector see.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;

use serde_json::Value;

use crate::running::{PATIENCE, Running, serve, sprocket};

fn json_lines(text: &[u8]) -> Vec<Value> {
    str::from_utf8(text).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn the_log_is_json_lines_and_says_nothing_of_single_messages() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    let mut command = serve(directory.path(), "brokerName=from-file");
    command.args(["--topic", "orders"]).stderr(File::create(&path).unwrap());
    command.envs([("SPROCKET_LOG_FORMAT", "json"), ("SPROCKET_BROKER_NAME", "from-env"), ("SPROCKET_ODD\n", "1")]);
    let server = Running::start(&mut command);
    let at_start = json_lines(&std::fs::read(&path).unwrap());
    let warnings: Vec<_> =
        at_start.iter().filter(|line| line["level"] == "WARN").map(|line| &line["message"]).collect();
    assert_eq!(warnings, [r"SPROCKET_ODD\n: no setting has this name"]);
    assert!(at_start.iter().any(|line| line["message"].as_str().unwrap().contains("from-env")), "{at_start:?}");

    let consume = ["consume", "orders", "--group", "billing", "--from", "first", "--count", "1"];
    for arguments in [&["send", "orders", "hello"][..], &consume] {
        let client = sprocket().args(arguments).args(["-n", server.address("name server")]).output().unwrap();
        assert!(client.status.success(), "{client:?}");
    }
    assert_eq!(json_lines(&std::fs::read(&path).unwrap()), at_start);
}

#[test]
fn a_warning_that_repeats_is_written_once_and_then_counted() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    let name_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = sprocket();
    command.args(["broker", "--log-format", "json", "-n", &name_server.local_addr().unwrap().to_string()]);
    command.envs([("SPROCKET_LISTEN_PORT", "0"), ("SPROCKET_BIND_ADDRESS", "127.0.0.1")]);
    command.env("SPROCKET_STORE_PATH_ROOT_DIR", directory.path().join("store")).stderr(File::create(&path).unwrap());
    // It hangs up on several registrations, and leaves the last unanswered.
    let hanging_up = std::thread::spawn(move || {
        for connection in name_server.incoming().take(4) {
            let (mut connection, mut length) = (connection.unwrap(), [0; 4]);
            connection.read_exact(&mut length).unwrap();
            connection.read_exact(&mut vec![0; u32::from_be_bytes(length) as usize]).unwrap();
        }
        name_server.accept().unwrap()
    });
    let server = Running::start(&mut command);
    let _last = hanging_up.join().unwrap();
    assert!(server.terminate().success());

    let lines = json_lines(&std::fs::read(&path).unwrap());
    let said: Vec<_> = lines.iter().map(|line| line["message"].as_str().unwrap()).collect();
    let fault = said.iter().find(|message| message.starts_with("cannot register")).unwrap();
    let mentions: Vec<_> = said.iter().filter(|message| message.ends_with(fault)).collect();
    assert!(mentions.len() == 2 && mentions[1].starts_with("repeated "), "{said:?}");
}

#[test]
fn a_failure_to_start_is_a_json_line_too() {
    let directory = tempfile::tempdir().unwrap();
    let output =
        serve(directory.path(), "").args(["--log-format", "json"]).env("SPROCKET_HTTP_PORT", "x").output().unwrap();
    let [line] = &json_lines(&output.stderr)[..] else { panic!("{output:?}") };
    assert!(!output.status.success() && line["level"] == "ERROR");
    assert!(line["message"].as_str().unwrap().starts_with("SPROCKET_HTTP_PORT: httpPort is"), "{line}");
}

fn expect_notice(socket: &UnixDatagram, name: impl AsRef<OsStr>) {
    let (directory, mut notice) = (tempfile::tempdir().unwrap(), [0; 64]);
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let _server = Running::start(serve(directory.path(), "").env("NOTIFY_SOCKET", name));
    let length = socket.recv(&mut notice).unwrap();
    assert_eq!(&notice[..length], b"READY=1");
}

#[test]
fn systemd_is_told_when_the_server_is_ready() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("notify");
    expect_notice(&UnixDatagram::bind(&path).unwrap(), path);
}

#[test]
#[cfg(target_os = "linux")]
fn systemd_is_told_on_an_abstract_socket_too() {
    use std::os::linux::net::SocketAddrExt;

    let name = format!("sprocket-test-{}", std::process::id());
    let address = std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap();
    expect_notice(&UnixDatagram::bind_addr(&address).unwrap(), format!("@{name}"));
}
