//! What a connection's calls share, and the memory that they hold.
//!
//! Open calls have a limit for one connection and one for all. Once the second is reached, only
//! connections that hold little get more.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use sprocket_net::{ConnectionSlot, FramePools, LargeFrame, Unsent};
use sprocket_sync::Mutex;
use tokio::sync::Semaphore;

use super::streams::Streams;
use super::unread::Unread;
use crate::failure::Result;
use crate::proto::Code;

/// About what an open call takes beside its request.
pub(crate) const CALL_SIZE: usize = 4 << 10;
const MAX_OPEN_BYTES: usize = 128 << 20;
const MAX_OPEN_BYTES_IN_ALL: usize = 256 << 20;
const MIN_SHARE: usize = 16 * CALL_SIZE;
/// How many of one connection's large requests may have or await their memory, so that others' get their turn.
const MAX_LARGE_REQUESTS: usize = 16;

/// Over all connections.
#[derive(Default)]
pub(crate) struct Load {
    connections: AtomicUsize,
    open_bytes: AtomicUsize,
}

pub(crate) struct Connection {
    pub(crate) ends: sprocket_broker::Connection,
    /// Its address, if that counts for the accounts' address lists.
    pub(crate) trustworthy_ip: Option<IpAddr>,
    pub(crate) thread: usize,
    /// Why none of its calls is served.
    pub(crate) refusal: Option<String>,
    pub(crate) unread: Arc<Unread>,
    pub(super) streams: Mutex<Streams>,
    pub(super) large_requests: Semaphore,
    frame_pools: FramePools,
    /// `None` once it has closed.
    slot: Mutex<Option<ConnectionSlot>>,
    /// Why it is to be closed.
    pub(super) fault: OnceLock<&'static str>,
    /// Since that was last checked.
    pub(super) is_active: AtomicBool,
    load: Arc<Load>,
    open_bytes: AtomicUsize,
}

/// Counts against the limits on open calls until it is dropped.
pub(crate) struct OpenBytes<'a> {
    connection: &'a Connection,
    bytes: usize,
}

impl Connection {
    pub(super) fn new(
        ends: sprocket_broker::Connection,
        trustworthy_ip: Option<IpAddr>,
        thread: usize,
        refusal: Option<String>,
        (slot, unsent, frame_pools): (ConnectionSlot, Arc<Unsent>, FramePools),
        load: Arc<Load>,
    ) -> Self {
        load.connections.fetch_add(1, Relaxed);
        Self {
            ends,
            trustworthy_ip,
            thread,
            refusal,
            unread: Arc::new(Unread::new(unsent)),
            streams: Mutex::new(Streams::new()),
            large_requests: Semaphore::new(MAX_LARGE_REQUESTS),
            frame_pools,
            slot: Mutex::new(Some(slot)),
            fault: OnceLock::new(),
            is_active: false.into(),
            load,
            open_bytes: 0.into(),
        }
    }

    /// Call it when a call has been authorized.
    pub(crate) fn establish(&self) {
        self.slot.lock().iter_mut().for_each(ConnectionSlot::establish);
    }

    /// Keeps it from counting as idle.
    pub(crate) fn note_activity(&self) {
        self.is_active.store(true, Relaxed);
    }

    pub(super) fn close(&self) {
        let Some(slot) = self.slot.lock().take() else { return };
        self.streams.lock().remove_all();
        self.load.connections.fetch_sub(1, Relaxed);
        self.fault
            .get()
            .inspect(|why| slot.warn(format_args!("closing the connection with {}: {why}", self.ends.address)));
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.slot.lock().is_none()
    }

    /// Joins the queue for the memory of a large request. `None` once the connection has closed.
    pub(super) fn enqueue_large(&self, size: usize) -> Option<LargeFrame> {
        Some(self.frame_pools.of(self.slot.lock().as_ref()?).enqueue(size))
    }

    pub(crate) fn hold(&self, bytes: usize) -> Result<OpenBytes<'_>> {
        let (own, all) = (self.open_bytes.fetch_add(bytes, Relaxed), self.load.open_bytes.fetch_add(bytes, Relaxed));
        let share = || (MAX_OPEN_BYTES_IN_ALL / self.load.connections.load(Relaxed).max(1) / 2).max(MIN_SHARE);
        let held = OpenBytes { connection: self, bytes };
        match own < MAX_OPEN_BYTES && (all < MAX_OPEN_BYTES_IN_ALL || own < share()) {
            true => Ok(held),
            false => {
                Err(Code::TOO_MANY_REQUESTS.because("too much is in flight on this connection; send less at once"))
            }
        }
    }
}

impl Drop for OpenBytes<'_> {
    fn drop(&mut self) {
        self.connection.open_bytes.fetch_sub(self.bytes, Relaxed);
        self.connection.load.open_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
