//! What `sprocket-store-tools` may use of the store's insides. Nothing else should, and none of it is stable.
//!
//! The tools decide, and the store carries out. They read the files through the formats below, and change the store
//! through the operations of [`Internals`]. Its locks, its tables in memory and the writers of its log and derived
//! files stay private, so the order of writes and syncs on which recovery depends is all in this crate.

mod handle;
mod repair;
mod takeover;

pub use handle::{Internals, Unopened};
pub use takeover::{Adoption, TakeOver};

/// Files, where they are, and the store's own small ones.
pub mod files {
    pub use crate::files::{File, Files, if_found, if_readable, parent};
    pub use crate::layout::{Layout, numbered};
    pub use crate::open::{FORMAT_VERSION, Format};
    pub use crate::owner::{Owner, is_marked_running};
    pub use crate::snapshot::Snapshot;
}

/// Reading the commit log, with the walker that recovery uses.
pub mod log {
    pub use crate::log::{
        BLANK_SIZE, BadPages, CHUNK, Framing, Item, Log, MIN_RECORD_SIZE, Policy, Reader, Unchecked, Walker,
        has_trace_of_crc, is_padding, is_zero, looks_torn, padding_crc,
    };
}

/// The format of consume queues.
pub mod queues {
    pub use crate::lookup::partition_point;
    pub use crate::queues::QueueRanges;
    pub use crate::queues::files::ENTRY_SIZE;
}

/// The format of the key index.
pub mod index {
    pub use crate::keys::file::{ENTRY_SIZE, HEADER_SIZE, IndexEntry, IndexFile, IndexHeader, SLOT_SIZE};
    pub use crate::keys::key_hasher;
}

/// The format of the timer index, and Apache's record of its timer wheel.
pub mod timers {
    pub use crate::timer_checkpoint::{MAX_TIMER_ROUNDING, PendingTimers, TIMER_LOG, TimerCheckpoint};
    pub use crate::timers::run::{ENTRY_SIZE, RunInfo, are_timers_intact};
}

/// Apache's tables in `config/`.
pub mod tables {
    pub use crate::export::{DELAYS_FILE, GROUPS_FILE, OFFSETS_FILE, TOPICS_FILE};
    pub use crate::import::{ImportedTables, TransactionOffsets};
}
