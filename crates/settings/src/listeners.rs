//! Named listeners: more ports for clients, each with its own addresses to tell them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use crate::error::{Error, Position, bad_value};
use crate::format::{Format, Host, Ip, Number, list_items};
use crate::notation::Notation;
use crate::{BrokerSettings, NamesrvSettings};

const MAX_LISTENERS: usize = 16;
const MAX_NAME_LENGTH: usize = 64;

/// Addresses by the names of their listeners, which are in lower case. Written as `NAME://HOST:PORT,...`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerAddresses(BTreeMap<String, HostPort>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    /// A name, or an IP address without brackets. `None` if it is left for the server to fill in.
    pub host: Option<String>,
    pub port: u16,
}

/// A listener with both its settings put together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedListener {
    pub name: String,
    pub address: SocketAddr,
    pub advertised: Option<HostPort>,
}

impl ListenerAddresses {
    pub const NONE: Self = Self(BTreeMap::new());

    pub fn get(&self, name: &str) -> Option<&HostPort> {
        self.0.get(name)
    }

    /// Reads the value of `listeners`, in which a host is an IP address of this machine.
    pub fn to_listen_on(text: &str) -> Result<Self, String> {
        LISTENING.parse(text).ok_or_else(|| format!("expected {}", LISTENING.expected()))
    }
}

impl FromIterator<(String, HostPort)> for ListenerAddresses {
    fn from_iter<I: IntoIterator<Item = (String, HostPort)>>(addresses: I) -> Self {
        Self(addresses.into_iter().collect())
    }
}

/// Reads the value of `advertisedListeners`.
impl FromStr for ListenerAddresses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        ADVERTISED.parse(text).ok_or_else(|| bad_value("advertisedListeners", text, &ADVERTISED.expected()))
    }
}

impl fmt::Display for ListenerAddresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<_> = self.0.iter().map(|(name, address)| format!("{name}://{address}")).collect();
        f.write_str(&items.join(","))
    }
}

impl HostPort {
    /// As clients are told it, with `fallback` for a host that was left out.
    pub fn completed(&self, fallback: impl ToString) -> String {
        Self { host: Some(self.host.clone().unwrap_or_else(|| fallback.to_string())), port: self.port }.to_string()
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.as_deref().unwrap_or_default() {
            ipv6 if ipv6.contains(':') => write!(f, "[{ipv6}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

pub(crate) struct Listeners {
    is_advertised: bool,
}

pub(crate) const LISTENING: Listeners = Listeners { is_advertised: false };
pub(crate) const ADVERTISED: Listeners = Listeners { is_advertised: true };

impl Listeners {
    fn item(&self, text: &str) -> Option<(String, HostPort)> {
        let (name, address) = text.split_once("://")?;
        let (host, port) = address.rsplit_once(':')?;
        let is_name = (1..=MAX_NAME_LENGTH).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let host = match Ip.parse(host) {
            _ if host.is_empty() => None,
            // No client can connect to it.
            Some(ip) if self.is_advertised && ip.is_unspecified() => return None,
            None if !self.is_advertised => return None,
            _ => Some(Host.parse(host)?),
        };
        let port = Number(u16::from(self.is_advertised), u16::MAX).parse(port)?;
        is_name.then(|| (name.to_ascii_lowercase(), HostPort { host, port }))
    }
}

impl Format<ListenerAddresses> for Listeners {
    fn parse(&self, text: &str) -> Option<ListenerAddresses> {
        let items: Vec<_> = list_items(text).map(|item| self.item(item)).collect::<Option<_>>()?;
        let (count, addresses) = (items.len(), ListenerAddresses::from_iter(items));
        (addresses.0.len() == count && count <= MAX_LISTENERS).then_some(addresses)
    }

    fn render(&self, addresses: &ListenerAddresses) -> String {
        addresses.to_string()
    }

    fn expected(&self) -> String {
        let form = match self.is_advertised {
            true => "name://host:port with a host that clients can reach, such as outside://mq.example:30911",
            false => "name://IP:port, such as outside://0.0.0.0:20911",
        };
        format!("up to {MAX_LISTENERS} listeners of different names separated by commas, each {form}")
    }

    /// In Kafka these names choose a protocol.
    fn caveat(&self, text: &str) -> Option<String> {
        let names = self.parse(text).filter(|_| !self.is_advertised)?.0.into_keys();
        let name = names.into_iter().find(|name| name == "ssl" || name.starts_with("sasl_"))?;
        Some(format!("names a listener {name}, but a name secures nothing; set tls.server.mode and aclEnable for that"))
    }

    fn notation(&self) -> Notation {
        Notation::List
    }
}

macro_rules! named_listeners {
    ($($settings:ty),*) => {$(
        impl $settings {
            /// Fails if `listeners` and `advertisedListeners` do not fit each other or `listenPort`.
            pub fn named_listeners(&self) -> Result<Vec<NamedListener>, Error> {
                combine(&self.listeners, &self.advertised_listeners, self.bind_address, self.listen_port)
            }
        }
    )*};
}

named_listeners!(BrokerSettings, NamesrvSettings);

fn combine(
    listeners: &ListenerAddresses,
    advertised: &ListenerAddresses,
    bind_address: IpAddr,
    listen_port: u16,
) -> Result<Vec<NamedListener>, Error> {
    let refuse = |message: String| Err(Position::default().error(message));
    if let Some(name) = advertised.0.keys().find(|name| !listeners.0.contains_key(*name)) {
        return refuse(format!(
            "advertisedListeners has a listener {name}, but listeners has none of that name; add it there, or mend it"
        ));
    }
    let mut all = Vec::new();
    for (name, HostPort { host, port }) in &listeners.0 {
        let ip = host.as_deref().and_then(|host| Ip.parse(host)).unwrap_or(bind_address);
        let overlaps = ip == bind_address || ip.is_unspecified() || bind_address.is_unspecified();
        if *port == listen_port && *port != 0 && overlaps {
            return refuse(format!(
                "the listener {name} has port {port}, which is listenPort; that is always open, as the listener \
                 without a name, so leave this one out or give it another port"
            ));
        }
        let (address, advertised) = (SocketAddr::new(ip, *port), advertised.get(name).cloned());
        all.push(NamedListener { name: name.clone(), address, advertised });
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    fn listeners_of(text: &str) -> Result<Vec<NamedListener>, Error> {
        let mut settings = BrokerSettings::default();
        settings.load_text(text)?;
        settings.named_listeners()
    }

    #[test]
    fn both_settings_are_put_together_by_name_in_any_case() {
        let text = "bindAddress=10.0.0.1\nlisteners=OUTSIDE://:20911; v6://[::]:20912\n\
                    advertisedListeners=\"Outside://mq.example:30911,v6://[2001:db8::1]:1\" # forwarded";
        let shown = |it: NamedListener| format!("{} {} {}", it.name, it.address, it.advertised.unwrap());
        assert_eq!(
            listeners_of(text).unwrap().into_iter().map(shown).collect::<Vec<_>>(),
            ["outside 10.0.0.1:20911 mq.example:30911", "v6 [::]:20912 [2001:db8::1]:1"]
        );
    }

    #[test]
    fn what_is_shown_is_read_back() {
        let addresses: ListenerAddresses = "b://[fd00::1]:2, a://:1".parse().unwrap();
        assert_eq!(addresses.to_string(), "a://:1,b://[fd00::1]:2");
        assert_eq!(addresses.to_string().parse(), Ok(addresses));
    }

    #[test]
    fn a_listener_that_cannot_work_is_refused_with_the_cause() {
        for (text, cause) in [
            ("listeners=0.0.0.0:20911", "name://IP:port"),
            ("listeners=a://mq.example:20911", "name://IP:port"),
            ("listeners=a://:1,A://:2", "different names"),
            ("listeners=a b://:1", "name://IP:port"),
            ("listeners=a://:1\nadvertisedListeners=a://0.0.0.0:1", "that clients can reach"),
            ("listeners=a://:1\nadvertisedListeners=a://mq.example:0", "name://host:port"),
            ("listeners=outside://:1\nadvertisedListeners=outsde://mq.example:1", "listener outsde, but"),
            ("listeners=inside://0.0.0.0:10911", "which is listenPort"),
        ] {
            let error = listeners_of(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
        assert!(listeners_of("bindAddress=10.0.0.1\nlisteners=other://10.0.0.2:10911").is_ok());
    }

    #[test]
    fn a_name_that_means_encryption_to_kafka_is_warned_of() {
        let warnings = BrokerSettings::default().load_text("listeners=SSL://:9093").unwrap();
        assert!(warnings[0].to_string().contains("tls.server.mode"), "{warnings:?}");
    }
}
