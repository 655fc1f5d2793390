//! What a diagnosis finds. These types are also the command line's JSON.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, Serializer};
use sprocket_protocol::{LogOffset, Name, QueueOffset};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub log: Range<LogOffset>,
    pub good_records: u64,
    /// Bytes beyond the log's end that were never synced. They are not damage.
    pub torn_tail: Option<Range<LogOffset>>,
    pub holes: Vec<Hole>,
    pub faults: Vec<Fault>,
    pub lost_messages: Vec<Lost>,
    /// How many records of the state topic are known to be gone.
    pub lost_state_changes: u64,
    /// Holes from here on are newer than any copy of the state. Changes of state that lay in them are undone, and a
    /// queue's last messages can be missing without a trace.
    pub uncertain_from: Option<LogOffset>,
    pub restored_topics: Vec<Restored>,
}

impl Report {
    pub fn is_sound(&self) -> bool {
        self.holes.is_empty() && self.faults.is_empty() && self.lost_messages.is_empty()
    }
}

/// A range of one log file that should hold records, and holds no good one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hole {
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    pub range: Range<LogOffset>,
    pub cause: String,
}

/// Something wrong with a file, other than a hole in the log. Only the first in each file is named.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    /// The byte within the file.
    pub offset: u64,
    pub cause: String,
}

impl Fault {
    pub(super) fn new(path: &Path, offset: u64, cause: impl ToString) -> Self {
        Self { path: path.to_owned(), offset, cause: cause.to_string() }
    }

    pub(super) fn missing(path: &Path) -> Self {
        Self::new(path, 0, "the file is missing")
    }

    pub(super) fn wrong_size(path: &Path, size: u64, expected: u64) -> Self {
        Self::new(path, size.min(expected), format_args!("the file has {size} bytes, not {expected}"))
    }
}

/// Consecutive messages of one queue that are gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lost {
    pub topic: Name,
    pub queue: u32,
    pub offsets: Range<QueueOffset>,
}

/// A topic whose creation record is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restored {
    pub topic: Name,
    /// Whether its settings had to be made up from its messages, for want of them in `config/topics.json`.
    pub guessed: bool,
}

/// A path need not be UTF-8, and that is no reason for a repair to fail.
fn as_text<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}
