//! Signals, and how long a clean stop may take.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::cli::test_cluster::{Outcome, TestCluster};
use crate::running::{Running, serve, sprocket, wait_until};

/// After this long, `docker stop` sends SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

fn signal(server: &Running, signal: Signal) {
    kill_process(Pid::from_raw(server.id() as i32).unwrap(), signal).unwrap();
}

/// `command`, as `env` starts it with this option.
fn through_env(option: &str, command: &Command) -> Command {
    let mut env = Command::new("env");
    env.arg(option).arg(command.get_program()).args(command.get_args());
    env
}

#[test]
fn a_hangup_is_a_clean_stop() {
    let directory = tempfile::tempdir().unwrap();
    let server = Running::start(&mut through_env("--default-signal=HUP", &serve(directory.path(), "")));
    assert!(server.end_with(Signal::HUP).success());
    // It refuses a store that was not stopped cleanly.
    let export = Outcome::of(sprocket().args(["store", "export", "--for", "5"]).arg(directory.path().join("store")));
    assert_eq!(export.code, 0, "{export:?}");
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let server = Running::start(&mut through_env("--ignore-signal=HUP", &serve(directory.path(), "")));
    signal(&server, Signal::HUP);
    let sent = Outcome::of(sprocket().args(["send", "t", "still here", "-n", server.address("name server")]));
    assert_eq!(sent.code, 0, "{sent:?}");
    assert!(server.terminate().success());
}

#[tokio::test]
async fn a_clean_stop_fits_the_grace_period_whoever_is_silent() {
    let ports: Vec<_> = (0..8).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
    let mute: Vec<_> = ports.iter().map(|port| port.local_addr().unwrap().to_string()).collect();
    let (mut cluster, directory) = (TestCluster::new(&[]), tempfile::tempdir().unwrap());
    let (file, store) = (directory.path().join("broker.conf"), directory.path().join("store"));
    let settings = format!(
        "brokerName=a\nbindAddress=127.0.0.1\nlistenPort=0\nstorePathRootDir={}\nnamesrvAddr={};{}",
        store.display(),
        cluster.address(),
        mute.join(";")
    );
    std::fs::write(&file, settings).unwrap();
    let master = Running::start(sprocket().args(["broker", "-c"]).arg(file));
    cluster.add_broker("slave", "brokerName=a\nbrokerRole=SLAVE\nbrokerId=1");
    wait_until("the slave", async || cluster.json("cluster status")[0]["figures"]["inSyncSlaveNums"] == "1").await;
    signal(&cluster.brokers[0], Signal::STOP);
    cluster.ok("send a uncopied");
    let console = master.address("console").trim_start_matches("http://");
    let mut clients = [master.address("broker"), console].map(|address| TcpStream::connect(address).unwrap());
    clients[0].write_all(&[0, 0, 1, 0]).unwrap();
    clients[1].write_all(b"GET / HTTP/1.1\r\n").unwrap();

    let began = Instant::now();
    assert!(master.terminate().success());
    assert!(began.elapsed() < GRACE_PERIOD, "it took {:?}", began.elapsed());
}

#[tokio::test]
async fn a_master_stays_for_its_delay_with_its_port_closed_until_a_second_signal() {
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("log");
    let mut command = serve(directory.path(), "shutdownDelay=1h");
    let mut server = Running::start(command.stderr(std::fs::File::create(&log).unwrap()));
    signal(&server, Signal::TERM);
    wait_until("the stop", async || std::fs::read_to_string(&log).unwrap().contains("shutdownDelay")).await;
    let export = Outcome::of(sprocket().args(["store", "export", "--for", "5"]).arg(directory.path().join("store")));
    assert_eq!(export.code, 0, "{export:?}");
    assert!(TcpStream::connect(server.address("broker")).is_err() && server.exit_status().is_none());
    assert!(server.terminate().success());
}
