//! Turning away Raft messages that no sound member sends. Openraft trusts its peers, and panics on such a message.

use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse};
use openraft::type_config::alias::{LogIdOf, VoteOf};
use openraft::{EntryPayload, LogIdOptionExt, Membership, RaftState};

use super::messages::Rpc;
use super::{MemberId, MemberNode, Types};

type LogId = LogIdOf<Types>;
type Vote = VoteOf<Types>;

/// For terms and indexes. It leaves room to count on.
const MAX_COUNT: u64 = 1 << 62;

/// Whether a sound member could have sent this to the member `own`, whose state is `state`.
pub(super) fn is_possible(rpc: &Rpc, own: MemberId, state: &RaftState<Types>) -> bool {
    let is_from_peer = |vote: &Vote, is_leader| vote.committed == is_leader && vote.leader_id.node_id != own;
    // A deposed leader may hold anything. Raft tells it of the later vote, and looks no further.
    let agrees = |vote: &Vote, id: &LogId| vote < state.vote_ref() || agrees_with_committed(id, state);
    match rpc {
        Rpc::PreVote(request) | Rpc::Vote(request) => {
            is_from_peer(&request.vote, false) && is_answer_possible(&request.vote, request.last_log_id)
        }
        Rpc::Append(AppendEntriesRequest { vote, prev_log_id, entries, leader_commit }) => {
            let ids = || entries.iter().map(|entry| entry.log_id);
            let follows = |(before, id): (Option<LogId>, LogId)| before.next_index() == id.index && before < Some(id);
            is_from_peer(vote, true)
                && is_in_range(vote)
                && ids().chain(*prev_log_id).chain(*leader_commit).all(|id| is_known_to(vote, &id) && agrees(vote, &id))
                && std::iter::once(*prev_log_id).chain(ids().map(Some)).zip(ids()).all(follows)
                && entries.iter().all(|entry| match &entry.payload {
                    EntryPayload::Membership(members) => is_whole(members),
                    EntryPayload::Blank | EntryPayload::Normal(_) => true,
                })
        }
        Rpc::Snapshot(vote, image) => {
            let (last, members) = (image.meta.last_log_id, &image.meta.last_membership);
            let (Some(last), Some(members_at)) = (last, *members.log_id()) else { return false };
            is_from_peer(vote, true)
                && is_in_range(vote)
                && [last, members_at].iter().all(|id| is_known_to(vote, id) && agrees(vote, id))
                && are_in_one_log(&members_at, &last)
                && members_at <= last
                && is_whole(members.membership())
        }
    }
}

/// `sent` is the request's vote and previous entry.
pub(super) fn is_append_answer_possible(answer: &AppendEntriesResponse<Types>, sent: (Vote, Option<LogId>)) -> bool {
    match answer {
        AppendEntriesResponse::Success => true,
        // A member takes all of the entries or none.
        AppendEntriesResponse::PartialSuccess(_) => false,
        AppendEntriesResponse::Conflict => sent.1.is_some(),
        AppendEntriesResponse::HigherVote(vote) => is_in_range(vote) && *vote > sent.0,
    }
}

/// For a member's vote, with the end of its log if it gives that.
pub(super) fn is_answer_possible(vote: &Vote, last: Option<LogId>) -> bool {
    is_in_range(vote) && last.is_none_or(|last| last.index <= MAX_COUNT && last.leader_id.term <= MAX_COUNT)
}

fn is_in_range(vote: &Vote) -> bool {
    vote.leader_id.term <= MAX_COUNT
}

fn is_known_to(leader: &Vote, id: &LogId) -> bool {
    id.index <= MAX_COUNT && id.leader_id <= leader.leader_id
}

/// Every later leader has what is committed.
fn agrees_with_committed(id: &LogId, state: &RaftState<Types>) -> bool {
    state.local_committed().is_none_or(|committed| {
        let own = state.log_ids.get(id.index).filter(|_| id.index <= committed.index);
        are_in_one_log(id, committed) && own.is_none_or(|own| own == *id)
    })
}

/// Ids are ordered by their leaders first, and within a log that is the order of their indexes.
fn are_in_one_log(one: &LogId, other: &LogId) -> bool {
    one.cmp(other) == one.index.cmp(&other.index)
}

fn is_whole(members: &Membership<MemberId, MemberNode>) -> bool {
    let configs = members.get_joint_config();
    let has_voters = (1..=2).contains(&configs.len()) && configs.iter().all(|voters| !voters.is_empty());
    has_voters && members.voter_ids().all(|voter| members.get_node(&voter).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_must_fit_its_request() {
        use AppendEntriesResponse::{Conflict, HigherVote, PartialSuccess};
        let vote = Vote::new_committed(3, 1);
        let (first, later) = ((vote, None), (vote, Some(LogId::new(vote.leader_id, 7))));
        assert!(is_append_answer_possible(&Conflict, later) && !is_append_answer_possible(&Conflict, first));
        assert!(!is_append_answer_possible(&PartialSuccess(None), later));
        let is_higher = |term| is_append_answer_possible(&HigherVote(Vote::new(term, 2)), later);
        assert_eq!([2, 4, u64::MAX].map(is_higher), [false, true, false]);
    }
}
