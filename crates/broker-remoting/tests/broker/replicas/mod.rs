//! Groups of brokers in this process, under one name server.

mod administration;
mod failover;
mod feature_level;
mod fixed;
mod mending;
mod monitoring;
mod peers;
mod pops;
mod power_cuts;
mod secured;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use sprocket_broker_remoting::{BrokerServer, Options, StartError};
use sprocket_namesrv::NameServer;
use sprocket_protocol::bodies::{ClusterInfo, ReplicationStatus};
use sprocket_protocol::requests::*;
use sprocket_protocol::{QueueOffset, Status};
use sprocket_remoting::Transport;
use sprocket_settings::{BrokerSettings, NamesrvSettings, Settings};
use sprocket_store::disk::Disk;
use tempfile::TempDir;

use crate::client::{Client, bodies, pull};
use crate::disk_trouble::{Control, Trouble};
use crate::node::{PATIENCE, eventually};

const SMALL_STORE: &str = "listenPort=0\nbindAddress=127.0.0.1\nmaxHashSlotNum=100\nmaxIndexNum=10000\n\
    mappedFileSizeCommitLog=65536\nmappedFileSizeConsumeQueue=2000\nmessageDelayLevel=1s 1h\nslaveTimeout=20000";
const SYNC_MASTER: &str = "brokerRole=SYNC_MASTER";
const SLAVE: &str = "brokerRole=SLAVE\nbrokerId=1";

struct ReplicaSet {
    name_server: NameServer,
    /// Lines that each of its brokers gets.
    common: String,
    /// How the test reaches its servers.
    visitor: Transport,
    directory: TempDir,
}

struct RunningReplica {
    /// First, so that it lets hanging syncs go before the broker waits for them.
    control: Control,
    broker: Option<BrokerServer>,
    settings: BrokerSettings,
    boot_id: String,
    visitor: Transport,
    disk: Arc<dyn Disk>,
}

impl ReplicaSet {
    fn new() -> Self {
        Self::with(|_| String::new())
    }

    /// `settings` makes the name server's, given a directory.
    fn with(settings: impl FnOnce(&Path) -> String) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut own = NamesrvSettings { kv_config_path: directory.path().join("kv.json"), ..Default::default() };
        own.load_text(&format!("listenPort=0\nbindAddress=127.0.0.1\n{}", settings(directory.path()))).unwrap();
        let name_server = NameServer::start(own, None).unwrap();
        // A name of its own, because a slave goes on trying its dead master's port, which another test may get.
        let address = name_server.address();
        let common = format!("{SMALL_STORE}\nbrokerName=b{}\nnamesrvAddr={address}", address.port());
        Self { common, visitor: Transport::default(), name_server, directory }
    }

    async fn start(&self, name: &str, settings: &str) -> RunningReplica {
        let store_path_root_dir = self.directory.path().join(name);
        let (control, disk) = Control::with_disk();
        let mut member = RunningReplica {
            control,
            disk,
            broker: None,
            settings: BrokerSettings { store_path_root_dir, ..Default::default() },
            boot_id: "first boot".into(),
            visitor: self.visitor.clone(),
        };
        member.settings.load_text(&self.common).unwrap();
        member.start_with(settings).await;
        member
    }

    /// A master, and a slave that is following it.
    async fn pair(&self, master: &str) -> (RunningReplica, RunningReplica) {
        let pair = (self.start("master", master).await, self.start("slave", SLAVE).await);
        pair.1.await_copy_of(&pair.0).await;
        pair
    }

    async fn registered_master(&self) -> Option<String> {
        let cluster: ClusterInfo =
            Client::over(&self.visitor, self.name_server.address()).must(GetClusterInfo {}).await.read().unwrap();
        cluster.broker_addr_table.values().next()?.broker_addrs.get(&0).cloned()
    }
}

impl RunningReplica {
    async fn start_with(&mut self, settings: &str) -> Client {
        self.settings.load_text(settings).unwrap();
        let broker = eventually("the store to be free", async || {
            let mut options = Options::new(self.settings.clone());
            (options.boot_id, options.disk) = (Some(self.boot_id.clone()), self.disk.clone());
            match BrokerServer::start(options).await {
                Err(StartError::Store(sprocket_store::Error::Locked { .. })) => None,
                started => Some(started.unwrap()),
            }
        });
        self.broker = Some(broker.await);
        self.client()
    }

    async fn start(&mut self) -> Client {
        self.start_with("").await
    }

    async fn stop(&mut self) {
        self.broker.take().unwrap().stop().await.unwrap();
    }

    /// Returns once nothing writes to the store any more.
    async fn kill(&mut self) {
        self.broker = None;
        let config = sprocket_broker::store_config(&self.settings);
        let is_free = async || {
            let verified = sprocket_store_tools::verify(self.disk.clone(), &config, &|_| {});
            (!matches!(verified, Err(sprocket_store_tools::Error::Running(_)))).then_some(())
        };
        eventually("the store to be free", is_free).await;
    }

    async fn failure(&self) -> String {
        tokio::time::timeout(PATIENCE, self.broker.as_ref().unwrap().failure()).await.unwrap().to_string()
    }

    fn address(&self) -> SocketAddr {
        self.broker.as_ref().unwrap().address()
    }

    fn client(&self) -> Client {
        Client::over(&self.visitor, self.address())
    }

    fn root(&self) -> &Path {
        &self.settings.store_path_root_dir
    }

    /// Kills the broker, and copies its store as it is.
    async fn kill_and_copy(&mut self) -> PathBuf {
        self.kill().await;
        let copy = self.root().with_extension("copy");
        copy_store(self.root(), &copy).unwrap();
        copy
    }

    /// The same, and starts it again.
    async fn back_up(&mut self) -> PathBuf {
        let copy = self.kill_and_copy().await;
        self.start().await;
        copy
    }

    /// Kills the broker, and loses all that it has written since the backup.
    async fn cut_power(&mut self, backup: &Path) {
        self.kill().await;
        fs::remove_dir_all(self.root()).unwrap();
        copy_store(backup, self.root()).unwrap();
        self.boot_id += ", and again";
    }

    /// A copy of the store, taken while it runs.
    async fn snapshot(&self) -> PathBuf {
        let snapshot = self.root().with_extension("snapshot");
        let copy = async || {
            let _ = fs::remove_dir_all(&snapshot);
            copy_store(self.root(), &snapshot).ok()
        };
        eventually("a copy of the running store", copy).await;
        snapshot
    }

    /// With no restart of the machine.
    async fn restore(&mut self, snapshot: &Path) {
        self.kill().await;
        fs::remove_dir_all(self.root()).unwrap();
        fs::rename(snapshot, self.root()).unwrap();
    }

    async fn replication(&self) -> ReplicationStatus {
        self.client().must(GetReplicationStatus {}).await.read().unwrap()
    }

    async fn await_copy_of(&self, master: &Self) {
        eventually("the slave to catch up", async || {
            let (end, link) = (master.replication().await, self.replication().await.link_to_master?);
            let is_known = end.slaves.iter().any(|slave| slave.diff == 0);
            (is_known && link.max_offset == end.master_commit_log_max_offset).then_some(())
        })
        .await;
    }

    /// By file name. Space that is only reserved is left out.
    fn log(&self) -> Vec<(String, Vec<u8>)> {
        let files = fs::read_dir(self.root().join("commitlog")).unwrap().map(Result::unwrap);
        let read = |file: fs::DirEntry| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap());
        let mut files: Vec<_> = files.map(read).filter(|(_, bytes)| bytes.iter().any(|byte| *byte != 0)).collect();
        files.sort();
        files
    }
}

fn copy_store(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let (from, to) = entry.map(|entry| (entry.path(), to.join(entry.file_name())))?;
        match from.is_dir() {
            true => copy_store(&from, &to)?,
            false if from.ends_with("reserve") => {}
            false => _ = fs::copy(from, to)?,
        }
    }
    Ok(())
}

/// Sends messages of about a kilobyte, which are their numbers followed by blanks.
async fn send_numbered(client: &Client, numbers: std::ops::Range<u64>) {
    for number in numbers {
        assert_eq!(client.send("t", &format!("{number:<1000}"), &[]).await.queue_offset.0, number);
    }
}

/// The numbers of the messages from the queue's start on.
async fn read_numbered(client: &Client) -> Vec<u64> {
    let (start, mut numbers) = (client.offset(GetMinOffset { topic: "t", queue: 0 }).await, Vec::new());
    loop {
        let found = bodies(&client.ask(pull("t", (start as usize + numbers.len()) as i64)).await.body);
        if found.is_empty() {
            return numbers;
        }
        numbers.extend(found.iter().map(|body| body.trim().parse::<u64>().unwrap()));
    }
}

fn commit(offset: i64) -> UpdateConsumerOffset<'static> {
    UpdateConsumerOffset { group: "readers", topic: "t", queue: 0, offset }
}

async fn committed(client: &Client) -> Option<u64> {
    let query = QueryConsumerOffset { group: "readers", topic: "t", queue: 0, zero_if_not_found: false };
    let reply = client.ask(query).await;
    (reply.header.status() != Status::QUERY_NOT_FOUND)
        .then(|| reply.read::<Offset>().unwrap().offset)
        .map(|QueueOffset(offset)| offset)
}

async fn await_committed(client: &Client, offset: u64) {
    eventually("the offset to arrive", async || (committed(client).await == Some(offset)).then_some(())).await;
}
