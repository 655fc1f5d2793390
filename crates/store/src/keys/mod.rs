//! The key index: from a hash of `topic#key` to log offsets, newest first.

pub(crate) mod file;
mod table;

use std::path::PathBuf;
use std::sync::Arc;

use sprocket_protocol::{JavaHash, LogOffset, Millis};

pub(crate) use file::{Chain, IndexHeader};

use self::file::IndexFile;
use self::table::Table;
use crate::disk::IfMissing;
use crate::files::{Files, if_found};
use crate::{Geometry, Result};

/// One key of one record, waiting to be indexed.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub(crate) hash: u32,
    pub(crate) offset: LogOffset,
    pub(crate) stored_at: Millis,
}

/// What hashes the keys of this topic.
#[inline]
pub(crate) fn key_hasher(topic: &str) -> impl Fn(&str) -> u32 + use<> {
    let prefix = JavaHash::of(topic).then("#");
    move |key| prefix.then(key).0.checked_abs().unwrap_or(0) as u32
}

pub(crate) struct KeyIndex {
    /// Oldest first. All are wholly on disk, and all but perhaps the last are full.
    saved: Vec<IndexHeader>,
    /// The file being filled, which follows those.
    table: Option<Table>,
    /// Keys not in the table yet. They stay here only while the disk fails.
    waiting: Vec<Key>,
    geometry: Geometry,
    directory: PathBuf,
    files: Arc<Files>,
}

impl KeyIndex {
    pub(crate) fn new(files: Arc<Files>, directory: PathBuf, geometry: Geometry) -> Self {
        Self { saved: Vec::new(), table: None, waiting: Vec::new(), geometry, directory, files }
    }

    /// Goes back to the files that a snapshot lists. `false` if they are not all there.
    pub(crate) fn restore(&mut self, headers: &[IndexHeader], was_clean: bool) -> Result<bool> {
        (self.saved, self.table, self.waiting) = (headers.to_vec(), None, Vec::new());
        self.remove_all_but(headers)?;
        for header in headers {
            match if_found(self.open(header, IfMissing::Fail))? {
                Some(file) if file.has_full_size()? => {}
                _ => return Ok(false),
            }
        }
        match headers.last() {
            Some(header) if !was_clean => self.open(header, IfMissing::Fail)?.roll_back(header),
            _ => Ok(true),
        }
    }

    pub(crate) fn headers(&self) -> Vec<IndexHeader> {
        self.saved.iter().chain(self.table.as_ref().map(|table| &table.header)).copied().collect()
    }

    pub(crate) fn enqueue(&mut self, keys: Vec<Key>) {
        if self.waiting.is_empty() { self.waiting = keys } else { self.waiting.extend(keys) }
    }

    /// Indexes the waiting keys, and writes their entries.
    pub(crate) fn absorb(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let mut rest = waiting.as_slice();
        while let Some(first) = rest.first() {
            if let Err(error) = self.table_for(first).and_then(|table| table.insert_from(&mut rest)) {
                self.waiting = rest.to_vec();
                return Err(error);
            }
        }
        // After a write that failed, entries may be left though no key is.
        self.table.as_mut().map_or(Ok(()), Table::write_entries)
    }

    /// Makes all that is absorbed durable.
    pub(crate) fn save(&mut self) -> Result<()> {
        self.table.as_mut().map_or(Ok(()), Table::save)
    }

    /// The offsets of matching keys that are still in memory, newest first, and where to look on in the files.
    pub(crate) fn search(&mut self, hash: u32, since: Millis) -> Result<(Vec<LogOffset>, Vec<Chain>)> {
        let mut offsets: Vec<_> =
            self.waiting.iter().rev().filter(|key| key.hash == hash).map(|key| key.offset).collect();
        let mut chains = Vec::from_iter(self.table.as_mut().map(|table| table.search(hash, &mut offsets)).transpose()?);
        for header in self.saved.iter().rev().filter(|header| header.last_stored_at >= since) {
            chains.push(self.open(header, IfMissing::Fail)?.chain(header, hash)?);
        }
        Ok((offsets, chains))
    }

    /// Forgets the files that point only before `log_start`. Like Apache, it always keeps the last.
    pub(crate) fn forget_before(&mut self, log_start: LogOffset) {
        let candidates = self.saved.len().saturating_sub(usize::from(self.table.is_none()));
        let expired = self.saved[..candidates].iter().take_while(|header| header.last_offset < log_start).count();
        self.saved.drain(..expired);
    }

    pub(crate) fn remove_all_but(&self, kept: &[IndexHeader]) -> Result<()> {
        let mut names = self.files.list_numbered(&self.directory)?;
        names.retain(|name| kept.iter().all(|header| header.name != *name));
        names.iter().try_for_each(|name| self.files.remove(&self.directory.join(name.to_string())))?;
        // Even with nothing to remove, as a killed process may have removed something.
        self.files.sync_directory(&self.directory)
    }

    /// The table that `key` goes into: the present one, the last file taken up again, or a new file.
    fn table_for(&mut self, key: &Key) -> Result<&mut Table> {
        let has_room = |header: &IndexHeader| header.next_entry < self.geometry.index_entries;
        if let Some(full) = self.table.as_mut().filter(|table| !has_room(&table.header)) {
            full.save()?;
            self.saved.push(full.header);
            self.table = None;
        }
        if self.table.is_none() {
            self.table = Some(match self.saved.last().copied() {
                Some(last) if has_room(&last) => {
                    let table = Table::reopen(self.open(&last, IfMissing::Fail)?, last);
                    self.saved.pop();
                    table
                }
                last => {
                    let header = IndexHeader::new(key, last.as_ref());
                    let table = Table::create(self.open(&header, IfMissing::Create)?, header)?;
                    self.files.sync_directory(&self.directory)?;
                    table
                }
            });
        }
        Ok(self.table.as_mut().expect("it was just set"))
    }

    fn open(&self, header: &IndexHeader, if_missing: IfMissing) -> Result<IndexFile> {
        let file = self.files.open_cached(&self.directory.join(header.name.to_string()), if_missing)?;
        Ok(IndexFile { file, geometry: self.geometry })
    }
}
