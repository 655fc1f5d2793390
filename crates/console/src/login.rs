//! Who a user is, where access is controlled. Each request carries its account, so a change to it counts at once.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use sprocket_access::{Account, Accounts};

use crate::access::ClientInfo;
use crate::port::PortRules;
use crate::problem::Problem;

/// `None` where there is no access control.
pub(crate) fn account(
    accounts: Option<&Accounts>,
    client: ClientInfo,
    headers: &HeaderMap,
) -> Result<Option<Arc<Account>>, Problem> {
    let Some(accounts) = accounts else { return Ok(None) };
    match basic(headers).and_then(|(name, secret)| accounts.login(&name, &secret)) {
        Some(account) => Ok(Some(account)),
        None if would_be_plain_text(client, headers) => Err(Problem::forbidden(t!(
            "A login here would send its secret key over the network in plain text. Use https:// on this same port."
        ))),
        None => Err(Problem::unauthorized(t!(
            "Log in with an account's accessKey as the name and secretKey as the password."
        ))),
    }
}

/// The metrics name every topic and group.
pub(crate) fn admit_scraper(
    accounts: Option<&Accounts>,
    rules: &PortRules,
    client: ClientInfo,
    headers: &HeaderMap,
) -> Result<(), Problem> {
    let Some(accounts) = accounts else { return Ok(()) };
    let is_listed = |address| accounts.trusts(address) || rules.scrapers.contains(address);
    if client.own_address(headers).is_some_and(is_listed) {
        return Ok(());
    }
    let remedy = "The metrics need an admin account, or the scraper's address in metricsAllowedAddresses.";
    match account(Some(accounts), client, headers) {
        Ok(account) if account.as_ref().is_none_or(|account| account.is_admin()) => Ok(()),
        Ok(_) => Err(Problem::forbidden(remedy)),
        Err(problem) => Err(Problem { text: format!("{remedy} {}", problem.text), ..problem }),
    }
}

/// Only where TLS could have been used, by the user or by a proxy before it.
fn would_be_plain_text(client: ClientInfo, headers: &HeaderMap) -> bool {
    client.skips_tls && client.own_address(headers).is_some_and(|address| !address.is_loopback())
}

fn basic(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let both = BASE64.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let (name, secret) = str::from_utf8(&both).ok()?.split_once(':')?;
    Some((name.into(), secret.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(name: &'static str, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())])
    }

    #[test]
    fn a_secret_may_hold_colons_and_anything_but_basic_is_no_login() {
        let read = |value: &str| basic(&headers("authorization", value));
        assert_eq!(read(&format!("basic {}", BASE64.encode("name:a:密"))), Some(("name".into(), "a:密".into())));
        for value in ["", "Basic", "Basic !", "Basic bmFtZQ==", "Basic /zph", "Bearer YTpi"] {
            assert_eq!(read(value), None, "{value}");
        }
    }

    #[test]
    fn no_login_is_asked_for_in_plain_text_across_a_network() {
        let from = |address: &str, skips_tls| ClientInfo { address: address.parse().unwrap(), skips_tls };
        assert!(would_be_plain_text(from("192.0.2.7", true), &HeaderMap::new()));
        assert!(!would_be_plain_text(from("192.0.2.7", false), &HeaderMap::new()));
        assert!(!would_be_plain_text(from("::1", true), &HeaderMap::new()));
        assert!(!would_be_plain_text(from("192.0.2.7", true), &headers("x-forwarded-for", "192.0.2.8")));
    }
}
