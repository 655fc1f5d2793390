//! What one member can say of itself and the controller without asking another, for probes and metrics.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use sprocket_protocol::Name;
use sprocket_protocol::bodies::ControllerStatus;
use tokio::time::Instant;

use crate::ControllerMember;

/// A leader counts as gone when it has answered no heartbeat for this long. An election takes less.
const MAX_LEADER_SILENCE: Duration = Duration::from_secs(3);

/// The last answer to one of this member's heartbeats.
#[derive(Clone)]
pub(crate) struct HeartbeatAnswer {
    pub(crate) at: Instant,
    pub(crate) refusal: Option<String>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Standing {
    /// A leader that a majority follows takes this member's heartbeats.
    pub has_leader: bool,
    pub is_leader: bool,
    /// It has a vote, and all that the leader has said is committed.
    pub has_caught_up: bool,
    /// Why the others turn its heartbeats down, if they do.
    pub refusal: Option<String>,
    /// Raft's, which each election of a leader raises.
    pub term: u64,
}

impl ControllerMember {
    pub fn standing(&self) -> Standing {
        let answer = self.heartbeat_answer.lock().clone().filter(|answer| answer.at.elapsed() < MAX_LEADER_SILENCE);
        let has_leader = answer.as_ref().is_some_and(|answer| answer.refusal.is_none());
        let members = self.state_machine.members();
        let has_vote = members.get_joint_config().first().is_some_and(|voters| voters.contains(&self.id));
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        // The commit index is not saved, so after a start there is none until the leader has reached this member.
        let has_all = metrics.cluster_committed.is_some() && metrics.last_applied >= metrics.cluster_committed;
        Standing {
            has_leader,
            is_leader: has_leader && metrics.state.is_leader(),
            has_caught_up: has_leader && has_vote && has_all,
            refusal: answer.and_then(|answer| answer.refusal),
            term: metrics.current_term,
        }
    }

    /// Only the leader knows who is alive, so for others this is `None`.
    pub fn status_if_leading(&self) -> Option<ControllerStatus> {
        let (standing, members, term) = (self.standing(), self.state_machine.members(), self.term.lock());
        let term = term.as_ref().filter(|term| standing.is_leader && term.number == standing.term)?;
        Some(self.state_machine.with_replica_sets(|sets| self.status_in(term, &members, sets, Instant::now())))
    }

    /// The replica sets that have a master, as far as this member has the log.
    pub fn replica_sets_with_master(&self) -> Vec<Name> {
        self.state_machine.with_replica_sets(|sets| sets.with_master().cloned().collect())
    }
}
