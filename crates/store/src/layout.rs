//! Where each file is. Apache ignores names that it does not know, and ours all start with `sprocket`.

use std::path::PathBuf;

use crate::StoreConfig;

pub struct Layout {
    pub root: PathBuf,
    pub log: PathBuf,
    pub queues: PathBuf,
    pub index: PathBuf,
    pub exports: PathBuf,
    pub apache_checkpoint: PathBuf,
    /// Exists while a broker runs, and after it has stopped uncleanly.
    pub abort: PathBuf,
    /// The same for Sprocket alone, since an Apache that fails to start removes `abort`. One sync covers both.
    pub(crate) running: PathBuf,
    pub lock: PathBuf,

    pub own: PathBuf,
    pub format: PathBuf,
    pub snapshot: PathBuf,
    pub snapshot_tables: PathBuf,
    pub synced_mark: PathBuf,
    pub(crate) closed: PathBuf,
    pub(crate) index_sums: PathBuf,
    pub timers: PathBuf,
    /// Holds runs while the timer index is derived again.
    pub(crate) timers_draft: PathBuf,
    pub(crate) scrub: PathBuf,
    pub(crate) reserve: PathBuf,
    pub set_aside: PathBuf,
    pub takeover_plan: PathBuf,
    /// Exists while the log is thrown away, to be copied anew.
    pub(crate) starting_over: PathBuf,
    /// Exists once a repair has made the log differ from its replicas'.
    pub(crate) repaired: PathBuf,
}

impl Layout {
    pub fn new(config: &StoreConfig) -> Self {
        let (root, own) = (config.root.clone(), config.root.join("sprocket"));
        Self {
            log: config.log_directory.clone().unwrap_or_else(|| root.join("commitlog")),
            queues: root.join("consumequeue"),
            index: root.join("index"),
            exports: root.join("config"),
            apache_checkpoint: root.join("checkpoint"),
            abort: root.join("abort"),
            running: root.join("sprocket.running"),
            lock: root.join("lock"),
            format: own.join("format"),
            snapshot: own.join("snapshot"),
            snapshot_tables: own.join("snapshot-tables"),
            synced_mark: own.join("synced"),
            closed: own.join("closed"),
            index_sums: own.join("index-sums"),
            timers: own.join("timers"),
            timers_draft: own.join("timers-draft"),
            scrub: own.join("scrub"),
            reserve: own.join("reserve"),
            set_aside: own.join("set-aside"),
            takeover_plan: own.join("takeover"),
            starting_over: own.join("starting-over"),
            repaired: own.join("repaired"),
            root,
            own,
        }
    }
}

/// Log and queue files are named after their first byte.
pub fn numbered(number: u64) -> String {
    format!("{number:020}")
}
