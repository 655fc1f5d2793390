//! Large records go from the page cache into the socket without being copied.

use std::sync::Arc;

use sprocket_protocol::record::Record;
use sprocket_remoting::ZeroCopy;
use sprocket_store::Store;

/// Below this, a system call for each record costs more than the copy that it saves: see `bench/copies.rs`.
const MIN_SENDFILE_SIZE: usize = 32 << 10;

/// None for older records, which have been copied out already.
pub(crate) fn zero_copy(store: &Arc<Store>, record: &[u8]) -> Option<ZeroCopy> {
    if record.len() < MIN_SENDFILE_SIZE {
        return None;
    }
    let record = Record::parse(record).ok().filter(|record| record.placement.log_offset >= store.recent_from())?;
    let (store, start, size) = (Arc::downgrade(store), record.placement.log_offset, record.bytes.len());
    // The file is looked up for each call, so that a consumer that does not read holds no descriptor.
    Some(Box::new(move |socket, left| {
        let slice = store.upgrade().and_then(|store| store.log_slice(start + (size - left) as u64, left).ok());
        slice.map_or(Ok(None), |slice| slice.send(socket, 0))
    }))
}
