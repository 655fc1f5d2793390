//! The log's feature level, which says what kinds of state may be written to it.
//!
//! The sequencer refuses a [`Change`] above the level. The store's owner raises it once every replica supports more.

use sprocket_protocol::Millis;
use sprocket_protocol::bodies::FeatureLevel;
use sprocket_state::{Change, State};

use crate::sequencer_state::SequencerState;
use crate::{Error, Result, Sequencer, Store, StoreRole};

impl Store {
    pub fn feature_level(&self) -> FeatureLevel {
        self.state().feature_level
    }

    /// The highest level that this replica agrees to. The setting cannot undo a level that the log has.
    pub fn max_feature_level(&self) -> FeatureLevel {
        self.max_feature_level_of(&self.state())
    }

    /// Raises the level to `level`, or as near to it as this replica agrees to, and writes that to the log.
    pub fn raise_feature_level(&self, level: FeatureLevel, now: Millis) -> Result<()> {
        self.files.check_running()?;
        let sequencing = self.sequencing.lock();
        if !sequencing.is_open {
            return Err(Error::NotMaster);
        }
        let level = level.min(self.configured_feature_level());
        if self.sequencer_of(sequencing, now).raise_feature_level(level)? {
            self.write()?;
            tracing::info!("the feature level is now {level}");
        }
        Ok(())
    }

    pub(crate) fn max_feature_level_of(&self, state: &State) -> FeatureLevel {
        self.configured_feature_level().max(state.feature_level)
    }

    /// The level of a log that this store begins, or takes over from Apache. No older replica has followed it yet,
    /// unless masters are elected.
    pub(crate) fn first_feature_level(&self) -> FeatureLevel {
        if self.config.role == StoreRole::Candidate { FeatureLevel::FIRST } else { self.configured_feature_level() }
    }

    fn configured_feature_level(&self) -> FeatureLevel {
        self.config.max_feature_level.min(FeatureLevel::NEWEST)
    }
}

impl Sequencer<'_> {
    /// Returns whether the level rose.
    pub(crate) fn raise_feature_level(&mut self, level: FeatureLevel) -> Result<bool> {
        if level <= self.state().feature_level {
            return Ok(false);
        }
        self.append_change(&Change::FeatureLevel(level)).map(|()| true)
    }
}

impl SequencerState {
    pub(crate) fn check_feature_level(&self, change: &Change) -> Result<()> {
        let (needed, level) = (change.feature_level(), self.tables.state.feature_level);
        if needed > level { Err(Error::FeatureLevel { needed, level }) } else { Ok(()) }
    }
}
