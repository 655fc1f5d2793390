//! HTTP/2's frames, from RFC 9113.

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub(super) const HEADER_SIZE: usize = 9;
/// The protocol's default, which is kept in both directions.
pub(super) const MAX_PAYLOAD: usize = 16 << 10;
pub(super) const INITIAL_WINDOW: u32 = 65_535;
pub(super) const MAX_WINDOW: u32 = i32::MAX as u32;
/// In place of a stream's id.
pub(super) const CONNECTION: u32 = 0;

pub(super) mod kind {
    pub(crate) const DATA: u8 = 0;
    pub(crate) const HEADERS: u8 = 1;
    pub(crate) const RST_STREAM: u8 = 3;
    pub(crate) const SETTINGS: u8 = 4;
    pub(crate) const PING: u8 = 6;
    pub(crate) const GOAWAY: u8 = 7;
    pub(crate) const WINDOW_UPDATE: u8 = 8;
    pub(crate) const CONTINUATION: u8 = 9;
}

pub(super) mod flag {
    pub(crate) const END_STREAM: u8 = 1;
    pub(crate) const ACK: u8 = 1;
    pub(crate) const END_HEADERS: u8 = 4;
    pub(crate) const PADDED: u8 = 8;
    pub(crate) const PRIORITY: u8 = 0x20;
}

pub(super) mod setting {
    pub(crate) const HEADER_TABLE_SIZE: u16 = 1;
    pub(crate) const MAX_CONCURRENT_STREAMS: u16 = 3;
    pub(crate) const INITIAL_WINDOW_SIZE: u16 = 4;
    pub(crate) const MAX_HEADER_LIST_SIZE: u16 = 6;
}

/// Why a stream or a connection is ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reason {
    NoError = 0,
    Protocol = 1,
    FlowControl = 3,
    FrameSize = 6,
    RefusedStream = 7,
    Cancel = 8,
    Compression = 9,
}

/// It ends the connection, and the client is told why.
#[derive(Debug)]
pub(super) struct Violation(pub(super) Reason, pub(super) &'static str);

#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub(super) kind: u8,
    pub(super) flags: u8,
    pub(super) stream: u32,
    pub(super) payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The size of the frame that these bytes begin, as far as they tell.
    pub(super) fn size(bytes: &[u8]) -> Result<usize, Violation> {
        match bytes.first_chunk().map_or(0, |&[high, middle, low]| u32::from_be_bytes([0, high, middle, low]) as usize)
        {
            length @ ..=MAX_PAYLOAD => Ok(HEADER_SIZE + length),
            _ => Err(Violation(Reason::FrameSize, "a frame is over 16 KiB")),
        }
    }

    /// From exactly its bytes.
    pub(super) fn parse(bytes: &'a [u8]) -> Self {
        let (header, payload) = bytes.split_at(HEADER_SIZE);
        let stream = u32::from_be_bytes([header[5], header[6], header[7], header[8]]) & MAX_WINDOW;
        Self { kind: header[3], flags: header[4], stream, payload }
    }

    pub(super) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Of DATA or HEADERS: the payload without padding and priority.
    pub(super) fn content(&self) -> Result<&'a [u8], Violation> {
        let padding = self.payload.first().filter(|_| self.has(flag::PADDED)).map_or(0, |length| usize::from(*length));
        let priority = if self.kind == kind::HEADERS && self.has(flag::PRIORITY) { 5 } else { 0 };
        let (start, end) = (usize::from(self.has(flag::PADDED)) + priority, self.payload.len().checked_sub(padding));
        end.and_then(|end| self.payload.get(start..end)).ok_or(Violation(Reason::Protocol, "a frame is too short"))
    }

    /// The payload of a frame that has a fixed size.
    pub(super) fn exactly<const N: usize>(&self) -> Result<[u8; N], Violation> {
        self.payload.try_into().map_err(|_| Violation(Reason::FrameSize, "a frame has the wrong size"))
    }
}

/// The payload is given in parts.
pub(super) fn write(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, parts: &[&[u8]]) {
    let [_, high, middle, low] = (parts.iter().map(|part| part.len()).sum::<usize>() as u32).to_be_bytes();
    out.extend_from_slice(&[high, middle, low, kind, flags]);
    out.extend_from_slice(&stream.to_be_bytes());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

pub(super) fn write_reset(out: &mut Vec<u8>, stream: u32, reason: Reason) {
    write(out, kind::RST_STREAM, 0, stream, &[&(reason as u32).to_be_bytes()]);
}

pub(super) fn write_window_update(out: &mut Vec<u8>, stream: u32, increment: u32) {
    write(out, kind::WINDOW_UPDATE, 0, stream, &[&increment.to_be_bytes()]);
}
