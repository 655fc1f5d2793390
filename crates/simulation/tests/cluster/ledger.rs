//! What clients were told, and whether it held. It judges by the bytes on the disks, not by what the stores say.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sprocket_protocol::bodies::Epoch;
use sprocket_protocol::properties::REAL_TOPIC;
use sprocket_protocol::record::{MAGIC_BLANK, Record};
use sprocket_simulation::disk::SimulatedDisk;

use crate::damage::RecordLosses;
use crate::network::Node;
use crate::plan::{LOG_DIRECTORY, Plan, Scheme};
use crate::pop_ledger::Message;
use crate::poppers::MARK_TOPIC;
use crate::work::TOPIC;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Violation {
    /// An acknowledged message is not in a later master's log.
    Lost(String),
    /// Nor is one that a consumer could read.
    TakenBack(String),
    OffsetGivenTwice(String),
    DeliveredTwice(String),
    NeverDelivered(String),
    /// A POP group has not acknowledged it, and does not get it.
    LostByPop(String),
    Returned(String),
    OutOfOrder(String),
    Unequal(String),
    Stuck(String),
    Failed(String),
}

/// A machine's commit log at one moment: its files by their first offsets, and where the store said that it ends.
#[derive(PartialEq)]
pub(crate) struct Log {
    pub(crate) files: BTreeMap<u64, Vec<u8>>,
    end: u64,
}

impl Log {
    pub(crate) fn on(disk: &SimulatedDisk, end: u64) -> Self {
        let first_offset = |path: &Path| path.file_name()?.to_str()?.parse().ok();
        let files = disk.machine().peek_all(LOG_DIRECTORY).into_iter();
        Self { files: files.filter_map(|(path, bytes)| Some((first_offset(&path)?, bytes))).collect(), end }
    }

    /// The bytes that are in a record's place.
    fn in_place_of(&self, record: &[u8]) -> Option<&[u8]> {
        let offset = offset_of(record);
        let (start, bytes) = self.files.range(..=offset).next_back().filter(|_| offset < self.end)?;
        bytes.get((offset - start) as usize..)?.get(..record.len())
    }

    pub(crate) fn has(&self, record: &[u8]) -> bool {
        self.in_place_of(record) == Some(record)
    }

    /// Whole, or with what flipped bits and lost sectors have left of it.
    pub(crate) fn has_remains_of(&self, record: &[u8]) -> bool {
        let wrong =
            |bytes: &[u8]| bytes.iter().zip(record).filter(|(found, right)| found != right && **found != 0).count();
        self.in_place_of(record).is_some_and(|bytes| wrong(bytes) <= 4)
    }

    /// Records that retention has deleted do not count.
    pub(crate) fn lacks(&self, record: &[u8]) -> bool {
        !self.has(record) && self.files.keys().next().is_none_or(|start| *start <= offset_of(record))
    }

    /// Whether it is whole records from start to end, with nothing but zeros after a file's blank.
    pub(crate) fn is_sound(&self) -> bool {
        self.files.iter().filter(|(start, _)| **start < self.end).all(|(start, bytes)| {
            let whole = Record::each(bytes).map_while(Result::ok).take_while(|it| Record::has_valid_crc(it.bytes));
            let (_, rest) = bytes.split_at(whole.map(|record| record.bytes.len()).sum());
            let blank = [(rest.len() as u32).to_be_bytes(), MAGIC_BLANK.to_be_bytes()].concat();
            start + (bytes.len() - rest.len()) as u64 >= self.end
                || rest.strip_prefix(&blank[..]).is_some_and(|unused| unused.iter().all(|byte| *byte == 0))
        })
    }
}

pub(crate) fn offset_of(record: &[u8]) -> u64 {
    Record::parse(record).unwrap().placement.log_offset.0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PromiseKind {
    Acknowledged,
    Readable,
}

struct Promise {
    kind: PromiseKind,
    by: Node,
    /// The last epoch that the replica knew of.
    epoch: Epoch,
    offset: u64,
    bytes: Vec<u8>,
}

impl Promise {
    fn record(&self) -> Record<'_> {
        Record::parse(&self.bytes).unwrap()
    }

    fn describe(&self) -> String {
        let Self { kind, by, epoch, offset, .. } = self;
        format!("{} at offset {offset}, {kind:?} on node {by} in epoch {epoch}", name(&self.record()))
    }
}

/// A master's log when it began to lead.
struct Term {
    epoch: Epoch,
    in_sync: BTreeSet<Node>,
    log: Log,
}

/// A machine's log before and after it lost power, or its disk.
struct DataLoss {
    node: Node,
    before: Log,
    after: Log,
    is_whole_disk: bool,
}

#[derive(Default)]
pub(crate) struct Ledger {
    promises: Vec<Promise>,
    terms: Vec<Term>,
    losses: Vec<DataLoss>,
    /// The messages that have turned up in a consumer's queue.
    delivered: BTreeSet<String>,
}

/// The promises that have held.
#[derive(Default)]
pub(crate) struct Kept {
    /// By name.
    pub(crate) acknowledged: BTreeSet<String>,
    /// Those in the consumers' topic.
    pub(crate) messages: BTreeSet<Message>,
    /// How many acknowledged messages are lost in a way that the settings allow.
    pub(crate) forgiven: u64,
}

/// Each message's body begins with a name that no other has.
pub(crate) fn name(record: &Record<'_>) -> String {
    String::from_utf8_lossy(record.message.body.bytes).trim_end_matches('.').to_owned()
}

impl Ledger {
    pub(crate) fn promise(&mut self, kind: PromiseKind, by: Node, epoch: Epoch, bytes: Vec<u8>) {
        let offset = offset_of(&bytes);
        self.promises.push(Promise { kind, by, epoch, offset, bytes });
    }

    pub(crate) fn note_delivery(&mut self, bytes: &[u8]) {
        self.delivered.insert(name(&Record::parse(bytes).unwrap()));
    }

    pub(crate) fn note_term(&mut self, epoch: Epoch, in_sync: BTreeSet<Node>, log: Log) {
        assert!(self.terms.iter().all(|term| term.epoch != epoch), "epoch {epoch} has two masters");
        self.terms.push(Term { epoch, in_sync, log });
    }

    pub(crate) fn note_data_loss(&mut self, node: Node, before: Log, after: Log, is_whole_disk: bool) {
        self.losses.push(DataLoss { node, before, after, is_whole_disk });
    }

    pub(crate) fn terms(&self) -> u64 {
        self.terms.len() as u64
    }

    pub(crate) fn count(&self, kind: PromiseKind) -> u64 {
        self.promises.iter().filter(|promise| promise.kind == kind).count() as u64
    }

    /// Stands for all that clients were told, and in which order.
    pub(crate) fn digest(&self) -> u32 {
        let all = self.promises.iter().flat_map(|promise| [promise.by as u8].into_iter().chain(promise.bytes.clone()));
        sprocket_protocol::checksum(&all.collect::<Vec<_>>())
    }

    /// `last` is the master's log after all has settled, if it has.
    pub(crate) fn audit(
        &self,
        plan: &Plan,
        record_losses: &RecordLosses,
        last: Option<&Log>,
    ) -> Result<Kept, Violation> {
        let (mut places, mut deliveries, mut forgiven) = (BTreeMap::new(), BTreeMap::new(), 0);
        let (has_destroyed_any, mut kept) = (record_losses.has_destroyed_any(), Kept::default());
        for promise in &self.promises {
            let is_mendable =
                |log: &Log| record_losses.has_damaged(&promise.bytes) && log.has_remains_of(&promise.bytes);
            let lacking: Vec<_> =
                self.terms.iter().filter(|term| term.log.lacks(&promise.bytes) && !is_mendable(&term.log)).collect();
            let later = lacking.iter().find(|term| term.epoch > promise.epoch);
            let is_lost = later.is_some() || last.is_some_and(|log| log.lacks(&promise.bytes));
            let is_acknowledged = promise.kind == PromiseKind::Acknowledged;
            let was_at_risk = is_acknowledged && plan.scheme == Scheme::Asynchronous && later.is_some();
            if is_lost && (was_at_risk || lacking.iter().any(|term| self.is_lost_by_all(plan, promise, term))) {
                forgiven += u64::from(is_acknowledged);
                continue;
            }
            if (is_lost || has_destroyed_any) && record_losses.excuse(&promise.bytes) {
                forgiven += u64::from(is_acknowledged && is_lost);
                continue;
            }
            if is_lost {
                let place = later.map_or("at the end".to_owned(), |term| format!("in epoch {}", term.epoch));
                let violation = if is_acknowledged { Violation::Lost } else { Violation::TakenBack };
                return Err(violation(format!("{} is missing {place}", promise.describe())));
            }

            let (record, name) = (promise.record(), name(&promise.record()));
            kept.acknowledged.extend(is_acknowledged.then(|| name.clone()));
            kept.messages.extend((record.message.topic == TOPIC).then(|| Message::of(&record)));
            let place = (record.message.topic, record.message.queue, record.placement.queue_offset);
            let other = *places.entry(place).or_insert(promise);
            if other.bytes != promise.bytes {
                return Err(Violation::OffsetGivenTwice(format!("{}; {}", other.describe(), promise.describe())));
            }
            // What is lost may be the record that delivered a held message.
            let may_be_unsettled = has_destroyed_any && record.message.properties.get(REAL_TOPIC).is_some();
            if may_be_unsettled {
                continue;
            }
            if is_acknowledged
                && last.is_some()
                && record.message.topic != MARK_TOPIC
                && !self.delivered.contains(&name)
            {
                return Err(Violation::NeverDelivered(promise.describe()));
            }
            if !is_acknowledged && *deliveries.entry(name).or_insert(place) != place {
                return Err(Violation::DeliveredTwice(promise.describe()));
            }
        }
        Ok(Kept { forgiven, ..kept })
    }

    /// Whether each replica that answered for the record has lost it with its power, or its disk.
    fn is_lost_by_all(&self, plan: &Plan, promise: &Promise, term: &Term) -> bool {
        let answering = match (plan.scheme, promise.kind) {
            // With fixed roles a message can be read once its send's wait is over, though no slave has it.
            (Scheme::FixedPair, PromiseKind::Readable) => &[0, promise.by].into(),
            _ => &term.in_sync,
        };
        // A master that is alone in its set syncs first, and under `SYNC_FLUSH` all do before they acknowledge.
        let was_synced = match plan.scheme {
            Scheme::FixedPair => plan.syncs && promise.kind == PromiseKind::Acknowledged,
            _ => plan.syncs || answering.len() == 1,
        };
        let took_it = |loss: &DataLoss| {
            (loss.is_whole_disk || !was_synced) && loss.before.has(&promise.bytes) && !loss.after.has(&promise.bytes)
        };
        answering.iter().all(|node| self.losses.iter().any(|loss| loss.node == *node && took_it(loss)))
    }
}
