//! Looking up host names with the system's resolver.
//!
//! A lookup cannot be cancelled, and takes many seconds while DNS is down. In a runtime's blocking pool, callers that
//! time out and try again would soon hold every thread, and keep the disk's work waiting. So each lookup has a thread of
//! its own, and all who ask for that name meanwhile share it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;

/// An answer is reused this long. That limits the rate, and serves a caller whose time-out is shorter than a lookup.
const FRESH: Duration = Duration::from_millis(500);
/// Names come from peers too.
const MAX_LOOKUPS: usize = 1024;

static LOOKUPS: Mutex<BTreeMap<String, Lookup>> = Mutex::new(BTreeMap::new());

/// One or more addresses in the resolver's order of preference, or why there is none.
pub(crate) type Answer = Result<Vec<SocketAddr>, String>;

#[derive(Clone)]
pub(crate) struct Lookup {
    pub(crate) began: Instant,
    /// With the time at which it came. Its ports are 0.
    answer: watch::Receiver<Option<(Answer, Instant)>>,
}

impl Lookup {
    /// An IP address is answered at once.
    pub(crate) fn of(host: &str) -> Self {
        if let Ok(ip) = host.parse::<IpAddr>() {
            return Self::answered(Ok(vec![(ip, 0).into()]));
        }
        let mut lookups = LOOKUPS.lock().unwrap_or_else(PoisonError::into_inner);
        lookups.retain(|_, lookup| lookup.answer.borrow().as_ref().is_none_or(|(_, at)| at.elapsed() < FRESH));
        if lookups.len() >= MAX_LOOKUPS && !lookups.contains_key(host) {
            return Self::answered(Err(format!("{MAX_LOOKUPS} other names are being looked up")));
        }
        lookups.entry(host.to_owned()).or_insert_with(|| Self::start(host.to_owned())).clone()
    }

    /// `None` while it is under way.
    pub(crate) fn answer(&self, port: u16) -> Option<Answer> {
        let (mut answer, _) = self.answer.borrow().clone()?;
        answer.iter_mut().flatten().for_each(|address| address.set_port(port));
        Some(answer)
    }

    pub(crate) async fn wait(mut self, port: u16) -> Answer {
        let _ = self.answer.wait_for(Option::is_some).await;
        self.answer(port).unwrap_or_else(|| Err("the lookup ended abnormally".into()))
    }

    fn answered(answer: Answer) -> Self {
        let began = Instant::now();
        Self { began, answer: watch::channel(Some((answer, began))).1 }
    }

    fn start(host: String) -> Self {
        let (began, (tell, answer)) = (Instant::now(), watch::channel(None));
        let look_up = move || {
            let found = (host.as_str(), 0).to_socket_addrs().map(Vec::from_iter).map_err(|cause| cause.to_string());
            let found =
                found.and_then(|all| if all.is_empty() { Err("its name has no address".into()) } else { Ok(all) });
            tell.send_replace(Some((found, Instant::now())));
        };
        match std::thread::Builder::new().name("dns".into()).spawn(look_up) {
            Ok(_) => Self { began, answer },
            Err(cause) => Self::answered(Err(format!("cannot start a thread to look its name up: {cause}"))),
        }
    }
}
