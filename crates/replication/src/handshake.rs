//! Sprocket's handshake, in which a master and a slave settle how much of the log they share.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::{Epoch, ReplicaId, Run};
use sprocket_protocol::{LogOffset, Name, checksum};
use sprocket_store::{LogSummary, Result, StateTransfer, Store};

use crate::Wire;
use crate::stream::write_message;

/// How much of two logs is compared. Records carry their offset, time and id, so logs that part never meet again.
const COMPARED: u64 = 64 << 10;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hello {
    pub(crate) group: Name,
    pub(crate) store: String,
    pub(crate) id: ReplicaId,
    pub(crate) run: Run,
    /// Of the master that it means to follow; `None` if roles are fixed.
    pub(crate) epoch: Option<Epoch>,
    #[serde(rename = "lineage")]
    pub(crate) log_summary: LogSummary,
    /// Whether `sprocket store repair` has made the log differ.
    pub(crate) is_damaged: bool,
    /// If set, the connection is for repairs, and the other fields but `id` are empty. So a master that knows
    /// nothing of repairs turns it away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) repair: Option<RepairHello>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RepairHello {
    pub(crate) group: Name,
    /// The store that it means to reach, if it knows its name.
    pub(crate) store: Option<String>,
    /// Whether it will answer, and not ask. A slave with a fixed role has no port at which it could be asked.
    pub(crate) is_offer: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HandshakeReply {
    /// Compare the checksum, drop what follows its range, and install the state.
    Follow {
        #[serde(rename = "proof")]
        checksum: OverlapChecksum,
        #[serde(rename = "seed")]
        transfer: Option<StateTransfer>,
    },
    /// Throw the log away, and copy the master's from its start.
    Afresh {
        start: LogOffset,
        #[serde(rename = "seed")]
        transfer: StateTransfer,
    },
    /// Compare the checksum, and ship what follows its range to the master, which has lost it.
    GiveBack(OverlapChecksum),
    NotNow(String),
    Diverged(String),
    FileSize(u64),
}

/// Tells a Sprocket slave why it is not let in.
pub async fn refuse_slave(wire: &impl Wire, reason: &str) -> std::io::Result<()> {
    write_message(wire, &HandshakeReply::NotNow(reason.into())).await
}

/// The checksum of the last bytes that both logs should have.
#[derive(Serialize, Deserialize)]
pub(crate) struct OverlapChecksum {
    pub(crate) range: Range<LogOffset>,
    checksum: u32,
}

impl OverlapChecksum {
    /// May wait for the disk, as may [`Self::matches`].
    pub(crate) fn of(store: &Store, range: Range<LogOffset>) -> Result<Self> {
        // The check lists what cannot be read for repair.
        let bytes = store.log_bytes(range.clone()).or_else(|error| store.check_log(range.clone()).and(Err(error)))?;
        Ok(Self { checksum: checksum(&bytes), range })
    }

    pub(crate) fn matches(&self, store: &Store) -> Result<bool> {
        let is_here = self.range.end - self.range.start <= COMPARED && self.range.end <= store.marks().written;
        Ok(is_here && Self::of(store, self.range.clone())?.checksum == self.checksum)
    }
}

/// What is compared of two logs that start at `starts` and should be the same up to `end`.
pub(crate) fn overlap(starts: [LogOffset; 2], end: LogOffset) -> Range<LogOffset> {
    starts.into_iter().fold(LogOffset(end.0.saturating_sub(COMPARED)), Ord::max).min(end)..end
}

pub(crate) fn longer_than_master(slave: LogOffset, master: LogOffset) -> String {
    format!("its log ends at offset {slave}, and the master's at {master}, so the master has lost its tail")
}

pub(crate) fn behind_master(slave: LogOffset, master: LogOffset) -> String {
    format!("its log ends at offset {slave}, and the master has deleted all before {master}")
}

pub(crate) fn different_before(offset: LogOffset) -> String {
    format!("their logs differ before offset {offset}, so the master has lost its tail or is another replica set's")
}

pub(crate) fn has_lost_message(offset: LogOffset) -> String {
    format!("it has a message that the master has given up as lost, whose place is taken again at offset {offset}")
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Plan {
    Keep { until: LogOffset, needs_state: bool },
    Afresh,
    Diverged(String),
}

/// Only what was written under a controller is ever cut or thrown away without an operator.
pub(crate) fn plan(master: &LogSummary, Hello { log_summary: slave, epoch, is_damaged, .. }: &Hello) -> Plan {
    let has_other_state = slave.own_from != master.own_from || slave.has_missed_records;
    if slave.is_empty() {
        return Plan::Afresh;
    }
    if let Some(shared) = epoch.and_then(|_| shared_by_epochs(master, slave)) {
        let until = shared.min(slave.end);
        let is_usable = until >= master.start && until > slave.start && slave.transferred_state_at <= Some(shared);
        return if is_usable && !is_damaged {
            Plan::Keep { until, needs_state: has_other_state }
        } else {
            Plan::Afresh
        };
    }
    let unelected_end = epoch.and(master.epochs.values().next().copied()).unwrap_or(master.end);
    if slave.end > unelected_end && epoch.is_some() && slave.has_missed_records {
        // Among them were those of its elections.
        Plan::Afresh
    } else if slave.end > unelected_end {
        Plan::Diverged(longer_than_master(slave.end, unelected_end))
    } else if slave.end < master.start {
        Plan::Diverged(behind_master(slave.end, master.start))
    } else {
        // Without epochs there is no telling whether a state transfer came from this master.
        Plan::Keep { until: slave.end, needs_state: has_other_state || slave.transferred_state_at.is_some() }
    }
}

/// An epoch has one writer, so two logs are the same as far as both have the last epoch that both have.
pub(crate) fn shared_by_epochs(master: &LogSummary, slave: &LogSummary) -> Option<LogOffset> {
    let (common, _) = slave.epochs.iter().rfind(|(epoch, start)| master.epochs.get(epoch) == Some(start))?;
    let end_on = |replica: &LogSummary| {
        let next = replica.epochs.iter().find(|(epoch, _)| *epoch > common).map(|(_, start)| *start);
        next.or(replica.transferred_state_at).unwrap_or(replica.end)
    };
    Some(end_on(master).min(end_on(slave)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(extent: Range<u64>, epochs: &[(Epoch, u64)]) -> LogSummary {
        LogSummary {
            start: LogOffset(extent.start),
            end: LogOffset(extent.end),
            epochs: epochs.iter().map(|(epoch, start)| (*epoch, LogOffset(*start))).collect(),
            own_from: Some(LogOffset(0)),
            ..LogSummary::default()
        }
    }

    fn fixed(master: &LogSummary, log_summary: LogSummary) -> Plan {
        plan(master, &Hello { log_summary, ..Hello::default() })
    }

    fn elected(master: &LogSummary, log_summary: LogSummary) -> Plan {
        plan(master, &Hello { log_summary, epoch: Some(9), ..Hello::default() })
    }

    fn keep(until: u64) -> Plan {
        Plan::Keep { until: LogOffset(until), needs_state: false }
    }

    #[test]
    fn with_fixed_roles_a_slave_keeps_all_of_its_log_or_stops() {
        let master = log(100..500, &[]);
        assert_eq!(fixed(&master, log(0..0, &[])), Plan::Afresh);
        assert_eq!(fixed(&master, log(0..100, &[])), keep(100));
        assert_eq!(fixed(&master, log(0..500, &[])), keep(500));
        assert!(matches!(fixed(&master, log(0..501, &[])), Plan::Diverged(_)));
        assert!(matches!(fixed(&master, log(0..99, &[])), Plan::Diverged(_)));
    }

    #[test]
    fn a_mirror_needs_a_state_transfer() {
        let mirror = LogSummary { own_from: None, ..log(0..200, &[]) };
        assert_eq!(fixed(&log(0..500, &[]), mirror), Plan::Keep { until: LogOffset(200), needs_state: true });
    }

    #[test]
    fn a_returning_replica_is_cut_to_the_last_epoch_that_both_have() {
        let master = log(0..900, &[(1, 0), (3, 400), (5, 800)]);
        assert_eq!(elected(&master, log(0..300, &[(1, 0)])), keep(300));
        assert_eq!(elected(&master, log(0..450, &[(1, 0)])), keep(400));
        assert_eq!(elected(&master, log(0..950, &[(1, 0), (2, 350)])), keep(350));
        assert_eq!(elected(&master, log(0..950, &[(1, 0), (3, 400), (4, 850)])), keep(800));
    }

    #[test]
    fn what_was_written_before_the_first_election_is_never_cut() {
        let master = log(0..900, &[(1, 400)]);
        assert_eq!(elected(&master, log(0..400, &[])), keep(400));
        assert!(matches!(elected(&master, log(0..401, &[])), Plan::Diverged(_)));
        assert!(matches!(elected(&master, log(0..600, &[(1, 500)])), Plan::Diverged(_)));
    }

    #[test]
    fn an_elected_masters_slave_starts_over_if_its_log_or_state_is_of_no_use() {
        let master = log(200..900, &[(1, 0), (2, 400)]);
        let ahead = |at| LogSummary { transferred_state_at: Some(LogOffset(at)), ..log(0..300, &[(1, 0)]) };
        assert_eq!(elected(&master, log(0..100, &[(1, 0)])), Plan::Afresh);
        assert_eq!(elected(&master, ahead(401)), Plan::Afresh);
        assert_eq!(elected(&master, ahead(400)), keep(300));
        let damaged =
            Hello { log_summary: log(0..300, &[(1, 0)]), epoch: Some(2), is_damaged: true, ..Hello::default() };
        assert_eq!(plan(&master, &damaged), Plan::Afresh);
        assert_eq!(elected(&master, LogSummary { has_missed_records: true, ..log(0..300, &[]) }), Plan::Afresh);
    }
}
