//! Which nodes a local cluster has, and their settings.

use std::path::{Path, PathBuf};

use anyhow::Context;
use sprocket_access::{Secret, replace_file};

use super::Arguments;
use super::ports::{LOOPBACK, Ports};

const CONTROLLER_MEMBERS: usize = 3;
const USUAL_BROKER_PORT: u16 = 10911;

pub(super) struct Plan {
    pub(super) masters: usize,
    /// For each master.
    pub(super) slaves: usize,
    /// What clients are given.
    pub(super) namesrv: String,
    /// Name servers first, and each master before its slaves.
    pub(super) parts: Vec<Part>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    NameServer,
    Broker,
}

/// What one node is to be.
pub(super) struct Part {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) address: String,
    pub(super) directory: PathBuf,
    pub(super) settings: Vec<(String, String)>,
}

impl Plan {
    pub(super) fn new(arguments: &Arguments, root: &Path) -> anyhow::Result<Self> {
        let &Arguments { masters, slaves, sync, failover, port, broker_port, .. } = arguments;
        let root = std::path::absolute(root).context("--store must name a directory")?;
        let root = root.to_str().context("the directory's path is not UTF-8; choose another with --store")?;
        let (mut ports, mut parts) = (Ports::default(), Vec::new());

        let name_servers = ports.take(port, if failover { CONTROLLER_MEMBERS } else { 1 }, "--port")?;
        // Two above its name server, as in Apache's samples.
        let members: Vec<_> = name_servers.iter().map(|port| address(port + 2)).collect();
        let peers: Vec<_> = members.iter().enumerate().map(|(n, member)| format!("n{n}-{member}")).collect();
        for (number, &port) in name_servers.iter().enumerate() {
            let mut part = Part::new(Kind::NameServer, format!("namesrv-{number}"), port, root);
            part.set_path("kvConfigPath", "kvConfig.json");
            part.set("enableControllerInNamesrv", failover);
            if failover {
                part.set("controllerDLegerGroup", "local");
                part.set("controllerDLegerPeers", peers.join(";"));
                part.set("controllerDLegerSelfId", format!("n{number}"));
                part.set_path("controllerStorePath", "controller");
            }
            parts.push(part);
        }
        let namesrv = name_servers.into_iter().map(address).collect::<Vec<_>>().join(";");

        let replicas: Vec<_> =
            ('a'..).take(masters.into()).flat_map(|letter| (0..=slaves).map(move |id| (letter, id))).collect();
        let first_port = broker_port.unwrap_or(if port == 0 { 0 } else { USUAL_BROKER_PORT });
        let broker_ports = ports.take(first_port, replicas.len(), "--broker-port")?;
        for ((letter, id), port) in replicas.into_iter().zip(broker_ports) {
            let mut part = Part::new(Kind::Broker, format!("broker-{letter}-{id}"), port, root);
            part.set("brokerName", format!("broker-{letter}"));
            part.set("brokerIP1", LOOPBACK);
            part.set("brokerIP2", LOOPBACK);
            part.set("namesrvAddr", &namesrv);
            part.set_path("storePathRootDir", "store");
            part.set("enableControllerMode", failover);
            if failover {
                part.set("controllerAddr", members.join(";"));
            } else {
                let master_role = if sync { "SYNC_MASTER" } else { "ASYNC_MASTER" };
                part.set("brokerId", id);
                part.set("brokerRole", if id == 0 { master_role } else { "SLAVE" });
            }
            parts.push(part);
        }
        Ok(Self { masters: masters.into(), slaves: slaves.into(), namesrv, parts })
    }

    /// Under access control the nodes must prove to each other what they are. A secret from an earlier run is kept.
    pub(super) fn share_secret(&mut self, root: &Path) -> std::io::Result<()> {
        let file = std::path::absolute(root.join("cluster-secret"))?;
        if !file.exists() {
            std::fs::create_dir_all(root)?;
            replace_file(&file, Secret::random()?.expose().as_bytes())?;
        }
        self.parts.iter_mut().for_each(|part| part.set("clusterSecretFile", file.display()));
        Ok(())
    }
}

impl Part {
    fn new(kind: Kind, name: String, port: u16, root: &str) -> Self {
        let directory = Path::new(root).join(&name);
        let mut part = Self { name, kind, address: address(port), directory, settings: Vec::new() };
        part.set("bindAddress", LOOPBACK);
        part.set("listenPort", port);
        part
    }

    fn set(&mut self, key: &str, value: impl ToString) {
        self.settings.push((key.to_owned(), value.to_string()));
    }

    fn set_path(&mut self, key: &str, name: &str) {
        self.set(key, self.directory.join(name).display());
    }

    /// Whether an environment variable would override one of these settings.
    pub(super) fn sets(&self, variable: &str) -> bool {
        let letters = variable.strip_prefix("SPROCKET_").unwrap_or_default().replace('_', "");
        self.settings.iter().any(|(key, _)| key.eq_ignore_ascii_case(&letters))
    }

    pub(super) fn subcommand(&self) -> &'static str {
        match self.kind {
            Kind::NameServer => "namesrv",
            Kind::Broker => "broker",
        }
    }

    pub(super) fn settings_file(&self) -> PathBuf {
        self.directory.join(format!("{}.conf", self.subcommand()))
    }

    pub(super) fn log_file(&self) -> PathBuf {
        self.directory.join("log")
    }

    /// What starts it from a shell.
    pub(super) fn command_line(&self) -> String {
        let file = self.settings_file().display().to_string().replace('\'', r#"'"'"'"#);
        format!("sprocket {} -c '{file}'", self.subcommand())
    }
}

fn address(port: u16) -> String {
    format!("{LOOPBACK}:{port}")
}
