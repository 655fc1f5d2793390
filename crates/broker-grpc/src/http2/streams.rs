//! A connection's open streams: what each has received, what it has to send, and flow control in both directions.
//!
//! A stream is here until its reply is written or it is reset. Whatever then names it has no effect, but a reset
//! is remembered.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::task::{Context, Poll, Waker};

use bytes::BytesMut;
use foldhash::HashMap;
use sprocket_net::MAX_SMALL_FRAME;
use tokio::sync::oneshot;

use super::frames::{
    self, CONNECTION, INITIAL_WINDOW, MAX_PAYLOAD, MAX_WINDOW, Reason, Violation, flag, kind, setting,
};
use super::hpack::{NO_TABLE, RESPONSE_HEADERS};
use super::unread::UnreadBytes;

pub(super) const MAX_STREAMS: usize = 4096;
pub(super) const MAX_HEADER_BYTES: usize = 16 << 10;
/// What a stream may send before its call has asked for more, which it does once it has the memory.
pub(crate) const STREAM_WINDOW: usize = MAX_SMALL_FRAME;
/// A table that has grown past this shrinks again when it is mostly empty.
const USUAL_STREAMS: usize = 128;
const MAX_LATE_RESETS: usize = 1024;

const TOO_WIDE: Violation = Violation(Reason::FlowControl, "a window is too wide");

pub(super) struct Streams {
    open: HashMap<u32, Stream>,
    /// Those with something to write, in their turn.
    scheduled: VecDeque<u32>,
    /// The latest that the client gave up on while their whole reply was on its way.
    reset_late: BTreeSet<u32>,
    /// Frames that go out ahead of any stream's.
    pub(super) control: Vec<u8>,
    pub(super) must_resize_table: bool,
    /// What may be sent over all streams, and what each starts with.
    send_window: i64,
    initial_window: i64,
    has_initial_window_changed: bool,
    /// Of the connection's window. That never fills, or requests that wait for memory would hold up those that have it.
    used_window: u32,
    /// Set while the connection's task sleeps.
    driver: Option<Waker>,
}

#[derive(Default)]
struct Stream {
    received: BytesMut,
    /// Whether `received` has been sized for what the call waits for.
    is_awaited: bool,
    /// How much more the client may send.
    receive_window: usize,
    has_request_ended: bool,
    unsent: VecDeque<Reply>,
    /// The header block that ends it.
    trailers: Option<Cow<'static, [u8]>>,
    /// It is dropped instead if the stream is reset.
    on_written: Option<oneshot::Sender<()>>,
    has_sent_headers: bool,
    /// What may be sent beyond the initial window.
    credit: i64,
    is_scheduled: bool,
    /// The call, while it waits for data or for the stream's end.
    waker: Option<Waker>,
}

pub(super) struct Reply {
    pub(super) bytes: Vec<u8>,
    pub(super) written: usize,
    pub(super) _unread: UnreadBytes,
}

impl Streams {
    pub(super) fn new() -> Self {
        let settings = [
            (setting::MAX_CONCURRENT_STREAMS, MAX_STREAMS),
            (setting::INITIAL_WINDOW_SIZE, STREAM_WINDOW),
            (setting::MAX_HEADER_LIST_SIZE, MAX_HEADER_BYTES),
        ];
        let settings = settings.map(|(name, value)| [&name.to_be_bytes()[..], &(value as u32).to_be_bytes()].concat());
        let mut control = Vec::new();
        frames::write(&mut control, kind::SETTINGS, 0, CONNECTION, &[&settings.concat()]);
        frames::write_window_update(&mut control, CONNECTION, MAX_WINDOW - INITIAL_WINDOW);
        Self {
            open: HashMap::default(),
            scheduled: VecDeque::new(),
            reset_late: BTreeSet::new(),
            control,
            must_resize_table: false,
            send_window: INITIAL_WINDOW.into(),
            initial_window: INITIAL_WINDOW.into(),
            has_initial_window_changed: false,
            used_window: 0,
            driver: None,
        }
    }

    /// Says whether there was room for it.
    pub(super) fn open(&mut self, id: u32) -> bool {
        let has_room = self.open.len() < MAX_STREAMS;
        if has_room {
            self.open.insert(id, Stream { receive_window: STREAM_WINDOW, ..Stream::default() });
        } else {
            frames::write_reset(&mut self.control, id, Reason::RefusedStream);
        }
        has_room
    }

    pub(super) fn is_open(&self, id: u32) -> bool {
        self.open.contains_key(&id)
    }

    pub(super) fn reset(&mut self, id: u32, reason: Reason) {
        if self.is_open(id) {
            frames::write_reset(&mut self.control, id, reason);
            self.remove(id);
            self.wake_driver();
        }
    }

    pub(super) fn receive_reset(&mut self, id: u32, reason: u32) {
        let is_late = !self.is_open(id) && reason != Reason::NoError as u32;
        if is_late && self.reset_late.insert(id) && self.reset_late.len() > MAX_LATE_RESETS {
            self.reset_late.pop_first();
        }
        self.remove(id);
    }

    pub(super) fn was_reset_late(&self, id: u32) -> bool {
        self.reset_late.contains(&id)
    }

    fn remove(&mut self, id: u32) {
        self.open.remove(&id).into_iter().filter_map(|stream| stream.waker).for_each(Waker::wake);
        if self.open.capacity() > USUAL_STREAMS.max(8 * self.open.len()) {
            self.open.shrink_to(2 * self.open.len());
            self.scheduled.shrink_to_fit();
        }
        // Streams can come and go while nothing can be written.
        if self.scheduled.len() > 2 * MAX_STREAMS {
            self.scheduled.retain(|id| self.open.contains_key(id));
        }
    }

    pub(super) fn remove_all(&mut self) {
        std::mem::take(&mut self.open).into_values().filter_map(|stream| stream.waker).for_each(Waker::wake);
    }

    /// `counted` includes the frame's padding.
    pub(super) fn receive(&mut self, id: u32, data: &[u8], counted: usize, is_last: bool) -> Result<(), Violation> {
        self.used_window += counted as u32;
        if self.used_window > MAX_WINDOW / 2 {
            frames::write_window_update(&mut self.control, CONNECTION, std::mem::take(&mut self.used_window));
        }
        let Some(stream) = self.open.get_mut(&id).filter(|stream| !stream.has_request_ended) else { return Ok(()) };
        let overrun = Violation(Reason::FlowControl, "a stream has sent more than its window");
        stream.receive_window = stream.receive_window.checked_sub(counted).ok_or(overrun)?;
        if stream.trailers.is_none() {
            stream.received.extend_from_slice(data);
        }
        stream.has_request_ended = is_last;
        stream.waker.take().into_iter().for_each(Waker::wake);
        Ok(())
    }

    /// Waits until `size` bytes have arrived or no more will, and lets the client send them. `None` if it is gone.
    pub(super) fn poll_received(&mut self, context: &Context<'_>, id: u32, size: usize) -> Poll<Option<&mut BytesMut>> {
        let Some(stream) = self.open.get_mut(&id) else { return Poll::Ready(None) };
        if stream.received.len() >= size || stream.has_request_ended {
            stream.is_awaited = false;
            return Poll::Ready(Some(&mut stream.received));
        }
        let allowed = stream.received.len() + stream.receive_window;
        if allowed < size {
            let increment = size.max(STREAM_WINDOW) - allowed;
            stream.receive_window += increment;
            frames::write_window_update(&mut self.control, id, increment as u32);
        }
        if !std::mem::replace(&mut stream.is_awaited, true) {
            // The old buffer may be far larger than what has been counted.
            let earlier = std::mem::replace(&mut stream.received, BytesMut::with_capacity(size));
            stream.received.extend_from_slice(&earlier);
        }
        stream.waker = Some(context.waker().clone());
        Poll::Pending
    }

    /// Ready once the stream is gone.
    pub(super) fn poll_removed(&mut self, context: &Context<'_>, id: u32) -> Poll<()> {
        let Some(stream) = self.open.get_mut(&id) else { return Poll::Ready(()) };
        stream.waker = Some(context.waker().clone());
        Poll::Pending
    }

    /// Says whether the stream can still take it.
    pub(super) fn send(&mut self, id: u32, reply: Reply) -> bool {
        let Some(stream) = self.open.get_mut(&id).filter(|stream| stream.trailers.is_none()) else { return false };
        stream.unsent.push_back(reply);
        self.schedule(id);
        true
    }

    pub(super) fn end(&mut self, id: u32, trailers: Cow<'static, [u8]>, on_written: Option<oneshot::Sender<()>>) {
        if let Some(stream) = self.open.get_mut(&id) {
            (stream.received, stream.trailers, stream.on_written) = (BytesMut::new(), Some(trailers), on_written);
            self.schedule(id);
        }
    }

    pub(super) fn widen(&mut self, id: u32, increment: u32) -> Result<(), Violation> {
        let window = match self.open.get_mut(&id) {
            Some(stream) => &mut stream.credit,
            None if id == CONNECTION => &mut self.send_window,
            None => return Ok(()),
        };
        *window += i64::from(increment);
        if *window > MAX_WINDOW.into() {
            return Err(TOO_WIDE);
        }
        self.schedule(id);
        Ok(())
    }

    pub(super) fn set_initial_window(&mut self, size: u32) -> Result<(), Violation> {
        (self.initial_window, self.has_initial_window_changed) = (size.into(), true);
        if size > MAX_WINDOW { Err(TOO_WIDE) } else { Ok(()) }
    }

    /// Appends the frames that are due, until `out` has about `limit` bytes.
    pub(super) fn write(&mut self, out: &mut Vec<u8>, limit: usize) {
        out.extend(std::mem::take(&mut self.control));
        if std::mem::take(&mut self.has_initial_window_changed) {
            Vec::from_iter(self.open.keys().copied()).into_iter().for_each(|id| self.schedule(id));
        }
        while out.len() < limit
            && self.send_window > 0
            && let Some(id) = self.scheduled.pop_front()
        {
            self.write_turn(id, out, limit);
        }
    }

    /// Has the driver woken when there is more to write. `None` while it is running, and will look for itself.
    pub(super) fn set_driver(&mut self, waker: Option<&Waker>) {
        self.driver = waker.cloned();
    }

    fn write_turn(&mut self, id: u32, out: &mut Vec<u8>, limit: usize) {
        let Some(stream) = self.open.get_mut(&id) else { return };
        stream.is_scheduled = false;
        let mut write_headers = |out: &mut Vec<u8>, flags, blocks: [&[u8]; 2]| {
            let resize = &[NO_TABLE][..std::mem::take(&mut self.must_resize_table).into()];
            frames::write(out, kind::HEADERS, flags | flag::END_HEADERS, id, &[resize, blocks[0], blocks[1]]);
        };
        while let Some(Reply { bytes, written, .. }) = stream.unsent.front_mut() {
            if !std::mem::replace(&mut stream.has_sent_headers, true) {
                write_headers(out, 0, [RESPONSE_HEADERS, &[]]);
            }
            let window = self.initial_window + stream.credit;
            if window <= 0 {
                return;
            } else if self.send_window <= 0 || out.len() >= limit {
                return self.schedule(id);
            }
            let size = (bytes.len() - *written).min(MAX_PAYLOAD).min(window.min(self.send_window) as usize);
            out.reserve((bytes.len() - *written).min(limit + MAX_PAYLOAD - out.len()));
            frames::write(out, kind::DATA, 0, id, &[&bytes[*written..][..size]]);
            (stream.credit, self.send_window) = (stream.credit - size as i64, self.send_window - size as i64);
            *written += size;
            if *written == bytes.len() {
                stream.unsent.pop_front();
            }
        }
        if let Some(trailers) = &stream.trailers {
            write_headers(
                out,
                flag::END_STREAM,
                [if stream.has_sent_headers { &[] } else { RESPONSE_HEADERS }, trailers],
            );
            if !stream.has_request_ended {
                frames::write_reset(out, id, Reason::NoError);
            }
            stream.on_written.take().into_iter().for_each(|written| _ = written.send(()));
            self.remove(id);
        }
    }

    fn schedule(&mut self, id: u32) {
        if self.open.get_mut(&id).is_some_and(|stream| !std::mem::replace(&mut stream.is_scheduled, true)) {
            self.scheduled.push_back(id);
            self.wake_driver();
        }
    }

    fn wake_driver(&mut self) {
        self.driver.take().into_iter().for_each(Waker::wake);
    }
}
