//! What members say to each other.

use openraft::raft::{AppendEntriesRequest, VoteRequest};
use openraft::type_config::alias::VoteOf;
use serde::{Deserialize, Serialize};

use super::state_machine::MachineState;
use super::{MemberId, MemberNode, Types};

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    /// Asks a member who it is, and whether it has a log.
    Introduce {
        group: String,
    },
    /// Each member keeps telling the leader its name and address. That is also how a new one joins.
    #[serde(rename = "Attend")]
    Heartbeat {
        group: String,
        id: MemberId,
        #[serde(rename = "seat")]
        node: MemberNode,
    },
    Raft {
        to: MemberId,
        rpc: Box<Rpc>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Rpc {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, MachineState),
}
