//! When a name server that has started may be given clients, and the next one be stopped. Nothing here has a clock.
//!
//! Both checks are about the start, and hold for good once they have been met. Only the end of the wait for a leader
//! is not final. Brokers that leave and a controller that loses its quorum are the same for every name server, so they must not take any out of service.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use sprocket_controller::Standing;
use sprocket_protocol::Name;

use crate::ReplicaSetFigures;

/// Apache's brokers register every 30 s, and DNS may give an old answer for as long.
const MAX_WAIT_FOR_BROKERS: Duration = Duration::from_secs(45);
/// Sprocket's brokers try every second, so they arrive closer together than this.
const QUIET: Duration = Duration::from_secs(5);
/// Several elections long.
const MAX_WAIT_FOR_LEADER: Duration = Duration::from_secs(10);

/// Why each check fails, if it does.
#[derive(Clone)]
pub struct Readiness {
    pub routes: Option<String>,
    pub controller: Option<String>,
}

impl Readiness {
    pub(crate) fn starting() -> Self {
        let reason = Some("the name server is starting".to_owned());
        Self { routes: reason.clone(), controller: reason }
    }
}

pub(crate) struct Startup {
    began: Instant,
    readiness: Readiness,
    /// The most brokers that were registered at once, and since when.
    most_brokers: (usize, Instant),
    member_has_caught_up: bool,
    leader_heard_at: Instant,
}

impl Startup {
    pub(crate) fn new(now: Instant) -> Self {
        let readiness = Readiness::starting();
        Self { began: now, readiness, most_brokers: (0, now), member_has_caught_up: false, leader_heard_at: now }
    }

    pub(crate) fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    pub(crate) fn awaits_routes(&self) -> bool {
        self.readiness.routes.is_some()
    }

    /// `None` if the name server hosts no member.
    pub(crate) fn note_member(&mut self, standing: Option<&Standing>, now: Instant) {
        self.member_has_caught_up |= standing.is_none_or(|standing| standing.has_caught_up);
        self.readiness.controller = standing.filter(|_| !self.member_has_caught_up).and_then(|standing| {
            if let Some(refusal) = &standing.refusal {
                return Some(refusal.clone());
            }
            if standing.has_leader {
                self.leader_heard_at = now;
                return Some("this member of the controller has yet to catch up with the leader".into());
            }
            (now < self.leader_heard_at + MAX_WAIT_FOR_LEADER)
                .then(|| "this member of the controller has yet to hear from a leader".into())
        });
    }

    /// `elected` are the replica sets that have a master, if the controller can tell.
    pub(crate) fn note_routes(&mut self, registered: &[ReplicaSetFigures], elected: Option<Vec<Name>>, now: Instant) {
        let brokers = registered.iter().map(|set| set.brokers).sum();
        if brokers > self.most_brokers.0 {
            self.most_brokers = (brokers, now);
        }
        let masters: HashSet<_> = registered.iter().filter(|set| set.has_master).map(|set| &set.name).collect();
        let awaited = match elected {
            // A new cluster has no routes to lack.
            Some(elected) if elected.is_empty() && brokers == 0 => None,
            Some(elected) if !elected.is_empty() => {
                elected.iter().find(|name| !masters.contains(name)).map(|name| format!("the master of {name}"))
            }
            // The controller is about to say which to expect.
            None if self.readiness.controller.is_some() => Some("the controller's brokers".into()),
            _ if brokers == 0 => Some("brokers".into()),
            _ => (now < self.most_brokers.1 + QUIET).then(|| "more brokers".into()),
        };
        self.readiness.routes = awaited.filter(|_| now < self.began + MAX_WAIT_FOR_BROKERS).map(|awaited| {
            let limit = MAX_WAIT_FOR_BROKERS.as_secs();
            format!("the name server has just started, and waits up to {limit} s for {awaited} to register")
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each name is a replica set with a master, or in capitals one with only a slave.
    fn has_routes(startup: &mut Startup, second: u64, registered: &str, elected: Option<&str>) -> bool {
        let set = |name: &str| ReplicaSetFigures {
            cluster: "c".into(),
            name: name.to_lowercase().as_str().into(),
            brokers: 1,
            has_master: name == name.to_lowercase(),
            topics: 1,
        };
        let registered: Vec<_> = registered.split_whitespace().map(set).collect();
        let elected = elected.map(|names| names.split_whitespace().map(Name::from).collect());
        startup.note_routes(&registered, elected, startup.began + Duration::from_secs(second));
        !startup.awaits_routes()
    }

    fn member_passes(startup: &mut Startup, second: u64, change: fn(&mut Standing)) -> bool {
        let mut standing = Standing::default();
        change(&mut standing);
        startup.note_member(Some(&standing), startup.began + Duration::from_secs(second));
        startup.readiness().controller.is_none()
    }

    fn started() -> Startup {
        let mut startup = Startup::new(Instant::now());
        startup.note_member(None, startup.began);
        startup
    }

    #[test]
    fn every_elected_master_is_waited_for_but_not_for_ever() {
        let startup = &mut started();
        assert!(!has_routes(startup, 1, "a", Some("a b")));
        assert!(!has_routes(startup, 30, "a B", Some("a b")));
        assert!(startup.readiness().routes.unwrap().contains("the master of b"));
        assert!(has_routes(startup, 31, "a b", Some("a b")));
        assert!(has_routes(&mut started(), 45, "a", Some("a b")));
        assert!(has_routes(&mut started(), 0, "", Some("")));
    }

    #[test]
    fn without_the_controllers_word_it_waits_until_no_more_brokers_come() {
        let startup = &mut started();
        assert!(!has_routes(startup, 20, "", None));
        assert!(!has_routes(startup, 21, "a", None));
        assert!(!has_routes(startup, 25, "a b", None));
        assert!(!has_routes(startup, 29, "a b", None));
        assert!(has_routes(startup, 30, "a b", None));
        assert!(has_routes(&mut started(), 45, "", None));
    }

    #[test]
    fn a_quiet_spell_proves_nothing_while_the_member_is_catching_up() {
        let startup = &mut Startup::new(Instant::now());
        assert!(!member_passes(startup, 1, |it| it.has_leader = true));
        assert!(!has_routes(startup, 1, "a", None) && !has_routes(startup, 20, "a", None));
    }

    #[test]
    fn a_member_must_catch_up_once_and_a_missing_leader_holds_it_back_only_briefly() {
        let startup = &mut Startup::new(Instant::now());
        assert!(!member_passes(startup, 9, |_| {}));
        assert!(member_passes(startup, 10, |_| {}));
        assert!(!member_passes(startup, 100, |it| it.refusal = Some("wrong group".into())));
        assert!(!member_passes(startup, 200, |it| it.has_leader = true));
        assert!(!member_passes(startup, 205, |_| {}));
        assert!(member_passes(startup, 206, |it| (it.has_leader, it.has_caught_up) = (true, true)));
        assert!(member_passes(startup, 207, |_| {}));
    }
}
