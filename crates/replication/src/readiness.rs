//! Whether an elected master's slave is in the in-sync set, as far as it can tell.

use std::time::Duration;

use sprocket_protocol::bodies::Assignment;
use tokio::time::Instant;

use crate::{Replica, Role};

/// Longer than it takes to replace the controller's leader.
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// What the controller last said of this replica.
#[derive(Clone, Copy)]
pub(crate) struct Membership {
    is_in_sync: bool,
    asked_at: Instant,
}

impl Membership {
    pub(crate) fn of(Assignment { id, in_sync, suspects, .. }: &Assignment, asked_at: Instant) -> Self {
        Self { is_in_sync: in_sync.contains(id) && !suspects.contains(id), asked_at }
    }

    fn doubt(self, is_linked: bool, now: Instant) -> Option<&'static str> {
        if !self.is_in_sync {
            return Some("this slave is not in the in-sync set; it joins again when it has caught up with a master");
        }
        (!is_linked && now >= self.asked_at + MAX_SILENCE)
            .then_some("this slave hears from neither the controller nor a master, so it may have left the in-sync set")
    }
}

impl Replica {
    /// Why a slave under the controller may lack something committed. `None` in any other role.
    pub fn why_not_in_sync(&self) -> Option<&'static str> {
        let state = self.state.lock();
        let membership = state.membership.filter(|_| matches!(self.role(), Role::Slave { .. }))?;
        membership.doubt(state.master.is_some(), Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_in_doubt_when_it_is_suspect_or_has_long_heard_from_nobody() {
        let (now, member) = (Instant::now(), Assignment { id: 2, in_sync: [1, 2].into(), ..Assignment::default() });
        let doubts = |assignment, is_linked, at| Membership::of(assignment, now).doubt(is_linked, at).is_some();
        assert!(!doubts(&member, false, now + MAX_SILENCE / 2));
        assert!(!doubts(&member, true, now + MAX_SILENCE));
        assert!(doubts(&member, false, now + MAX_SILENCE));
        assert!(doubts(&Assignment { suspects: [2].into(), ..member.clone() }, true, now));
    }
}
