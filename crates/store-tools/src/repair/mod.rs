//! Verifying, dumping and repairing a stopped broker's store.
//!
//! [`verify`] and [`repair`] start with the same diagnosis: one scan of the log that steps over damage, compares each
//! record with its queue's entry, and works out the best state that the surviving evidence allows. A repair then
//! covers each hole with padding, appends that state as an image, and rebuilds all that is derived.

mod apply;
mod base;
mod damaged_store;
mod derived;
mod diagnosis;
mod file_sizes;
mod plan;
mod progress;
mod queue_audit;
mod queue_entries;
mod recovered_state;
mod report;
mod scan;

use std::ops::ControlFlow;
use std::sync::Arc;

use sprocket_protocol::{LogOffset, Millis};
use sprocket_store::StoreConfig;
use sprocket_store::disk::Disk;
use sprocket_store::internals::Unopened;

pub use file_sizes::with_found_sizes;
pub use progress::StageProgress;
pub use report::{Fault, Hole, Lost, Report, Restored};
pub use scan::ScanItem;

use self::base::find_base;
use self::damaged_store::{DamagedStore, Lock};
use self::diagnosis::diagnose;
use self::plan::Plan;
use self::scan::LogScan;
use crate::Error;

/// Reads everything and changes nothing.
pub fn verify(disk: Arc<dyn Disk>, config: &StoreConfig, progress: &dyn Fn(StageProgress)) -> Result<Report, Error> {
    let store = DamagedStore::open(disk, config, Lock::Take, progress)?;
    Ok(diagnose(&store)?.report)
}

/// Shows the log to `visit` from the start of the file that holds `from`. It changes nothing and takes no lock.
pub fn dump(
    disk: Arc<dyn Disk>,
    config: &StoreConfig,
    from: LogOffset,
    progress: &dyn Fn(StageProgress),
    mut visit: impl FnMut(ScanItem<'_>) -> ControlFlow<()>,
) -> Result<(), Error> {
    let store = DamagedStore::open(disk, config, Lock::Leave, progress)?;
    let base = find_base(&store)?;
    LogScan::new(&store, base.as_ref())?.run(store.log.file_start(from), |item| Ok(visit(item)))?;
    Ok(())
}

/// Repairs whatever [`verify`] finds, rebuilds all that is derived, and returns those findings. If it is interrupted, no
/// broker opens the store until it has been run again.
pub fn repair(
    disk: Arc<dyn Disk>,
    config: &StoreConfig,
    now: Millis,
    progress: &dyn Fn(StageProgress),
) -> Result<Report, Error> {
    // The first opening only makes sure that this is a store, because locking one creates what is missing.
    let is_ours = DamagedStore::open(disk.clone(), config, Lock::Take, progress)?.is_ours;
    if !is_ours {
        return Err(Error::Foreign(config.root.clone()));
    }
    let mut locked = Unopened::lock(disk.clone(), config.clone(), now)?;
    let store = DamagedStore::open(disk, config, Lock::Leave, progress)?;

    if let Some(plan) = Plan::unfinished(&store.files, &store.layout)? {
        match plan.carry_out(&mut locked, progress) {
            // More has been damaged since the plan was made.
            Err(sprocket_store::Error::DamagedLog { .. }) => {}
            result => return Ok(result.map(|()| plan.report)?),
        }
    }
    let store = store.reopen()?;
    let plan = Plan::make(&store, diagnose(&store)?, now)?;
    plan.carry_out(&mut locked, progress)?;
    Ok(plan.report)
}
