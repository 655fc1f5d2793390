//! Warnings of what a server's settings leave open to anybody who can reach it.

use std::net::IpAddr;

use sprocket_settings::{BrokerRole, BrokerSettings, NamesrvSettings};

const REMEDY: &str = "give every node the same clusterSecretFile, and list Apache's in clusterAllowedAddresses";

pub(crate) fn warn(broker: Option<&BrokerSettings>, name_server: Option<&NamesrvSettings>) -> anyhow::Result<()> {
    let mut warnings = broker.map(of_broker).transpose()?.unwrap_or_default();
    warnings.extend(name_server.map(of_name_server).transpose()?.unwrap_or_default());
    // A broker and a name server in one process share their settings.
    warnings.dedup();
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(())
}

fn of_broker(settings: &BrokerSettings) -> anyhow::Result<Vec<String>> {
    if !settings.controls_access() {
        return Ok(uncontrolled(settings.bind_address));
    }
    if !settings.cluster()?.is_open() {
        return Ok(Vec::new());
    }
    let may_lead = settings.enable_controller_mode || settings.broker_role != BrokerRole::Slave;
    Ok(open([
        (may_lead, "the replication port is open: anybody can copy every message"),
        (
            settings.enable_controller_mode,
            "the controller is open, unless it lists this broker's address: anybody can move the master",
        ),
        (
            !settings.namesrv_addr.is_empty(),
            "registration is open, unless the name servers list this broker's address: anybody can pose as it",
        ),
    ]))
}

fn of_name_server(settings: &NamesrvSettings) -> anyhow::Result<Vec<String>> {
    if !settings.controls_access() {
        return Ok(uncontrolled(settings.bind_address));
    }
    let is_open = settings.cluster()?.is_open();
    Ok(open([
        (is_open, "registration is open: anybody can pose as a broker"),
        (is_open && settings.enable_controller_in_namesrv, "the controller is open: anybody can move a master"),
    ]))
}

fn open<const N: usize>(doors: [(bool, &str); N]) -> Vec<String> {
    doors.iter().filter(|(is_open, _)| *is_open).map(|(_, door)| format!("{door}; {REMEDY}")).collect()
}

fn uncontrolled(address: IpAddr) -> Vec<String> {
    let warning = format!(
        "listening on {address} without access control, so whoever can connect can read and change everything; \
         set aclEnable=true and put accounts in aclFile, or set bindAddress=127.0.0.1"
    );
    Vec::from_iter((!address.to_canonical().is_loopback()).then_some(warning))
}

#[cfg(test)]
mod tests {
    use sprocket_settings::Settings;

    use super::*;

    fn openings<S: Settings>(judge: fn(&S) -> anyhow::Result<Vec<String>>, text: &str) -> Vec<String> {
        let mut settings = S::default();
        settings.load_text(text).unwrap();
        judge(&settings).unwrap().iter().map(|warning| warning.split([':', ',']).next().unwrap().into()).collect()
    }

    #[test]
    fn each_open_door_is_named_and_no_closed_one() {
        let beyond_loopback = ["listening on 0.0.0.0 without access control"];
        assert_eq!(openings(of_broker, ""), beyond_loopback);
        assert_eq!(openings(of_name_server, ""), beyond_loopback);
        assert_eq!(openings(of_broker, "bindAddress=::1"), [""; 0]);
        assert_eq!(
            openings(of_broker, "aclEnable=true\nnamesrvAddr=a:1\nenableControllerMode=true"),
            ["the replication port is open", "the controller is open", "registration is open"]
        );
        assert_eq!(openings(of_name_server, "aclEnable=true"), ["registration is open"]);
        // Every client of such a cluster has a certificate too.
        let certified = "tls.server.mode=enforcing\ntls.server.need.client.auth=require\ntls.server.authClient=true";
        assert_eq!(openings(of_broker, &format!("aclEnable=true\n{certified}")), ["the replication port is open"]);
        let closed = "aclEnable=true\nclusterSecret=0123456789abcdef";
        assert_eq!([openings(of_broker, closed), openings(of_name_server, closed)].concat(), [""; 0]);
    }
}
