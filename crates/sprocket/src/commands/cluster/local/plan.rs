//! Which nodes a local cluster has, and their settings.

use std::path::{Path, PathBuf};

use anyhow::Context;
use sprocket_access::Secret;

use super::Arguments;
use super::ports::{LOOPBACK, Ports};

const CONTROLLER_MEMBERS: usize = 3;
const DEFAULT_BROKER_PORT: u16 = 10911;

pub(super) struct Plan {
    pub(super) masters: usize,
    /// For each master.
    pub(super) slaves: usize,
    /// What clients are given.
    pub(super) namesrv: String,
    /// Name servers first, and each master before its slaves.
    pub(super) specs: Vec<NodeSpec>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    NameServer,
    Broker,
}

/// What one node is to be.
pub(super) struct NodeSpec {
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
        let (mut ports, mut specs) = (Ports::default(), Vec::new());

        let name_servers = ports.take(port, if failover { CONTROLLER_MEMBERS } else { 1 }, "--port")?;
        // Two above its name server, as in Apache's samples.
        let members: Vec<_> = name_servers.iter().map(|port| address(port + 2)).collect();
        let peers: Vec<_> = members.iter().enumerate().map(|(n, member)| format!("n{n}-{member}")).collect();
        for (number, &port) in name_servers.iter().enumerate() {
            let mut spec = NodeSpec::new(Kind::NameServer, format!("namesrv-{number}"), port, root);
            spec.set_path("kvConfigPath", "kvConfig.json");
            spec.set("enableControllerInNamesrv", failover);
            if failover {
                spec.set("controllerDLegerGroup", "local");
                spec.set("controllerDLegerPeers", peers.join(";"));
                spec.set("controllerDLegerSelfId", format!("n{number}"));
                spec.set_path("controllerStorePath", "controller");
            }
            specs.push(spec);
        }
        let namesrv = name_servers.into_iter().map(address).collect::<Vec<_>>().join(";");

        let replicas: Vec<_> =
            ('a'..).take(masters.into()).flat_map(|letter| (0..=slaves).map(move |id| (letter, id))).collect();
        let first_port = broker_port.unwrap_or(if port == 0 { 0 } else { DEFAULT_BROKER_PORT });
        let broker_ports = ports.take(first_port, replicas.len(), "--broker-port")?;
        for ((letter, id), port) in replicas.into_iter().zip(broker_ports) {
            let mut spec = NodeSpec::new(Kind::Broker, format!("broker-{letter}-{id}"), port, root);
            spec.set("brokerName", format!("broker-{letter}"));
            spec.set("brokerIP1", LOOPBACK);
            spec.set("brokerIP2", LOOPBACK);
            spec.set("namesrvAddr", &namesrv);
            spec.set_path("storePathRootDir", "store");
            spec.set("enableControllerMode", failover);
            if failover {
                spec.set("controllerAddr", members.join(";"));
            } else {
                let master_role = if sync { "SYNC_MASTER" } else { "ASYNC_MASTER" };
                spec.set("brokerId", id);
                spec.set("brokerRole", if id == 0 { master_role } else { "SLAVE" });
            }
            specs.push(spec);
        }
        Ok(Self { masters: masters.into(), slaves: slaves.into(), namesrv, specs })
    }

    /// Under access control the nodes must prove to each other what they are. A secret from an earlier run is kept.
    pub(super) fn share_secret(&mut self, root: &Path) -> std::io::Result<()> {
        let file = std::path::absolute(root.join("cluster-secret"))?;
        if !file.exists() {
            std::fs::create_dir_all(root)?;
            sprocket_atomic_file::replace(&file, Secret::random()?.expose().as_bytes())?;
        }
        self.specs.iter_mut().for_each(|spec| spec.set("clusterSecretFile", file.display()));
        Ok(())
    }
}

impl NodeSpec {
    fn new(kind: Kind, name: String, port: u16, root: &str) -> Self {
        let directory = Path::new(root).join(&name);
        let mut spec = Self { name, kind, address: address(port), directory, settings: Vec::new() };
        spec.set("bindAddress", LOOPBACK);
        spec.set("listenPort", port);
        spec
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
