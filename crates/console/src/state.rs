//! What all requests share.

use std::sync::Arc;

use parking_lot::Mutex;
use sprocket_broker::inspect::Inspector;
use sprocket_remoting::ClientTls;

use crate::access::Access;
use crate::connections::Connections;
use crate::pages::once::Submissions;
use crate::port::PortRules;
use crate::probes::Probed;
use crate::problem::Problem;
use crate::scrapes::Scrapes;
use crate::store_times::StoreTimes;

#[derive(Clone)]
pub(crate) enum Phase {
    Starting,
    Serving(Inspector),
    Stopping,
}

pub(crate) struct AppState {
    pub(crate) access: Access,
    pub(crate) rules: Arc<PortRules>,
    pub(crate) connections: Connections,
    pub(crate) store_times: Mutex<StoreTimes>,
    pub(crate) submissions: Submissions,
    pub(crate) scrapes: Scrapes,
    phase: Mutex<Phase>,
}

impl AppState {
    pub(crate) fn new(access: Access, rules: PortRules) -> Self {
        Self {
            access,
            rules: Arc::new(rules),
            connections: Connections::default(),
            store_times: Mutex::default(),
            submissions: Submissions::new(),
            scrapes: Scrapes::default(),
            phase: Mutex::new(Phase::Starting),
        }
    }

    pub(crate) fn client_tls(&self) -> Option<&ClientTls> {
        self.rules.transport.client_tls.as_ref()
    }

    pub(crate) fn enter(&self, phase: Phase) {
        *self.phase.lock() = phase;
    }

    pub(crate) fn broker(&self) -> Result<Inspector, Problem> {
        match self.phase.lock().clone() {
            Phase::Starting => Err(Problem::unavailable(t!("the broker is recovering its store"))),
            Phase::Serving(broker) => Ok(broker),
            Phase::Stopping => Err(Problem::unavailable(t!("the broker is stopping"))),
        }
    }
}

impl Probed for AppState {
    const OPTIONAL_CHECKS: &[&str] = &["namesrv"];

    /// A broker that is starting or stopping is alive, and must be left to finish.
    fn fault(&self) -> Option<String> {
        self.broker().ok()?.fault()
    }

    fn why_not_ready(&self, excluded: &[&str]) -> Option<String> {
        match self.broker() {
            Err(problem) => Some(problem.text),
            Ok(broker) if excluded.contains(&"namesrv") => broker.why_not_ready_apart_from_name_servers(),
            Ok(broker) => broker.why_not_ready(),
        }
    }
}
