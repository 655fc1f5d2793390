//! Writing a damaged index file again, in place. Until that is finished it fails its checksums, so a crash is harmless.

use std::collections::VecDeque;

use super::table::Table;
use super::{IndexHeader, Key, KeyIndex, Saved};
use crate::checkpoint::Derived;
use crate::disk::IfMissing;
use crate::files::Files;
use crate::{Error, Result};

pub(crate) struct Rewrite<'a> {
    table: Table,
    files: &'a Files,
}

impl KeyIndex {
    /// The name of the file that this error is about, if it is one of the index.
    pub(crate) fn damaged_file(&self, error: &Error) -> Option<u64> {
        match error {
            Error::DamagedFile { path } => path.strip_prefix(&self.directory).ok()?.to_str()?.parse().ok(),
            _ => None,
        }
    }

    /// Sends new keys to another file. `None` if this one has expired.
    pub(crate) fn close(&self, name: u64, _: &Derived) -> Result<Option<IndexHeader>> {
        if self.contents.read().table.as_ref().is_some_and(|table| table.header.name == name) {
            self.put_table_away(true)?;
        }
        Ok(self.contents.write().saved.iter_mut().find(|file| file.header.name == name).map(|file| {
            // One without checksums could not be told from a whole one while it is half written.
            (file.is_closed, file.slot_sum) = (true, file.slot_sum.or(Some(u32::MAX)));
            file.header
        }))
    }

    /// How many keys of the file's first record are in the files before it.
    pub(crate) fn count_before(&self, header: &IndexHeader) -> Result<usize> {
        let shares_record =
            |file: &Saved| file.header.name < header.name && file.header.last_offset == header.first_offset;
        let (earlier, mut count) = (Vec::from_iter(self.contents.read().files().filter(shares_record)), 0);
        for saved in earlier {
            let (file, mut number) = (self.open(&saved)?, saved.header.next_entry - 1);
            while file.entry(number)?.is_some_and(|entry| entry.offset == header.first_offset) {
                (count, number) = (count + 1, number - 1);
            }
        }
        Ok(count)
    }

    pub(crate) fn begin_again(&self, header: &IndexHeader) -> Result<Rewrite<'_>> {
        self.files.remove(&self.sums_directory.join(header.name.to_string()))?;
        self.files.forget(&self.path(header.name));
        self.open_index(header.name, IfMissing::Create)?.file.set_size(0)?;
        let table = self.create(IndexHeader {
            used_slots: 0,
            next_entry: 1,
            last_stored_at: header.first_stored_at,
            max_disorder: Some(0),
            ..*header
        })?;
        Ok(Rewrite { table, files: &self.files })
    }

    pub(crate) fn replace(&self, rewritten: Saved, _: &Derived) {
        let saved = &mut self.contents.write().saved;
        saved.iter_mut().filter(|file| file.header.name == rewritten.header.name).for_each(|file| *file = rewritten);
    }
}

impl Rewrite<'_> {
    /// Keys that the file has no room for are those of its last record that went into the next.
    pub(crate) fn fill_from(&mut self, keys: &mut VecDeque<Key>) -> Result<()> {
        while !keys.is_empty() && self.table.room() > 0 {
            self.table.insert_from(keys)?;
            self.table.write_entries()?;
            self.table.note_entries_written();
        }
        keys.clear();
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Saved> {
        let page_sums = self.table.save(self.files)?;
        self.table.note_saved(page_sums);
        Ok(self.table.as_saved())
    }
}
