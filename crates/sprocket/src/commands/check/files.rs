//! What the settings file and the store say.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use sprocket_access::Gate;
use sprocket_remoting::Transport;
use sprocket_settings::BrokerSettings;
use sprocket_store::disk::OsDisk;
use sprocket_store_tools as tools;

use super::{Finding, Kind, not_checked};
use crate::output::Severity;
use crate::server;

/// Returns the settings unless there is no file, and whom they would let in unless that is at fault.
pub(super) fn examine(file: &Path, findings: &mut Vec<Finding>) -> Option<(BrokerSettings, Option<Gate>)> {
    let review = server::review_settings(BrokerSettings::default(), Some(file));
    findings.extend(review.findings.into_iter().map(|found| {
        let line = found.line.map(|line| format!(", line {line}")).unwrap_or_default();
        let place = found.source.map(|source| source + &line).or(found.key).unwrap_or(file.display().to_string());
        start_up_finding(found.kind.stops_start_up(), named(&found.kind), place, found.message)
    }));
    // The defaults would have another broker and another store examined.
    if let Err(cause) = std::fs::File::open(file) {
        findings.push(not_checked("the store and the running broker", cause, "Give the file that Apache runs on."));
        return None;
    }
    let mut settings = review.settings;
    let gate = examine_start_up(&mut settings, file, findings);
    examine_store(&settings, findings);
    Some((settings, gate))
}

/// Roles, accounts and certificates, for which no single line is at fault.
fn examine_start_up(settings: &mut BrokerSettings, file: &Path, findings: &mut Vec<Finding>) -> Option<Gate> {
    let (role, gate) = (sprocket_broker::check_role(settings), settings.gate());
    let tls = settings.tls.complete().and_then(|_| settings.tls.config()).map_err(|fault| fault.to_string());
    let tls = tls.and_then(|tls| Transport::open(tls, &Gate::default()).map_err(|fault| fault.to_string()));
    let faults = gate.as_ref().err().map(ToString::to_string).into_iter().chain(tls.err());
    let faults = faults.chain(settings.named_listeners().err().map(|fault| fault.to_string()));
    let faults = faults.chain(role.err().map(|fault| fault.to_string()));
    findings.extend(faults.map(|fault| start_up_finding(true, Kind::Refused, file.display(), fault)));
    gate.ok()
}

fn examine_store(settings: &BrokerSettings, findings: &mut Vec<Finding>) {
    let root = settings.store_path_root_dir.display();
    if let Err(cause) = std::fs::read_dir(&settings.store_path_root_dir) {
        let remedy = "Run this on the broker's machine, as its user, and see that storePathRootDir names its store.";
        return findings.push(not_checked(format_args!("the store in {root}"), cause, remedy));
    }
    let config = tools::with_found_sizes(Arc::new(OsDisk), sprocket_broker::store_config(settings));
    match config.and_then(|config| tools::check_take_over(Arc::new(OsDisk), config)) {
        Ok(found) => findings.extend(found.iter().map(|incompatibility| {
            let fields = json!(incompatibility);
            let subject = ["group", "topic"].iter().find_map(|field| fields[field].as_str());
            start_up_finding(true, named(&fields["kind"]), subject.unwrap_or(&root.to_string()), incompatibility)
        })),
        Err(fault) => findings.push(start_up_finding(true, Kind::Layout, root, fault)),
    }
}

fn named(kind: &impl Serialize) -> Kind {
    Kind::Named(if let Value::String(name) = json!(kind) { name } else { String::new() })
}

/// In the words that start-up would use, which name the remedy too.
fn start_up_finding(stops_start_up: bool, kind: Kind, subject: impl Display, message: impl Display) -> Finding {
    let severity = if stops_start_up { Severity::Problem } else { Severity::Note };
    Finding { severity, kind, subject: subject.to_string(), cause: message.to_string(), remedy: None }
}
