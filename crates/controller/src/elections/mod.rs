//! The rules of elections. Nothing here has a clock, a socket or a file.
//!
//! [`Groups`] is what members agree on. [`Elections`] is one leader's memory of who it hears. It decides a [`Change`]
//! against the groups as they are, and the change takes effect only if they are still so.
//!
//! Every member of a group's in-sync set that is not suspect has every committed record. That holds because the set
//! grows and shrinks only by its master's proposal, and because masters come only from the set. A member that
//! did not stop cleanly is suspect, as its store may be an older copy. If all are, the longest log of all wins.

mod choice;
mod group;
mod hearing;
mod orders;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::{Assignment, GroupStatus, ReplicaId, Report, Retirement, Transfer};
use sprocket_protocol::{Name, Refusal, Status};
use tokio::time::Instant;

use self::group::Group;
pub use self::hearing::Connection;
use self::hearing::{Heard, Hearing, View};

// With these, all groups together fit one frame.
const MAX_GROUPS: usize = 1000;
const MAX_REPLICAS: usize = 16;
const MAX_NAME_LENGTH: usize = 127;
const MAX_ADDRESS_LENGTH: usize = 261;
/// Leaves room to count on.
const GREATEST_EPOCH: u64 = 1 << 62;

/// If nobody at all was heard for this long, the fault may be the leader's own.
const DEAFNESS: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Groups(BTreeMap<Name, Group>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    group: Name,
    before: Option<Group>,
    after: Option<Group>,
}

impl Groups {
    /// Says whether the change took effect.
    pub(crate) fn apply(&mut self, Change { group, before, after }: Change) -> bool {
        let is_as_before = self.0.get(&group).map(Group::revision) == before.as_ref().map(Group::revision);
        if !is_as_before || (before.is_none() && self.0.len() >= MAX_GROUPS) {
            return false;
        }
        match after {
            Some(after) => self.0.insert(group, after),
            None => self.0.remove(&group),
        };
        true
    }

    fn change(&self, name: &Name, after: Option<Group>) -> Change {
        let after = after.map(|after| Group { version: after.version + 1, ..after });
        Change { group: name.clone(), before: self.0.get(name).cloned(), after }
    }

    fn known(&self, name: &Name) -> Result<&Group, Refusal> {
        let unknown = || refusal(format_args!("there is no group {name}; `sprocket cluster status` lists them"));
        self.0.get(name).ok_or_else(unknown)
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(group) = &self.after else { return write!(f, "group {} is forgotten", self.group) };
        write!(f, "group {} has ", self.group)?;
        match group.elected_master() {
            Some(master) => write!(f, "master {} at {} in epoch {}", master.id, master.address, group.epoch)?,
            None => write!(f, "no master")?,
        }
        write!(f, "; replicas {:?}, in sync {:?}", group.replicas.keys(), group.in_sync)?;
        if !group.suspects.is_empty() {
            write!(f, ", suspect {:?}", group.suspects)?;
        }
        group.successor.map_or(Ok(()), |successor| write!(f, "; handing over to {successor}"))
    }
}

pub(crate) enum Step {
    Answer(Box<Assignment>),
    /// The report is to be looked at again after this.
    Commit(Box<Change>),
}

pub(crate) struct Elections {
    hearings: BTreeMap<Name, Hearing>,
    since: Instant,
    last_report: Instant,
}

impl Elections {
    pub(crate) fn new(now: Instant) -> Self {
        Self { hearings: BTreeMap::new(), since: now, last_report: now }
    }

    /// Reports drive everything: an election needs a live replica, and that one reports.
    pub(crate) fn report(
        &mut self,
        groups: &Groups,
        report: &Report,
        connection: Connection,
        now: Instant,
    ) -> Result<Step, Refusal> {
        check_bounds(report)?;
        if report.is_inquiry {
            let group = groups.0.get(&report.group).cloned().unwrap_or_default();
            let id = group.find(&report.store).map_or(0, |(id, _)| id);
            return Ok(Step::Answer(self.view(&report.group, &group, now).assignment(id).into()));
        }
        if now >= self.last_report + DEAFNESS {
            self.since = now;
        }
        self.last_report = now;
        let name = &report.group;
        let commit = |group| Ok(Step::Commit(Box::new(groups.change(name, Some(group)))));

        let mut group = match groups.0.get(name) {
            None if groups.0.len() >= MAX_GROUPS => return Err(full(format_args!("{MAX_GROUPS} groups"))),
            group => group.cloned().unwrap_or_default(),
        };
        let Some(id) = self.identify(&group, report, now)? else {
            group.join(report);
            return commit(group);
        };
        self.hear(&group, id, report, connection, now);
        // An older member may have dropped it since the run joined.
        group.replicas.entry(id).and_modify(|replica| replica.max_feature_level = report.max_feature_level);

        let proposal = report.proposal.as_ref().filter(|proposal| proposal.version == group.version);
        if let Some(proposal) = proposal {
            group.consider(id, proposal);
        }
        if report.resigns == Some(group.epoch) && group.master == Some(id) {
            group.resigned = group.master.take();
        }
        let reviewed = self.view(name, &group, now).reviewed();
        if proposal.is_some() || groups.0.get(name) != Some(&reviewed) {
            return commit(reviewed);
        }
        Ok(Step::Answer(self.view(name, &reviewed, now).assignment(id).into()))
    }

    /// `None` for a run that has to join first.
    fn identify(&self, group: &Group, report: &Report, now: Instant) -> Result<Option<ReplicaId>, Refusal> {
        let Some((id, recorded)) = group.find(&report.store) else {
            let has_room = group.replicas.len() < MAX_REPLICAS;
            return if has_room { Ok(None) } else { Err(full(format_args!("{MAX_REPLICAS} replicas in a group"))) };
        };
        let has_moved = recorded.address != report.address;
        if has_moved && !self.view(&report.group, group, now).is_gone(id) {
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

    fn hear(&mut self, group: &Group, id: ReplicaId, report: &Report, connection: Connection, now: Instant) {
        let &Report { run, log, is_leaving, is_full, is_incomplete, may_have_led, .. } = report;
        let hearing = self.hearings.entry(report.group.clone()).or_default();
        hearing.replicas.retain(|id, _| group.replicas.contains_key(id));
        hearing.replicas.insert(
            id,
            Heard { run, log, is_leaving, is_full, is_incomplete, may_have_led, at: now, connection, closed_at: None },
        );
        hearing.first_report.get_or_insert(now);

        let view = View { group, hearing, since: self.since, now };
        let should_resign = group.master.is_some_and(|master| group.successor.is_some() || view.is_leaving(master));
        let began = hearing.handover.filter(|&(epoch, _)| epoch == group.epoch);
        hearing.handover = should_resign.then(|| began.unwrap_or((group.epoch, now)));
    }

    pub(crate) fn disconnected(&mut self, connection: Connection, now: Instant) {
        let heard = self.hearings.values_mut().flat_map(|hearing| hearing.replicas.values_mut());
        for heard in heard.filter(|heard| heard.connection == connection) {
            heard.closed_at.get_or_insert(now);
        }
    }

    pub(crate) fn transfer(&self, groups: &Groups, transfer: &Transfer, now: Instant) -> Result<Change, Refusal> {
        let name = &transfer.group;
        Ok(groups.change(name, Some(self.view(name, groups.known(name)?, now).transferred(transfer)?)))
    }

    pub(crate) fn forget(&mut self, groups: &Groups, order: &Retirement, now: Instant) -> Result<Change, Refusal> {
        let name = &order.group;
        let after = self.view(name, groups.known(name)?, now).without(order.replica)?;
        if after.is_none() {
            self.hearings.remove(name);
        }
        Ok(groups.change(name, after))
    }

    pub(crate) fn status(&self, groups: &Groups, now: Instant) -> Vec<GroupStatus> {
        groups.0.iter().map(|(name, group)| self.view(name, group, now).status(name.clone())).collect()
    }

    fn view<'a>(&'a self, name: &Name, group: &'a Group, now: Instant) -> View<'a> {
        static NOTHING: Hearing = Hearing { replicas: BTreeMap::new(), first_report: None, handover: None };
        View { group, hearing: self.hearings.get(name).unwrap_or(&NOTHING), since: self.since, now }
    }
}

fn check_bounds(report: &Report) -> Result<(), Refusal> {
    check_text("broker name", &report.group, MAX_NAME_LENGTH)?;
    check_text("store's name", &report.store, MAX_NAME_LENGTH)?;
    check_address(&report.address)?;
    check_address(&report.replication_address)?;
    if report.log.epoch > GREATEST_EPOCH {
        return Err(refusal("the log's epoch is beyond belief; run `sprocket store verify`"));
    }
    Ok(())
}

pub(crate) fn check_address(address: &str) -> Result<(), Refusal> {
    check_text("address", address, MAX_ADDRESS_LENGTH)
}

/// What passes is safe in a log line, and takes no more room in JSON.
fn check_text(what: &str, text: &str, longest: usize) -> Result<(), Refusal> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\'));
    if is_plain && (1..=longest).contains(&text.len()) {
        return Ok(());
    }
    Err(refusal(format_args!("the {what} must be 1 to {longest} ASCII characters without spaces or quotes: {text:?}")))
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
