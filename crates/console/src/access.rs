//! From where the console may be used, with or without a login.

use std::net::IpAddr;

use axum::http::header::{FORWARDED, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method};
use sprocket_settings::BrokerSettings;

use crate::problem::Problem;

const FETCH_SITE: &str = "sec-fetch-site";

/// The connection that a request came on.
#[derive(Clone, Copy)]
pub(crate) struct ClientInfo {
    pub(crate) address: IpAddr,
    /// It is in plain text, though the port offers TLS.
    pub(crate) skips_tls: bool,
}

impl ClientInfo {
    /// `None` behind a proxy, which speaks for users from anywhere.
    pub(crate) fn own_address(self, headers: &HeaderMap) -> Option<IpAddr> {
        let is_relayed =
            [FORWARDED.as_str(), "x-forwarded-for", "x-real-ip"].iter().any(|name| headers.contains_key(*name));
        (!is_relayed).then_some(self.address)
    }
}

pub(crate) struct Access {
    is_open: bool,
    /// Separated by commas.
    host_names: String,
}

impl Access {
    pub(crate) fn new(settings: &BrokerSettings) -> Self {
        Self {
            is_open: settings.console_remote_access,
            host_names: settings.console_host_names.clone().unwrap_or_default(),
        }
    }

    pub(crate) fn admit(&self, client: ClientInfo, method: &Method, headers: &HeaderMap) -> Result<(), Problem> {
        if !self.is_open && !client.own_address(headers).is_some_and(|address| address.is_loopback()) {
            return Err(Problem::forbidden(t!(
                "The console is only for the broker's own machine, at localhost or 127.0.0.1 and without a proxy. \
                 Use an SSH tunnel, or open it to all who can reach this port by setting consoleRemoteAccess=true."
            )));
        }
        if !self.is_own_name(headers) {
            return Err(Problem::forbidden(t!(
                "The console does not know this host name. Visit it by its address, or list the name in \
                 consoleHostNames; other machines also need consoleRemoteAccess=true."
            )));
        }
        if !matches!(*method, Method::GET | Method::HEAD) && !is_from_own_page(headers) {
            return Err(Problem::forbidden(t!("Changes are taken only from the console's own pages.")));
        }
        Ok(())
    }

    /// The same for the API, whose clients are mostly not browsers. Those always say where a change comes from.
    pub(crate) fn admit_to_api(&self, client: ClientInfo, method: &Method, headers: &HeaderMap) -> Result<(), Problem> {
        let is_browser = headers.contains_key(ORIGIN) || headers.contains_key(FETCH_SITE);
        self.admit(client, if is_browser { method } else { &Method::GET }, headers)
    }

    /// Any site can point its own name at this address, and its scripts would then be of the console's origin.
    fn is_own_name(&self, headers: &HeaderMap) -> bool {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        host.is_some_and(|authority| {
            let (host, mut names) =
                (authority.host().trim_matches(['[', ']']), self.host_names.split(',').chain(["localhost"]));
            host.parse::<IpAddr>().is_ok()
                || (!host.is_empty() && names.any(|name| name.trim().eq_ignore_ascii_case(host)))
        })
    }
}

fn is_from_own_page(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    // Browsers send this only to HTTPS and localhost. It holds even where a proxy has changed the host.
    if let Some(site) = text(FETCH_SITE) {
        return site == "same-origin";
    }
    let origin = text(ORIGIN.as_str()).and_then(|origin| origin.split_once("://"));
    origin.zip(text(HOST.as_str())).is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(is_open: bool, from: &str, method: Method, headers: &[(&str, &str)]) -> bool {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Access { is_open, host_names: "other, mq".into() }
            .admit(ClientInfo { address: from.parse().unwrap(), skips_tls: false }, &method, &headers)
            .is_ok()
    }

    #[test]
    fn only_this_machine_may_look_unless_the_console_is_open() {
        for host in ["localhost:10910", "127.0.0.1:10910", "[::1]:10910", "LOCALHOST"] {
            assert!(admits(false, "127.0.0.1", Method::GET, &[("host", host)]), "{host}");
        }
        let strangers: [(_, &[_]); 3] = [
            ("192.0.2.7", &[("host", "localhost")]),
            ("::1", &[("host", "localhost"), ("x-forwarded-for", "192.0.2.7")]),
            ("::1", &[("host", "localhost"), ("forwarded", "for=192.0.2.7")]),
        ];
        for (from, headers) in strangers {
            assert!(!admits(false, from, Method::GET, headers), "{from} {headers:?}");
            assert!(admits(true, from, Method::GET, headers), "{from} {headers:?}");
        }
    }

    #[test]
    fn a_name_that_is_not_listed_is_refused_even_when_the_console_is_open() {
        for is_open in [false, true] {
            assert!(admits(is_open, "::1", Method::GET, &[("host", "MQ:10910")]));
            assert!(!admits(is_open, "::1", Method::GET, &[("host", "localhost.example")]));
            assert!(!admits(is_open, "::1", Method::GET, &[]));
        }
    }

    #[test]
    fn a_change_must_come_from_the_consoles_own_origin_even_when_it_is_open() {
        let posts = |more: &[_]| admits(true, "::1", Method::POST, &[&[("host", "mq:10910")], more].concat());
        assert!(posts(&[("origin", "http://mq:10910")]));
        assert!(posts(&[("origin", "https://proxy.example"), ("sec-fetch-site", "same-origin")]));
        assert!(!posts(&[]));
        assert!(!posts(&[("origin", "null")]));
        assert!(!posts(&[("origin", "http://mq:8080")]));
        assert!(!posts(&[("origin", "http://mq:10910"), ("sec-fetch-site", "same-site")]));
    }
}
