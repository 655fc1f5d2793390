//! A name server whose member of the controller cannot save.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use sprocket_controller::Client;
use sprocket_protocol::bodies::Report;

use crate::reserved_port::reserved_port;
use crate::running::{Running, wait_until};

/// Has `break_disk` strike once the controller works, and expects its process to fail with `cause`.
pub(crate) async fn expect_exit(directory: &Path, cause: &str, break_disk: impl FnOnce(&Running)) {
    let port = reserved_port();
    let (file, home) = (directory.join("namesrv.conf"), directory.display());
    let settings = format!(
        "bindAddress=127.0.0.1\nlistenPort=0\nkvConfigPath={home}/kv.json\nenableControllerInNamesrv=true\n\
         controllerDLegerPeers=n0-127.0.0.1:{port}\ncontrollerDLegerSelfId=n0\ncontrollerStorePath={home}"
    );
    std::fs::write(&file, settings).unwrap();
    // So that a write beyond the limit on file sizes is an error.
    let mut command = Command::new("sh");
    command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_sprocket"), "namesrv", "-c"]).arg(file);
    let (mut log, writer) = std::io::pipe().unwrap();
    let mut server = Running::start(command.env("SPROCKET_LOG_LEVEL", "warn").stderr(writer));
    command.stderr(Stdio::null());

    let (client, mut groups) = (Client::new(&[server.address("controller").to_owned()], &Default::default()), 0..);
    let mut add_group = async || {
        let (group, address) = (format!("g{}", groups.next().unwrap()), "127.0.0.1:1".to_owned());
        let (store, replication_address) = (group.clone(), address.clone());
        let report = Report { group: group.into(), store, run: 1, address, replication_address, ..Report::default() };
        client.report(&report).await.is_ok()
    };
    wait_until("the controller to form", &mut add_group).await;
    break_disk(&server);
    wait_until("the process to exit", async || !add_group().await && server.exit_status().is_some()).await;

    let mut said = String::new();
    log.read_to_string(&mut said).unwrap();
    let last_line = said.lines().last().unwrap();
    assert_eq!(server.exit_status().unwrap().code(), Some(1));
    assert!(last_line.contains(cause) && last_line.contains("controllerStorePath"), "{said}");
}

#[tokio::test]
async fn a_member_that_cannot_write_makes_its_name_server_exit_with_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    let forbid_writes = |server: &Running| {
        prlimit(Pid::from_raw(server.id() as i32), Resource::Fsize, Rlimit { current: Some(0), maximum: Some(0) })
            .unwrap();
    };
    expect_exit(directory.path(), "File too large", forbid_writes).await;
}
