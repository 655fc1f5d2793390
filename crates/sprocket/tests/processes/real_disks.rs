//! Tests that mount file systems, and so need root.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use sprocket_protocol::Status;
use sprocket_protocol::requests::SendMessage;
use tempfile::TempDir;

use crate::cli::test_cluster::Outcome;
use crate::kills::BUSY_STORE;
use crate::ledger::Ledger;
use crate::running::{Running, ask, serve, sprocket, wait_until};

struct Mount(TempDir);

impl Mount {
    fn new(options: &[&str], source: &Path) -> Self {
        let directory = tempfile::tempdir().unwrap();
        run(Command::new("mount").args(options).arg(source).arg(directory.path()));
        Self(directory)
    }

    fn tmpfs() -> Self {
        Self::new(&["-t", "tmpfs", "-o", "size=24m"], Path::new("tmpfs"))
    }

    fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        run(Command::new("umount").arg(self.path()));
    }
}

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?} failed");
}

/// Takes every free block of the volume.
fn fill(path: &Path) {
    let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
    while file.write_all(&[1; 4096]).is_ok() {}
}

#[tokio::test]
async fn on_a_full_volume_sends_get_14_reads_go_on_and_sends_resume() {
    let (volume, ledger) = (Mount::tmpfs(), Ledger::default());
    let (mut command, hog) = (serve(volume.path(), BUSY_STORE), volume.path().join("hog"));
    let mut server = Running::start(&mut command);
    for round in 0..2 {
        let broker = server.connect("broker");
        for _ in 0..500 {
            assert_eq!(ledger.send(&broker).await, Some(Status::SUCCESS));
        }
        fill(&hog);
        let refused = async || Some(ledger.send(&broker).await.unwrap()).filter(|status| *status != Status::SUCCESS);
        wait_until("sends to stop", async || refused().await.inspect(|status| assert_eq!(status.0, 14)).is_some())
            .await;
        if round == 1 {
            drop(server);
            server = Running::start(&mut command);
        }
        assert_eq!(ledger.audit(&server).await, 0);

        std::fs::remove_file(&hog).unwrap();
        let (broker, freed) = (server.connect("broker"), Instant::now());
        wait_until("sends to resume", async || ledger.send(&broker).await == Some(Status::SUCCESS)).await;
        println!("sends resumed {:?} after there was room", freed.elapsed());
    }
    assert!(server.terminate().success());
    assert_eq!(ledger.audit(&Running::start(&mut command)).await, 0);
}

#[tokio::test]
async fn a_broker_that_fills_its_volume_stops_short_and_loses_nothing() {
    let (volume, ledger) = (Mount::tmpfs(), Ledger::default());
    let server = Running::start(&mut serve(volume.path(), BUSY_STORE));
    let broker = server.connect("broker");
    while ledger.send(&broker).await == Some(Status::SUCCESS) {}
    assert_eq!(ledger.send(&broker).await, Some(Status::SERVICE_NOT_AVAILABLE));
    assert!(ledger.len() > 10_000, "only {} messages fit", ledger.len());
    assert_eq!(ledger.audit(&server).await, 0);
    let diagnosis = Outcome::of(sprocket().args(["doctor", "-n", server.address("name server")]));
    assert!(diagnosis.code == 1 && diagnosis.out.contains("disk-nearly-full"), "{diagnosis:?}");
    assert!(server.terminate().success());
}

#[tokio::test]
async fn a_volume_without_inodes_refuses_sends_steadily_and_says_why() {
    let (volume, ledger) =
        (Mount::new(&["-t", "tmpfs", "-o", "size=24m,nr_inodes=300"], Path::new("tmpfs")), Ledger::default());
    let server = Running::start(&mut serve(volume.path(), BUSY_STORE));
    let (broker, hog) = (server.connect("broker"), volume.path().join("hog"));
    assert_eq!(ledger.send(&broker).await, Some(Status::SUCCESS));
    std::fs::create_dir(&hog).unwrap();
    assert!((0..300).any(|number| std::fs::write(hog.join(number.to_string()), "").is_err()));
    wait_until("sends to stop", async || ledger.send(&broker).await == Some(Status::SERVICE_NOT_AVAILABLE)).await;
    for _ in 0..30 {
        let refusal = Outcome::of(sprocket().args(["send", "ledger", "x", "-n", server.address("name server")]));
        assert!(refusal.code == 1 && refusal.errors.contains("inodes"), "{refusal:?}");
    }
    std::fs::remove_dir_all(&hog).unwrap();
    wait_until("sends to resume", async || ledger.send(&broker).await == Some(Status::SUCCESS)).await;
    assert_eq!(ledger.audit(&server).await, 0);
}

#[tokio::test]
async fn a_volume_that_is_full_with_timers_among_its_messages_is_emptied_by_retention() {
    let volume = Mount::new(&["-t", "tmpfs", "-o", "size=128m"], Path::new("tmpfs"));
    let settings = "mappedFileSizeCommitLog=4194304\ncleanResourceInterval=100\nmaxHashSlotNum=500";
    let server = Running::start(&mut serve(volume.path(), settings));
    let (broker, body) = (server.connect("broker"), [b'x'; 20_000]);
    let is_taken = async |number: u32| {
        let properties = if number.is_multiple_of(10) { "TIMER_DELAY_SEC\u{1}86400" } else { "" };
        let message = SendMessage { properties, body: &body, ..crate::ledger::message() };
        ask(&broker, message).await.unwrap().header.status() == Status::SUCCESS
    };
    let mut sent = 0;
    while is_taken(sent).await {
        sent += 1;
    }
    let run = |line: &str| Outcome::of(sprocket().args(line.split(' ')).args(["-n", server.address("name server")]));
    assert_eq!(run("config set --yes fileReservedTime=0").code, 0);
    let free = || rustix::fs::statvfs(volume.path()).map(|space| space.f_bavail * 100 / space.f_blocks).unwrap();
    wait_until("nine tenths to go", async || free() > 80 && is_taken(1).await).await;
    assert!(server.terminate().success());
    let exported = Outcome::of(sprocket().args(["store", "export", "--for", "5"]).arg(volume.path().join("store")));
    assert!(exported.out.ends_with(&format!("timers: {}\n", sent.div_ceil(10))), "{sent} were sent: {exported:?}");
}

/// Cuts the power under load `rounds` times, and returns how many acknowledged messages that cost.
///
/// A loop device's image holds only what the file system has handed to the device, so a copy of it is the disk
/// without the page cache.
async fn lost_to_power_cuts(settings: &str, rounds: usize) -> usize {
    let (images, ledger) = (tempfile::tempdir().unwrap(), Arc::<Ledger>::default());
    let image = |round: usize| images.path().join(round.to_string());
    run(Command::new("mkfs.ext4").args(["-q", "-E", "lazy_itable_init=0"]).arg(image(0)).arg("48M"));
    for round in 0..rounds {
        let volume = Mount::new(&["-o", "loop"], &image(round));
        ledger.load_and_kill(Running::start(&mut serve(volume.path(), settings)), 300 + round * 411).await;
        // The kernel may write back while the image is read, and a copy is of one instant only if it reads the same again.
        let mut copy = Vec::new();
        while std::mem::replace(&mut copy, std::fs::read(image(round)).unwrap()) != copy {}
        std::fs::write(image(round + 1), copy).unwrap();
    }
    let volume = Mount::new(&["-o", "loop"], &image(rounds));
    ledger.audit(&Running::start(&mut serve(volume.path(), settings))).await
}

#[tokio::test]
async fn a_power_cut_loses_nothing_acknowledged_on_default_settings() {
    assert_eq!(lost_to_power_cuts(BUSY_STORE, 5).await, 0);
}

/// This also shows that the cut above is a real one.
#[tokio::test]
async fn a_power_cut_before_any_sync_loses_messages_and_leaves_a_store_that_opens() {
    let never_synced = format!(
        "{BUSY_STORE}flushDiskType=ASYNC_FLUSH\nflushIntervalCommitLog=600000\nflushConsumerOffsetInterval=600000"
    );
    assert!(lost_to_power_cuts(&never_synced, 1).await > 0);
}

#[tokio::test]
async fn a_controller_member_whose_volume_fills_exits_with_the_cause() {
    let volume = Mount::tmpfs();
    crate::controller_member::expect_exit(volume.path(), "No space left", |_| fill(&volume.path().join("hog"))).await;
}
