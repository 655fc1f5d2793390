//! Whether a replica under the controller is in the in-sync set, as far as it can tell.

use std::time::Duration;

use sprocket_protocol::bodies::Assignment;
use tokio::time::Instant;

use crate::{Replica, Role, WriteRejection};

/// Longer than it takes to replace the controller's leader.
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// What the controller last said of this replica.
#[derive(Clone, Copy)]
pub(crate) struct Membership {
    is_in_sync: bool,
    asked_at: Instant,
}

enum MasterLink {
    NeverMade,
    Open,
    Lost,
}

impl Membership {
    pub(crate) fn of(Assignment { id, in_sync, suspects, .. }: &Assignment, asked_at: Instant) -> Self {
        Self { is_in_sync: in_sync.contains(id) && !suspects.contains(id), asked_at }
    }

    fn doubt(self, link: MasterLink, now: Instant) -> Option<&'static str> {
        if !self.is_in_sync {
            return Some("this slave is not in the in-sync set; it joins again when it has caught up with a master");
        }
        match link {
            MasterLink::Open => None,
            // One that restarts quickly is still in the set, but is dropped if it then cannot reach its master.
            MasterLink::NeverMade => Some("this slave has yet to connect to a master"),
            MasterLink::Lost => (now >= self.asked_at + MAX_SILENCE).then_some(
                "this slave hears from neither the controller nor a master, so it may have left the in-sync set",
            ),
        }
    }
}

impl Replica {
    /// Why a replica under the controller may lack something committed, or be about to. `None` with fixed roles.
    pub fn why_not_in_sync(&self) -> Option<String> {
        if !matches!(self.role(), Role::Slave { .. }) {
            return self.admit().err().filter(|cause| *cause == WriteRejection::CutOff).map(|cause| cause.to_string());
        }
        let state = self.state.lock();
        let link = match (&state.master, state.has_followed) {
            (Some(_), _) => MasterLink::Open,
            (None, true) => MasterLink::Lost,
            (None, false) => MasterLink::NeverMade,
        };
        state.membership?.doubt(link, Instant::now()).map(Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_in_doubt_when_it_is_suspect_has_never_had_a_master_or_has_long_heard_from_nobody() {
        let (now, member) = (Instant::now(), Assignment { id: 2, in_sync: [1, 2].into(), ..Assignment::default() });
        let doubts = |assignment, link, at| Membership::of(assignment, now).doubt(link, at).is_some();
        assert!(!doubts(&member, MasterLink::Lost, now + MAX_SILENCE / 2));
        assert!(!doubts(&member, MasterLink::Open, now + MAX_SILENCE));
        assert!(doubts(&member, MasterLink::Lost, now + MAX_SILENCE));
        assert!(doubts(&member, MasterLink::NeverMade, now));
        assert!(doubts(&Assignment { suspects: [2].into(), ..member.clone() }, MasterLink::Open, now));
    }
}
