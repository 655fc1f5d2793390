//! One member of the controller: it answers requests, and has Raft commit what the rules decide.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use openraft::LinearizerOption;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::StoredMembershipOf;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::{Assignment, ControllerStatus, Report};
use sprocket_protocol::frame::Header;
use sprocket_protocol::requests::{
    ConsultMember, ForgetReplica, GetControllerStatus, RemoveMember, ReportReplica, TransferMaster,
};
use sprocket_protocol::{Content, Refusal, Status};
use tokio::time::{Instant, timeout};

use crate::client::encode;
use crate::elections::{Change, Connection, Elections, ReplicaSets, Step, refusal};
use crate::membership::MemberLiveness;
use crate::raft::{self, MemberId, Message, Raft, RpcClients, StateMachine, Types, record, recorded, to_json};
use crate::standing::HeartbeatAnswer;
use crate::{Executor, Network, Storage};

const IDENTITY: &str = "identity";
const FORMAT: u32 = 1;
/// A leader answers only if a majority has followed it this recently. That is well within its lease.
const CONFIRMED_WITHIN: Duration = Duration::from_millis(400);
const CONFIRMATION_TIMEOUT: Duration = Duration::from_millis(300);
/// Bounds how long a request holds on to memory.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How often one request is decided anew, after its own change or another's.
const MAX_ROUNDS: usize = 20;

/// The controller, as one member's settings describe it.
#[derive(Clone, Debug)]
pub struct MemberConfig {
    /// Keeps apart controllers that are given each other's addresses.
    pub group: String,
    /// This member's name, which is among the peers.
    pub name: String,
    /// Each member's address, by its name.
    pub peers: BTreeMap<String, String>,
}

/// All that a member has of the world, apart from tokio's clock.
pub struct Environment {
    pub network: Arc<dyn Network>,
    pub storage: Arc<dyn Storage>,
    pub executor: Arc<dyn Executor>,
    /// All that is random comes from this. It must differ from one start to the next.
    pub seed: u64,
}

#[derive(Serialize, Deserialize)]
struct Identity {
    format: u32,
    id: MemberId,
}

/// What a member knows only while it leads.
pub(crate) struct Term {
    pub(crate) number: u64,
    elections: Elections,
    pub(crate) member_liveness: MemberLiveness,
}

pub struct ControllerMember {
    pub(crate) id: MemberId,
    pub(crate) member_config: Arc<MemberConfig>,
    pub(crate) network: Arc<dyn Network>,
    pub(crate) raft: Raft,
    /// Raft takes one change of its members at a time.
    pub(crate) membership_change: tokio::sync::Mutex<()>,
    pub(crate) heartbeat_answer: Mutex<Option<HeartbeatAnswer>>,
    pub(crate) state_machine: StateMachine,
    pub(crate) term: Mutex<Option<Term>>,
    executor: Arc<dyn Executor>,
    seed: AtomicU64,
}

impl ControllerMember {
    pub async fn start(
        member_config: MemberConfig,
        Environment { network, storage, executor, seed }: Environment,
    ) -> io::Result<Self> {
        let records = storage.load()?;
        let id = match recorded(&records, IDENTITY)? {
            Some(Identity { format: FORMAT, id }) => id,
            Some(Identity { format, .. }) => return Err(io::Error::other(format!("its format, {format}, is too new"))),
            None => {
                storage.save(vec![record(IDENTITY, &Identity { format: FORMAT, id: seed })]).await.map(|()| seed)?
            }
        };
        let member_config = Arc::new(member_config);
        let rpc_clients = RpcClients::new(network.clone(), member_config.clone());
        let (raft, state_machine) =
            raft::scope(executor.clone(), seed, raft::start(id, rpc_clients, storage, &records)).await?;
        let (membership_change, heartbeat_answer, term) = Default::default();
        Ok(Self {
            id,
            member_config,
            network,
            raft,
            membership_change,
            heartbeat_answer,
            state_machine,
            term,
            executor,
            seed: seed.into(),
        })
    }

    /// Bootstraps the controller or joins it, and then sends the leader heartbeats. It ends only if Raft does.
    pub async fn run(&self) {
        self.seeded(self.maintain_membership()).await;
    }

    /// Returns when Raft has stopped for good, as it does after a save that failed, and says why.
    pub(crate) async fn failure(&self) -> String {
        let mut metrics = self.raft.metrics();
        loop {
            let has_ended = metrics.changed().await.is_err();
            match &metrics.borrow_watched().running_state {
                Err(cause) => return cause.to_string(),
                Ok(()) if has_ended => return "Raft has ended abnormally".into(),
                Ok(()) => {}
            }
        }
    }

    pub async fn stop(&self) {
        if let Err(cause) = self.raft.shutdown().await {
            tracing::error!("the controller ended abnormally: {cause}");
        }
    }

    /// Answers a request's body with the reply's.
    pub async fn handle(&self, connection: Connection, code: i32, body: &[u8]) -> Result<Vec<u8>, Refusal> {
        let handled = timeout(REQUEST_TIMEOUT, self.seeded(self.dispatch(connection, code, body))).await;
        handled.unwrap_or_else(|_| Err(self.not_leader()))
    }

    pub fn disconnected(&self, connection: Connection) {
        if let Some(term) = &mut *self.term.lock() {
            term.elections.disconnected(connection, Instant::now());
        }
    }

    fn seeded<F: Future>(&self, future: F) -> impl Future<Output = F::Output> {
        raft::scope(self.executor.clone(), self.seed.fetch_add(1, Ordering::Relaxed), future)
    }

    async fn dispatch(&self, connection: Connection, code: i32, body: &[u8]) -> Result<Vec<u8>, Refusal> {
        let header = Header::default();
        match code {
            ReportReplica::CODE => Ok(encode(&self.report(&Content::read(&header, body)?, connection).await?)),
            GetControllerStatus::CODE => Ok(encode(&self.status().await?)),
            TransferMaster::CODE => {
                let transfer = Content::read(&header, body)?;
                self.decide_and_commit(|elections, sets, now| elections.transfer(sets, &transfer, now)).await
            }
            ForgetReplica::CODE => {
                let retirement = Content::read(&header, body)?;
                self.decide_and_commit(|elections, sets, now| elections.forget(sets, &retirement, now)).await
            }
            RemoveMember::CODE => self.remove_member(&String::from_utf8_lossy(body)).await.map(|()| Vec::new()),
            ConsultMember::CODE => self.consult(serde_json::from_slice(body).map_err(refusal)?).await,
            _ => Err(Status::REQUEST_CODE_NOT_SUPPORTED
                .because(format_args!("request code {code} is not supported: this port is the controller's"))),
        }
    }

    async fn consult(&self, message: Message) -> Result<Vec<u8>, Refusal> {
        let own = &self.member_config.group;
        match message {
            Message::Introduce { group } | Message::Heartbeat { group, .. } if group != *own => {
                Err(refusal(format_args!("its controllerDLegerGroup is {own:?}, not {group:?}; make them the same")))
            }
            Message::Introduce { .. } => Ok(to_json(&self.introduction().await)),
            Message::Heartbeat { id, node, .. } => self.admit_member(id, node).await.map(|()| Vec::new()),
            Message::Raft { to, rpc } if to == self.id => raft::answer(&self.raft, self.id, *rpc).await,
            Message::Raft { .. } => Err(refusal("that member has lost its store, or is elsewhere")),
        }
    }

    async fn report(&self, report: &Report, connection: Connection) -> Result<Assignment, Refusal> {
        for _ in 0..MAX_ROUNDS {
            match self.as_leader(|term, sets, now| term.elections.report(sets, report, connection, now)).await?? {
                Step::Answer(assignment) => return Ok(*assignment),
                Step::Commit(change) => self.commit(*change).await?,
            };
        }
        Err(self.not_leader())
    }

    async fn decide_and_commit(
        &self,
        decide: impl Fn(&mut Elections, &ReplicaSets, Instant) -> Result<Change, Refusal>,
    ) -> Result<Vec<u8>, Refusal> {
        for _ in 0..MAX_ROUNDS {
            let change = self.as_leader(|term, sets, now| decide(&mut term.elections, sets, now)).await??;
            if self.commit(change).await? {
                return Ok(Vec::new());
            }
        }
        Err(refusal("the replica set keeps changing; try again"))
    }

    async fn status(&self) -> Result<ControllerStatus, Refusal> {
        // Only committed changes show, because operators take one as the sign that they may replace the next member.
        // A new leader has applied them all once it is confirmed.
        self.as_leader(|_, _, _| ()).await?;
        let members = self.state_machine.members();
        self.as_leader(|term, sets, now| self.status_in(term, &members, sets, now)).await
    }

    pub(crate) fn status_in(
        &self,
        term: &Term,
        members: &StoredMembershipOf<Types>,
        sets: &ReplicaSets,
        now: Instant,
    ) -> ControllerStatus {
        let members = self.member_statuses(members, &term.member_liveness, now);
        ControllerStatus { members, groups: term.elections.status(sets, now) }
    }

    /// Says whether the change took effect.
    async fn commit(&self, change: Change) -> Result<bool, Refusal> {
        let news = change.to_string();
        let took_effect = self.raft.client_write(change).await.map_err(|_| self.not_leader())?.data;
        if took_effect {
            tracing::info!("{news}");
        }
        Ok(took_effect)
    }

    /// Lets `act` see every change that was committed before this call, or refuses.
    pub(crate) async fn as_leader<T>(
        &self,
        act: impl FnOnce(&mut Term, &ReplicaSets, Instant) -> T,
    ) -> Result<T, Refusal> {
        let confirmation = self.raft.ensure_linearizable(LinearizerOption::new(Some(CONFIRMED_WITHIN), true));
        let Ok(Ok(read)) = timeout(CONFIRMATION_TIMEOUT, confirmation).await else { return Err(self.not_leader()) };
        let (number, now) = (read.committed_leader_id().term, Instant::now());
        let mut term = self.term.lock();
        term.take_if(|term| term.number < number);
        let term = term.get_or_insert_with(|| {
            tracing::info!("this member, {}, leads the controller in term {number}", self.member_config.name);
            Term { number, elections: Elections::new(now), member_liveness: MemberLiveness::new(now) }
        });
        Ok(self.state_machine.with_replica_sets(|sets| act(term, sets, now)))
    }

    pub(crate) fn not_leader(&self) -> Refusal {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let leader = metrics.current_leader.filter(|&leader| leader != self.id);
        let node = leader.and_then(|leader| metrics.membership_config.get_node(&leader));
        Status::NOT_LEADER.because(node.map_or("", |node| &node.address))
    }
}
