//! The rules of elections. Nothing here has a clock, a socket or a file.
//!
//! [`ReplicaSets`] is what members agree on. [`Elections`] is what one leader knows of who is alive. It decides a
//! [`Change`] against the replica sets as they are, and the change takes effect only if they are still so.
//!
//! Every member of an in-sync set that is not suspect has every committed record. That holds because the set
//! grows and shrinks only by its master's proposal, and because masters come only from the set. A member that
//! did not stop cleanly is suspect, as its store may be an older copy. If all are, the longest log of all wins.

mod choice;
mod liveness;
mod replica_set;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::{Assignment, ReplicaId, ReplicaSetStatus, Report, Retirement, Transfer};
use sprocket_protocol::{Name, Refusal, Status};
use tokio::time::Instant;

pub use self::liveness::Connection;
use self::liveness::{LastReport, Liveness, View};
use self::replica_set::ReplicaSet;

// With these, all replica sets together fit one frame.
const MAX_REPLICA_SETS: usize = 1000;
const MAX_REPLICAS: usize = 16;
const MAX_NAME_LENGTH: usize = 127;
const MAX_ADDRESS_LENGTH: usize = 261;
/// Leaves room to count on.
const MAX_EPOCH: u64 = 1 << 62;

/// If nobody at all was heard for this long, the fault may be the leader's own.
const MAX_TOTAL_SILENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ReplicaSets(BTreeMap<Name, ReplicaSet>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    #[serde(rename = "group")]
    set: Name,
    before: Option<ReplicaSet>,
    after: Option<ReplicaSet>,
}

impl ReplicaSets {
    pub(crate) fn with_master(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().filter(|(_, set)| set.master.is_some()).map(|(name, _)| name)
    }

    /// Says whether the change took effect.
    pub(crate) fn apply(&mut self, Change { set, before, after }: Change) -> bool {
        let is_as_before = self.0.get(&set).map(ReplicaSet::revision) == before.as_ref().map(ReplicaSet::revision);
        if !is_as_before || (before.is_none() && self.0.len() >= MAX_REPLICA_SETS) {
            return false;
        }
        match after {
            Some(after) => self.0.insert(set, after),
            None => self.0.remove(&set),
        };
        true
    }

    fn change(&self, name: &Name, after: Option<ReplicaSet>) -> Change {
        let after = after.map(|after| ReplicaSet { version: after.version + 1, ..after });
        Change { set: name.clone(), before: self.0.get(name).cloned(), after }
    }

    fn known(&self, name: &Name) -> Result<&ReplicaSet, Refusal> {
        let unknown = || refusal(format_args!("there is no replica set {name}; `sprocket cluster status` lists them"));
        self.0.get(name).ok_or_else(unknown)
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(set) = &self.after else { return write!(f, "replica set {} is forgotten", self.set) };
        write!(f, "replica set {} has ", self.set)?;
        match set.elected_master() {
            Some(master) => write!(f, "master {} at {} in epoch {}", master.id, master.address, set.epoch)?,
            None => write!(f, "no master")?,
        }
        write!(f, "; replicas {:?}, in sync {:?}", set.replicas.keys(), set.in_sync)?;
        if !set.suspects.is_empty() {
            write!(f, ", suspect {:?}", set.suspects)?;
        }
        set.successor.map_or(Ok(()), |successor| write!(f, "; handing over to {successor}"))
    }
}

pub(crate) enum Step {
    Answer(Box<Assignment>),
    /// The report is to be looked at again after this.
    Commit(Box<Change>),
}

pub(crate) struct Elections {
    liveness: BTreeMap<Name, Liveness>,
    since: Instant,
    last_report: Instant,
}

impl Elections {
    pub(crate) fn new(now: Instant) -> Self {
        Self { liveness: BTreeMap::new(), since: now, last_report: now }
    }

    /// Reports drive everything: an election needs a live replica, and that one reports.
    pub(crate) fn report(
        &mut self,
        sets: &ReplicaSets,
        report: &Report,
        connection: Connection,
        now: Instant,
    ) -> Result<Step, Refusal> {
        check_bounds(report)?;
        if report.is_inquiry {
            let set = sets.0.get(&report.group).cloned().unwrap_or_default();
            let id = set.find(&report.store).map_or(0, |(id, _)| id);
            return Ok(Step::Answer(self.view(&report.group, &set, now).assignment(id).into()));
        }
        if now >= self.last_report + MAX_TOTAL_SILENCE {
            self.since = now;
        }
        self.last_report = now;
        let name = &report.group;
        let commit = |set| Ok(Step::Commit(Box::new(sets.change(name, Some(set)))));

        let mut set = match sets.0.get(name) {
            None if sets.0.len() >= MAX_REPLICA_SETS => {
                return Err(full(format_args!("{MAX_REPLICA_SETS} replica sets")));
            }
            set => set.cloned().unwrap_or_default(),
        };
        let Some(id) = self.identify(&set, report, now)? else {
            set.join(report);
            return commit(set);
        };
        self.note_report(&set, id, report, connection, now);
        // An older member may have dropped it since the run joined.
        set.replicas.entry(id).and_modify(|replica| replica.max_feature_level = report.max_feature_level);

        let proposal = report.proposal.as_ref().filter(|proposal| proposal.version == set.version);
        if let Some(proposal) = proposal {
            set.consider(id, proposal);
        }
        if report.resigns == Some(set.epoch) && set.master == Some(id) {
            set.resigned = set.master.take();
        }
        let reviewed = self.view(name, &set, now).reviewed();
        if proposal.is_some() || sets.0.get(name) != Some(&reviewed) {
            return commit(reviewed);
        }
        Ok(Step::Answer(self.view(name, &reviewed, now).assignment(id).into()))
    }

    /// `None` for a run that has to join first.
    fn identify(&self, set: &ReplicaSet, report: &Report, now: Instant) -> Result<Option<ReplicaId>, Refusal> {
        let Some((id, recorded)) = set.find(&report.store) else {
            let has_room = set.replicas.len() < MAX_REPLICAS;
            return if has_room {
                Ok(None)
            } else {
                Err(full(format_args!("{MAX_REPLICAS} replicas of one brokerName")))
            };
        };
        let has_moved = recorded.address != report.address;
        if has_moved && !self.view(&report.group, set, now).is_gone(id) {
            return Err(refusal(format_args!(
                "this store is also that of replica {id} at {}, which seems to be running; \
                 if the directory was copied, delete sprocket/replica in the copy",
                recorded.address
            )));
        }
        if report.run > recorded.run {
            Ok(None)
        } else if report.run < recorded.run || has_moved {
            Err(refusal(format_args!(
                "this process is stale: the store of replica {id} has since been run at {}; restart this broker, \
                 and if the directory was copied, delete sprocket/replica in the copy first",
                recorded.address
            )))
        } else {
            Ok(Some(id))
        }
    }

    fn note_report(&mut self, set: &ReplicaSet, id: ReplicaId, report: &Report, connection: Connection, now: Instant) {
        let &Report { run, log, is_leaving, is_full, is_incomplete, may_have_led, .. } = report;
        let liveness = self.liveness.entry(report.group.clone()).or_default();
        liveness.replicas.retain(|id, _| set.replicas.contains_key(id));
        liveness.replicas.insert(
            id,
            LastReport {
                run,
                log,
                is_leaving,
                is_full,
                is_incomplete,
                may_have_led,
                at: now,
                connection,
                closed_at: None,
            },
        );
        liveness.first_report.get_or_insert(now);

        let view = View { set, liveness, since: self.since, now };
        let should_resign = set.master.is_some_and(|master| set.successor.is_some() || view.is_leaving(master));
        let began = liveness.handover.filter(|&(epoch, _)| epoch == set.epoch);
        liveness.handover = should_resign.then(|| began.unwrap_or((set.epoch, now)));
    }

    pub(crate) fn disconnected(&mut self, connection: Connection, now: Instant) {
        let last_report = self.liveness.values_mut().flat_map(|liveness| liveness.replicas.values_mut());
        for last_report in last_report.filter(|last_report| last_report.connection == connection) {
            last_report.closed_at.get_or_insert(now);
        }
    }

    pub(crate) fn transfer(&self, sets: &ReplicaSets, transfer: &Transfer, now: Instant) -> Result<Change, Refusal> {
        let name = &transfer.group;
        Ok(sets.change(name, Some(self.view(name, sets.known(name)?, now).transferred(transfer)?)))
    }

    pub(crate) fn forget(
        &mut self,
        sets: &ReplicaSets,
        retirement: &Retirement,
        now: Instant,
    ) -> Result<Change, Refusal> {
        let name = &retirement.group;
        let after = self.view(name, sets.known(name)?, now).without(retirement.replica)?;
        if after.is_none() {
            self.liveness.remove(name);
        }
        Ok(sets.change(name, after))
    }

    pub(crate) fn status(&self, sets: &ReplicaSets, now: Instant) -> Vec<ReplicaSetStatus> {
        sets.0.iter().map(|(name, set)| self.view(name, set, now).status(name.clone())).collect()
    }

    fn view<'a>(&'a self, name: &Name, set: &'a ReplicaSet, now: Instant) -> View<'a> {
        static NOTHING: Liveness = Liveness { replicas: BTreeMap::new(), first_report: None, handover: None };
        View { set, liveness: self.liveness.get(name).unwrap_or(&NOTHING), since: self.since, now }
    }
}

fn check_bounds(report: &Report) -> Result<(), Refusal> {
    check_text("broker name", &report.group, MAX_NAME_LENGTH)?;
    check_text("store's name", &report.store, MAX_NAME_LENGTH)?;
    check_address(&report.address)?;
    check_address(&report.replication_address)?;
    if report.log.epoch > MAX_EPOCH {
        return Err(refusal("the log's epoch is beyond belief; run `sprocket store verify`"));
    }
    Ok(())
}

pub(crate) fn check_address(address: &str) -> Result<(), Refusal> {
    check_text("address", address, MAX_ADDRESS_LENGTH)
}

/// What passes is safe in a log line, and takes no more room in JSON.
fn check_text(what: &str, text: &str, max_length: usize) -> Result<(), Refusal> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\'));
    if is_plain && (1..=max_length).contains(&text.len()) {
        return Ok(());
    }
    Err(refusal(format_args!(
        "the {what} must be 1 to {max_length} ASCII characters without spaces or quotes: {text:?}"
    )))
}

pub(crate) fn check_name(name: &str) -> Result<(), Refusal> {
    check_text("name", name, MAX_NAME_LENGTH)
}

fn full(limit: impl Display) -> Refusal {
    refusal(format_args!("it holds at most {limit}; make room with `sprocket cluster forget`"))
}

pub(crate) fn refusal(remark: impl Display) -> Refusal {
    Status::ILLEGAL_OPERATION.because(remark)
}
