//! The part of a snapshot that grows with the number of topics, groups and queues: `sprocket/snapshot-tables/<number>`.
//!
//! Each line is one row in JSON, and replaces any earlier row with its key. A checkpoint appends the rows that have
//! changed. Once the file has doubled, all rows are written to a new one, so rewriting costs no more than appending did.
//!
//! The snapshot names the file, with its length and checksum. Whatever a crash leaves after that length is ignored.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sprocket_protocol::{Name, QueueOffset};
use sprocket_state::CowMap;

use super::Snapshot;
use crate::disk::IfMissing;
use crate::file_writer::{Contents, FileWriter};
use crate::files::{File, Files, if_found, if_readable};
use crate::layout::{Layout, numbered};
use crate::sequencer_state::QueueEnds;
use crate::{Error, Result};

const READ_SIZE: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct TableFile {
    pub(super) number: u64,
    contents: Contents,
}

/// What the file holds as of the last checkpoint.
pub(crate) struct SavedTables {
    pub(super) file: TableFile,
    /// The file's length when it was new.
    first_length: u64,
    snapshot: Snapshot,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Row {
    State(sprocket_state::Row),
    Queue(Name, u32, Option<Range<QueueOffset>>),
    /// Of a state that is ahead of the log.
    QueueEnds(Name, Option<BTreeMap<u32, QueueOffset>>),
}

impl SavedTables {
    /// Makes the snapshot's rows durable, and leaves those of the `last` one readable.
    pub(super) fn save(files: &Files, layout: &Layout, last: Option<&Self>, snapshot: &Snapshot) -> Result<Self> {
        if let Some(last) = last.filter(|last| last.file.contents.length <= 2 * last.first_length)
            && let Some(file) = if_found(files.open(&last.file.path(layout), IfMissing::Fail))?
            && file.size()? >= last.file.contents.length
        {
            let contents = append(&file, last.file.contents, changed_rows(snapshot, &last.snapshot))?;
            return Ok(Self { file: TableFile { contents, ..last.file }, snapshot: snapshot.clone(), ..*last });
        }
        let directory = &layout.snapshot_tables;
        let number = files.list_numbered(directory)?.last().map_or(1, |last| last + 1);
        let file = files.open(&directory.join(numbered(number)), IfMissing::Create)?;
        let written = append(&file, Contents::default(), changed_rows(snapshot, &snapshot.without_rows()));
        let contents = written
            .and_then(|contents| files.sync_directory(directory).map(|()| contents))
            // The first error is the one to report; a file that stays is removed after the next checkpoint.
            .inspect_err(|_| _ = files.remove(&file.path))?;
        Ok(Self { file: TableFile { number, contents }, first_length: contents.length, snapshot: snapshot.clone() })
    }
}

fn append(file: &File, before: Contents, mut rows: impl Iterator<Item = Row>) -> Result<Contents> {
    let mut writer = FileWriter::new(file, before);
    rows.try_for_each(|row| writer.write_line(&row))?;
    let after = writer.finish()?;
    if after != before {
        file.sync()?;
    }
    Ok(after)
}

fn changed_rows<'a>(snapshot: &'a Snapshot, earlier: &'a Snapshot) -> impl Iterator<Item = Row> {
    static NO_ENDS: QueueEnds = CowMap::new();
    let ends_of = |snapshot: &'a Snapshot| snapshot.ahead.as_ref().map_or(&NO_ENDS, |ahead| &ahead.queue_ends);
    let (queues, ends) =
        (snapshot.queues.nested_changes_since(&earlier.queues), ends_of(snapshot).changes_since(ends_of(earlier)));
    (snapshot.state.rows_changed_since(&earlier.state).map(Row::State))
        .chain(queues.map(|(topic, queue)| Row::Queue(topic.clone(), *queue.key, queue.after.cloned())))
        .chain(ends.map(|topic| Row::QueueEnds(topic.key.clone(), topic.after.cloned())))
}

fn put_row(snapshot: &mut Snapshot, row: Row) {
    match row {
        Row::State(row) => snapshot.state.put_row(row),
        Row::Queue(topic, queue, range) => {
            let topic = snapshot.state.topics.get_key_value(&topic).map_or(&topic, |(topic, _)| topic);
            snapshot.queues.set_nested(topic, queue, range);
        }
        Row::QueueEnds(topic, ends) => _ = snapshot.ahead.as_mut().map(|ahead| ahead.queue_ends.set(topic, ends)),
    }
}

impl TableFile {
    pub(crate) fn path(&self, layout: &Layout) -> PathBuf {
        layout.snapshot_tables.join(numbered(self.number))
    }

    /// Whether `read` gives the bytes that were saved. It is given a place and a length, and `None` means damage.
    pub(crate) fn check(&self, mut read: impl FnMut(u64, u64) -> Result<Option<Vec<u8>>>) -> Result<bool> {
        let mut found = Contents::default();
        while found.length < self.contents.length {
            let Some(bytes) = read(found.length, READ_SIZE.min(self.contents.length - found.length))? else {
                return Ok(false);
            };
            found.extend(&bytes);
        }
        Ok(found == self.contents)
    }

    pub(super) fn load_into(&self, snapshot: &mut Snapshot, files: &Files, layout: &Layout) -> Result<()> {
        let damaged = || Error::DamagedFile { path: self.path(layout) };
        let file = if_found(files.open(&self.path(layout), IfMissing::Fail))?.ok_or_else(damaged)?;
        let mut unparsed = Vec::new();
        let is_sound = self.check(|at, length| {
            let Some(bytes) = if_readable(file.read_vec(at, length as usize))? else { return Ok(None) };
            unparsed.extend_from_slice(&bytes);
            let whole_lines = memchr::memrchr(b'\n', &unparsed).map_or(0, |last| last + 1);
            for row in serde_json::Deserializer::from_slice(&unparsed[..whole_lines]).into_iter() {
                put_row(snapshot, row.map_err(|_| damaged())?);
            }
            unparsed.drain(..whole_lines);
            Ok(Some(bytes))
        })?;
        if is_sound { Ok(()) } else { Err(damaged()) }
    }
}
