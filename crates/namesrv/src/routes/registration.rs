//! What a broker's registration does to the route table.
//!
//! A master's whole table replaces its group's topics, so a topic deleted on the broker loses its route. But Apache's
//! brokers also register just the topics that changed, or their table in pieces, and nothing in the request says
//! which it is. Deleting too little is harmless and deleting too much is an outage, so [`Extent::of`] is cautious.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use sprocket_protocol::bodies::{MASTER_ID, TopicConfig, TopicTable};
use sprocket_protocol::names::{DELAY_TOPIC, OFFSET_MOVED_TOPIC, SELF_TEST_TOPIC};
use sprocket_protocol::{Refusal, Status};

use super::{Group, Member, Queues, RouteTable};

pub(super) const MAX_GROUPS: usize = 4096;
pub(super) const MAX_MEMBERS: usize = 32;
/// Counting a topic once for each group that holds it.
const MAX_ROUTES: usize = 4_000_000;
/// Twice the longest group name, as a retry topic may be named after both a group and a topic.
pub(super) const MAX_NAME_LENGTH: usize = 512;

/// A body's length and checksum.
pub(super) type Fingerprint = (usize, u32);

#[derive(Clone, Copy)]
pub(crate) struct Registration<'a, C> {
    pub(crate) cluster: &'a str,
    pub(crate) broker_name: &'a str,
    pub(crate) broker_id: u64,
    pub(crate) address: &'a str,
    pub(crate) replication_address: &'a str,
    pub(crate) timeout: Duration,
    pub(crate) connection: C,
    pub(crate) fingerprint: Fingerprint,
    /// Sprocket's broker does; Apache's may not.
    pub(crate) sends_whole_tables: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Whole,
    OneTopic,
    /// Several changed topics, or a piece of a table.
    Piece,
}

impl Extent {
    fn of<C>(table: &TopicTable, sender: &Registration<'_, C>) -> Self {
        // Every Apache broker has these, and no operator can change them, so they are never among the changed.
        let fixtures = [sender.cluster, sender.broker_name, DELAY_TOPIC, OFFSET_MOVED_TOPIC, SELF_TEST_TOPIC];
        let topics = &table.topic_config_table;
        if topics.len() == 1 {
            Self::OneTopic
        } else if sender.sends_whole_tables || fixtures.iter().all(|topic| topics.contains_key(*topic)) {
            Self::Whole
        } else {
            Self::Piece
        }
    }
}

impl<C: Copy + Eq> RouteTable<C> {
    /// `read_table` is called only if the body could change anything. A refusal changes nothing.
    pub(crate) fn register(
        &mut self,
        sender: &Registration<'_, C>,
        read_table: impl FnOnce() -> Result<TopicTable, Refusal>,
        now: Instant,
    ) -> Result<(), Refusal> {
        sender.check_names()?;
        if let Some(member) = self.settled_member(sender) {
            (member.connection, member.timeout, member.last_heard) = (sender.connection, sender.timeout, now);
            return Ok(());
        }
        let table = read_table()?;
        self.check_admission(sender, &table)?;

        let group = self.groups.entry(sender.broker_name.into()).or_insert_with(Group::empty);
        group.cluster = sender.cluster.into();
        let previous = group.vacate_for(sender);
        let extent = Extent::of(&table, sender);
        // A piece can look whole, but then it has come after another piece.
        let is_whole = extent == Extent::Whole && !previous.is_some_and(|member| member.sent_piece);
        group.take_topics(&table, sender.broker_id, is_whole);
        let member = Member {
            address: sender.address.to_owned(),
            replication_address: sender.replication_address.to_owned(),
            connection: sender.connection,
            last_heard: now,
            timeout: sender.timeout,
            version: table.data_version,
            settled: is_whole.then_some(sender.fingerprint),
            sent_piece: extent == Extent::Piece,
        };
        group.members.insert(sender.broker_id, member);
        Ok(())
    }

    fn settled_member(&mut self, sender: &Registration<'_, C>) -> Option<&mut Member<C>> {
        let group = self.groups.get_mut(sender.broker_name).filter(|group| *group.cluster == *sender.cluster)?;
        group.members.get_mut(&sender.broker_id).filter(|member| {
            member.settled == Some(sender.fingerprint)
                && member.address == sender.address
                && member.replication_address == sender.replication_address
        })
    }

    fn check_admission(&self, sender: &Registration<'_, C>, table: &TopicTable) -> Result<(), Refusal> {
        let topics = &table.topic_config_table;
        topics.keys().try_for_each(|topic| check_name("topic", topic))?;
        let Some(group) = self.groups.get(sender.broker_name) else {
            check_count("broker names", self.groups.len() + 1, MAX_GROUPS)?;
            return check_routes(self.route_count() + topics.len());
        };
        let others =
            group.members.iter().filter(|(id, other)| **id != sender.broker_id && other.address != sender.address);
        check_count("brokers of one name", others.count() + 1, MAX_MEMBERS)?;
        check_routes(self.route_count() + topics.keys().filter(|topic| !group.topics.contains_key(*topic)).count())?;
        match group.members.get(&sender.broker_id) {
            // A deposed master must not take its successor's place.
            Some(holder)
                if holder.address != sender.address
                    && holder.version.state_version > table.data_version.state_version =>
            {
                let remark = format_args!("{} holds this broker id under a later epoch", holder.address);
                Err(Status::SYSTEM_ERROR.because(remark))
            }
            _ => Ok(()),
        }
    }
}

impl<C> Group<C> {
    fn empty() -> Self {
        Self { cluster: "".into(), members: BTreeMap::new(), topics: Default::default(), writes_withheld: false }
    }

    /// Clears the sender's id and address. Returns its own earlier entry, if it has one under this id.
    fn vacate_for(&mut self, sender: &Registration<'_, C>) -> Option<Member<C>> {
        let Registration { broker_name: name, broker_id: id, address, .. } = *sender;
        match self.members.remove(&id) {
            Some(member) if member.address == address => return Some(member),
            Some(other) => tracing::warn!(
                "broker {name:?} (id {id}) at {address:?} displaces the one at {:?}; \
                 if both are running, give each its own brokerName or brokerId",
                other.address
            ),
            None => tracing::info!("broker {name:?} (id {id}) registered at {address:?}"),
        }
        // A broker that changes its role leaves its old id.
        self.members.retain(|_, member| member.address != address);
        self.writes_withheld &= id != MASTER_ID;
        self.unsettle();
        None
    }

    fn take_topics(&mut self, table: &TopicTable, broker_id: u64, is_whole: bool) {
        let topics = &table.topic_config_table;
        let queues = topics.iter().map(|(name, topic)| (name.clone(), Queues::of(topic)));
        if broker_id == MASTER_ID {
            if is_whole {
                self.topics = queues.collect();
            } else {
                self.topics.extend(queues);
            }
        } else if self.members.range(..broker_id).next().is_none() {
            // With no master, consumers can still read from a slave. Its copy may be stale, so it only fills gaps.
            for (name, queues) in queues {
                self.topics.entry(name).or_insert(queues);
            }
        }
    }
}

impl Queues {
    fn of(topic: &TopicConfig) -> Self {
        Self {
            readable: topic.read_queue_nums,
            writable: topic.write_queue_nums,
            permission: topic.perm,
            system_flags: topic.topic_sys_flag,
        }
    }
}

impl<C> Registration<'_, C> {
    fn check_names(&self) -> Result<(), Refusal> {
        check_name("clusterName", self.cluster)?;
        check_name("brokerName", self.broker_name)?;
        check_name("brokerAddr", self.address)?;
        if !self.replication_address.is_empty() {
            check_name("haServerAddr", self.replication_address)?;
        }
        // Go's client cuts a route's addresses apart as raw text, and Java's reads the id as a long.
        if self.address.contains(|c: char| !c.is_ascii_graphic() || matches!(c, '"' | '\\' | ',' | '{' | '}')) {
            let remark = format_args!("brokerAddr {:?} is not host:port; check brokerIP1", self.address);
            return Err(Status::INVALID_PARAMETER.because(remark));
        }
        if i64::try_from(self.broker_id).is_err() {
            return Err(Status::INVALID_PARAMETER.because("brokerId does not fit a signed 64-bit number"));
        }
        Ok(())
    }
}

pub(super) fn check_name(kind: &str, name: &str) -> Result<(), Refusal> {
    if (1..=MAX_NAME_LENGTH).contains(&name.len()) {
        return Ok(());
    }
    Err(Status::INVALID_PARAMETER
        .because(format_args!("the {kind} \"{name:.64}\" must have 1 to {MAX_NAME_LENGTH} bytes")))
}

pub(super) fn check_routes(count: usize) -> Result<(), Refusal> {
    check_count("topics, summed over broker names", count, MAX_ROUTES)
}

fn check_count(what: &str, count: usize, limit: usize) -> Result<(), Refusal> {
    if count <= limit {
        return Ok(());
    }
    Err(Status::SYSTEM_ERROR.because(format_args!("a name server holds at most {limit} {what}; remove some first")))
}
