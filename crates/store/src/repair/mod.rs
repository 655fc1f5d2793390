//! Looking into a stopped broker's store, and mending it.
//!
//! [`verify`] and [`repair`] start with the same survey: one walk along the log that steps over damage, holds each
//! record against its queue's entry, and works out the best state that the surviving evidence allows. A repair then
//! covers each hole with padding, appends that state as an image, and rebuilds all that is derived.

mod derived;
mod entries;
mod ledger;
mod mend;
mod report;
mod salvage;
mod shape;
mod site;
mod survey;
mod walk;

use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;

use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, Millis};

pub use report::{Fault, Hole, Lost, Report, Restored};
pub use shape::with_found_sizes;

use self::mend::Plan;
use self::site::Site;
use self::walk::Walk;
use crate::disk::Disk;
use crate::{Store, StoreConfig};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] crate::Error),
    #[error(
        "{} is not a store; name the directory that storePathRootDir does, \
         and give the broker's settings with -c if the commit log is elsewhere", .0.display()
    )]
    NotAStore(PathBuf),
    #[error("{} holds no log files; if storePathCommitLog moves the log, give the broker's settings with -c", .0.display())]
    NoLog(PathBuf),
    #[error("a running broker has locked {}; stop it first", .0.display())]
    Running(PathBuf),
    #[error(
        "Apache RocketMQ ran last on {}, and only a store that Sprocket ran on last can be repaired; nothing was changed",
        .0.display()
    )]
    Foreign(PathBuf),
    #[error("{} cannot be part of a log whose files have {size} bytes; move it out of that directory", .path.display())]
    Stray { path: PathBuf, size: u64 },
}

/// How far a long job has got.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub stage: &'static str,
    pub done: u64,
    /// 0 if the stage cannot tell.
    pub total: u64,
}

/// What a walk along the log comes upon.
pub enum Step<'a> {
    Record(&'a Record<'a>),
    /// Where an earlier repair covered a hole.
    Padding(Range<LogOffset>),
    Hole(Hole),
}

/// Reads everything and changes nothing.
pub fn verify(disk: Arc<dyn Disk>, config: &StoreConfig, progress: &dyn Fn(Progress)) -> Result<Report, Error> {
    let site = Site::open(disk, config, site::Lock::Take, progress)?;
    Ok(survey::survey(&site)?.report)
}

/// Shows the log to `visit` from the start of the file that holds `from`. It changes nothing and takes no lock.
pub fn dump(
    disk: Arc<dyn Disk>,
    config: &StoreConfig,
    from: LogOffset,
    progress: &dyn Fn(Progress),
    mut visit: impl FnMut(Step<'_>) -> ControlFlow<()>,
) -> Result<(), Error> {
    let site = Site::open(disk, config, site::Lock::Leave, progress)?;
    let base = site.base()?;
    Walk::new(&site, base.as_ref())?.run(site.log.file_start(from), |step| Ok(visit(step)))?;
    Ok(())
}

/// Mends whatever [`verify`] finds, rebuilds all that is derived, and returns those findings. If it is interrupted, no
/// broker opens the store until it has been run again.
pub fn repair(
    disk: Arc<dyn Disk>,
    config: &StoreConfig,
    now: Millis,
    progress: &dyn Fn(Progress),
) -> Result<Report, Error> {
    // The first opening only makes sure that this is a store, because locking one creates what is missing.
    let is_ours = Site::open(disk.clone(), config, site::Lock::Take, progress)?.is_ours;
    if !is_ours {
        return Err(Error::Foreign(config.root.clone()));
    }
    let mut store = Store::lock(disk.clone(), config.clone(), now)?;
    let site = Site::open(disk, config, site::Lock::Leave, progress)?;

    if let Some(plan) = Plan::unfinished(&site)? {
        match plan.carry_out(&mut store, progress) {
            // More has been damaged since the plan was made.
            Err(crate::Error::DamagedLog { .. }) => {}
            result => return Ok(result.map(|()| plan.report)?),
        }
    }
    let site = site.reopen()?;
    let plan = Plan::make(&site, survey::survey(&site)?, now)?;
    plan.carry_out(&mut store, progress)?;
    Ok(plan.report)
}
