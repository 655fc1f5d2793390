//! Consume queues on disk: `consumequeue/<topic>/<queue>/<first byte>`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sprocket_protocol::record::RECORD_OVERHEAD;
use sprocket_protocol::{LogOffset, Name, QueueOffset};

use super::{Entry, QueueId, QueueRanges, Unflushed};
use crate::disk::IfMissing;
use crate::files::{File, Files, if_found, parent};
use crate::layout::numbered;
use crate::rederive::Damage;
use crate::{Error, ReadTier, Result};

pub const ENTRY_SIZE: usize = 20;
/// A sync of the volume also flushes other programs' files, so it is kept for when it saves hundreds of syncs.
const MAX_SINGLE_SYNCS: usize = 256;

/// Files and directories that have changed since the last checkpoint.
#[derive(Default)]
pub(crate) struct Unsynced {
    files: Paths,
    directories: Paths,
}

/// Kept as bytes, which compare many times faster than a path's components.
#[derive(Default)]
struct Paths(BTreeSet<OsString>);

impl Paths {
    fn insert(&mut self, path: PathBuf) {
        self.0.insert(path.into());
    }

    fn iter(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.0.iter().map(Path::new)
    }
}

pub(crate) struct QueueFiles {
    files: Arc<Files>,
    root: PathBuf,
    entries_per_file: u64,
    pub(crate) damage: Damage,
}

impl QueueFiles {
    pub(crate) fn new(files: Arc<Files>, root: PathBuf, entries_per_file: u64) -> Self {
        Self { files, root, entries_per_file, damage: Damage::default() }
    }

    /// Appends the entries of `range` to `out`. `false` if that is beyond `max_tier`.
    ///
    /// Those of a file that is missing, cut short or unreadable are empty, and so count as damaged.
    pub(crate) fn read(
        &self,
        topic: &str,
        queue: u32,
        range: Range<QueueOffset>,
        max_tier: ReadTier,
        out: &mut Vec<Entry>,
    ) -> Result<bool> {
        let directory = self.directory(topic, queue);
        for span in self.spans(range) {
            let (path, position) = self.locate(&directory, span.start);
            let mut bytes = vec![0; (span.end - span.start) as usize * ENTRY_SIZE];
            match max_tier {
                ReadTier::Disk => {
                    match self.files.open_cached(&path, IfMissing::Fail).and_then(|it| it.read_at(&mut bytes, position))
                    {
                        Err(error) if error.is_gone() => bytes.fill(0),
                        read => read?,
                    }
                }
                ReadTier::End | ReadTier::Memory => match self.files.if_cached(&path) {
                    Some(file) if file.read_if_cached(&mut bytes, position)? => {}
                    _ => return Ok(false),
                },
            }
            out.extend(bytes.as_chunks().0.iter().map(Entry::decode));
        }
        Ok(true)
    }

    /// `false` if the entries before these are gone with their file.
    pub(crate) fn write(&self, unflushed: &Unflushed, unsynced: &mut Unsynced) -> Result<bool> {
        let directory = self.directory(&unflushed.id.topic, unflushed.id.queue);
        let (mut entries, mut is_whole) = (unflushed.entries.iter(), true);
        for span in self.spans(unflushed.from..unflushed.from + unflushed.entries.len() as u64) {
            let (path, position) = self.locate(&directory, span.start);
            let file = if position == 0 || span.start <= unflushed.start {
                self.create(&path, position, unsynced)?
            } else if let Some(file) = if_found(self.files.open_cached(&path, IfMissing::Fail))? {
                file
            } else {
                is_whole = false;
                self.create(&path, 0, unsynced)?
            };
            let bytes: Vec<_> = entries.by_ref().take((span.end - span.start) as usize).map(Entry::encode).collect();
            file.write_at(bytes.as_flattened(), position)?;
            unsynced.files.insert(path);
        }
        Ok(is_whole)
    }

    /// Writes the entries of one file that have not expired.
    pub(crate) fn write_again(
        &self,
        id: &QueueId,
        from: QueueOffset,
        entries: &[Entry],
        unsynced: &mut Unsynced,
    ) -> Result<()> {
        let (path, position) = self.locate(&self.directory(&id.topic, id.queue), from);
        // A file that was removed may still be open.
        self.files.forget(&path);
        if let Some(file) = if_found(self.files.open_cached(&path, IfMissing::Fail))? {
            file.make_writable(position..position + (entries.len() * ENTRY_SIZE) as u64)?;
        }
        self.write(&Unflushed { id: id.clone(), start: from, from, entries: entries.to_vec() }, unsynced).map(drop)
    }

    #[track_caller]
    pub(crate) fn sync(&self, unsynced: &mut Unsynced) -> Result<()> {
        let is_many = unsynced.files.iter().len() + unsynced.directories.iter().len() > MAX_SINGLE_SYNCS;
        if !(is_many && self.files.sync_volume(&self.root)?) {
            for path in unsynced.files.iter() {
                if let Some(file) = if_found(self.files.open_cached(path, IfMissing::Fail))? {
                    file.sync()?;
                }
            }
            for directory in unsynced.directories.iter() {
                if_found(self.files.sync_directory(directory))?;
            }
        }
        *unsynced = Unsynced::default();
        Ok(())
    }

    pub(crate) fn remove_topic(&self, topic: &str, unsynced: &mut Unsynced) -> Result<()> {
        self.remove(&self.root.join(topic), unsynced)
    }

    /// Removes the files that hold only expired entries. The last always stays: Apache takes the queue's end from it.
    pub(crate) fn remove_expired(&self, ranges: &QueueRanges, unsynced: &mut Unsynced) -> Result<()> {
        for (topic, queues) in ranges {
            for (queue, range) in queues.iter().filter(|(_, range)| range.start.0 >= self.entries_per_file) {
                let directory = self.directory(topic, *queue);
                let first_kept = self.file_number(QueueOffset(range.start.0.min(range.end.0 - 1)));
                for number in self.files.list_numbered(&directory)?.into_iter().take_while(|n| *n < first_kept) {
                    self.remove(&directory.join(numbered(number)), unsynced)?;
                }
            }
        }
        Ok(())
    }

    /// Removes every queue and entry that `ranges` does not cover.
    ///
    /// What a killed process removed is gone from sight, but not for good, so every directory counts as unsynced.
    pub(crate) fn cut_back_to(&self, ranges: &QueueRanges, unsynced: &mut Unsynced) -> Result<()> {
        unsynced.directories.insert(self.root.clone());
        for topic in self.files.list(&self.root)? {
            let Some(queues) = ranges.get(topic.as_str()) else {
                self.remove_topic(&topic, unsynced)?;
                continue;
            };
            unsynced.directories.insert(self.root.join(&topic));
            for queue in self.files.list_numbered(&self.root.join(&topic))?.into_iter().map(|id| id as u32) {
                match queues.get(&queue) {
                    Some(range) => self.cut_queue(&self.directory(&topic, queue), range.end, unsynced)?,
                    None => self.remove(&self.directory(&topic, queue), unsynced)?,
                }
            }
        }
        Ok(())
    }

    /// The topics whose files do not hold what a snapshot taken at `log_end` says that they do.
    pub(crate) fn incomplete_topics(&self, ranges: &QueueRanges, log_end: LogOffset) -> Result<BTreeSet<Name>> {
        let mut incomplete = BTreeSet::new();
        for (topic, queues) in ranges {
            for (queue, range) in queues {
                if !self.is_complete(&self.directory(topic, *queue), range, log_end)? {
                    incomplete.insert(topic.clone());
                }
            }
        }
        Ok(incomplete)
    }

    pub(crate) fn damaged(&self, topic: &str, queue: u32, offset: QueueOffset) -> Error {
        Error::DamagedFile { path: self.path_of(topic, queue, offset) }
    }

    pub(crate) fn path_of(&self, topic: &str, queue: u32, offset: QueueOffset) -> PathBuf {
        self.locate(&self.directory(topic, queue), offset).0
    }

    /// The offsets of the file that holds this one.
    pub(crate) fn span_of(&self, offset: QueueOffset) -> Range<QueueOffset> {
        let start = QueueOffset(offset.0 - offset.0 % self.entries_per_file);
        start..start + self.entries_per_file
    }

    fn is_complete(&self, directory: &Path, range: &Range<QueueOffset>, log_end: LogOffset) -> Result<bool> {
        let Some(last) = range.end.0.checked_sub(1).map(QueueOffset) else { return Ok(true) };
        for span in self.spans(range.start.min(last)..range.end) {
            let (path, position) = self.locate(directory, QueueOffset(span.end.0 - 1));
            let Some(file) = if_found(self.files.open(&path, IfMissing::Fail))? else { return Ok(false) };
            if file.size()? != self.file_size() {
                return Ok(false);
            }
            let entry = Entry::decode(&file.read_array(position)?);
            if (entry.size as usize) < RECORD_OVERHEAD || entry.offset >= log_end {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn cut_queue(&self, directory: &Path, end: QueueOffset, unsynced: &mut Unsynced) -> Result<()> {
        let end_byte = end.0 * ENTRY_SIZE as u64;
        unsynced.directories.insert(directory.to_owned());
        for number in self.files.list_numbered(directory)? {
            let path = directory.join(numbered(number));
            if number >= end_byte {
                self.remove(&path, unsynced)?;
            } else if end_byte - number < self.file_size() {
                self.files.open(&path, IfMissing::Fail)?.zero_from(end_byte - number)?;
                unsynced.files.insert(path);
            }
        }
        Ok(())
    }

    /// Opens a file that may be new. If it is, the slots before `position` get fillers, as in Apache.
    fn create(&self, path: &Path, position: u64, unsynced: &mut Unsynced) -> Result<File> {
        let queue_directory = parent(path);
        for directory in [&self.root, parent(queue_directory), queue_directory] {
            if self.files.create_directory(directory)? {
                unsynced.directories.insert(parent(directory).to_owned());
            }
        }
        unsynced.directories.insert(queue_directory.to_owned());
        let file = self.files.open_cached(path, IfMissing::Create)?;
        if file.size()? != self.file_size() {
            file.write_at(&Entry::filler(LogOffset(0)).encode().repeat(position as usize / ENTRY_SIZE), 0)?;
            file.set_size(self.file_size())?;
        }
        Ok(file)
    }

    fn remove(&self, path: &Path, unsynced: &mut Unsynced) -> Result<()> {
        unsynced.directories.insert(parent(path).to_owned());
        self.files.remove(path)
    }

    /// `range`, split where one file ends and the next begins.
    fn spans(&self, range: Range<QueueOffset>) -> impl Iterator<Item = Range<QueueOffset>> {
        let span_from =
            move |start: QueueOffset| (start < range.end).then(|| start..self.span_of(start).end.min(range.end));
        std::iter::successors(span_from(range.start), move |span| span_from(span.end))
    }

    fn locate(&self, directory: &Path, offset: QueueOffset) -> (PathBuf, u64) {
        (directory.join(numbered(self.file_number(offset))), offset.0 % self.entries_per_file * ENTRY_SIZE as u64)
    }

    fn file_number(&self, offset: QueueOffset) -> u64 {
        offset.0 / self.entries_per_file * self.file_size()
    }

    pub(crate) fn file_size(&self) -> u64 {
        self.entries_per_file * ENTRY_SIZE as u64
    }

    fn directory(&self, topic: &str, queue: u32) -> PathBuf {
        self.root.join(topic).join(queue.to_string())
    }
}
