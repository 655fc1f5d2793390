//! What commands do when a person is watching.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::test_cluster::TestCluster;
use crate::running::sprocket;

/// Runs the command with a terminal for its input and output, and returns whether it succeeded and what it showed.
fn at_a_terminal(mut command: Command, typed: &str) -> (bool, String) {
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let name = ptsname(&screen, Vec::new()).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let device =
        File::from(rustix::fs::open(std::ffi::OsStr::from_bytes(name.as_bytes()), flags, Mode::empty()).unwrap());
    let mut child = command.stdin(device.try_clone().unwrap()).stdout(device).spawn().unwrap();
    drop(command);
    let (mut screen, mut shown) = (File::from(screen), Vec::new());
    screen.write_all(typed.as_bytes()).unwrap();
    // Linux reports the end as an error.
    let _ = screen.read_to_end(&mut shown);
    (child.wait().unwrap().success(), String::from_utf8(shown).unwrap())
}

#[test]
fn only_a_yes_deletes() {
    let cluster = TestCluster::new(&["a"]);
    cluster.ok("topic create t");
    for answer in ["\n", "no\n", "yesterday\n"] {
        assert!(!at_a_terminal(cluster.command("topic delete t"), answer).0);
        cluster.ok("topic describe t");
    }
    assert!(at_a_terminal(cluster.command("topic delete t"), "y\n").0);
    cluster.fails("topic describe t", "there is no topic");
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_that_a_client_sent_can_steer_the_terminal() {
    const EVIL: &str = "\x1b[2J\x07\u{9b}0m\u{202e}";
    let cluster = TestCluster::new(&["a"]);
    cluster.ok("topic create t --queues 1");
    let properties = format!("UNIQ_KEY=id{EVIL};TAGS={EVIL};KEYS=k {EVIL};{EVIL}={EVIL}");
    let id = cluster.store(0, ("t", 0), &properties, EVIL.as_bytes()).await;
    cluster.give_up("g", id).await;
    let _twins = [cluster.join("g", EVIL, ("t", EVIL)).await, cluster.join("g", EVIL, ("t", EVIL)).await];
    let lines = [
        "message offset t 0 0",
        "message offset t 0 0 --body",
        "message key t k",
        "message time t",
        "group dead-letters g",
        "group members g",
        "doctor",
        "consume t --from first --count 1 --group",
    ];
    for (line, (form, group)) in lines.into_iter().flat_map(|line| [(line, ("", " h")), (line, (" --json", " i"))]) {
        let line = format!("{line}{}{form}", if line.ends_with("--group") { group } else { "" });
        let (_, shown) = at_a_terminal(cluster.command(&line), "");
        assert!(shown.contains("[2J"), "{line}: {shown:?}");
        assert!(!shown.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{line}: {shown:?}");
    }
}

#[test]
fn bash_completes_subcommands() {
    let script = String::from_utf8(sprocket().args(["completions", "bash"]).output().unwrap().stdout).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let typing = "COMP_WORDS=(sprocket group dead); COMP_CWORD=2; _sprocket sprocket dead group; echo $COMPREPLY";
    std::fs::write(directory.path().join("script"), format!("{script}\n{typing}")).unwrap();
    assert_eq!(Command::new("bash").arg(directory.path().join("script")).output().unwrap().stdout, b"dead-letters\n");
}
