//! A small cluster of real processes, and running commands against it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use sprocket_protocol::requests::{SendBack, SendMessage, SendReceipt, UpdateConsumerOffset};
use sprocket_protocol::{MessageId, Request, Status};
use tempfile::TempDir;

use crate::running::{Running, ask, sprocket};

pub(crate) struct TestCluster {
    pub(crate) name_server: Running,
    pub(crate) brokers: Vec<Running>,
    pub(crate) directory: TempDir,
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) errors: String,
}

impl Outcome {
    pub(crate) fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Self { code: status.code().unwrap(), out: text(stdout), errors: text(stderr) }
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("no JSON in {self:?}"))
    }
}

/// One field of each item of a list.
pub(crate) fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// The words of each line.
pub(crate) fn cells(table: &str) -> Vec<Vec<&str>> {
    table.lines().map(|line| line.split_whitespace().collect()).collect()
}

impl TestCluster {
    /// A name server, and masters of these names.
    pub(crate) fn new(brokers: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let (file, values) = (directory.path().join("namesrv.conf"), directory.path().join("kv.json"));
        std::fs::write(&file, format!("bindAddress=127.0.0.1\nlistenPort=0\nkvConfigPath={}", values.display()))
            .unwrap();
        let name_server = Running::start(sprocket().args(["namesrv", "-c"]).arg(file));
        let mut cluster = Self { name_server, brokers: Vec::new(), directory };
        brokers.iter().for_each(|name| cluster.add_broker(name, ""));
        cluster
    }

    pub(crate) fn add_broker(&mut self, name: &str, settings: &str) {
        let (file, store) = (self.directory.path().join(format!("{name}.conf")), self.directory.path().join(name));
        let usual = format!("brokerName={name}\nbindAddress=127.0.0.1\nlistenPort=0\nenablePropertyFilter=true");
        std::fs::write(&file, format!("{usual}\nstorePathRootDir={}\n{settings}", store.display())).unwrap();
        self.brokers.push(Running::start(sprocket().args(["broker", "-n", self.address(), "-c"]).arg(file)));
    }

    pub(crate) fn address(&self) -> &str {
        self.name_server.address("name server")
    }

    /// `line` is split at its spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = sprocket();
        command.args(line.split(' ')).env("NAMESRV_ADDR", self.address()).stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    /// What a command that succeeds prints.
    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        let outcome = self.run(line);
        assert_eq!(outcome.code, 0, "{line}: {outcome:?}");
        outcome.out
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub(crate) fn fails(&self, line: &str, complaint: &str) {
        let outcome = self.run(line);
        assert!(outcome.code == 1 && outcome.errors.contains(complaint), "{line}: {outcome:?}");
    }

    /// Of the first broker.
    pub(crate) fn console_page(&self, path: &str) -> String {
        let address = self.brokers[0].address("console").trim_start_matches("http://").trim_end_matches('/');
        let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\nhost: localhost\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        page
    }

    pub(crate) async fn tell<'a, R: Request<'a>>(&self, broker: usize, request: R) {
        let response = ask(&self.brokers[broker].connect("broker"), request).await.unwrap();
        assert_eq!(response.header.status(), Status::SUCCESS, "{}", response.header.remark());
    }

    /// Stores a message just as it is given. `properties` are `NAME=value`, separated by `;`.
    pub(crate) async fn store(
        &self,
        broker: usize,
        (topic, queue): (&str, i32),
        properties: &str,
        body: &[u8],
    ) -> MessageId {
        let message = SendMessage {
            producer_group: "producers",
            topic,
            default_topic: "",
            default_topic_queues: 1,
            queue,
            system_flags: 0,
            born_at: 0,
            flag: 0,
            properties: &properties.replace('=', "\u{1}").replace(';', "\u{2}"),
            reconsume_times: None,
            max_reconsume_times: None,
            batch: false,
            body,
        };
        let response = ask(&self.brokers[broker].connect("broker"), message).await.unwrap();
        response.success::<SendReceipt<'_>>().unwrap().ids.first
    }

    /// On the first broker.
    pub(crate) async fn commit(&self, group: &str, (topic, queue): (&str, u32), offset: i64) {
        self.tell(0, UpdateConsumerOffset { group, topic, queue, offset }).await;
    }

    /// Makes a dead letter of a message on the first broker.
    pub(crate) async fn give_up(&self, group: &str, message: MessageId) {
        self.tell(
            0,
            SendBack { group, topic: "", offset: message.offset, delay_level: -1, max_reconsume_times: None, id: None },
        )
        .await;
    }
}
