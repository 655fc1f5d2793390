//! From a connection's bytes to frames, and from those to new calls and changes in its streams.

use super::frames::{self, CONNECTION, Frame, MAX_WINDOW, PREFACE, Reason, Violation, flag, kind, setting};
use super::hpack::Decoder;
use super::metadata::Metadata;
use super::streams::{MAX_HEADER_BYTES, Streams};

const BAD_HEADERS: Violation = Violation(Reason::Compression, "the headers are malformed, or over 16 KiB");

pub(super) struct Reader {
    /// What is still to come of it.
    preface: &'static [u8],
    /// The start of a frame.
    partial: Vec<u8>,
    headers: Decoder,
    /// A block of headers that is to be continued, with its first frame's stream and flags.
    unfinished: Option<(u32, u8, Vec<u8>)>,
    pub(super) last_stream: u32,
    /// The streams that have been opened, and need a call.
    pub(super) opened: Vec<(u32, Metadata)>,
}

impl Reader {
    pub(super) fn new() -> Self {
        let (partial, headers, unfinished, last_stream, opened) = Default::default();
        Self { preface: PREFACE, partial, headers, unfinished, last_stream, opened }
    }

    pub(super) fn read(&mut self, mut bytes: &[u8], streams: &mut Streams) -> Result<(), Violation> {
        let count = self.preface.len().min(bytes.len());
        if bytes.split_off(..count) != self.preface.split_off(..count) {
            return Err(Violation(Reason::Protocol, "this port speaks HTTP/2 only, beside RocketMQ's remoting"));
        }
        while !bytes.is_empty() {
            if self.partial.is_empty()
                && let Some(whole) = bytes.split_off(..Frame::size(bytes)?)
            {
                self.handle(Frame::parse(whole), streams)?;
                continue;
            }
            let (now, later) = bytes.split_at(bytes.len().min(Frame::size(&self.partial)? - self.partial.len()));
            self.partial.extend_from_slice(now);
            bytes = later;
            if self.partial.len() == Frame::size(&self.partial)? {
                let whole = std::mem::take(&mut self.partial);
                self.handle(Frame::parse(&whole), streams)?;
            }
        }
        Ok(())
    }

    fn handle(&mut self, frame: Frame<'_>, streams: &mut Streams) -> Result<(), Violation> {
        let Frame { stream, payload, .. } = frame;
        let is_known = (1..=self.last_stream).contains(&stream);
        match (frame.kind, self.unfinished.take()) {
            (kind::CONTINUATION, Some((first, flags, mut block))) if first == stream => {
                block.extend_from_slice(payload);
                if block.len() > MAX_HEADER_BYTES {
                    return Err(BAD_HEADERS);
                } else if frame.has(flag::END_HEADERS) {
                    self.read_headers(Frame { flags, payload: &block, ..frame }, streams)?;
                } else {
                    self.unfinished = Some((stream, flags, block));
                }
            }
            (kind::HEADERS, None) if stream % 2 == 1 => match frame.content()? {
                payload if frame.has(flag::END_HEADERS) => self.read_headers(Frame { payload, ..frame }, streams)?,
                start => self.unfinished = Some((stream, frame.flags, start.into())),
            },
            (kind::DATA, None) if is_known => {
                streams.receive(stream, frame.content()?, payload.len(), frame.has(flag::END_STREAM))?;
            }
            // Clients also reset streams whose headers they have not sent yet.
            (kind::RST_STREAM, None) if stream != CONNECTION => {
                streams.receive_reset(stream, u32::from_be_bytes(frame.exactly()?));
            }
            (kind::WINDOW_UPDATE, None) if is_known || stream == CONNECTION => {
                streams.widen(stream, u32::from_be_bytes(frame.exactly()?) & MAX_WINDOW)?;
            }
            (kind::SETTINGS | kind::PING, None) if frame.has(flag::ACK) => {}
            (kind::SETTINGS, None) if stream == CONNECTION => read_settings(payload, streams)?,
            (kind::PING, None) if stream == CONNECTION => {
                frames::write(&mut streams.control, kind::PING, flag::ACK, CONNECTION, &[&frame.exactly::<8>()?]);
            }
            (
                kind::DATA | kind::HEADERS | kind::RST_STREAM..=kind::PING | kind::WINDOW_UPDATE | kind::CONTINUATION,
                _,
            )
            | (_, Some(_)) => return Err(Violation(Reason::Protocol, "a frame is out of place")),
            // Priorities are ignored, and a client that sends GOAWAY closes the connection itself.
            _ => {}
        }
        Ok(())
    }

    /// The payload is a whole block. Even one that is of no use changes the table.
    fn read_headers(&mut self, frame: Frame<'_>, streams: &mut Streams) -> Result<(), Violation> {
        let mut metadata = Metadata::new();
        self.headers
            .decode(frame.payload, MAX_HEADER_BYTES, |name, value| metadata.add(name, value))
            .ok_or(BAD_HEADERS)?;
        if frame.stream > self.last_stream {
            self.last_stream = frame.stream;
            self.opened.extend(streams.open(frame.stream).then_some((frame.stream, metadata)));
        }
        streams.receive(frame.stream, &[], 0, frame.has(flag::END_STREAM))
    }
}

fn read_settings(payload: &[u8], streams: &mut Streams) -> Result<(), Violation> {
    let (settings, []) = payload.as_chunks::<6>() else {
        return Err(Violation(Reason::FrameSize, "a setting is cut short"));
    };
    for &[high, low, value @ ..] in settings {
        match u16::from_be_bytes([high, low]) {
            setting::HEADER_TABLE_SIZE => streams.must_resize_table = true,
            setting::INITIAL_WINDOW_SIZE => streams.set_initial_window(u32::from_be_bytes(value))?,
            _ => {}
        }
    }
    frames::write(&mut streams.control, kind::SETTINGS, flag::ACK, CONNECTION, &[]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Poll, Waker};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::hpack;
    use super::super::streams::{MAX_STREAMS, STREAM_WINDOW};
    use super::*;

    fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        frames::write(&mut bytes, kind, flags, stream, &[payload]);
        bytes
    }

    fn opening(stream: u32) -> Vec<u8> {
        frame(kind::HEADERS, flag::END_HEADERS, stream, &[])
    }

    /// One call, with all that a client may add to it.
    fn conversation() -> Vec<u8> {
        let mut block = Vec::new();
        // Python, Go and C++ send this when they are given several addresses.
        hpack::encode(":authority", "10.0.0.1:8081,10.0.0.2:8081", &mut block);
        hpack::encode(":path", "/call", &mut block);
        let (start, rest) = block.split_at(20);
        [
            frame(kind::SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 9, 0xFE, 3, 0, 0, 0, 1]),
            frame(kind::HEADERS, flag::PADDED | flag::PRIORITY, 1, &[&[2, 0, 0, 0, 0, 7], start, &[0, 0]].concat()),
            frame(kind::CONTINUATION, flag::END_HEADERS, 1, rest),
            frame(kind::DATA, flag::PADDED, 1, b"\x01one\0"),
            frame(0xEE, 0, 1, b"unknown"),
            frame(kind::RST_STREAM, 0, 7, &[0, 0, 0, 8]),
            frame(kind::PING, 0, 0, b"12345678"),
            frame(kind::WINDOW_UPDATE, 0, 1, &[0, 0, 0, 1]),
            frame(kind::DATA, flag::END_STREAM, 1, b" two"),
        ]
        .concat()
    }

    fn read_in_pieces(frames: &[u8], size: usize) -> Result<(Reader, Streams), Violation> {
        let (mut reader, mut streams) = (Reader::new(), Streams::new());
        streams.control.clear();
        [PREFACE, frames].concat().chunks(size).try_for_each(|piece| reader.read(piece, &mut streams))?;
        Ok((reader, streams))
    }

    #[test]
    fn a_call_reads_the_same_however_its_bytes_are_split() {
        for size in 1..=PREFACE.len() + conversation().len() {
            let (reader, mut streams) = read_in_pieces(&conversation(), size).unwrap();
            assert_eq!(Vec::from_iter(reader.opened.iter().map(|(id, it)| (*id, it.path()))), [(1, "/call")]);
            let received = streams.poll_received(&Context::from_waker(Waker::noop()), 1, 99);
            assert_eq!(received.map(|it| it.unwrap().to_vec()), Poll::Ready(b"one two".to_vec()));
            let answers = [frame(kind::SETTINGS, flag::ACK, 0, &[]), frame(kind::PING, flag::ACK, 0, b"12345678")];
            assert_eq!(streams.control, answers.concat());
        }
    }

    #[test]
    fn what_breaks_the_protocol_or_a_limit_ends_the_connection() {
        let full = [0; frames::MAX_PAYLOAD];
        let unfinished = frame(kind::HEADERS, 0, 3, &full);
        let widest = frame(kind::WINDOW_UPDATE, 0, 1, &MAX_WINDOW.to_be_bytes());
        for (frames, cause) in [
            (vec![0, 0x40, 1], "over 16 KiB"),
            (frame(kind::DATA, 0, 3, &[]), "out of place"),
            (opening(2), "out of place"),
            (frame(kind::CONTINUATION, 0, 1, &[]), "out of place"),
            ([unfinished.clone(), frame(0xEE, 0, 3, &[])].concat(), "out of place"),
            ([unfinished, frame(kind::CONTINUATION, 0, 3, &[0])].concat(), "headers"),
            (frame(kind::HEADERS, flag::END_HEADERS, 3, &[0xBE]), "headers"),
            (frame(kind::DATA, flag::PADDED, 1, &[1]), "too short"),
            (frame(kind::PING, 0, 0, &[]), "wrong size"),
            (frame(kind::SETTINGS, 0, 0, &[0]), "cut short"),
            (frame(kind::SETTINGS, 0, 0, &[0, 4, 0x80, 0, 0, 0]), "too wide"),
            (widest.repeat(2), "too wide"),
            (frame(kind::DATA, 0, 1, &full).repeat(STREAM_WINDOW / full.len() + 1), "more than its window"),
        ] {
            let Violation(_, why) = read_in_pieces(&[opening(1), frames].concat(), 1000).err().expect(cause);
            assert!(why.contains(cause), "{why}, and not {cause}");
        }
    }

    #[test]
    fn a_stream_past_the_limit_is_refused_until_another_has_ended() {
        let (last, reset) = (2 * MAX_STREAMS as u32 + 1, frame(kind::RST_STREAM, 0, 1, &[0; 4]));
        let frames: Vec<_> = (1..=last).step_by(2).map(opening).chain([reset, opening(last + 2)]).flatten().collect();
        let (_, streams) = read_in_pieces(&frames, 1000).unwrap();
        assert_eq!([1, last - 2, last, last + 2].map(|id| streams.is_open(id)), [false, true, false, true]);
        assert_eq!(streams.control, frame(kind::RST_STREAM, 0, last, &[0, 0, 0, Reason::RefusedStream as u8]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(3000) })]

        #[test]
        fn any_bytes_have_the_same_outcome_whole_and_one_by_one(
            changes in prop::collection::vec((0..conversation().len(), any::<u8>()), 0..4),
            block in prop::collection::vec(any::<u8>(), 0..12),
        ) {
            let mut frames = [conversation(), frame(kind::HEADERS, flag::END_HEADERS, 3, &block)].concat();
            changes.into_iter().for_each(|(at, byte)| frames[at] = byte);
            let outcome = |size| {
                read_in_pieces(&frames, size).map(|(reader, streams)| (reader.last_stream, streams.control)).map_err(|it| it.1)
            };
            prop_assert_eq!(outcome(1), outcome(usize::MAX));
        }
    }
}
