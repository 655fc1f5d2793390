use std::path::PathBuf;

use crate::{HandBackError, Incompatibility};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] sprocket_store::Error),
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
    #[error(
        "the store cannot be taken over from Apache RocketMQ, and nothing was changed:{}", Incompatibility::list(.0)
    )]
    Incompatible(Vec<Incompatibility>),
    #[error(
        "the commit log at {} is missing or cut short; check storePathCommitLog, or restore it", .path.display()
    )]
    MissingLog { path: PathBuf },
    #[error("{} has {found} bytes, not {expected}; set mappedFileSizeConsumeQueue={found}", .path.display())]
    QueueFileSize { path: PathBuf, found: u64, expected: u64 },
    #[error(transparent)]
    HandBack(#[from] HandBackError),
}
