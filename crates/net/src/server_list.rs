//! A list of `host:port` in which a name with several addresses stands for as many servers.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use sprocket_protocol::escape::EscapeControls;
use sprocket_protocol::host_and_port;
use sprocket_sync::Mutex;
use tokio::time::timeout_at;

use crate::dns::{Answer, Lookup};
use crate::{ClientTls, Stream};

/// For one name. Each costs a connection.
pub const MAX_SERVERS: usize = 32;
const LOOK_UP_EVERY: Duration = Duration::from_secs(5);
/// How long a newer answer is waited for when there is an older one.
const MAX_WAIT_FOR_NEWER: Duration = Duration::from_millis(250);

/// It has no task of its own: names are looked up again as it is used.
#[derive(Default)]
pub struct ServerList(Mutex<Vec<Entry>>);

struct Entry {
    listed: String,
    /// The last answer that had addresses, or until then the last failure.
    answer: Answer,
    lookup: Option<Lookup>,
    /// When the answer came, unless there is reason to doubt it.
    answered_at: Option<Instant>,
}

/// One server of a list, or a name of which no address is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The `host:port` in the list. Its host is what the server's certificate must name.
    pub listed: String,
    /// What users are shown: the same, or the IP address and port if the name stands for several servers.
    pub label: String,
    /// Tried in turn.
    addresses: Answer,
}

impl ServerList {
    pub fn new(listed: &[impl AsRef<str>]) -> Self {
        let list = Self::default();
        list.set(listed);
        list
    }

    /// Names that stay keep their addresses.
    pub fn set(&self, listed: &[impl AsRef<str>]) {
        let mut entries = self.0.lock();
        let mut earlier = std::mem::take(&mut *entries);
        for listed in listed.iter().map(AsRef::as_ref) {
            let kept = earlier.extract_if(.., |entry| entry.listed == listed).next();
            entries.push(kept.unwrap_or_else(|| Entry::new(listed)));
        }
    }

    /// A server has failed, and may have moved. So the next use looks the names up again.
    pub fn note_failure(&self) {
        self.0.lock().iter_mut().for_each(|entry| entry.answered_at = None);
    }

    /// Starts the lookups that are due, and waits for none.
    pub fn known(&self) -> Vec<Target> {
        self.start_lookups();
        self.targets()
    }

    /// The same, but it gives a name without addresses until `patience` after its lookup began, and others a moment.
    pub async fn resolve(&self, patience: Duration) -> Vec<Target> {
        for (lookup, has_addresses) in self.start_lookups() {
            let patience = if has_addresses { patience.min(MAX_WAIT_FOR_NEWER) } else { patience };
            let _ = timeout_at((lookup.began + patience).into(), lookup.wait(0)).await;
        }
        self.targets()
    }

    /// Returns those under way, and whether each name has addresses already.
    fn start_lookups(&self) -> Vec<(Lookup, bool)> {
        let under_way = |entry: &mut Entry| {
            entry.take_answer();
            if entry.answered_at.is_none_or(|at| at.elapsed() >= LOOK_UP_EVERY) {
                let host = host_and_port(&entry.listed).map_or("", |(host, _)| host);
                entry.lookup.get_or_insert_with(|| Lookup::of(host));
            }
            Some((entry.lookup.clone()?, entry.answer.is_ok()))
        };
        self.0.lock().iter_mut().filter_map(under_way).collect()
    }

    /// A server that two entries lead to is there once.
    fn targets(&self) -> Vec<Target> {
        let (mut entries, mut seen) = (self.0.lock(), BTreeSet::new());
        entries.iter_mut().for_each(Entry::take_answer);
        let all = entries.iter().flat_map(Entry::targets);
        all.filter(|target| seen.insert(target.address().ok_or_else(|| target.listed.clone()))).collect()
    }
}

impl Entry {
    fn new(listed: &str) -> Self {
        let answer = Err("the lookup of its name has not been answered".into());
        Self { listed: listed.to_owned(), answer, lookup: None, answered_at: None }
    }

    fn take_answer(&mut self) {
        let port = host_and_port(&self.listed).map_or(0, |(_, port)| port);
        let Some(lookup) = self.lookup.take_if(|lookup| lookup.answer(port).is_some()) else { return };
        self.answered_at = Some(lookup.began);
        lookup.answer(port).into_iter().for_each(|answer| self.note(answer));
    }

    fn note(&mut self, answer: Answer) {
        let listed = self.listed.escape_controls();
        match (&answer, &self.answer) {
            (Err(cause), Ok(_)) => {
                return tracing::warn!("cannot look up {listed} again: {cause}; its last addresses stay in use");
            }
            (Err(_), Err(_)) => self.answered_at = None,
            (Ok(addresses), _) if servers(addresses).len() > MAX_SERVERS => {
                tracing::warn!("{listed} has more than {MAX_SERVERS} addresses, and only the lowest are used");
            }
            (Ok(_), _) => {}
        }
        self.answer = answer;
    }

    fn targets(&self) -> Vec<Target> {
        let target = |label, addresses| Target { listed: self.listed.clone(), label, addresses };
        match self.answer.as_deref().map(servers) {
            Ok(several) if several.len() > 1 => {
                several.into_iter().take(MAX_SERVERS).map(|one| target(one.to_string(), Ok(vec![one]))).collect()
            }
            _ => vec![target(self.listed.clone(), self.answer.clone())],
        }
    }
}

/// A host may have an address in each family, and nothing tells which belong together. So only one family counts.
fn servers(addresses: &[SocketAddr]) -> BTreeSet<SocketAddr> {
    let has_ipv4 = addresses.iter().any(SocketAddr::is_ipv4);
    addresses.iter().copied().filter(|address| address.is_ipv4() == has_ipv4).collect()
}

impl Target {
    /// What tells it from other servers, however many its name stands for. `None` if the name has no address.
    pub fn address(&self) -> Option<SocketAddr> {
        servers(self.addresses.as_ref().ok()?).first().copied()
    }

    /// Whether a connection to one serves for the other.
    pub fn is_same_server(&self, other: &Self) -> bool {
        self == other || self.listed == other.listed && self.address().is_some_and(|own| Some(own) == other.address())
    }

    pub async fn connect(&self, tls: Option<&ClientTls>) -> io::Result<Stream> {
        let addresses = self.addresses.as_ref().map_err(|cause| io::Error::other(cause.clone()))?;
        Stream::connect_to(host_and_port(&self.listed)?.0, addresses, tls).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has the list's first name answered so. No address is a failure.
    fn answer(list: &ServerList, addresses: &str) -> Vec<Target> {
        let addresses: Vec<_> = addresses.split_whitespace().map(|address| address.parse().unwrap()).collect();
        list.0.lock()[0].note(Some(addresses).filter(|all| !all.is_empty()).ok_or("DNS is down".into()));
        list.targets()
    }

    fn labels(targets: &[Target]) -> String {
        targets.iter().map(|target| &*target.label).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_address_of_one_family_is_a_server_and_a_lone_server_keeps_its_name() {
        for (addresses, servers) in [
            ("10.0.0.2:1 10.0.0.1:1 10.0.0.2:1", "10.0.0.1:1 10.0.0.2:1"),
            ("[fd00::1]:1 10.0.0.1:1 [fd00::2]:1 10.0.0.2:1", "10.0.0.1:1 10.0.0.2:1"),
            ("[fd00::2]:1 [fd00::1]:1", "[fd00::1]:1 [fd00::2]:1"),
            ("[::1]:1 127.0.0.1:1 127.0.0.1:1 [fe80::1]:1", "ns:1"),
            ("", "ns:1"),
        ] {
            assert_eq!(labels(&answer(&ServerList::new(&["ns:1"]), addresses)), servers);
        }
        let many: String = (0..200).map(|host| format!("10.0.0.{host}:1 ")).collect();
        assert_eq!(answer(&ServerList::new(&["ns:1"]), &many).len(), MAX_SERVERS);
    }

    #[test]
    fn the_last_addresses_outlast_a_failure_and_a_change_of_the_other_names() {
        let list = ServerList::new(&["ns:1"]);
        let good = answer(&list, "10.0.0.1:1 10.0.0.2:1");
        assert_eq!(answer(&list, ""), good);
        list.set(&["other:1", "ns:1"]);
        assert_eq!(list.targets()[1..], good);
    }

    #[test]
    fn a_server_stays_the_same_when_others_join_its_name() {
        let list = ServerList::new(&["ns:1"]);
        let (alone, both) = (answer(&list, "[fd00::2]:1 10.0.0.2:1"), answer(&list, "10.0.0.1:1 10.0.0.2:1"));
        assert_eq!(Vec::from_iter(both.iter().map(|target| target.is_same_server(&alone[0]))), [false, true]);
    }

    #[tokio::test]
    async fn localhost_is_one_server_in_whichever_family_that_listens() {
        for ip in Lookup::of("localhost").wait(0).await.unwrap() {
            // A machine may name an address that it lacks.
            let Ok(listener) = std::net::TcpListener::bind(ip) else { continue };
            let port = listener.local_addr().unwrap().port();
            let list = ServerList::new(&[format!("localhost:{port}"), format!("127.0.0.1:{port}")]);
            let targets = list.resolve(Duration::from_secs(60)).await;
            assert_eq!(labels(&targets), format!("localhost:{port}"));
            assert_eq!(targets[0].connect(None).await.unwrap().address(), listener.local_addr().unwrap());
        }
    }
}
