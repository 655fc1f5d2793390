//! Which of Apache's key index files can be kept.

use sprocket_protocol::record::{Record, flags};
use sprocket_protocol::{LogOffset, Millis};
use sprocket_store::Result;
use sprocket_store::disk::IfMissing;
use sprocket_store::internals::index::{IndexFile, IndexHeader};
use sprocket_store::internals::log::Unchecked;

use super::apache_store::ApacheStore;

impl ApacheStore<'_> {
    /// The files to keep, and from where in the log keys may be missing from them.
    ///
    /// After an unclean stop, `synced_until` is the time up to which Apache says that full files are on the disk.
    pub(super) fn find_index(&self, synced_until: Option<Millis>) -> Result<(Vec<IndexHeader>, Option<LogOffset>)> {
        let (geometry, index_entries) = (self.config.geometry, self.config.geometry.index_entries);
        let mut kept = Vec::<IndexHeader>::new();
        for name in self.files.list_numbered(&self.layout.index)? {
            let file = self.files.open(&self.layout.index.join(name.to_string()), IfMissing::Fail)?;
            let (size, expected) = (file.size()?, IndexFile { file: file.clone(), geometry }.full_size());
            if size != expected && size != 0 {
                let path = file.path.display();
                tracing::warn!("{path} does not match maxHashSlotNum and maxIndexNum, so the key index is built again");
            }
            let header = if size == expected { IndexHeader::read(&file, name)? } else { None };
            let is_sound = |header: &IndexHeader| match synced_until {
                Some(time) => header.next_entry == index_entries && header.last_stored_at <= time,
                None => (2..=index_entries).contains(&header.next_entry),
            };
            match header.filter(is_sound) {
                Some(header) if !self.has_keys_between(kept.last(), &header)? => kept.push(header),
                _ => break,
            }
        }
        // Even after a clean stop Apache may have given up these files, for RocksDB or for no index at all.
        let indexed_to = kept.last().map_or(LogOffset(0), |header| header.last_offset);
        Ok((kept, self.config.index_keys.then_some(indexed_to)))
    }

    /// Whether a file is missing between these two, or before the first.
    fn has_keys_between(&self, previous: Option<&IndexHeader>, next: &IndexHeader) -> Result<bool> {
        let indexed_to = previous.map(|header| header.last_offset);
        let mut walker = self.log.walk_from(indexed_to.unwrap_or_default().max(self.log.start()));
        while let (at, Ok(Record { message, .. })) = walker.next(&Unchecked)?
            && at < next.first_offset
        {
            let is_indexed = message.system_flags & flags::TRANSACTION != flags::ROLLED_BACK;
            if Some(at) > indexed_to && is_indexed && message.properties.lookup_keys().next().is_some() {
                return Ok(self.config.index_keys);
            }
        }
        Ok(false)
    }
}
