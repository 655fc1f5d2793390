//! What members say to each other.

use openraft::raft::{AppendEntriesRequest, VoteRequest};
use openraft::type_config::alias::VoteOf;
use serde::{Deserialize, Serialize};

use super::machine::Image;
use super::{MemberId, Seat, Types};

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    /// Asks a member who it is, and whether it has a log.
    Introduce {
        group: String,
    },
    /// Each member keeps asking the leader for its seat.
    Attend {
        group: String,
        id: MemberId,
        seat: Seat,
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
    Snapshot(VoteOf<Types>, Image),
}
