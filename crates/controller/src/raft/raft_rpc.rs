//! Sending Raft's messages to other members, and answering theirs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sprocket_protocol::requests::ConsultMember;
use sprocket_protocol::{Refusal, Status};

use super::messages::{Message, Rpc};
use super::state_machine::MachineState;
use super::{MemberId, MemberNode, Raft, Types, checks, to_json};
use crate::elections::ReplicaSets;
use crate::{MemberConfig, Network};

/// A follower answers after it has synced, which may take far longer than Raft's heartbeat.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const IMPOSSIBLE: &str = "a member's message contradicts itself or what the controller has agreed, and is refused; \
                          if a member's store was restored or copied, delete it";

pub(crate) async fn answer(raft: &Raft, own: MemberId, rpc: Rpc) -> Result<Vec<u8>, Refusal> {
    fn reply(outcome: Result<impl Serialize, impl std::fmt::Display>) -> Result<Vec<u8>, Refusal> {
        outcome.map(|reply| to_json(&reply)).map_err(|cause| Status::SYSTEM_ERROR.because(cause))
    }
    let checked = raft.with_raft_state(move |state| checks::is_possible(&rpc, own, state).then_some(rpc)).await;
    let Some(rpc) = checked.map_err(|cause| Status::SYSTEM_ERROR.because(cause))? else {
        tracing::warn!("{IMPOSSIBLE}");
        return Err(Status::ILLEGAL_OPERATION.because(IMPOSSIBLE));
    };
    match rpc {
        Rpc::Append(request) => reply(raft.append_entries(request).await),
        Rpc::PreVote(request) => reply(raft.pre_vote(request).await),
        Rpc::Vote(request) => reply(raft.vote(request).await),
        Rpc::Snapshot(vote, image) => reply(raft.install_full_snapshot(vote, image.into()).await),
    }
}

#[derive(Clone)]
pub(crate) struct RpcClients {
    network: Arc<dyn Network>,
    member_config: Arc<MemberConfig>,
    /// Members that are next tried where the settings put them, and not where the log does. So a controller whose
    /// members have all moved finds itself again.
    use_configured_address: Arc<Mutex<BTreeSet<String>>>,
}

impl RpcClients {
    pub(crate) fn new(network: Arc<dyn Network>, member_config: Arc<MemberConfig>) -> Self {
        Self { network, member_config, use_configured_address: Arc::default() }
    }
}

impl RaftNetworkFactory<Types> for RpcClients {
    type Network = RpcClient;

    async fn new_client(&mut self, id: MemberId, node: &MemberNode) -> RpcClient {
        RpcClient { all: self.clone(), id, node: node.clone() }
    }
}

pub(crate) struct RpcClient {
    all: RpcClients,
    id: MemberId,
    node: MemberNode,
}

impl RpcClient {
    async fn call<T: DeserializeOwned>(
        &self,
        rpc: Rpc,
        option: &RPCOption,
        is_possible: impl FnOnce(&T) -> bool,
    ) -> Result<T, Unreachable<Types>> {
        let RpcClients { network, member_config, use_configured_address } = &self.all;
        let MemberNode { name, address } = &self.node;
        // Turned before the call, which Raft may cancel, and turned back if it succeeds.
        let turn = |is_configured| {
            if is_configured {
                use_configured_address.lock().insert(name.clone())
            } else {
                use_configured_address.lock().remove(name)
            }
        };
        let is_configured = use_configured_address.lock().contains(name);
        let address = member_config.peers.get(name).filter(|_| is_configured).unwrap_or(address);
        turn(!is_configured);
        let message = to_json(&Message::Raft { to: self.id, rpc: Box::new(rpc) });
        let reply = network.exchange(address, ConsultMember::CODE, &message, option.hard_ttl().max(MIN_TIMEOUT)).await;
        let reply = reply.map_err(|cause| Unreachable::new(&cause))?;
        turn(is_configured);
        let reply = serde_json::from_slice(&reply).map_err(|cause| Unreachable::new(&cause))?;
        is_possible(&reply).then_some(reply).ok_or_else(|| Unreachable::new(&std::io::Error::other(IMPOSSIBLE)))
    }
}

impl RaftNetworkV2<Types> for RpcClient {
    type SnapshotData = ReplicaSets;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let sent = (request.vote, request.prev_log_id);
        Ok(self.call(Rpc::Append(request), &option, |answer| checks::is_append_answer_possible(answer, sent)).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Rpc::PreVote(request), &option, is_vote_possible).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Rpc::Vote(request), &option, is_vote_possible).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, ReplicaSets>,
        _cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let image = MachineState { meta: snapshot.meta, groups: snapshot.snapshot };
        let is_possible = |answer: &SnapshotResponse<Types>| checks::is_answer_possible(&answer.vote, None);
        Ok(self.call(Rpc::Snapshot(vote, image), &option, is_possible).await?)
    }
}

fn is_vote_possible(answer: &VoteResponse<Types>) -> bool {
    checks::is_answer_possible(&answer.vote, answer.last_log_id)
}
