//! Giving a slave its first state. The log alone cannot: its first files may have expired, or be Apache's.

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, Millis, names};
use sprocket_state::{Image, IndexedProperties, State};

use crate::export::Exported;
use crate::owner::Owner;
use crate::recovery::Extent;
use crate::sequencer_state::{MemTables, SequencerState, StateAhead, settled_by};
use crate::timers::Timers;
use crate::{Error, Result, Store};

/// A master's state at one point of its log. A slave that installs it derives only queues and indexes up to there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateTransfer {
    pub at: LogOffset,
    image: Image,
}

impl StateTransfer {
    /// Whether a slave could install it without harm, whoever made it: topics become directories.
    pub fn is_sound(&self) -> bool {
        let Image { state, queue_ends } = &self.image;
        !state.is_mirrored() && state.topics.keys().chain(queue_ends.keys()).all(|t| names::check_topic(t).is_ok())
    }
}

impl Store {
    /// The state as of now. The log is synced up to there, so that no power cut makes it untrue.
    pub fn state_transfer(&self) -> Result<StateTransfer> {
        let (at, image) = self.image();
        self.write()?;
        self.log.sync().map(|_| StateTransfer { at, image })
    }

    /// Throws the log away, to copy it anew from `start`. Nothing else may use the store meanwhile.
    pub fn reset_and_install_state(&self, transfer: StateTransfer, start: LogOffset) -> Result<()> {
        self.start_over(start, || self.install_state(transfer))
    }

    /// Takes the state from a master whose log begins with this one. Nothing else may use the store meanwhile.
    pub fn install_state(&self, transfer: StateTransfer) -> Result<()> {
        self.apply_state_transfer(transfer).map_err(|error| self.files.halt(error))
    }

    /// Goes back to the state that follows from the log, for a replica that must lead although its log ends before
    /// its state transfer. Changes nothing if the log is too short for that. Nothing else may use the store meanwhile.
    pub fn abandon_state_transfer(&self, now: Millis) -> Result<()> {
        let (start, end) = (self.log.start.get(), self.write()?);
        self.check_log(start..end)?;
        let has_base = match self.tables_to_rebuild(Extent { durable: end, limit: end }) {
            Ok((tables, own_from)) => {
                own_from == self.state().own_from && tables.ahead.is_some_and(|it| it.at >= start)
            }
            // The log is sound, so what it lacks is an image.
            Err(Error::DamagedLog { .. }) => false,
            Err(error) => return Err(error),
        };
        if has_base { self.derive_again(now) } else { Err(Error::UnfinishedCopy { root: self.layout.root.clone() }) }
    }

    /// Empties the store, and has `begin` make it usable again. After a crash in between, it opens as a new one.
    pub(crate) fn start_over(&self, start: LogOffset, begin: impl FnOnce() -> Result<()>) -> Result<()> {
        let clear = || {
            self.files.save(&self.layout.starting_over, &())?;
            let mut derived = self.derived.lock();
            self.log.clear(start)?;
            self.files.sync_directory(&self.layout.log)?;
            self.discard_derived(&mut derived)?;
            self.files.save(&self.layout.synced_mark, &start)?;
            (derived.saved_mark, derived.expirable) = (start, None);
            drop(derived);
            *self.sequencing.lock() = SequencerState::new(MemTables::new(State::default()));
            self.reach(start);
            self.replica.published.set(start);
            self.damage.note_cut(LogOffset(0));
            begin()?;
            self.files.remove(&self.layout.repaired)?;
            self.files.remove(&self.layout.starting_over)?;
            self.files.sync_directory(&self.layout.own)
        };
        clear().map_err(|error| self.files.halt(error))
    }

    fn apply_state_transfer(
        &self,
        StateTransfer { at, image: Image { state, queue_ends } }: StateTransfer,
    ) -> Result<()> {
        let (mut derived, end) = (self.derived.lock(), self.log.written.get());
        let ahead = StateAhead { at, queue_ends: queue_ends.into_iter().collect() };
        let gone: Vec<_> = self.queue_ranges().keys().filter(|topic| !state.keeps(topic, end)).cloned().collect();
        let mut sequencing = self.sequencing.lock();
        let tables = &mut sequencing.tables;
        gone.into_iter().for_each(|topic| tables.queues.delete(topic));
        // A mirror has no timer index, though it may have copied a Sprocket master's records under Apache.
        let mut unindexed = end;
        if tables.state.own_from != state.own_from {
            (tables.timers, unindexed) = (Timers::new(Vec::new()), state.own_from.clamp(self.log.start.get(), end));
        }
        (tables.state, tables.ahead, tables.has_missed_records) = (state, Some(ahead), false);
        drop(sequencing);

        self.replay(unindexed, Extent { durable: end, limit: end }, &mut derived, |tables, record| {
            let indexed = IndexedProperties::of(record.message.properties);
            tables.follow_timers(record, &indexed, settled_by(record, &indexed));
            Ok(())
        })?;
        self.reach(end);
        self.go_on_from(end);
        derived.exported = Exported::default();
        self.base_checkpoint(&mut derived)?;
        self.set_owner(Owner::Sprocket)
    }
}
