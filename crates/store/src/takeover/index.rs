//! Which of Apache's key index files can be kept.

use sprocket_protocol::record::{Record, flags};
use sprocket_protocol::{LogOffset, Millis};

use crate::disk::IfMissing;
use crate::keys::IndexHeader;
use crate::log::Unchecked;
use crate::{Geometry, Result, Store};

impl Store {
    /// The files to keep, and from where in the log keys may be missing from them.
    ///
    /// After an unclean stop, `synced_until` is the time up to which Apache says that full files are on the disk.
    pub(super) fn find_index(&self, synced_until: Option<Millis>) -> Result<(Vec<IndexHeader>, Option<LogOffset>)> {
        let Geometry { index_slots, index_entries, .. } = self.config.geometry;
        let expected = 40 + 4 * u64::from(index_slots) + 20 * u64::from(index_entries);
        let mut kept = Vec::<IndexHeader>::new();
        for name in self.files.list_numbered(&self.layout.index)? {
            let file = self.files.open(&self.layout.index.join(name.to_string()), IfMissing::Fail)?;
            let size = file.size()?;
            if size != expected && size != 0 {
                let path = file.path.display();
                tracing::warn!("{path} does not match maxHashSlotNum and maxIndexNum, so the key index is built again");
            }
            let header = (size == expected).then(|| file.read_array(0)).transpose()?;
            let is_sound = |header: &IndexHeader| match synced_until {
                Some(time) => header.next_entry == index_entries && header.last_stored_at <= time,
                None => (2..=index_entries).contains(&header.next_entry),
            };
            match header.map(|bytes| decode(name, bytes)).filter(is_sound) {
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
        let mut walker = self.log.walk_from(indexed_to.unwrap_or_default().max(self.log.start.get()));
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

fn decode(name: u64, header: [u8; 40]) -> IndexHeader {
    let [first_stored_at, last_stored_at, first_offset, last_offset, counts] =
        std::array::from_fn(|field| i64::from_be_bytes(header.as_chunks().0[field]));
    IndexHeader {
        name,
        first_stored_at,
        last_stored_at,
        first_offset: LogOffset(first_offset as u64),
        last_offset: LogOffset(last_offset as u64),
        used_slots: (counts >> 32) as u32,
        next_entry: counts as u32,
        max_disorder: None,
    }
}
