//! IP addresses, hosts and lists of servers.

use std::net::{IpAddr, Ipv6Addr};

use super::{Format, Number, list_items};
use crate::notation::Notation;

pub(crate) struct Ip;

impl Format<IpAddr> for Ip {
    fn parse(&self, text: &str) -> Option<IpAddr> {
        bracketed_ipv6(text).map(IpAddr::V6).or_else(|| text.parse().ok())
    }

    fn render(&self, value: &IpAddr) -> String {
        value.to_string()
    }

    fn expected(&self) -> String {
        "an IPv4 or IPv6 address".into()
    }

    fn notation(&self) -> Notation {
        Notation::List
    }
}

fn bracketed_ipv6(text: &str) -> Option<Ipv6Addr> {
    text.strip_prefix('[')?.strip_suffix(']')?.parse().ok()
}

pub(crate) struct Host;

impl Format<String> for Host {
    fn parse(&self, text: &str) -> Option<String> {
        if let Some(ip) = Ip.parse(text) {
            return Some(ip.to_string());
        }
        // Digits and dots alone are a mistyped address, not a name.
        let is_name = text.len() <= 253
            && text.contains(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        is_name.then(|| text.into())
    }

    fn render(&self, value: &String) -> String {
        value.clone()
    }

    fn expected(&self) -> String {
        "an IP address or a host name, without a port".into()
    }

    fn notation(&self) -> Notation {
        Notation::List
    }
}

pub(crate) struct Addresses;

impl Addresses {
    const MAX: usize = 64;
}

impl Format<Vec<String>> for Addresses {
    fn parse(&self, text: &str) -> Option<Vec<String>> {
        let address = |item: &str| {
            let (host, port) = item.rsplit_once(':')?;
            let (host, port) = (Host.parse(host)?, Number(1, u16::MAX).parse(port)?);
            Some(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
        };
        list_items(text).map(address).collect::<Option<Vec<_>>>().filter(|addresses| addresses.len() <= Self::MAX)
    }

    fn render(&self, value: &Vec<String>) -> String {
        value.join(";")
    }

    fn expected(&self) -> String {
        format!("up to {} host:port addresses separated by semicolons or commas", Self::MAX)
    }

    fn notation(&self) -> Notation {
        Notation::List
    }
}
