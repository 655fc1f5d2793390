//! A name server as probes and metrics see it, from another thread.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sprocket_access::Gate;
use sprocket_controller::{ControllerMember, Standing};
use sprocket_protocol::Name;
use sprocket_protocol::bodies::ControllerStatus;
use sprocket_remoting::{PeerId, Transport};

use crate::readiness::{Readiness, Startup};
use crate::routes::RouteTable;

const CHECK_EVERY: Duration = Duration::from_millis(250);
/// Far longer than any request should hold the name server's thread.
const MAX_STALL: Duration = Duration::from_secs(60);

/// One replica set in the route table.
pub struct ReplicaSetFigures {
    pub cluster: Name,
    pub name: Name,
    pub brokers: usize,
    pub has_master: bool,
    pub topics: usize,
}

/// It keeps neither the routes nor the controller's store from being dropped.
pub struct Monitor {
    pub gate: Gate,
    pub transport: Transport,
    routes: Weak<Mutex<RouteTable<PeerId>>>,
    member: Option<Weak<ControllerMember>>,
    connections: Box<dyn Fn() -> usize + Send + Sync>,
    /// The last check, and its time. Probes read this, so that they never wait for the routes.
    checked: Mutex<(Readiness, Instant)>,
}

impl Monitor {
    pub(crate) fn new(
        (gate, transport): (Gate, Transport),
        routes: Weak<Mutex<RouteTable<PeerId>>>,
        member: Option<Weak<ControllerMember>>,
        connections: impl Fn() -> usize + Send + Sync + 'static,
    ) -> Self {
        // A probe may come before the first check, and must not wait for a member that there is not.
        let mut readiness = Readiness::starting();
        readiness.controller.take_if(|_| member.is_none());
        let checked = Mutex::new((readiness, Instant::now()));
        Self { gate, transport, routes, member, connections: Box::new(connections), checked }
    }

    /// Runs on the name server's runtime, so that the checks stall when that does. It ends with the name server.
    pub(crate) async fn keep_checking(self: Arc<Self>) {
        let mut startup = Startup::new(Instant::now());
        while self.routes.strong_count() > 0 {
            self.check(&mut startup);
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }

    /// What is wrong that only a restart can mend.
    pub fn fault(&self) -> Option<String> {
        let stall = self.checked.lock().1.elapsed();
        (stall > MAX_STALL).then(|| format!("no request has been handled for {} s", stall.as_secs()))
    }

    pub fn readiness(&self) -> Readiness {
        self.checked.lock().0.clone()
    }

    pub fn connections(&self) -> usize {
        (self.connections)()
    }

    pub fn replica_sets(&self) -> Vec<ReplicaSetFigures> {
        self.routes.upgrade().map(|routes| routes.lock().figures()).unwrap_or_default()
    }

    /// `None` unless it hosts a member of the controller.
    pub fn standing(&self) -> Option<Standing> {
        self.member().map(|member| member.standing())
    }

    /// `None` unless its member leads the controller.
    pub fn controller_status(&self) -> Option<ControllerStatus> {
        self.member()?.status_if_leading()
    }

    fn member(&self) -> Option<Arc<ControllerMember>> {
        self.member.as_ref()?.upgrade()
    }

    fn check(&self, startup: &mut Startup) {
        let (now, standing) = (Instant::now(), self.standing());
        startup.note_member(standing.as_ref(), now);
        if startup.awaits_routes() {
            let member = self.member().filter(|_| standing.is_some_and(|standing| standing.has_caught_up));
            startup.note_routes(&self.replica_sets(), member.map(|member| member.replica_sets_with_master()), now);
        }
        *self.checked.lock() = (startup.readiness(), now);
    }
}
