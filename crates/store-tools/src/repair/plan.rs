//! All that a repair will do.
//!
//! A repair destroys the evidence that it goes by, so it saves this first. The plan takes the place of
//! `sprocket/format` until it is done: no broker opens the store meanwhile, and every step can be repeated.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, Millis};
use sprocket_state::Image;
use sprocket_store::internals::files::{Files, Layout};
use sprocket_store::{Geometry, Result, StoreConfig};

use super::report::Report;

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    #[serde(rename = "shape")]
    pub(super) settings: FileSettings,
    pub(super) report: Report,
    pub(super) image: Image,
    pub(super) times_after_holes: Vec<Millis>,
    #[serde(rename = "is_sealing")]
    pub(super) appends_record_crc: bool,
    pub(super) synced: LogOffset,
    pub(super) made_at: Millis,
}

/// The settings that the rebuilt files depend on.
#[derive(Serialize, Deserialize)]
pub(super) struct FileSettings {
    pub(super) log_file_size: u64,
    pub(super) geometry: Geometry,
    pub(super) delay_levels: Vec<Duration>,
}

impl Plan {
    pub(super) fn unfinished(files: &Files, layout: &Layout) -> Result<Option<Self>> {
        files.load_if_sound(&layout.format)
    }
}

impl FileSettings {
    pub(super) fn applied_to(&self, config: StoreConfig) -> StoreConfig {
        let Self { log_file_size, geometry, delay_levels } = self;
        StoreConfig { log_file_size: *log_file_size, geometry: *geometry, delay_levels: delay_levels.clone(), ..config }
    }
}
