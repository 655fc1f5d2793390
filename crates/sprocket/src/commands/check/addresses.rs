//! The addresses that the running broker is used from, and which of them Sprocket would refuse.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use sprocket_access::Gate;

use super::{Finding, Kind, first_few, not_checked};
use crate::output::Severity::Problem;

#[derive(Default)]
pub(super) struct Addresses {
    /// By host, the clients that are there.
    clients: BTreeMap<String, BTreeSet<String>>,
    slaves: BTreeSet<String>,
}

impl Addresses {
    pub(super) fn note_client(&mut self, address: &str, who: String) {
        self.clients.entry(host(address)).or_default().insert(who);
    }

    pub(super) fn note_slave(&mut self, address: &str) {
        self.slaves.insert(host(address));
    }

    pub(super) async fn judge(&self, gate: Option<&Gate>, findings: &mut Vec<Finding>) {
        let Some(gate) = gate else {
            let remedy = "Mend them, and check again.";
            return findings.push(not_checked("addresses", "the settings for access control are at fault", remedy));
        };
        let clients = self.clients.iter().map(|(host, who)| (host, first_few(who), false));
        let slaves = self.slaves.iter().map(|host| (host, "a slave".to_owned(), true));
        for (host, who, is_node) in clients.chain(slaves) {
            let check = |address| if is_node { gate.check_node(address) } else { gate.check_client(address) };
            findings.extend(match resolve(host).await {
                Ok(address) => check(address).err().map(|refusal| {
                    Problem.of(
                        Kind::RefusedAddress,
                        host,
                        format!("Sprocket would refuse {who} there."),
                        refusal.remark,
                    )
                }),
                Err(cause) => Some(not_checked(format_args!("the address of {host}"), cause, "Make the name resolve.")),
            });
        }
    }
}

/// Java writes an address as `name/ip:port`, in which the name may be empty.
fn host(address: &str) -> String {
    let address = address.rsplit('/').next().unwrap_or(address);
    let host = sprocket_protocol::host_and_port(address).map_or(address, |(host, _)| host);
    host.parse().map_or_else(|_| host.to_owned(), |ip: IpAddr| ip.to_canonical().to_string())
}

/// A slave may have registered under a name.
async fn resolve(host: &str) -> std::io::Result<IpAddr> {
    let found = tokio::net::lookup_host((host, 0)).await?.next();
    found.map(|address| address.ip()).ok_or_else(|| std::io::ErrorKind::NotFound.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_javas_spellings_gives_the_host() {
        for address in ["192.0.2.1:5", "/192.0.2.1:5", "mq/192.0.2.1:5", "/[::ffff:192.0.2.1]:5"] {
            assert_eq!(host(address), "192.0.2.1");
        }
        assert_eq!(["/[0:0:0:0:0:0:0:1]:5", "0:0:0:0:0:0:0:1:5", "mq:5"].map(host), ["::1", "::1", "mq"]);
    }
}
