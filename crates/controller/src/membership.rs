//! Bootstrapping the controller, and changing who is in it.
//!
//! It is bootstrapped once, when every peer is up and none has a log. From then on each member sends the leader
//! heartbeats. An unknown member is added as a learner, and when it has caught up takes the vote of the member
//! whose name it bears. That needs a majority of the old members, so nothing they agreed on is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::StoredMembershipOf;
use serde::{Deserialize, Serialize};
use sprocket_protocol::Refusal;
use sprocket_protocol::bodies::MemberStatus;
use sprocket_protocol::requests::ConsultMember;
use tokio::time::{Instant, sleep, timeout};

use crate::elections::{check_address, check_name, refusal};
use crate::raft::{MemberId, MemberNode, Message, Types, to_json};
use crate::standing::HeartbeatAnswer;
use crate::{Client, ControllerMember, Error};

const MAX_MEMBERS: usize = 9;
const HEARTBEAT_PERIOD: Duration = Duration::from_millis(500);
const BOOTSTRAP_PERIOD: Duration = Duration::from_millis(100);
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_MEMBER_SILENCE: Duration = Duration::from_secs(3);
/// A failure is logged when it has lasted longer than an election does.
const WARN_AFTER: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub(crate) struct Introduction {
    id: MemberId,
    name: String,
    has_log: bool,
}

/// When the leader last heard from each member.
pub(crate) struct MemberLiveness {
    since: Instant,
    last: BTreeMap<MemberId, Instant>,
}

impl MemberLiveness {
    pub(crate) fn new(now: Instant) -> Self {
        Self { since: now, last: BTreeMap::new() }
    }

    fn is_gone(&self, id: MemberId, now: Instant) -> bool {
        now >= *self.last.get(&id).unwrap_or(&self.since) + MAX_MEMBER_SILENCE
    }
}

impl ControllerMember {
    pub(crate) async fn maintain_membership(&self) {
        let addresses: Vec<_> = self.member_config.peers.values().cloned().collect();
        let leader = Client::over(self.network.clone(), &addresses);
        let mut warn_from = Instant::now() + WARN_AFTER;
        while self.raft.metrics().borrow_watched().running_state.is_ok() {
            let has_log = self.introduction().await.has_log;
            let outcome = match if has_log { Ok(()) } else { self.bootstrap().await } {
                Ok(()) => self.send_heartbeat(&leader).await,
                Err(missing) => self.send_heartbeat(&leader).await.map_err(|_| missing),
            };
            match outcome {
                Ok(()) => warn_from = Instant::now() + WARN_AFTER,
                Err(failure) if Instant::now() >= warn_from => tracing::warn!("{failure}"),
                Err(_) => {}
            }
            sleep(if has_log { HEARTBEAT_PERIOD } else { BOOTSTRAP_PERIOD }).await;
        }
    }

    pub(crate) async fn introduction(&self) -> Introduction {
        // Not from Raft's metrics, which are empty for a moment after a start.
        let has_log = self.raft.with_raft_state(|state| state.membership_state.effective().log_id().is_some()).await;
        Introduction { id: self.id, name: self.member_config.name.clone(), has_log: has_log.unwrap_or(true) }
    }

    /// A majority without logs would not do: they may have lost them, and the rest know better.
    async fn bootstrap(&self) -> Result<(), String> {
        let question = to_json(&Message::Introduce { group: self.member_config.group.clone() });
        let mut founders = BTreeMap::new();
        for (name, address) in &self.member_config.peers {
            let ask = async {
                let reply = self.network.exchange(address, ConsultMember::CODE, &question, CALL_TIMEOUT).await;
                serde_json::from_slice(&reply.map_err(|cause| cause.to_string())?).map_err(|cause| cause.to_string())
            };
            match if *name == self.member_config.name { Ok(self.introduction().await) } else { ask.await } {
                Ok(Introduction { has_log: true, .. }) => {
                    return Err(format!(
                        "this member of the controller has an empty store, and waits for a majority of the old \
                         members, such as {name}, to let it in; if they are lost for good, empty every member's store"
                    ));
                }
                Ok(Introduction { name: other, .. }) if other != *name => {
                    return Err(format!("{address} calls itself {other:?}, not {name}; mend controllerDLegerPeers"));
                }
                Ok(Introduction { id, .. }) => {
                    founders.insert(id, MemberNode { name: name.clone(), address: address.clone() })
                }
                Err(cause) => return Err(format!("a new controller needs all its members, {name} too: {cause}")),
            };
        }
        if self.member_config.peers.keys().next() == Some(&self.member_config.name) {
            self.raft
                .initialize(founders)
                .await
                .map_err(|cause| format!("cannot bootstrap the controller: {cause}"))?;
        }
        Ok(())
    }

    async fn send_heartbeat(&self, leader: &Client) -> Result<(), String> {
        let (group, name) = (self.member_config.group.clone(), self.member_config.name.clone());
        let node = MemberNode { address: self.member_config.peers.get(&name).cloned().unwrap_or_default(), name };
        let has_admitted_itself = self.raft.is_leader()
            && matches!(timeout(CALL_TIMEOUT, self.admit_member(self.id, node.clone())).await, Ok(Ok(())));
        let message = to_json(&Message::Heartbeat { group, id: self.id, node });
        let outcome = match has_admitted_itself {
            true => Ok(()),
            false => leader.exchange(ConsultMember::CODE, &message, CALL_TIMEOUT).await.map(drop),
        };
        let is_answered = !matches!(outcome, Err(Error::Unavailable(_)));
        let outcome = outcome.map_err(|cause| cause.to_string());
        if is_answered {
            *self.heartbeat_answer.lock() =
                Some(HeartbeatAnswer { at: Instant::now(), refusal: outcome.clone().err() });
        }
        outcome
    }

    /// Takes one step towards that member being the only one of its name, with a vote, at that address.
    pub(crate) async fn admit_member(&self, id: MemberId, node: MemberNode) -> Result<(), Refusal> {
        check_name(&node.name)?;
        check_address(&node.address)?;
        let members = self.members();
        let rival = self.as_leader(|term, _, now| {
            term.member_liveness.last.retain(|id, _| members.get_node(id).is_some());
            term.member_liveness.last.insert(id, now);
            // Whoever had the same address is gone for sure.
            let is_rival = |other: &MemberNode| other.name == node.name && other.address != node.address;
            members
                .nodes()
                .find(|&(&other, it)| other != id && is_rival(it) && !term.member_liveness.is_gone(other, now))
        });
        if let Some((_, MemberNode { name, address })) = rival.await?.filter(|_| members.get_node(&id).is_none()) {
            return Err(refusal(format_args!("member {name} runs at {address}; stop it, or choose another name")));
        }
        let Ok(_only_change) = self.membership_change.try_lock() else { return Ok(()) };
        let members = self.members();
        let mut voters = members.get_joint_config().last().cloned().unwrap_or_default();
        let namesakes = named(&members, &node.name).filter(|&other| other != id);
        let (voting_namesakes, learning_namesakes): (BTreeSet<_>, _) = namesakes.partition(|it| voters.contains(it));
        let change = match members.get_node(&id) {
            // A change that was cut short is finished first.
            _ if members.get_joint_config().len() > 1 => ChangeMembers::ReplaceAllVoters(voters),
            None if !learning_namesakes.is_empty() => ChangeMembers::RemoveNodes(learning_namesakes),
            None if voting_namesakes.is_empty() && members.nodes().count() >= MAX_MEMBERS => {
                return Err(refusal(format_args!("it has {MAX_MEMBERS} members already; remove one first")));
            }
            None => ChangeMembers::AddNodes([(id, node)].into()),
            Some(known) if *known != node => ChangeMembers::SetNodes([(id, node)].into()),
            Some(_) if voters.contains(&id) || !self.has_caught_up(id) => return Ok(()),
            Some(_) => {
                tracing::info!("member {} at {} has caught up, and gets its vote", node.name, node.address);
                voters.retain(|voter| !voting_namesakes.contains(voter));
                voters.insert(id);
                ChangeMembers::ReplaceAllVoters(voters)
            }
        };
        self.change_members(change).await
    }

    pub(crate) async fn remove_member(&self, name: &str) -> Result<(), Refusal> {
        let _only_change = self.membership_change.lock().await;
        let leavers: BTreeSet<_> = named(&self.members(), name).collect();
        let are_gone = self
            .as_leader(|term, _, now| leavers.iter().all(|&id| id != self.id && term.member_liveness.is_gone(id, now)));
        if !are_gone.await? {
            return Err(refusal(format_args!("member {name} may be running; stop it, and try again in 3 s")));
        }
        if leavers.is_empty() {
            return Err(refusal(format_args!("there is no member {name}; `sprocket cluster status` lists them")));
        }
        self.change_members(ChangeMembers::RemoveVoters(leavers.clone())).await?;
        self.change_members(ChangeMembers::RemoveNodes(leavers)).await?;
        tracing::info!("member {name} is removed");
        Ok(())
    }

    pub(crate) fn member_statuses(
        &self,
        members: &StoredMembershipOf<Types>,
        liveness: &MemberLiveness,
        now: Instant,
    ) -> Vec<MemberStatus> {
        let status = |(&id, node): (&MemberId, &MemberNode)| MemberStatus {
            name: node.name.clone(),
            address: node.address.clone(),
            is_leader: id == self.id,
            // Halfway through a change, a majority of the old voters is still needed.
            is_voter: members.get_joint_config().first().is_some_and(|voters| voters.contains(&id)),
            is_alive: id == self.id || liveness.last.contains_key(&id) && !liveness.is_gone(id, now),
        };
        let mut statuses: Vec<_> = members.nodes().map(status).collect();
        statuses.sort_by(|a, b| a.name.cmp(&b.name));
        statuses
    }

    async fn change_members(&self, change: ChangeMembers<MemberId, MemberNode>) -> Result<(), Refusal> {
        self.raft.change_membership(change, false).await.map(drop).map_err(|_| self.not_leader())
    }

    fn members(&self) -> Arc<StoredMembershipOf<Types>> {
        self.raft.metrics().borrow_watched().membership_config.clone()
    }

    /// Whether it has the log up to the last change of members, which is no older than its own admission.
    fn has_caught_up(&self, id: MemberId) -> bool {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let matched = metrics.replication.as_ref().and_then(|followers| followers.get(&id));
        matched.is_some_and(|matched| matched >= metrics.membership_config.log_id())
    }
}

fn named(members: &StoredMembershipOf<Types>, name: &str) -> impl Iterator<Item = MemberId> {
    members.nodes().filter(move |(_, node)| node.name == name).map(|(&id, _)| id)
}
