//! What producers and consumers are told when the disk is slow, broken or full.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use sprocket_protocol::Status;
use sprocket_protocol::requests::*;
use sprocket_store::disk::{Disk, DiskFile, FileId, IfMissing, OsDisk, Space};

use crate::client::*;
use crate::node::{Node, PATIENCE, eventually};

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Trouble {
    #[default]
    None,
    SyncsHang,
    SyncsFail,
    WritesFail,
    Full,
    /// Below the mark at which sends stop, but not by much.
    Low,
    NoInodes,
    /// Every change to a file outside the commit log hangs, as under `fsfreeze`.
    Frozen,
}

#[derive(Default)]
struct Switch(Mutex<Trouble>, Condvar);

impl Switch {
    fn set(&self, trouble: Trouble) {
        *self.0.lock() = trouble;
        self.1.notify_all();
    }

    fn hang_if(&self, trouble: Trouble) {
        self.1.wait_while(&mut self.0.lock(), |present| *present == trouble);
    }

    fn hang_if_frozen(&self, path: &Path) {
        if !path.iter().any(|part| part == "commitlog") {
            self.hang_if(Trouble::Frozen);
        }
    }

    fn fail_if(&self, trouble: Trouble) -> io::Result<()> {
        if *self.0.lock() == trouble { Err(io::Error::other("the disk is broken")) } else { Ok(()) }
    }
}

struct Troubled(OsDisk, Arc<Switch>);
struct TroubledFile(Arc<dyn DiskFile>, Arc<Switch>, PathBuf);

/// Lets hanging syncs go when a test ends, or its broker could not stop.
pub(crate) struct Control(Arc<Switch>);

impl Drop for Control {
    fn drop(&mut self) {
        self.0.set(Trouble::None);
    }
}

impl Control {
    pub(crate) fn with_disk() -> (Self, Arc<dyn Disk>) {
        let switch = Arc::<Switch>::default();
        (Self(switch.clone()), Arc::new(Troubled(OsDisk, switch)))
    }

    pub(crate) fn set(&self, trouble: Trouble) {
        self.0.set(trouble);
    }
}

async fn start(settings: &str) -> (Node, Control) {
    let (control, disk) = Control::with_disk();
    let node = Node::on_disk(disk, settings).await;
    node.client().send("t", "before", &[]).await;
    (node, control)
}

#[tokio::test]
async fn a_slow_sync_is_reported_and_the_message_is_there() {
    let (node, disk) = start("flushDiskType=SYNC_FLUSH\nsyncFlushTimeout=2000").await;
    let client = node.client();
    disk.set(Trouble::SyncsHang);
    let (slow, commit, unsynced) = tokio::join!(
        biased;
        client.ask(message("t", "slow", "")),
        client.status(UpdateConsumerOffset { group: "readers", topic: "t", queue: 0, offset: 1 }),
        client.status(pull("t", 2)),
    );
    assert_eq!(unsynced, Status::PULL_NOT_FOUND, "a pull beyond what is synced is not sent back");
    assert_eq!((slow.header.status(), commit), (Status::FLUSH_DISK_TIMEOUT, Status::SUCCESS));
    assert_eq!(slow.read::<SendReceipt<'_>>().unwrap().queue_offset.0, 1);
    assert_eq!(client.read("t").await, ["before", "slow"]);
}

#[tokio::test]
async fn neither_an_ack_nor_an_ordered_pop_succeeds_before_its_sync() {
    let (node, disk) = start("flushDiskType=SYNC_FLUSH\nsyncFlushTimeout=2000").await;
    let (client, ordered) = (node.client(), crate::pops::ordered(1));
    client.send("t", "next", &[]).await;
    let held = client.pop_from("b", ordered.clone()).await.remove(0);
    disk.set(Trouble::SyncsHang);
    assert_eq!(client.status(held.ack()).await, Status::FLUSH_DISK_TIMEOUT);
    let reply = client.ask(ordered).await;
    assert_eq!((reply.header.status(), reply.body.len()), (Status::FLUSH_DISK_TIMEOUT, 0));
}

#[tokio::test]
async fn after_a_failed_sync_or_write_nothing_more_is_acknowledged_and_reads_go_on() {
    for (settings, trouble) in [("flushDiskType=SYNC_FLUSH", Trouble::SyncsFail), ("", Trouble::WritesFail)] {
        let (node, disk) = start(settings).await;
        let client = node.client();
        disk.set(trouble);
        assert_eq!(client.status(message("t", "doubtful", "")).await, Status::SERVICE_NOT_AVAILABLE);
        disk.set(Trouble::None);
        let refusal = client.ask(message("t", "after", "")).await.refusal();
        assert!(refusal.status == Status::SERVICE_NOT_AVAILABLE && refusal.remark.contains("restart"), "{refusal}");
        assert_eq!(node.inspector().fault(), Some(refusal.remark), "a health check fails");
        assert_eq!(client.read("t").await, ["before"]);
    }
}

#[tokio::test]
async fn on_a_full_disk_sends_are_refused_until_there_is_room_and_all_else_goes_on() {
    let (node, disk) = start("").await;
    let client = node.client();
    let send_gets = async |status| (client.status(message("probe", "x", "")).await == status).then_some(());
    disk.set(Trouble::Full);
    eventually("sends to stop", async || send_gets(Status::SERVICE_NOT_AVAILABLE).await).await;
    assert!(node.inspector().storage().refusal.is_some() && node.inspector().fault().is_none());
    assert_eq!(client.read("t").await, ["before"]);
    client.must(UpdateConsumerOffset { group: "new", topic: "t", queue: 0, offset: 1 }).await;
    disk.set(Trouble::None);
    eventually("sends to resume", async || send_gets(Status::SUCCESS).await).await;
}

#[tokio::test]
async fn a_volume_without_inodes_is_named_as_such() {
    let (node, disk) = start("").await;
    let client = node.client();
    disk.set(Trouble::NoInodes);
    let refused =
        async || Some(client.ask(message("t", "x", "")).await.refusal()).filter(|it| it.status != Status::SUCCESS);
    let refusal = eventually("sends to stop", refused).await;
    assert!(refusal.status == Status::SERVICE_NOT_AVAILABLE && refusal.remark.contains("inodes"), "{refusal}");
}

#[tokio::test]
async fn while_derived_files_cannot_be_written_only_senders_wait_and_they_keep_their_order() {
    let (node, disk) = start("maxIndexNum=50\nflushConsumerOffsetInterval=1").await;
    let (sender, other) = (Arc::new(node.client()), node.client());
    let mut sends = tokio::task::JoinSet::new();
    sender.send("t", "keyed", &[("KEYS", "mine")]).await;
    disk.set(Trouble::Frozen);
    // The broker shares this thread, so if it blocks, only another can end the test.
    let (done, is_done) = std::sync::mpsc::channel();
    let thaw = std::thread::spawn(move || (is_done.recv_timeout(PATIENCE).is_ok(), drop(disk)).0);
    for number in 0..200 {
        let sender = sender.clone();
        sends.spawn(async move { (number, sender.send("t", "x", &[("KEYS", "a b c d e f g h")]).await) });
    }
    let end = async || other.offset(GetMaxOffset { topic: "t", queue: 0 }).await;
    eventually("the backlog to fill", async || (end().await > 30).then_some(())).await;

    let by_key = QueryMessages {
        topic: "t",
        key: "mine",
        max_messages: 9,
        from: 0,
        until: i64::MAX,
        by_unique_key: false,
        index_type: None,
        last_key: None,
    };
    assert_eq!(bodies(&other.must(by_key).await.body), ["keyed"]);
    assert_eq!(other.read("t").await[..2], ["before", "keyed"]);
    other.must(UpdateConsumerOffset { group: "new", topic: "t", queue: 0, offset: 1 }).await;
    assert!(end().await < 100, "senders do not wait");
    let _ = done.send(());
    assert!(thaw.join().unwrap(), "all requests waited");
    assert!(sends.join_all().await.iter().all(|(number, sent)| sent.queue_offset.0 == number + 2));
}

impl Disk for Troubled {
    fn open(&self, path: &Path, if_missing: IfMissing) -> io::Result<Arc<dyn DiskFile>> {
        if if_missing == IfMissing::Create {
            self.1.hang_if_frozen(path);
        }
        Ok(Arc::new(TroubledFile(self.0.open(path, if_missing)?, self.1.clone(), path.to_owned())))
    }

    fn space(&self, directory: &Path) -> io::Result<Space> {
        let space = self.0.space(directory)?;
        Ok(match *self.1.0.lock() {
            Trouble::Full => Space { free: 0, ..space },
            Trouble::Low => Space { total: 1 << 30, free: 40 << 20, ..space },
            Trouble::NoInodes => Space { total_inodes: 1000, free_inodes: 0, ..space },
            _ => space,
        })
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.0.list(directory)
    }

    fn create_directory(&self, directory: &Path) -> io::Result<()> {
        self.0.create_directory(directory)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.remove(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        self.0.sync_directory(directory)
    }

    fn sync_volume(&self, directory: &Path) -> io::Result<bool> {
        self.0.sync_volume(directory)
    }
}

impl DiskFile for TroubledFile {
    fn write_at(&self, bytes: &[u8], at: u64) -> io::Result<()> {
        self.1.hang_if_frozen(&self.2);
        self.1.fail_if(Trouble::WritesFail).and_then(|()| self.0.write_at(bytes, at))
    }

    fn sync(&self) -> io::Result<()> {
        self.1.hang_if(Trouble::SyncsHang);
        self.1.fail_if(Trouble::SyncsFail).and_then(|()| self.0.sync())
    }

    fn id(&self) -> io::Result<FileId> {
        self.0.id()
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.0.set_size(size)
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        self.0.read_at(buffer, at)
    }

    fn read_if_cached(&self, buffer: &mut [u8], at: u64) -> io::Result<bool> {
        self.0.read_if_cached(buffer, at)
    }

    fn reserve(&self, at: u64, length: u64) -> io::Result<()> {
        self.0.reserve(at, length)
    }

    fn zero_from(&self, at: u64) -> io::Result<()> {
        self.0.zero_from(at)
    }

    fn map(&self) -> io::Result<Option<Bytes>> {
        self.0.map()
    }

    fn send(&self, socket: BorrowedFd<'_>, at: u64, length: usize) -> io::Result<Option<usize>> {
        self.0.send(socket, at, length)
    }

    fn try_lock(&self) -> io::Result<bool> {
        self.0.try_lock()
    }
}
