//! Staging: a thread encodes messages by itself, and then takes the sequencer once for all of them.
//!
//! Under the sequencer they only get their offsets and their entries. The thread then *seals* them, which writes the
//! offsets and the checksum into each record, and hands its buffer to the batch without a copy.

use std::ops::Range;
use std::sync::Arc;

use sprocket_protocol::record::{Placement, Record, RecordCrc};
use sprocket_protocol::{Millis, names};
use sprocket_state::Catalog;

use crate::keys::Key;
use crate::log::StagedBuffer;
use crate::queues::Entry;
use crate::sequencer::MAX_BATCH_SIZE;
use crate::sequencer_state::SequencerState;
use crate::space::Priority;
use crate::{Draft, Error, Result, Sequencer, Store};

/// One is being written while the other fills.
const KEPT_BUFFERS: usize = 2;
const KEPT_CAPACITY: usize = 4 * MAX_BATCH_SIZE;
const KEPT_RECORDS: usize = 4096;

/// Messages for ordinary topics that are encoded, but have no place in the log yet.
#[derive(Default)]
pub struct Stage {
    bytes: Vec<u8>,
    groups: Vec<Group>,
    records: Vec<StagedRecord>,
    /// One for each record that got a place.
    placements: Vec<Placement>,
    keys: Vec<Key>,
    /// The groups' topics, end to end. A run of groups for one topic has it once.
    topics: String,
    /// One that has all of those topics. While it is current, they need no lookup under the sequencer.
    catalog: Option<Arc<Catalog>>,
    /// Those that were handed to batches, to be used again once they are written.
    buffers: Vec<Arc<StagedBuffer>>,
}

/// Messages of one topic that are appended next to each other, or not at all.
struct Group {
    topic: Range<usize>,
    bytes: Range<usize>,
    records: Range<usize>,
    /// Of `placements`.
    outcome: Result<Range<usize>, Box<Error>>,
}

/// What is derived from a record, but for its offsets and time.
struct StagedRecord {
    queue: u32,
    entry: Entry,
    keys: Range<usize>,
}

impl Stage {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Empties it, and tells `each` what became of each group, in order.
    pub fn drain(&mut self, mut each: impl FnMut(Result<&[Placement]>)) {
        for Group { outcome, .. } in self.groups.drain(..) {
            each(outcome.map(|placed| &self.placements[placed]).map_err(|error| *error));
        }
        self.clear();
    }

    /// The topic of each group, and whether that was appended.
    pub fn groups(&self) -> impl Iterator<Item = (&str, bool)> {
        self.groups.iter().map(|group| (&self.topics[group.topic.clone()], group.outcome.is_ok()))
    }

    pub fn clear(&mut self) {
        fn empty<T>(items: &mut Vec<T>, kept: usize) {
            items.clear();
            items.shrink_to(kept);
        }
        empty(&mut self.bytes, KEPT_CAPACITY);
        empty(&mut self.groups, KEPT_RECORDS);
        empty(&mut self.records, KEPT_RECORDS);
        empty(&mut self.placements, KEPT_RECORDS);
        empty(&mut self.keys, KEPT_RECORDS);
        self.topics.clear();
        self.catalog = None;
    }

    fn begin(&mut self, catalog: Arc<Catalog>) {
        self.catalog = Some(catalog);
        if self.bytes.capacity() == 0 {
            self.bytes =
                self.buffers.iter_mut().find_map(Arc::get_mut).and_then(StagedBuffer::take).unwrap_or_default();
            self.bytes.clear();
        }
    }

    #[inline]
    fn note_topic(&mut self, topic: &str) -> Result<Range<usize>> {
        if let Some(last) = self.groups.last().filter(|last| self.topics[last.topic.clone()] == *topic) {
            return Ok(last.topic.clone());
        }
        names::check_topic(topic)?;
        if names::is_internal(topic) {
            return Err(Error::NoTopic(topic.to_owned()));
        }
        self.catalog.take_if(|catalog| catalog.topic(topic).is_none());
        self.topics.push_str(topic);
        Ok(self.topics.len() - topic.len()..self.topics.len())
    }

    fn unused_buffer(&mut self) -> Arc<StagedBuffer> {
        let unused = self.buffers.iter_mut().position(|buffer| Arc::get_mut(buffer).map(StagedBuffer::take).is_some());
        unused.map(|index| self.buffers.remove(index)).unwrap_or_default()
    }

    fn seal(&mut self, buffer: Arc<StagedBuffer>, crc: RecordCrc) {
        for Group { bytes, records, outcome, .. } in &self.groups {
            let (Ok(placed), mut rest) = (outcome, &mut self.bytes[bytes.clone()]) else { continue };
            for (record, placement) in self.records[records.clone()].iter().zip(&self.placements[placed.clone()]) {
                let record = rest.split_off_mut(..record.entry.size as usize).expect("a group holds its records");
                Record::seal(record, *placement, crc);
            }
        }
        let is_kept = self.bytes.capacity() <= KEPT_CAPACITY && self.buffers.len() < KEPT_BUFFERS;
        buffer.set(std::mem::take(&mut self.bytes));
        self.buffers.extend(is_kept.then_some(buffer));
    }
}

impl Store {
    /// Adds a group of messages, all for one topic. It takes no lock.
    pub fn stage(&self, stage: &mut Stage, drafts: &[Draft<'_>]) -> Result<()> {
        let (crc, topic) = (self.record_crc(), drafts.first().map_or("", |first| first.message.topic));
        let sizes = drafts.iter().map(|Draft { message, .. }| self.check_size(message, crc, 0));
        self.check_fits_a_file(sizes.sum::<Result<u64>>()?)?;
        if stage.is_empty() {
            stage.begin(self.catalog().clone());
        }
        let (topic, first_byte, first_record) = (stage.note_topic(topic)?, stage.bytes.len(), stage.records.len());
        for draft @ Draft { indexed, .. } in drafts {
            debug_assert!(draft.message.topic == &stage.topics[topic.clone()] && indexed.source.is_none());
            let (message, start, first_key) = (draft.as_stored(), stage.bytes.len(), stage.keys.len());
            message.encode_unsealed(crc, &mut stage.bytes);
            let record = Record { message, placement: Placement::default(), bytes: &stage.bytes[start..] };
            let entry = Entry::of(&record, indexed, &self.config).expect("it is no half message");
            if self.config.index_keys {
                Key::each_of(&record, indexed).for_each(|key| stage.keys.push(key));
            }
            stage.records.push(StagedRecord { queue: message.queue, entry, keys: first_key..stage.keys.len() });
        }
        let (bytes, records) = (first_byte..stage.bytes.len(), first_record..stage.records.len());
        stage.groups.push(Group { topic, bytes, records, outcome: Ok(0..0) });
        Ok(())
    }

    /// Whether it should be appended now: while the processor's cache still holds it, and before its entries add much to
    /// those that the limit on the backlog can see.
    #[inline]
    pub fn has_filled(&self, stage: &Stage) -> bool {
        stage.bytes.len() >= MAX_BATCH_SIZE || stage.records.len() + stage.keys.len() >= self.config.flush_threshold()
    }

    /// Appends each group that can be, for [`Stage::drain`] to report. After an error none is, so clear the stage.
    pub fn append_staged(&self, stage: &mut Stage, clock: impl FnOnce() -> Millis) -> Result<()> {
        let (buffer, crc) = (stage.unused_buffer(), self.record_crc());
        stage.placements.reserve(stage.records.len());
        self.sequencer_by(clock)?.place_staged(stage, &buffer, crc);
        stage.seal(buffer, crc);
        Ok(())
    }

    /// What a master writes: it begins its term by recording this setting.
    fn record_crc(&self) -> RecordCrc {
        if self.config.append_record_crc { RecordCrc::Present } else { RecordCrc::Absent }
    }
}

impl Sequencer<'_> {
    fn place_staged(mut self, stage: &mut Stage, buffer: &Arc<StagedBuffer>, crc: RecordCrc) {
        assert_eq!(self.state().record_crc_at(self.sequencing.batch.end()), crc, "recovery would expect otherwise");
        let has_all_topics = stage.catalog.as_ref().is_some_and(|catalog| catalog.is_current(self.state()));
        for Group { topic, bytes, records, outcome } in &mut stage.groups {
            let topic = &stage.topics[topic.clone()];
            let checked = if has_all_topics { Ok(()) } else { self.check_topic(topic, Priority::Message) };
            if let Err(error) = checked.and_then(|()| self.make_room_for(bytes.len() as u64, Priority::Message)) {
                *outcome = Err(error.into());
                continue;
            }
            let SequencerState { tables, batch, .. } = &mut *self.sequencing;
            let (first, mut log_offset) = (stage.placements.len(), batch.end());
            batch.add_staged(buffer, bytes.clone());
            for StagedRecord { queue, entry, keys } in &stage.records[records.clone()] {
                let (entry, keys) = (Entry { offset: log_offset, ..*entry }, &stage.keys[keys.clone()]);
                stage.placements.push(tables.apply_staged(topic, *queue, entry, keys, self.now));
                log_offset = log_offset + u64::from(entry.size);
            }
            *outcome = Ok(first..stage.placements.len());
        }
    }
}
