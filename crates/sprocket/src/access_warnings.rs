//! Warnings of whom a server's settings let in, and of the nodes that they may keep out.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use sprocket_access::{AllowList, own_public_subnets};
use sprocket_settings::{BrokerRole, BrokerSettings, NamedListener, NamesrvSettings};

use crate::output;

const REMEDY: &str = "give every node the same clusterSecretFile, and list Apache's in clusterAllowedAddresses";
const NO_NODES: &str = "access control admits no other node, unless its address is in globalWhiteRemoteAddresses";
const LIST_IS_UNUSED: &str = "allowedAddresses has no effect, as with access control every address may log in; to keep \
                              some out, use a firewall";
const ALL_ARE_PROXIES: &str = "proxyProtocolAddresses lists everybody, so whoever reaches a port directly can claim any \
                               address; list only the proxies, or let a firewall admit nobody else";

pub(crate) fn warn(broker: Option<&BrokerSettings>, name_server: Option<&NamesrvSettings>) {
    let mut warnings = broker.map(of_broker).unwrap_or_default();
    warnings.extend(name_server.map(of_name_server).unwrap_or_default());
    let proxies = broker.map(|it| &it.proxy_protocol_addresses).or(name_server.map(|it| &it.proxy_protocol_addresses));
    warnings.extend(proxies.filter(|proxies| is_everybody(proxies)).map(|_| ALL_ARE_PROXIES.into()));
    // A broker and a name server in one process share their settings.
    BTreeSet::from_iter(warnings).iter().for_each(|warning| tracing::warn!("{warning}"));
}

fn is_everybody(list: &AllowList) -> bool {
    [Ipv4Addr::UNSPECIFIED, Ipv4Addr::BROADCAST].into_iter().all(|end| list.contains(end.into()))
}

fn of_broker(settings: &BrokerSettings) -> Vec<String> {
    if !settings.controls_access() {
        let listeners = settings.named_listeners().unwrap_or_default();
        return uncontrolled(settings.bind_address, &listeners, &settings.allowed_addresses);
    }
    let knows_no_node = !settings.has_cluster_secret() && settings.cluster_allowed_addresses.is_empty();
    let needs_others = settings.enable_controller_mode || settings.broker_role != BrokerRole::AsyncMaster;
    controlled(knows_no_node && needs_others, &settings.allowed_addresses)
}

fn of_name_server(settings: &NamesrvSettings) -> Vec<String> {
    if !settings.controls_access() {
        let listeners = settings.named_listeners().unwrap_or_default();
        return uncontrolled(settings.bind_address, &listeners, &settings.allowed_addresses);
    }
    let knows_no_node = !settings.has_cluster_secret() && settings.cluster_allowed_addresses.is_empty();
    controlled(knows_no_node, &settings.allowed_addresses)
}

fn controlled(lacks_nodes: bool, allowed: &AllowList) -> Vec<String> {
    let lacks_nodes = lacks_nodes.then(|| format!("{NO_NODES}; {REMEDY}"));
    lacks_nodes.into_iter().chain((!allowed.is_empty()).then(|| LIST_IS_UNUSED.into())).collect()
}

fn uncontrolled(address: IpAddr, listeners: &[NamedListener], allowed: &AllowList) -> Vec<String> {
    // Even on loopback, such a listener is there for a proxy or a forwarded port.
    let names: Vec<_> = listeners.iter().map(|listener| &listener.name).collect();
    let forwarded = (!names.is_empty()).then(|| {
        format!(
            "the listener {} has no access control, and behind a forwarded port every client seems to have a private \
             address, and can read and change everything; set aclEnable=true and put accounts in aclFile",
            output::list(names)
        )
    });
    if address.to_canonical().is_loopback() {
        return Vec::from_iter(forwarded);
    }
    let public = own_public_subnets();
    let others: String =
        [&public, allowed].iter().filter(|list| !list.is_empty()).map(|list| format!(" or {list}")).collect();
    let open = format!(
        "listening on {address} without access control, so whoever connects from a private address{others} can read \
         and change everything; set aclEnable=true and put accounts in aclFile, or set bindAddress=127.0.0.1"
    );
    [open].into_iter().chain(forwarded).collect()
}

#[cfg(test)]
mod tests {
    use sprocket_settings::Settings;

    use super::*;

    fn warnings<S: Settings>(judge: fn(&S) -> Vec<String>, text: &str) -> Vec<String> {
        let mut settings = S::default();
        settings.load_text(text).unwrap();
        judge(&settings).iter().map(|warning| warning.split(',').next().unwrap().into()).collect()
    }

    #[test]
    fn an_open_server_and_one_that_shuts_its_peers_out_are_warned_of_but_not_a_lone_broker() {
        let beyond_loopback = ["listening on 0.0.0.0 without access control"];
        assert_eq!(warnings(of_broker, ""), beyond_loopback);
        assert_eq!(warnings(of_name_server, ""), beyond_loopback);
        assert_eq!(warnings(of_broker, "bindAddress=::1"), [""; 0]);
        let forwarded = "bindAddress=::1\nlisteners=outside://0.0.0.0:1";
        assert_eq!(warnings(of_broker, forwarded), ["the listener outside has no access control"]);
        assert_eq!(warnings(of_name_server, forwarded), warnings(of_broker, forwarded));
        assert_eq!(warnings(of_broker, "aclEnable=true\nnamesrvAddr=a:1"), [""; 0]);
        let shut_out = ["access control admits no other node"];
        assert_eq!(warnings(of_broker, "aclEnable=true\nbrokerRole=SYNC_MASTER"), shut_out);
        assert_eq!(warnings(of_name_server, "aclEnable=true"), shut_out);
        assert_eq!(warnings(of_broker, "aclEnable=true\nallowedAddresses=*"), ["allowedAddresses has no effect"]);
        let closed = "aclEnable=true\nclusterSecret=0123456789abcdef";
        assert_eq!([warnings(of_broker, closed), warnings(of_name_server, closed)].concat(), [""; 0]);
    }
}
