//! The real controller, Raft included, on the simulated network.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sprocket_controller::{
    Client, Connection, ControllerMember, Environment, Exchange, Failure, MemberConfig, Network, Records, Saving,
    Storage,
};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::chance;
use crate::executor::{self, Ending, Process};
use crate::network::{Links, Node, address, node_at};

const FIRST_MEMBER: Node = 10;
const OPERATOR: Node = 20;
/// A request may still be delivered this long after it was sent, when its sender has long given up.
const MAX_DELIVERY_TIME: Duration = Duration::from_secs(8);

pub(crate) struct ControllerCluster {
    links: Arc<Links>,
    worst_sync: u64,
    pub(crate) nodes: Vec<Node>,
    slots: Mutex<BTreeMap<Node, MemberSlot>>,
}

#[derive(Clone, Default)]
struct MemberSlot {
    records: Arc<Mutex<Records>>,
    process: Option<Process>,
    member: Option<Arc<ControllerMember>>,
}

impl ControllerCluster {
    pub(crate) fn new(links: Arc<Links>, size: usize, worst_sync: u64) -> Arc<Self> {
        let nodes: Vec<_> = (FIRST_MEMBER..).take(size).collect();
        let slots = Mutex::new(nodes.iter().map(|&node| (node, MemberSlot::default())).collect());
        Arc::new(Self { links, worst_sync, nodes, slots })
    }

    /// Unless it is running.
    pub(crate) fn start(self: &Arc<Self>, node: Node) {
        if self.process(node).is_some() {
            return;
        }
        let process = Process::new(node, None);
        let records = self.with_slot(node, |slot| {
            slot.process = Some(process.clone());
            slot.records.clone()
        });
        let environment = Environment {
            network: Arc::new(ControllerLink { controllers: self.clone(), node, process: process.clone() }),
            storage: Arc::new(MemoryStorage { records, worst_sync: self.worst_sync }),
            executor: Arc::new(process.clone()),
            seed: chance::below(u64::MAX),
        };
        let peers = self.nodes.iter().map(|&node| (node.to_string(), address(node))).collect();
        let (controllers, member_config) =
            (self.clone(), MemberConfig { group: "g".into(), name: node.to_string(), peers });
        process.spawn(async move {
            let member = Arc::new(ControllerMember::start(member_config, environment).await.unwrap());
            controllers.with_slot(node, |slot| slot.member = Some(member.clone()));
            member.run().await;
            panic!("Raft has stopped");
        });
    }

    pub(crate) fn process(&self, node: Node) -> Option<Process> {
        self.with_slot(node, |slot| slot.process.clone()).filter(|process| process.ending().is_none())
    }

    pub(crate) fn end(&self, node: Node, ending: Ending) {
        self.process(node).inspect(|process| process.end(ending));
        drop(self.with_slot(node, |slot| slot.member.take()));
    }

    pub(crate) fn wipe(&self, node: Node) {
        self.with_slot(node, |slot| slot.records = Arc::default());
    }

    pub(crate) fn client(self: &Arc<Self>, node: Node, process: &Process) -> Client {
        let line = ControllerLink { controllers: self.clone(), node, process: process.clone() };
        Client::over(Arc::new(line), &self.nodes.iter().copied().map(address).collect::<Vec<_>>())
    }

    pub(crate) fn operator(self: &Arc<Self>) -> Client {
        self.client(OPERATOR, &Process::new(OPERATOR, None))
    }

    /// Tells the members that a process's connections have closed.
    pub(crate) fn hang_up(self: &Arc<Self>, from: Node, process: &Process) {
        for &node in &self.nodes {
            let (controllers, connection) = (self.clone(), Connection(process.id()));
            executor::spawn(async move {
                controllers.links.travel(from, node).await;
                if let MemberSlot { process: Some(process), member: Some(member), .. } =
                    controllers.with_slot(node, |it| it.clone())
                {
                    process.spawn(async move { member.disconnected(connection) });
                }
            });
        }
    }

    fn with_slot<T>(&self, node: Node, act: impl FnOnce(&mut MemberSlot) -> T) -> T {
        act(self.slots.lock().get_mut(&node).unwrap())
    }
}

/// A process's way to the members.
#[derive(Clone)]
struct ControllerLink {
    controllers: Arc<ControllerCluster>,
    node: Node,
    process: Process,
}

impl ControllerLink {
    /// `None` if no answer ever comes.
    async fn round_trip(self, to: Node, code: i32, body: Vec<u8>) -> Option<Result<Vec<u8>, Failure>> {
        self.controllers.links.travel(self.node, to).await;
        let MemberSlot { process, member, .. } = self.controllers.with_slot(to, |slot| slot.clone());
        let (answer, answered) = oneshot::channel();
        if let Some((process, member)) = process.as_ref().zip(member) {
            let connection = Connection(self.process.id());
            process.spawn(async move { _ = answer.send(member.handle(connection, code, &body).await) });
        } else {
            drop(answer);
        }
        let reply = match answered.await {
            Ok(reply) => reply.map_err(Failure::Refused),
            Err(_) if process.and_then(|process| process.ending()) == Some(Ending::PowerCut) => return None,
            Err(_) => Err(Failure::Unreachable(format!("{to} is not running"))),
        };
        self.controllers.links.travel(to, self.node).await;
        Some(reply)
    }
}

impl Network for ControllerLink {
    fn exchange<'a>(&'a self, address: &'a str, code: i32, body: &'a [u8], time_limit: Duration) -> Exchange<'a> {
        let (deliver, reply) = oneshot::channel();
        let round_trip = timeout(MAX_DELIVERY_TIME, self.clone().round_trip(node_at(address), code, body.to_vec()));
        if !self.process.is_struck() {
            executor::spawn(async move { _ = round_trip.await.ok().flatten().map(|reply| deliver.send(reply)) });
        }
        Box::pin(async move {
            let reply = async {
                match reply.await {
                    Ok(reply) => reply,
                    Err(_) => std::future::pending().await,
                }
            };
            timeout(time_limit, reply)
                .await
                .unwrap_or_else(|_| Err(Failure::Unreachable(format!("{address} is silent"))))
        })
    }
}

/// A save that is cut short has happened either wholly or not at all, which is what redb promises.
struct MemoryStorage {
    records: Arc<Mutex<Records>>,
    worst_sync: u64,
}

impl Storage for MemoryStorage {
    fn load(&self) -> io::Result<Records> {
        Ok(self.records.lock().clone())
    }

    fn save(&self, changes: Vec<(String, Option<Vec<u8>>)>) -> Saving {
        let (records, worst_sync) = (self.records.clone(), self.worst_sync);
        Box::pin(async move {
            chance::delay(worst_sync).await;
            for (key, value) in changes {
                match value {
                    Some(value) => records.lock().insert(key, value),
                    None => records.lock().remove(&key),
                };
            }
            chance::delay(worst_sync).await;
            Ok(())
        })
    }
}
