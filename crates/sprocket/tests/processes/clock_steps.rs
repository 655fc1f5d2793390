//! The wall clock is set under a running broker, by Debian's libfaketime.

use std::process::Command;

use crate::cli::test_cluster::Outcome;
use crate::running::{Running, serve, sprocket};

#[test]
fn delayed_messages_arrive_on_time_after_the_clock_is_set_back() {
    let directory = tempfile::tempdir().unwrap();
    let (clock, draft) = (directory.path().join("clock"), directory.path().join("draft"));
    let set_clock =
        |offset: &str| std::fs::write(&draft, offset).and_then(|()| std::fs::rename(&draft, &clock)).unwrap();
    set_clock("+0");
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(std::fs::exists(&library).unwrap(), "install libfaketime");
    let mut command = serve(directory.path(), "messageDelayLevel=2s");
    command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", &clock);
    let server = Running::start(command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1"));

    let run = |command: &mut Command| Outcome::of(command.args(["-n", server.address("name server")]));
    let send = |body| {
        assert_eq!(run(sprocket().args(["send", "t", body, "--delay-level", "1", "--ordering-key", "k"])).code, 0)
    };
    send("before");
    set_clock("-1h");
    send("after");
    let consumed =
        run(sprocket().args(["consume", "t", "--group", "g", "--from", "first", "--count", "2", "--idle", "30s"]));
    assert_eq!(consumed.out, "before\nafter\n", "{consumed:?}");
}
