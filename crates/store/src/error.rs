use std::io;
use std::path::PathBuf;

use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::FeatureLevel;
use sprocket_protocol::names::NameError;
use sprocket_protocol::record::MAX_PROPERTIES_SIZE;
use sprocket_state::UnknownChange;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", .path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "user id {user} may not write to {}; give that user the directory (chown -R {user}), \
         or point storePathRootDir elsewhere", .path.display()
    )]
    NotWritable { path: PathBuf, user: u32 },
    #[error("another broker has locked {}; stop it, or point storePathRootDir elsewhere", .root.display())]
    Locked { root: PathBuf },
    /// A take-over was refused before it changed anything.
    #[error(transparent)]
    TakeOver(Box<dyn std::error::Error + Send + Sync>),
    #[error(
        "neither {} nor its .bak can be read; restore one of them, or move both away to start without that table",
        .path.display()
    )]
    UnreadableTable { path: PathBuf },
    #[error("{} has store format {found}, which a newer Sprocket wrote; use that version", .root.display())]
    NewerFormat { root: PathBuf, found: u32 },
    #[error(
        "{} holds log files of {found} bytes, not {expected}; set mappedFileSizeCommitLog={found}", .path.display()
    )]
    LogFileSize { path: PathBuf, found: u64, expected: u64 },
    #[error(
        "the commit log is damaged at offset {offset}, in {}: {cause}; \
         stop the broker and run `sprocket store repair` on the store directory", .path.display()
    )]
    DamagedLog { path: PathBuf, offset: LogOffset, cause: String },
    #[error(
        "the commit log is damaged at offset {offset}, in {}, and is being repaired from another replica; \
         try again, and if this lasts, run `sprocket doctor`", .path.display()
    )]
    AwaitingRepair { path: PathBuf, offset: LogOffset },
    #[error("the record at log offset {0} is lost: it was damaged, and no replica had it whole")]
    LostRecord(LogOffset),
    #[error(
        "{} is damaged; stop the broker and run `sprocket store repair` on the store directory", .path.display()
    )]
    DamagedFile { path: PathBuf },
    #[error("{} is damaged, so timers wait while their index is derived again from the log", .path.display())]
    DamagedTimers { path: PathBuf },
    #[error(transparent)]
    UnknownChange(#[from] UnknownChange),
    #[error("{} cannot go back to the earlier release, and nothing was changed: {cause}", .root.display())]
    Downgrade { root: PathBuf, cause: String },
    #[error(
        "this needs feature level {needed}, and the replica set is at level {level}; \
         `sprocket cluster status` says what keeps the level from rising"
    )]
    FeatureLevel { needed: FeatureLevel, level: FeatureLevel },
    #[error("no record of the log starts or ends at offset {0}, so it cannot be cut there")]
    NotABoundary(LogOffset),

    #[error("the store has stopped taking writes ({0}); fix the disk and restart the broker")]
    Halted(String),
    #[error("the broker is stopping")]
    Closed,
    #[error("this broker is not the master of its replica set; send to the one that the name servers give id 0")]
    NotMaster,
    #[error("the record that it sent for offset {offset} is bad: {cause}")]
    BadCopy { offset: LogOffset, cause: String },
    #[error("the master gives out a queue offset again at offset {0}, because the message that had it is lost")]
    QueueOffsetReused(LogOffset),
    #[error(
        "{} is a slave's store that has not finished copying its master's log; \
         let it finish as a slave, or start on an empty directory", .root.display()
    )]
    UnfinishedCopy { root: PathBuf },
    #[error("the disk is nearly full; free some space or lower fileReservedTime, and sends resume by themselves")]
    NoSpace,
    #[error(
        "the volume has free bytes but hardly any inodes, so no file can be made (see `df -i`); \
         delete unused topics or other programs' files, and sends resume by themselves"
    )]
    NoInodes,
    #[error("queues and the key index cannot be written as fast as messages come; look at their disk")]
    Backlogged,
    #[error("a damaged file of the key index is being derived again from the log; ask again later")]
    IndexUnavailable,
    #[error("topic {0:?} does not exist")]
    NoTopic(String),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("the properties take {0} bytes, with what the broker adds; the limit is {MAX_PROPERTIES_SIZE}")]
    PropertiesTooLong(usize),
    #[error("{size} bytes do not fit a log file of {limit}; send less at once, or raise mappedFileSizeCommitLog")]
    TooLarge { size: u64, limit: u64 },
    #[error("{0} transactions are undecided already; commit or roll back some of them first")]
    TooManyHalves(usize),
}

impl Error {
    pub(crate) fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { cause, .. } => Some(cause.kind()),
            _ => None,
        }
    }

    /// Whether the bytes that a read wanted are gone: with their file, its end, or their sector.
    pub(crate) fn is_gone(&self) -> bool {
        self.is_not_found() || self.io_kind() == Some(io::ErrorKind::UnexpectedEof) || self.is_unreadable()
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.io_kind() == Some(io::ErrorKind::NotFound)
    }

    pub fn is_not_a_directory(&self) -> bool {
        self.io_kind() == Some(io::ErrorKind::NotADirectory)
    }

    /// Whether the device could not read a sector.
    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(self, Self::Io { action: "read", cause, .. } if cause.raw_os_error() == Some(libc::EIO))
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self.io_kind(), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }
}
