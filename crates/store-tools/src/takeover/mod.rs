//! Taking over a store on which Apache's broker ran last.
//!
//! First the store is only read: planning refuses what cannot be served, and draws up a [`Plan`]. Once the plan is
//! saved and `lock` says so, Apache's files may change. Carrying a plan out depends on nothing that it alters, so
//! after a crash it is simply carried out again. If Apache runs in between it overwrites `lock`, and the plan is void.

mod adopt;
mod apache_store;
mod halves;
mod incompatibility;
mod index;
mod layouts;
mod pending_work;
mod plan;
mod pop;
mod queue_scan;
mod queues;
mod revive;
mod rocksdb;
mod tail;
mod timers;
mod unfinished;

use std::sync::Arc;

use sprocket_protocol::Millis;
use sprocket_store::disk::Disk;
use sprocket_store::internals::files::Owner;
use sprocket_store::internals::{Internals, TakeOver, Unopened};
use sprocket_store::{Result, Store, StoreConfig};

pub use incompatibility::Incompatibility;

use self::apache_store::ApacheStore;
use self::incompatibility::refuse;
use self::layouts::special_topics;
use crate::Error;

/// Creates the store, recovers it, or takes it over from Apache. A mirror is taken over when it is told to lead.
pub fn open(disk: Arc<dyn Disk>, config: StoreConfig, now: Millis) -> Result<Store> {
    Internals::open(disk, config, &FromApache, now)
}

/// All that a master would find in its way if it took this store over now. Apache may be running on it: this takes no
/// lock, changes nothing, and reads only the end of the log and the pending work.
pub fn check_take_over(disk: Arc<dyn Disk>, config: StoreConfig) -> Result<Vec<Incompatibility>, Error> {
    let unopened = Unopened::without_lock(disk, config)?;
    let apache = ApacheStore::new(unopened.internals());
    if apache.store.owner()? == Owner::Sprocket {
        return Ok(Vec::new());
    }
    let mut found = apache.other_layouts()?;
    let unreadable = |error: Error| match error {
        Error::Incompatible(found) => found,
        error => vec![Incompatibility::Unreadable { cause: error.to_string() }],
    };
    let mut state = apache.store.import_tables().map(|imported| imported.state).unwrap_or_else(|error| {
        found.extend(unreadable(error.into()));
        Default::default()
    });
    found.extend(special_topics(&state));
    found.extend(apache.check_pending_work(&mut state).unwrap_or_else(unreadable));
    Ok(found)
}

struct FromApache;

impl TakeOver for FromApache {
    fn check_layout(&self, store: Internals<'_>) -> Result<()> {
        refuse(ApacheStore::new(store).other_layouts()?).map_err(store_error)
    }

    fn run(&self, store: Internals<'_>, owner: Owner, now: Millis) -> Result<()> {
        ApacheStore::new(store).take_over(owner, now).map_err(store_error)
    }
}

/// This crate's own errors all come from planning, which changes nothing.
fn store_error(error: Error) -> sprocket_store::Error {
    match error {
        Error::Store(error) => error,
        refusal => sprocket_store::Error::TakeOver(Box::new(refusal)),
    }
}
