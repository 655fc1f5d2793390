//! The members of a controller, as `controllerDLegerPeers` lists them.

use std::collections::BTreeMap;

use crate::format::{Addresses, DOTTED_NAME, Format, list_items};
use crate::notation::Notation;

const MAX_PEERS: usize = 9;

/// Addresses by name. A name ends at the first dash, as in Apache.
pub(crate) struct Peers;

impl Format<BTreeMap<String, String>> for Peers {
    fn parse(&self, text: &str) -> Option<BTreeMap<String, String>> {
        let mut peers = BTreeMap::new();
        for item in list_items(text) {
            let (name, address) = item.split_once('-')?;
            let (name, address) = (DOTTED_NAME.parse(name)?, Addresses.parse(address)?.pop()?);
            if peers.values().any(|other| *other == address) || peers.insert(name, address).is_some() {
                return None;
            }
        }
        (peers.len() <= MAX_PEERS).then_some(peers)
    }

    fn render(&self, peers: &BTreeMap<String, String>) -> String {
        peers.iter().map(|(name, address)| format!("{name}-{address}")).collect::<Vec<_>>().join(";")
    }

    fn expected(&self) -> String {
        format!(
            "up to {MAX_PEERS} different members separated by semicolons, each name-host:port, such as n0-10.0.0.1:9877"
        )
    }

    fn notation(&self) -> Notation {
        Notation::List
    }
}
