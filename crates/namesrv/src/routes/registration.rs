//! What `REGISTER_BROKER` does to the route table.
//!
//! A master's whole table replaces its replica set's topics, so a topic deleted on the broker loses its route. But Apache's
//! brokers also register just the topics that changed, or their table in pieces, and nothing in the request says
//! which it is. Deleting too little is harmless and deleting too much is an outage, so [`Extent::of`] is cautious.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashMapExt};
use sprocket_protocol::bodies::{DataVersion, MASTER_ID, TopicQueues, TopicTable};
use sprocket_protocol::names::{DELAY_TOPIC, OFFSET_MOVED_TOPIC, SELF_TEST_TOPIC};
use sprocket_protocol::{Name, Refusal, Status};
use sprocket_settings::ListenerAddresses;

use super::{Applied, Replica, ReplicaSet, RouteTable, SLAVE_IDS};

pub(super) const MAX_REPLICA_SETS: usize = 4096;
pub(super) const MAX_REPLICAS: usize = 32;
/// Counting a topic once for each replica set that holds it.
const MAX_ROUTES: usize = 4_000_000;
/// Twice the longest group name, as a retry topic may be named after both a group and a topic.
pub(super) const MAX_NAME_LENGTH: usize = 512;

/// A body's length and checksum.
pub(super) type Fingerprint = (usize, u32);

/// The broker that sends a registration.
#[derive(Clone, Copy)]
pub(crate) struct Registrant<'a, C> {
    pub(crate) cluster: &'a str,
    pub(crate) broker_name: &'a str,
    pub(crate) broker_id: u64,
    pub(crate) address: &'a str,
    pub(crate) replication_address: &'a str,
    pub(crate) listeners: &'a ListenerAddresses,
    pub(crate) timeout: Duration,
    pub(crate) connection: C,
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
    fn of<C>(table: &TopicTable, sender: &Registrant<'_, C>) -> Self {
        // Every Apache broker has these, and no operator can change them, so they are never among the changed.
        let system_topics = [sender.cluster, sender.broker_name, DELAY_TOPIC, OFFSET_MOVED_TOPIC, SELF_TEST_TOPIC];
        let topics = &table.topic_config_table;
        if topics.len() == 1 {
            Self::OneTopic
        } else if sender.sends_whole_tables || system_topics.iter().all(|topic| topics.contains_key(*topic)) {
            Self::Whole
        } else {
            Self::Piece
        }
    }
}

impl<C: Copy + Eq + Hash> RouteTable<C> {
    /// `read_table` is called only if the body could change anything. A refusal changes nothing.
    pub(crate) fn register(
        &mut self,
        sender: &Registrant<'_, C>,
        fingerprint: Fingerprint,
        read_table: impl FnOnce() -> Result<TopicTable, Refusal>,
        now: Instant,
    ) -> Result<(), Refusal> {
        sender.check_names()?;
        if let Some(replica) = self.entry_of(sender).filter(|replica| replica.applied == Applied::Body(fingerprint)) {
            (replica.connection, replica.timeout, replica.last_heard) = (sender.connection, sender.timeout, now);
            return Ok(());
        }
        let table = read_table()?;
        self.check_topics(sender, table.topic_config_table.keys())?;
        self.check_admission(sender, table.data_version)?;

        let (set, previous) = self.replica_set_for(sender, table.data_version);
        let extent = Extent::of(&table, sender);
        // A piece can look whole, but then it has come after another piece.
        let is_whole = extent == Extent::Whole && !previous.is_some_and(|replica| replica.sent_piece);
        if is_whole && sender.broker_id == MASTER_ID {
            set.topics = HashMap::with_capacity(table.topic_config_table.len());
        }
        let topics = table.topic_config_table.into_iter().map(|(name, topic)| (name, TopicQueues::from(&*topic)));
        set.put_topics(sender, topics);
        let applied = if is_whole { Applied::Body(fingerprint) } else { Applied::Nothing };
        let replica = Replica { sent_piece: extent == Extent::Piece, ..sender.entry(table.data_version, applied, now) };
        set.replicas.insert(sender.broker_id, replica);
        Ok(())
    }

    pub(crate) fn has(&mut self, sender: &Registrant<'_, C>) -> bool {
        self.entry_of(sender).is_some()
    }

    /// If it is registered just as it describes itself.
    pub(super) fn entry_of(&mut self, sender: &Registrant<'_, C>) -> Option<&mut Replica<C>> {
        let set = self.replica_sets.get_mut(sender.broker_name).filter(|set| *set.cluster == *sender.cluster)?;
        let replica = set.replicas.get_mut(&sender.broker_id)?;
        (replica.address == sender.address && replica.replication_address == sender.replication_address)
            .then_some(replica)
    }

    /// With the sender's id and address vacant. Also returns its earlier entry, if it had one under this id.
    pub(super) fn replica_set_for(
        &mut self,
        sender: &Registrant<'_, C>,
        version: DataVersion,
    ) -> (&mut ReplicaSet<C>, Option<Replica<C>>) {
        let set = self.replica_sets.entry(sender.broker_name.into()).or_insert_with(ReplicaSet::empty);
        set.cluster = sender.cluster.into();
        let previous = set.remove_earlier_entries(sender, version);
        (set, previous)
    }

    pub(super) fn check_topics<'a>(
        &self,
        sender: &Registrant<'_, C>,
        topics: impl Iterator<Item = &'a Name> + Clone,
    ) -> Result<(), Refusal> {
        topics.clone().try_for_each(|topic| check_name("topic", topic))?;
        let set = self.replica_sets.get(sender.broker_name);
        let new = topics.filter(|topic| !set.is_some_and(|set| set.topics.contains_key(*topic)));
        check_routes(self.route_count() + new.count())
    }

    pub(super) fn check_admission(&self, sender: &Registrant<'_, C>, version: DataVersion) -> Result<(), Refusal> {
        let Some(set) = self.replica_sets.get(sender.broker_name) else {
            return check_count("broker names", self.replica_sets.len() + 1, MAX_REPLICA_SETS);
        };
        let others =
            set.replicas.iter().filter(|(id, other)| **id != sender.broker_id && other.address != sender.address);
        check_count("brokers of one name", others.count() + 1, MAX_REPLICAS)?;
        match set.replicas.get(&sender.broker_id) {
            // A deposed master must not take its successor's place.
            Some(holder)
                if holder.address != sender.address && holder.version.state_version > version.state_version =>
            {
                let remark = format_args!("{} holds this broker id under a later epoch", holder.address);
                Err(Status::SYSTEM_ERROR.because(remark))
            }
            _ => Ok(()),
        }
    }
}

impl<C> ReplicaSet<C> {
    fn empty() -> Self {
        Self { cluster: "".into(), replicas: BTreeMap::new(), topics: Default::default(), writes_wiped: false }
    }

    /// Clears the sender's id and address. Returns its own earlier entry, if it has one under this id.
    fn remove_earlier_entries(&mut self, sender: &Registrant<'_, C>, version: DataVersion) -> Option<Replica<C>> {
        let Registrant { broker_name: name, broker_id: id, address, .. } = *sender;
        match self.replicas.remove(&id) {
            Some(replica) if replica.address == address => return Some(replica),
            Some(other) if other.version.state_version < version.state_version => {
                tracing::info!("broker {name:?} at {address:?} is master in place of the one at {:?}", other.address)
            }
            Some(other) => tracing::warn!(
                "broker {name:?} (id {id}) at {address:?} displaces the one at {:?}; \
                 if both are running, give each its own brokerName or brokerId",
                other.address
            ),
            None => tracing::info!("broker {name:?} (id {id}) registered at {address:?}"),
        }
        // A broker that changes its role leaves its old id.
        self.replicas.retain(|_, replica| replica.address != address);
        self.writes_wiped &= id != MASTER_ID;
        self.invalidate(SLAVE_IDS);
        None
    }

    /// Only the broker with the lowest id has a say in the topics. An entry that the sender is leaving does not count.
    pub(super) fn takes_topics_from(&self, sender: &Registrant<'_, C>) -> bool {
        self.replicas.range(..sender.broker_id).all(|(_, other)| other.address == sender.address)
    }

    pub(super) fn put_topics(
        &mut self,
        sender: &Registrant<'_, C>,
        topics: impl IntoIterator<Item = (Name, TopicQueues)>,
    ) {
        if sender.broker_id == MASTER_ID {
            self.topics.extend(topics);
        } else if self.takes_topics_from(sender) {
            // With no master, consumers can still read from a slave. Its copy may be stale, so it only fills gaps.
            for (name, queues) in topics {
                self.topics.entry(name).or_insert(queues);
            }
        }
    }
}

impl<C: Copy> Registrant<'_, C> {
    pub(super) fn entry(&self, version: DataVersion, applied: Applied, now: Instant) -> Replica<C> {
        Replica {
            address: self.address.to_owned(),
            replication_address: self.replication_address.to_owned(),
            listeners: self.listeners.clone(),
            connection: self.connection,
            last_heard: now,
            timeout: self.timeout,
            version,
            applied,
            sent_piece: false,
        }
    }

    pub(super) fn check_names(&self) -> Result<(), Refusal> {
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
