//! `sprocket ready`

use crate::cli::test_cluster::Outcome;
use crate::reserved_port::reserved_port;
use crate::running::{Running, serve, sprocket};

fn ready(server: &Running, role: &str) -> Outcome {
    Outcome::of(sprocket().args(["ready", server.address(role).trim_start_matches("http://")]))
}

#[test]
fn a_server_that_serves_is_ready_on_its_http_port_alone() {
    let directory = tempfile::tempdir().unwrap();
    let server = Running::start(&mut serve(directory.path(), ""));
    let outcome = ready(&server, "console");
    assert_eq!((outcome.code, outcome.out.trim()), (0, "ready"));

    let outcome = ready(&server, "name server");
    assert_eq!(outcome.code, 1);
    assert!(outcome.errors.contains("httpPort"), "{}", outcome.errors);
}

#[test]
fn a_broker_without_its_name_server_is_not_ready_and_says_why() {
    let directory = tempfile::tempdir().unwrap();
    let mut broker = sprocket();
    broker.args(["broker", "-n", &format!("127.0.0.1:{}", reserved_port())]);
    broker.envs([("SPROCKET_LISTEN_PORT", "0"), ("SPROCKET_BIND_ADDRESS", "127.0.0.1")]);
    let broker = Running::start(broker.env("SPROCKET_STORE_PATH_ROOT_DIR", directory.path()));

    let outcome = ready(&broker, "console");
    assert_eq!(outcome.code, 1);
    assert!(outcome.errors.contains("is not ready: ") && outcome.errors.contains("name server"), "{}", outcome.errors);
}
