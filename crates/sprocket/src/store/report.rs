//! What a verification or a repair found, for people and for scripts.

use std::fmt::Display;
use std::ops::Range;

use sprocket_store_tools::{Fault, Hole, Lost, Report, Restored};

use crate::terminal;

pub(super) fn json(report: &Report) -> serde_json::Result<String> {
    let mut json = serde_json::to_value(report)?;
    json["sound"] = report.is_sound().into();
    serde_json::to_string(&json)
}

pub(super) fn of_verify(report: &Report) -> String {
    text(report, if report.is_sound() { "sound" } else { "damaged" }, "")
}

pub(super) fn of_repair(report: &Report) -> String {
    match report.is_sound() {
        true => text(report, "sound", "; queues and indexes were rebuilt"),
        false => text(report, "repaired", "; the damaged bytes and this report are in sprocket/set-aside/"),
    }
}

pub(super) fn hole(Hole { path, range, cause }: &Hole) -> String {
    format!("hole: {}: log offsets {}: {cause}", path.display(), span(range.start.0..range.end.0))
}

fn text(report: &Report, verdict: &str, remark: impl Display) -> String {
    let mut lines: Vec<_> = report.holes.iter().map(hole).collect();
    for Fault { path, offset, cause } in &report.faults {
        lines.push(format!("bad file: {}: byte {offset}: {cause}", path.display()));
    }
    for Lost { topic, queue, offsets } in &report.lost_messages {
        let noun = if offsets.end - offsets.start == 1 { "offset" } else { "offsets" };
        lines.push(format!("lost: topic {topic}, queue {queue}, {noun} {}", span(offsets.start.0..offsets.end.0)));
    }
    if report.lost_state_changes > 0 {
        lines
            .push(format!("lost: {} of the records that change topics, groups and offsets", report.lost_state_changes));
    }
    for Restored { topic, guessed } in &report.restored_topics {
        let source =
            if *guessed { "its messages; check its queue counts and permission" } else { "config/topics.json" };
        lines.push(format!("restored: topic {topic}, from {source}"));
    }
    if let Some(offset) = report.uncertain_from {
        lines.push(format!(
            "uncertain: no copy of the state is newer than log offset {offset}, so changes lost from there on are \
             undone, and a queue's last messages can be missing without being listed"
        ));
    }
    if let Some(tail) = &report.torn_tail {
        lines.push(format!(
            "torn tail: log offsets {} were never synced; this is not damage",
            span(tail.start.0..tail.end.0)
        ));
    }
    let Report { good_records, log, .. } = report;
    lines.push(format!(
        "{verdict}: {good_records} good records from log offset {} up to {}{remark}",
        log.start, log.end
    ));
    lines.iter().map(|line| terminal::escaped(line.as_bytes())).collect::<Vec<_>>().join("\n")
}

/// With both ends included.
fn span(Range { start, end }: Range<u64>) -> String {
    if end - start == 1 { start.to_string() } else { format!("{start} to {}", end - 1) }
}
